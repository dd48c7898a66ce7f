//! Decides when a group node that has just started reports that it is ready.
//!
//! A rolling restart stops the next node at that point, so this one must be able to take over.

use crate::backend::{RaftBackend, ReadBarrier};

/// A node's progress towards what the group had committed when it started.
pub struct StartupCatchUp(ReadBarrier);

impl StartupCatchUp {
    pub fn start() -> Self {
        Self(ReadBarrier::start())
    }

    /// Whether the node has caught up, or has loaded all that it can get. Readiness must not
    /// require a leader: the other nodes may be started, or the group bootstrapped, only after it.
    pub fn is_complete(&mut self, raft: &RaftBackend) -> bool {
        let node = &raft.node;
        if node.is_loading() {
            false
        } else if node.is_disk_full() {
            true
        } else if node.has_leader() {
            self.0.is_reached(raft)
        } else {
            self.0.elapsed() >= node.config().contact_timeout() && !node.is_awaiting_snapshot()
        }
    }
}
