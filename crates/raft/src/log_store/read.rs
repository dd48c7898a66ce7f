//! Reads entries back from the Raft log, from the cache or else from disk.

use std::ops::Range;
use std::sync::Arc;

use latchdb_wal::Position;
use openraft::LogIdOptionExt;

use super::format::Frame;
use super::index::{LogIndex, StoredEntry};
use super::store::RaftLogStore;
use crate::error::{Error, FormatError, Result};
use crate::runtime::run_blocking_read;

/// The approximate size limit of one read, and therefore of one AppendEntries request.
const MAX_READ_BYTES: usize = 2 << 20;

enum EntrySource {
    Cache(Vec<StoredEntry>),
    Disk(DiskRead),
}

/// The location of consecutive entries. The log is append-only, so only a purge invalidates it.
struct DiskRead {
    first_index: u64,
    /// The start position of each entry's frame. It is not empty.
    starts: Vec<Position>,
    end: Position,
}

impl RaftLogStore {
    /// Returns a size-limited prefix of the entries in `range`: at least one, if the log has any.
    /// It may block on disk I/O.
    pub fn read_entries(&self, range: Range<u64>) -> Result<Vec<StoredEntry>> {
        loop {
            let read = match self.locate_entries(&range) {
                EntrySource::Cache(entries) => return Ok(entries),
                EntrySource::Disk(read) => read,
            };
            match self.read_from_disk(&read) {
                // A concurrent purge has recycled the segment. The frames' checksums cover their
                // positions, so the read cannot have succeeded with other content.
                Err(_) if read.first_index < self.state().index.purged.next_index() => {}
                result => return result,
            }
        }
    }

    /// Like [`Self::read_entries`], but does any disk I/O on another thread.
    pub async fn read_entries_async(
        self: &Arc<Self>,
        range: Range<u64>,
    ) -> Result<Vec<StoredEntry>> {
        if let EntrySource::Cache(entries) = self.locate_entries(&range) {
            return Ok(entries);
        }
        let log_store = Arc::clone(self);
        let result = run_blocking_read(move || log_store.read_entries(range)).await;
        result.map_err(|cause| Error::Thread(Arc::new(cause.into())))?
    }

    fn locate_entries(&self, range: &Range<u64>) -> EntrySource {
        let index = &self.state().index;
        let first = range.start.max(index.purged.next_index());
        let uncached = first..range.end.min(index.first_cached_index());
        if !uncached.is_empty() {
            return EntrySource::Disk(locate_on_disk(index, uncached, self.log.durable_position()));
        } else if first >= range.end {
            return EntrySource::Cache(Vec::new());
        }
        let mut bytes = 0;
        let fits = |stored: &&StoredEntry| {
            let is_under_limit = bytes < MAX_READ_BYTES;
            bytes += stored.size_bytes();
            is_under_limit && stored.entry.log_id.index < range.end
        };
        EntrySource::Cache(index.iter_cached_from(first).take_while(fits).cloned().collect())
    }

    fn read_from_disk(&self, read: &DiskRead) -> Result<Vec<StoredEntry>> {
        let mut frames = Vec::new();
        self.log.read(read.starts[0]..read.end, |wal_entry| {
            // Skip other frames and truncated entries, which are interleaved with the current ones.
            if read.starts.get(frames.len()) == Some(&wal_entry.start) {
                frames.push(Frame::decode(wal_entry.payload));
            }
        })?;
        let invalid_entry = |index, cause| Error::InvalidEntry { index, cause: Arc::new(cause) };
        let to_stored = |(frame, index)| match frame {
            Ok(Frame::Entry { id, received, payload, .. }) if id.index == index => {
                Ok(StoredEntry { entry: payload.into_entry(id), received })
            }
            Ok(_) => Err(invalid_entry(index, FormatError::UnexpectedFrame)),
            Err(cause) => Err(invalid_entry(index, cause)),
        };
        frames.into_iter().zip(read.first_index..).map(to_stored).collect()
    }
}

/// `range` must be a non-empty range of entries that have left the cache, and are therefore durable.
fn locate_on_disk(index: &LogIndex, range: Range<u64>, durable: Position) -> DiskRead {
    let first_index = range.start;
    let mut starts = range.filter_map(|entry| index.get_start_position(entry)).peekable();
    let limit = starts.peek().expect("the range is not empty").0 + MAX_READ_BYTES as u64;
    let starts: Vec<_> = starts.take_while(|start| start.0 < limit).collect();
    let next_start = index.get_start_position(first_index + starts.len() as u64);
    DiskRead { first_index, starts, end: next_start.map_or(durable, |start| start.min(durable)) }
}
