//! The in-memory index of the Raft log: the position of each entry, and a cache of the newest.

use std::collections::VecDeque;

use latchdb_allocator::UncountedBytes;
use latchdb_wal::Position;
use openraft::{EntryPayload, LogIdOptionExt};

use super::format::Frame;
use super::history::History;
use crate::error::FormatError;
use crate::types::{ClockSample, Entry, LogId, SnapshotMeta, StoredMembership, Vote};

/// Large enough that only a lagging follower needs entries from disk.
const MAX_CACHE_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct StoredEntry {
    pub entry: Entry,
    pub received: ClockSample,
}

impl StoredEntry {
    pub fn size_bytes(&self) -> usize {
        let EntryPayload::Normal(chunk) = &self.entry.payload else { return size_of::<Self>() };
        size_of::<Self>() + chunk.bytes.len()
    }
}

#[derive(Default)]
pub struct LogIndex {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub committed: Option<LogId>,
    pub last: Option<LogId>,
    pub history: History,
    /// The start position of the frame of each entry after `purged`.
    start_positions: VecDeque<Position>,
    /// The newest entries, including all that are not yet durable.
    cache: VecDeque<StoredEntry>,
    cache_bytes: usize,
    uncounted: UncountedBytes,
    /// The membership as of `purged`, and each later one.
    memberships: Vec<StoredMembership>,
}

impl LogIndex {
    /// Updates the index for a frame that is being appended or recovered.
    pub fn record_frame(&mut self, frame: Frame, start: Position) -> Result<(), FormatError> {
        match frame {
            Frame::Entry { id, received, committed, payload } => {
                if id.index != self.last.next_index() {
                    let (actual, expected) = (id.index, self.last.next_index());
                    return Err(FormatError::IndexOutOfSequence { actual, expected });
                }
                self.commit(committed.map(LogId::from));
                self.push(StoredEntry { entry: payload.into_entry(id), received }, start);
            }
            Frame::Vote(vote) => {
                // The snapshot's header may contain a later vote than a frame after its checkpoint.
                if self.vote < Some(vote.into()) {
                    self.vote = Some(vote.into());
                }
            }
            Frame::Truncate { last } => self.truncate(last.map(LogId::from))?,
            Frame::Run { run, storage_id } => self.history.record_run(run, storage_id),
            Frame::PeerMarks(marks) => self.history.peer_marks = marks,
        }
        Ok(())
    }

    fn push(&mut self, stored: StoredEntry, start: Position) {
        self.last = Some(stored.entry.log_id);
        if let EntryPayload::Membership(membership) = &stored.entry.payload {
            self.memberships.push(StoredMembership::new(self.last, membership.clone()));
        }
        self.start_positions.push_back(start);
        self.cache_bytes += stored.size_bytes();
        self.cache.push_back(stored);
        self.record_memory();
    }

    fn truncate(&mut self, last: Option<LogId>) -> Result<(), FormatError> {
        let end = last.next_index();
        if end < self.committed.next_index() {
            return Err(FormatError::CommittedEntryTruncated { index: end });
        }
        if end < self.last.next_index() {
            self.last = last;
            self.start_positions.truncate((end - self.purged.next_index()) as usize);
            self.memberships.retain(|membership| membership.log_id().next_index() <= end);
            while let Some(removed) =
                self.cache.pop_back_if(|stored| stored.entry.log_id.index >= end)
            {
                self.cache_bytes -= removed.size_bytes();
            }
            self.record_memory();
        }
        Ok(())
    }

    pub fn commit(&mut self, committed: Option<LogId>) {
        self.committed = self.committed.max(committed);
    }

    /// Removes the entries that `snapshot` covers. The snapshot may extend past the last entry.
    pub fn purge(&mut self, snapshot: &SnapshotMeta) {
        let end = snapshot.last_log_id.next_index();
        let Some(count) = end.checked_sub(self.purged.next_index()) else { return };
        self.start_positions.drain(..self.start_positions.len().min(count as usize));
        while let Some(removed) = self.cache.pop_front_if(|stored| stored.entry.log_id.index < end)
        {
            self.cache_bytes -= removed.size_bytes();
        }
        self.record_memory();
        self.memberships.retain(|membership| membership.log_id().next_index() > end);
        self.memberships.insert(0, snapshot.last_membership.clone());
        self.purged = snapshot.last_log_id;
        self.commit(self.purged);
        if self.start_positions.is_empty() {
            self.last = self.purged;
        }
    }

    /// The latest membership in the log, whether or not it has committed.
    pub fn latest_membership(&self) -> Option<&StoredMembership> {
        self.memberships.last()
    }

    /// Removes the marks of the members that node `node_id` once was, unless a membership in the
    /// log still contains them.
    pub fn remove_obsolete_marks(&mut self, node_id: u64) {
        self.history.peer_marks.retain(|member, _| {
            member.node_id != node_id
                || self.memberships.iter().any(|membership| membership.get_node(member).is_some())
        });
    }

    /// Evicts old entries from the cache, but only those that can be read back: up to `durable`.
    pub fn evict_cached_entries(&mut self, durable: Position) {
        while self.cache_bytes > MAX_CACHE_BYTES
            && self
                .get_start_position(self.first_cached_index() + 1)
                .is_some_and(|end| end <= durable)
            && let Some(removed) = self.cache.pop_front()
        {
            self.cache_bytes -= removed.size_bytes();
        }
        self.record_memory();
    }

    /// Exempts the cache and the positions from `maxmemory`.
    fn record_memory(&mut self) {
        let spare_bytes = (self.cache.capacity() - self.cache.len()) * size_of::<StoredEntry>();
        let position_bytes = self.start_positions.capacity() * size_of::<Position>();
        self.uncounted.set(self.cache_bytes + spare_bytes + position_bytes);
    }

    pub fn first_cached_index(&self) -> u64 {
        self.last.next_index() - self.cache.len() as u64
    }

    pub fn iter_cached_from(&self, index: u64) -> impl Iterator<Item = &StoredEntry> {
        self.cache.range(((index - self.first_cached_index()) as usize).min(self.cache.len())..)
    }

    pub fn get_start_position(&self, index: u64) -> Option<Position> {
        self.start_positions.get(index.checked_sub(self.purged.next_index())? as usize).copied()
    }

    /// The metadata of a snapshot of the state after `last`, which must not precede `purged`.
    pub fn get_snapshot_meta(&self, last: Option<LogId>) -> SnapshotMeta {
        let membership = self.memberships.iter().rfind(|membership| *membership.log_id() <= last);
        SnapshotMeta { last_log_id: last, last_membership: membership.cloned().unwrap_or_default() }
    }
}
