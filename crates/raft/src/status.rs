//! The status of the group, as seen by one node.

use std::fmt;

use latchdb_settings::split_host_port;
use openraft::{LogIdOptionExt, ServerState};

use crate::leader::Route;
use crate::node::NodeState;
use crate::peers::PeerStatus;
use crate::types::{Member, Metrics};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    /// A voter without contact with a leader, or a leader without contact with a quorum.
    Candidate,
    /// A member that is catching up, or whose promotion to a voter has not committed.
    Learner,
    /// Not a member with its current data directory.
    Joining,
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Candidate => "candidate",
            Self::Learner => "learner",
            Self::Joining => "joining",
        })
    }
}

#[derive(Clone, Debug)]
pub struct NodeStatus {
    pub id: u64,
    pub address: String,
    pub role: Role,
    pub is_up: bool,
    /// Whether the node is loading a snapshot or applying a large backlog.
    pub is_loading: bool,
    /// The index of the node's last known entry. On the leader, this is the node's match index.
    pub last_index: u64,
    pub sentinel_port: u16,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub node_id: u64,
    pub role: Role,
    /// The node to which clients are routed.
    pub leader_id: Option<u64>,
    pub term: u64,
    pub last_index: u64,
    pub commit_index: u64,
    pub leader_changes: u64,
    pub voter_count: usize,
    pub nodes: Vec<NodeStatus>,
}

impl Status {
    pub(crate) fn collect(node: &NodeState) -> Self {
        let node_id = node.config.node_id;
        let metrics = node.get_metrics().unwrap_or_else(|| Metrics::new_initial(node.member()));
        let leader_id = match &*node.leadership.route() {
            Route::NoLeader => None,
            Route::Local(_) => Some(node_id),
            Route::Remote(leader) => Some(leader.node_id),
        };
        let role = match get_role(&metrics, leader_id, Some(node.member())) {
            Role::Follower if leader_id.is_none() => Role::Candidate,
            role => role,
        };
        let collect_node =
            |(id, address)| NodeStatus::collect(node, &metrics, leader_id, id, address);
        Self {
            node_id,
            role,
            leader_id,
            term: metrics.current_term,
            last_index: metrics.last_log_index.unwrap_or(0),
            commit_index: metrics.last_applied.index().unwrap_or(0),
            leader_changes: node.leadership.leader_change_count(),
            voter_count: metrics.membership_config.voter_ids().count(),
            nodes: node.get_addresses().into_iter().map(collect_node).collect(),
        }
    }
}

impl NodeStatus {
    pub fn host_and_port(&self) -> (&str, u16) {
        split_host_port(&self.address).unwrap_or_default()
    }

    fn collect(
        node: &NodeState,
        metrics: &Metrics,
        leader_id: Option<u64>,
        id: u64,
        address: String,
    ) -> Self {
        let is_local = id == node.config.node_id;
        let reported =
            if is_local { Some(node.get_local_status()) } else { node.peers.get_last_status(id) };
        let find_voter = || metrics.membership_config.voter_ids().find(|voter| voter.node_id == id);
        let member = reported.as_ref().map(PeerStatus::member).or_else(find_voter);
        let matched = metrics.replication.as_ref().filter(|_| metrics.state == ServerState::Leader);
        // A node that installs a snapshot matches the log before it can report that it is loading.
        let needs_snapshot = reported
            .as_ref()
            .is_some_and(|report| Some(report.last_index) < metrics.purged.index());
        let last_index = match matched.zip(member).filter(|_| !needs_snapshot) {
            Some((matched, member)) => matched.get(&member).and_then(LogIdOptionExt::index),
            None => reported.as_ref().map(|status| status.last_index),
        };
        Self {
            id,
            address,
            role: get_role(metrics, leader_id, member),
            is_up: is_local || node.peers.is_up(id),
            is_loading: reported.as_ref().is_some_and(|status| status.extension.is_loading),
            last_index: last_index.unwrap_or(0),
            sentinel_port: reported.map_or(0, |status| status.sentinel_port),
        }
    }
}

/// Whether `member` votes in every configuration that may still be in force. Until then the group's
/// quorums may depend on the member that it replaces.
fn is_established_voter(metrics: &Metrics, member: Member) -> bool {
    [&metrics.committed_membership_config, &metrics.membership_config].iter().all(|stored| {
        let configurations = stored.membership().get_joint_config();
        !configurations.is_empty() && configurations.iter().all(|voters| voters.contains(&member))
    })
}

fn get_role(metrics: &Metrics, leader_id: Option<u64>, member: Option<Member>) -> Role {
    let membership = &metrics.membership_config;
    match member.filter(|member| !member.is_placeholder() && membership.get_node(member).is_some())
    {
        None => Role::Joining,
        Some(member) if leader_id == Some(member.node_id) => Role::Leader,
        Some(member) if is_established_voter(metrics, member) => Role::Follower,
        Some(_) => Role::Learner,
    }
}
