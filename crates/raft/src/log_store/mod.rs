//! The Raft log, vote and snapshot, stored in the same files as a standalone server's data.

mod adapter;
pub mod format;
mod history;
mod index;
mod marks;
mod read;
mod snapshot;
mod store;

pub use adapter::{LogStorageAdapter, Raft, StateMachine, WriteGuard};
pub use history::LogMark;
#[cfg(test)]
pub use history::Run;
pub use snapshot::{Checkpoint, PublishedSnapshot, SnapshotSource};
pub use store::RaftLogStore;
