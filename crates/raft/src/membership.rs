//! Membership changes and the choice of a leadership transferee. Only the leader makes them.
//!
//! A node is added as a placeholder member. When a node with that id answers a probe, the leader
//! adds it as a learner with its actual `storage_id`. Once the learner has caught up, it becomes a
//! voter and replaces the placeholder. A node that has become a new member, because its data
//! directory was empty or outdated, rejoins the same way.
//!
//! The `plan_*` and `select_*` functions make the decisions, and do no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use openraft::{ChangeMembers, LogIdOptionExt};
use tracing::{debug, info};

use crate::config::MAX_NODES;
use crate::node::NodeState;
use crate::peers::LivePeers;
use crate::types::{Addresses, GroupId, Member, Membership, Metrics};

const RECONCILE_INTERVAL: Duration = Duration::from_millis(100);
/// A change that takes longer is waiting for nodes that are down.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(2);

type Change = ChangeMembers<Member, String>;
type Result<T = ()> = std::result::Result<T, MembershipError>;

#[derive(Debug, thiserror::Error)]
pub enum MembershipError {
    #[error("this node has not joined the group yet")]
    NotJoined,
    #[error("the group already has node {node_id} at {address}")]
    DuplicateNode { node_id: u64, address: String },
    #[error("a group has {MAX_NODES} nodes at most")]
    TooManyNodes,
    #[error("the group has no node {0}")]
    UnknownNode(u64),
    #[error("node {0} is the leader; transfer the leadership first")]
    IsLeader(u64),
    #[error("without node {0}, the nodes that are up would not be a majority")]
    WouldLoseQuorum(u64),
    #[error("node {0} is not a voter that is up and healthy")]
    IneligibleTransferee(u64),
    #[error("no other voter is up and healthy")]
    NoTransferee,
    #[error("a majority did not confirm the change within {CHANGE_TIMEOUT:?}; it may still commit")]
    Timeout,
    #[error(transparent)]
    Rejected(Box<dyn std::error::Error + Send + Sync>),
}

/// Adds the nodes that answer probes as learners, and promotes learners that have caught up.
pub async fn reconcile_members(node: &NodeState) -> Infallible {
    // Under load a learner never has the very last entry, so it only has to reach the log length
    // of the previous iteration.
    let mut required_length = u64::MAX;
    loop {
        tokio::time::sleep(RECONCILE_INTERVAL).await;
        let mut description = None;
        let result = change_membership(node, |metrics| {
            let peers = node.get_live_peers();
            let plan = plan_reconciliation(metrics, &peers, node.group_id(), required_length);
            required_length = metrics.last_applied.next_index();
            let change;
            (change, description) = plan.unzip();
            Ok(change)
        });
        match (result.await, description) {
            (Ok(()), Some(description)) => info!("{description}"),
            (Ok(()), None) => {}
            (Err(cause), _) => debug!("cannot change the membership yet: {cause}"),
        }
    }
}

pub async fn add_node(node: &NodeState, node_id: u64, address: String) -> Result {
    change_membership(node, |_| plan_addition(&node.get_addresses(), node_id, address)).await
}

pub async fn remove_node(node: &NodeState, node_id: u64) -> Result {
    let plan = |metrics: &Metrics| {
        plan_removal(metrics.membership_config.membership(), &node.get_live_peers(), node_id)
    };
    change_membership(node, |metrics| plan(metrics).map(Some)).await
}

/// [`select_transferee`] for the node's current state.
pub fn find_transferee(node: &NodeState, requested: Option<u64>) -> Result<Member> {
    let metrics = node.get_metrics().ok_or(MembershipError::NotJoined)?;
    select_transferee(&metrics, &node.get_live_peers(), requested)
}

/// Commits the change that `plan` returns, if any. Changes are serialized, because one that was
/// planned for an earlier membership could restore a removed voter.
async fn change_membership(
    node: &NodeState,
    plan: impl FnOnce(&Metrics) -> Result<Option<Change>>,
) -> Result {
    let commit = async {
        let _guard = node.membership_mutex.lock().await;
        let (raft, metrics) =
            node.get_raft().zip(node.get_metrics()).ok_or(MembershipError::NotJoined)?;
        let Some(change) = plan(&metrics)? else { return Ok(()) };
        let result = raft.change_membership(change, false).await;
        result.map(drop).map_err(|cause| MembershipError::Rejected(cause.into()))
    };
    tokio::time::timeout(CHANGE_TIMEOUT, commit).await.unwrap_or(Err(MembershipError::Timeout))
}

