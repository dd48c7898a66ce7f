//! Makes the store durable, through a local write-ahead log or through a Raft group's log.

mod batch_window;
mod group_view;
pub mod history_file;
mod log_backend;
mod persistence;
mod raft;
mod read_barrier;
mod recovery;
mod snapshots;
mod standalone;

pub use group_view::build_group_view;
pub use persistence::Persistence;
pub use raft::RaftBackend;
pub use read_barrier::ReadBarrier;
