//! The apply cursor, which passes committed batches to the store in log order.

use latchdb_wal::ReplayError;
use openraft::{EntryPayload, LogIdOptionExt};

use super::assembler::BatchAssembler;
use crate::error::{Error, Result};
use crate::log_store::{Checkpoint, RaftLogStore};
use crate::types::{ClockSample, LogId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyProgress {
    UpToDate,
    /// Some entries were applied, and there may be more.
    Advanced,
    /// The next entries were compacted. The store must be reloaded from the snapshot.
    Compacted,
}

/// The position in the Raft log up to which a store has applied entries.
#[derive(Default)]
pub struct ApplyCursor {
    /// The last entry that was read.
    last_read: Option<LogId>,
    /// The last entry after which no batch was partially assembled.
    last_applied: Option<LogId>,
    assembler: BatchAssembler,
}

impl ApplyCursor {
    pub(crate) fn from_last_read(last_read: Option<LogId>) -> Self {
        Self { last_read, last_applied: last_read, assembler: BatchAssembler::default() }
    }

    /// Replays the published snapshot into an empty store. If the snapshot came from another node,
    /// `replay` also gets the time at which it was received.
    pub(crate) fn load_snapshot(
        log_store: &RaftLogStore,
        mut replay: impl FnMut(&[u8], Option<ClockSample>) -> std::result::Result<(), ReplayError>,
    ) -> Result<Self> {
        let Some(published) = log_store.state().published.clone() else {
            return Ok(Self::default());
        };
        published.visit_records(|records| replay(records, published.received))?;
        Ok(Self::from_last_read(published.meta.last_log_id))
    }

    /// Applies a bounded number of committed entries.
    pub(crate) fn apply_committed(
        &mut self,
        log_store: &RaftLogStore,
        mut replay: impl FnMut(&[u8], Option<ClockSample>) -> std::result::Result<(), ReplayError>,
    ) -> Result<ApplyProgress> {
        let (next, end) =
            (self.last_read.next_index(), log_store.state().index.committed.next_index());
        if next >= end {
            return Ok(ApplyProgress::UpToDate);
        }
        let entries = log_store.read_entries(next..end)?;
        if entries.first().is_none_or(|first| first.entry.log_id.index != next) {
            return Ok(ApplyProgress::Compacted);
        }
        for stored in entries {
            let id = stored.entry.log_id;
            if let EntryPayload::Normal(chunk) = stored.entry.payload
                && let Some(batch) = self.assembler.add(chunk)
            {
                replay(&batch, Some(stored.received)).map_err(|cause| Error::InvalidEntry {
                    index: id.index,
                    cause: cause.into(),
                })?;
            }
            self.last_read = Some(id);
            if self.assembler.is_empty() {
                self.last_applied = self.last_read;
            }
        }
        Ok(ApplyProgress::Advanced)
    }

    /// The approximate size of the unread entries below the index `end`, or `None` if some were
    /// compacted.
    pub(crate) fn get_backlog_bytes(&self, log_store: &RaftLogStore, end: u64) -> Option<u64> {
        let next = self.last_read.next_index();
        if next >= end {
            return Some(0);
        }
        let index = &log_store.state().index;
        let end = index.get_start_position(end).unwrap_or(log_store.log.appended_position());
        index.get_start_position(next).map(|start| end.0 - start.0)
    }

    pub(crate) fn has_reached(&self, entry: LogId) -> bool {
        self.last_read >= Some(entry)
    }

    /// The index of the last entry that the store reflects.
    pub fn applied_index(&self) -> u64 {
        self.last_applied.index().unwrap_or(0)
    }

    /// The checkpoint for a snapshot of the store's current state, or `None` if nothing was
    /// applied.
    pub fn create_checkpoint(&self) -> Option<Checkpoint> {
        let checkpoint = Checkpoint::default();
        checkpoint.resolve(self.last_applied?);
        Some(checkpoint)
    }
}