/// Returns the next automatic change, with a description for the log. A learner is promoted once it
/// has `required_length` entries.
fn plan_reconciliation(
    metrics: &Metrics,
    peers: &LivePeers,
    group_id: Option<GroupId>,
    required_length: u64,
) -> Option<(Change, String)> {
    let membership = metrics.membership_config.membership();
    let [voters] = &membership.get_joint_config()[..] else {
        let voters = membership.get_joint_config().last()?.clone();
        return Some((Change::ReplaceAllVoters(voters), "left the joint configuration".into()));
    };
    membership.nodes().find_map(|(&Member { node_id, .. }, address)| {
        let status = peers.statuses.get(&node_id).filter(|status| status.group_id == group_id)?;
        let member = status.member();
        if membership.get_node(&member).is_none() {
            let change = Change::AddNodes(BTreeMap::from([(member, address.clone())]));
            return Some((change, format!("node {node_id} is catching up as a learner")));
        }
        if voters.contains(&member) || get_matched_length(metrics, member) < required_length {
            return None;
        }
        let mut removed = find_members(membership, node_id);
        removed.remove(&member);
        let voters = &(voters - &removed) | &BTreeSet::from([member]);
        let description = format!("node {node_id} has caught up, and is a voter");
        Some((build_voter_change(voters, removed), description))
    })
}

/// Returns `None` if the group already has this node at this address.
fn plan_addition(addresses: &Addresses, node_id: u64, address: String) -> Result<Option<Change>> {
    match addresses.iter().find(|&(&id, existing)| id == node_id || *existing == address) {
        Some(existing) if existing == (&node_id, &address) => Ok(None),
        Some((&node_id, address)) => {
            Err(MembershipError::DuplicateNode { node_id, address: address.clone() })
        }
        None if addresses.len() >= MAX_NODES => Err(MembershipError::TooManyNodes),
        None => Ok(Some(Change::AddNodes([(Member::placeholder(node_id), address)].into()))),
    }
}

fn plan_removal(membership: &Membership, peers: &LivePeers, node_id: u64) -> Result<Change> {
    let removed = find_members(membership, node_id);
    let voters = &membership.voter_ids().collect::<BTreeSet<_>>() - &removed;
    if removed.is_empty() {
        Err(MembershipError::UnknownNode(node_id))
    } else if node_id == peers.local.node_id {
        Err(MembershipError::IsLeader(node_id))
    } else if !peers.has_quorum(voters.iter().copied()) {
        Err(MembershipError::WouldLoseQuorum(node_id))
    } else {
        Ok(build_voter_change(voters, removed))
    }
}

/// Selects another voter that is up and healthy: node `requested`, or else the most up-to-date.
fn select_transferee(
    metrics: &Metrics,
    peers: &LivePeers,
    requested: Option<u64>,
) -> Result<Member> {
    let is_eligible = |&member: &Member| {
        member.node_id != peers.local.node_id
            && requested.is_none_or(|node_id| node_id == member.node_id)
            && peers.get_member_status(member).is_some_and(|status| !status.is_unhealthy)
    };
    let eligible = metrics.membership_config.voter_ids().filter(is_eligible);
    let transferee = eligible.max_by_key(|&member| get_matched_length(metrics, member));
    transferee.ok_or(
        requested.map_or(MembershipError::NoTransferee, MembershipError::IneligibleTransferee),
    )
}

/// The number of entries that are known to be replicated to `member`.
fn get_matched_length(metrics: &Metrics, member: Member) -> u64 {
    metrics.replication.as_ref().and_then(|matched| *matched.get(&member)?).next_index()
}

fn find_members(membership: &Membership, node_id: u64) -> BTreeSet<Member> {
    let members = membership.nodes().map(|(member, _)| *member);
    members.filter(|member| member.node_id == node_id).collect()
}

fn build_voter_change(voters: BTreeSet<Member>, removed: BTreeSet<Member>) -> Change {
    Change::Batch(vec![Change::ReplaceAllVoters(voters), Change::RemoveNodes(removed)])
}
