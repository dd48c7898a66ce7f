//! Tells when a node's store reflects everything that the group had committed at a given time.

use std::time::{Duration, Instant};

use super::raft::RaftBackend;

/// Works in any role. It takes up to one probe interval, so it is not for the leader's data path.
pub struct ReadBarrier {
    created_at: Instant,
    /// No later entry had committed at `created_at`. `None` until a majority has reported.
    commit_bound: Option<u64>,
}

impl ReadBarrier {
    pub fn start() -> Self {
        Self { created_at: Instant::now(), commit_bound: None }
    }

    pub fn elapsed(&self) -> Duration {
        self.created_at.elapsed()
    }

    pub fn is_reached(&mut self, raft: &RaftBackend) -> bool {
        self.commit_bound =
            self.commit_bound.or_else(|| raft.node.get_commit_bound(self.created_at));
        self.commit_bound.is_some_and(|bound| raft.applied_index() >= bound)
    }
}
