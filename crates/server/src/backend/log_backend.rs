//! The operations that the standalone and Raft backends have in common.

use latchdb_store::Store;
use latchdb_wal::{Log, Position};

use super::raft::RaftBackend;
use super::standalone::StandaloneBackend;
use crate::error::Error;

/// The destination of sealed batches. A [`Position`] is a log offset for a standalone server, and
/// the number of a proposal batch for a leader.
pub enum LogBackend {
    Standalone(StandaloneBackend),
    Raft(RaftBackend),
}

impl LogBackend {
    pub fn as_raft(&self) -> Option<&RaftBackend> {
        let Self::Raft(raft) = self else { return None };
        Some(raft)
    }

    pub fn as_raft_mut(&mut self) -> Option<&mut RaftBackend> {
        let Self::Raft(raft) = self else { return None };
        Some(raft)
    }

    pub fn log(&self) -> &Log {
        match self {
            Self::Standalone(standalone) => &standalone.log,
            Self::Raft(raft) => raft.node.log(),
        }
    }

    /// Whether changes are logged, which is false only with `appendonly no`.
    pub fn is_logging(&self) -> bool {
        match self {
            Self::Standalone(standalone) => standalone.is_logging,
            Self::Raft(_) => true,
        }
    }

    /// The size of the largest batch that fits in the log's preallocated space.
    pub fn available_bytes(&self) -> usize {
        match self {
            Self::Standalone(standalone) => standalone.log.available_bytes(),
            Self::Raft(raft) => raft.available_bytes(),
        }
    }

    pub fn seal_batch(&mut self, store: &mut Store, write_inline: bool) {
        match self {
            Self::Standalone(standalone) => standalone.seal_batch(store, write_inline),
            Self::Raft(raft) => raft.seal_batch(store),
        }
        self.update_journal_limits(store);
    }

    /// Tells `store` how much it may write, and in which version.
    pub fn update_journal_limits(&self, store: &mut Store) {
        store.journal.set_log_capacity(self.available_bytes());
        store.journal.set_version(self.log().version());
    }

    pub fn required_position(&mut self) -> Position {
        match self {
            Self::Standalone(standalone) => standalone.log.appended_position(),
            Self::Raft(raft) => raft.required_position(),
        }
    }

    pub fn released_position(&self) -> Result<Position, Error> {
        match self {
            Self::Standalone(standalone) => Ok(standalone.released_position()?),
            Self::Raft(raft) => Ok(raft.confirmed_position()),
        }
    }

    pub fn close(self) -> Result<(), Error> {
        match self {
            Self::Standalone(standalone) => Ok(standalone.log.close()?),
            Self::Raft(raft) => raft.close(),
        }
    }
}
