//! The group in Sentinel's terms: the leader is the master, and every node is a sentinel.

use std::time::Instant;

use latchdb_raft::{NodeStatus, Role, Status};

pub struct View {
    pub status: Status,
    /// The current leader, or else the last one that this node knew.
    pub master: Option<NodeStatus>,
    /// Set while no leader is reachable.
    pub leaderless_since: Option<Instant>,
}

impl View {
    pub fn new(status: Status) -> Self {
        Self { status, master: None, leaderless_since: Some(Instant::now()) }
    }

    /// Returns the view that follows this one, given the group's current `status`.
    pub fn with_status(&self, status: Status) -> Self {
        let leader =
            status.nodes.iter().find(|node| Some(node.id) == status.leader_id && node.is_up);
        let leaderless_since = self.leaderless_since.or_else(|| Some(Instant::now()));
        Self {
            master: leader.or(self.master.as_ref()).cloned(),
            leaderless_since: leaderless_since.filter(|_| leader.is_none()),
            status,
        }
    }

    pub fn live_master(&self) -> Option<&NodeStatus> {
        self.master.as_ref().filter(|_| self.leaderless_since.is_none())
    }

    pub fn replicas(&self) -> impl Iterator<Item = &NodeStatus> {
        let master = self.master.as_ref().map(|master| master.id);
        self.status.nodes.iter().filter(move |node| Some(node.id) != master)
    }

    /// Whether `replica` has a leader to proxy its clients to.
    pub fn is_master_link_up(&self, replica: &NodeStatus) -> bool {
        replica.is_up && replica.role != Role::Joining && self.leaderless_since.is_none()
    }

    /// Omits nodes that have never responded, because their Sentinel port is unknown.
    pub fn other_sentinels(&self) -> impl Iterator<Item = &NodeStatus> {
        self.status
            .nodes
            .iter()
            .filter(|node| node.id != self.status.node_id && node.sentinel_port != 0)
    }

    pub fn quorum(&self) -> usize {
        self.status.voter_count / 2 + 1
    }

    pub fn count_live_voters(&self) -> usize {
        let is_voter = |node: &&NodeStatus| matches!(node.role, Role::Leader | Role::Follower);
        self.status.nodes.iter().filter(is_voter).filter(|node| node.is_up).count()
    }
}

/// Formats a node id as the 40 digits that clients expect of a sentinel's run id.
pub fn format_run_id(node_id: u64) -> String {
    format!("{node_id:040}")
}
