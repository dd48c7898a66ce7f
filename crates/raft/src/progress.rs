//! How far the group's log extends beyond this node's, according to its peers.

use tokio::time::Instant;

use crate::node::NodeState;

/// Returns an upper bound of the group's commit index at the time `since`, once a majority of the
/// voters has answered a later probe. Every majority includes a node with each committed entry.
pub fn get_commit_bound(node: &NodeState, since: Instant) -> Option<u64> {
    let peers = node.peers.get_peers_probed_since(node.member(), since);
    node.inspect_metrics(|metrics| {
        let last_indexes = peers.statuses.values().map(|status| status.last_index);
        let bound = last_indexes.chain(metrics.last_log_index).max();
        bound.filter(|_| peers.has_quorum(metrics.membership_config.voter_ids()))
    })?
}

/// Whether the node has joined with an empty directory, and enough nodes with data are up to elect
/// a leader that sends it a snapshot.
pub fn is_awaiting_snapshot(node: &NodeState) -> bool {
    let peers = node.get_live_peers();
    let count_with_data = peers.statuses.values().filter(|status| status.last_index > 0).count();
    node.group_id().is_some()
        && node.get_member_addresses().is_none()
        && count_with_data > node.get_addresses().len() / 2
}
