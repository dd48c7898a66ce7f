//! The group's state, as `INFO`, `ROLE` and the metrics report it.

use latchdb_engine::stats::{GroupInfo, NodeInfo, NodeRole};
use latchdb_engine::{GroupView, Peer, ReplicationRole};
use latchdb_raft::{NodeStatus, Role};

use super::raft::RaftBackend;

/// The leader answers a proxied client, but describes the follower `proxy_node_id`, because that is
/// the node to which the client connected.
pub fn build_group_view(raft: &RaftBackend, proxy_node_id: Option<u64>) -> GroupView {
    let status = raft.node.get_status();
    let find_node = |id| status.nodes.iter().find(|node| node.id == id);
    let (node_id, role) = match proxy_node_id {
        Some(id) => (id, find_node(id).map_or(Role::Follower, |node| node.role)),
        None => (status.node_id, status.role),
    };
    let replication_role = if role == Role::Leader {
        let followers =
            status.nodes.iter().filter(|node| node.is_up && node.role == Role::Follower);
        ReplicationRole::Leader { followers: followers.map(to_peer).collect() }
    } else {
        ReplicationRole::Follower { leader: status.leader_id.and_then(find_node).map(to_peer) }
    };
    let to_node_info = |node: &NodeStatus| NodeInfo {
        address: node.address.clone(),
        role: to_node_role(node.role),
        up: node.is_up && !node.is_loading,
        lag: status.commit_index.saturating_sub(node.last_index),
        loading: node.is_up && node.is_loading,
    };
    let info = GroupInfo {
        group_node_id: node_id,
        group_role: to_node_role(role),
        group_leader_id: status.leader_id.unwrap_or(0),
        group_term: status.term,
        group_last_index: status.last_index,
        group_commit_index: status.commit_index,
        group_applied_index: raft.applied_index(),
        group_leader_changes: status.leader_changes,
        group_voters: status.voter_count as u64,
        group_feature_version: raft.node.log().version().0.into(),
        nodes: status.nodes.iter().map(|node| (node.id, to_node_info(node))).collect(),
    };
    GroupView { role: replication_role, last_index: status.last_index, info: Some(info) }
}

fn to_peer(node: &NodeStatus) -> Peer {
    let (host, port) = node.host_and_port();
    Peer { host: host.into(), port, last_index: node.last_index }
}

fn to_node_role(role: Role) -> NodeRole {
    match role {
        Role::Leader => NodeRole::Leader,
        Role::Follower => NodeRole::Follower,
        Role::Candidate => NodeRole::Candidate,
        Role::Learner => NodeRole::Learner,
        Role::Joining => NodeRole::Joining,
    }
}
