//! Binds a data directory to a group, by bootstrapping the group or by joining it.
//!
//! A node with an empty data directory cannot tell whether its group is new or has data elsewhere,
//! so it never bootstraps on its own. On an operator's request, one node generates the group key,
//! and its data becomes the first snapshot. Every other node waits for a [`JoinRequest`] from a
//! node that has joined. The binding is permanent.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use latchdb_version::Version;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, sleep_until};
use tracing::{info, warn};

use crate::error::{Error, Result};
use crate::log_store::format::Identity;
use crate::node::NodeState;
use crate::peers::{LivePeers, PeerStatus};
use crate::transport::{self, Purpose, Rejection};
use crate::types::{Addresses, GroupKey, LeaderId, LogId, Member, Membership};
use crate::types::{SnapshotMeta, StoredMembership, generate_random_bytes};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A node bootstraps no earlier than this after its start. That gives the members of an existing
/// group, which its `group` setting may not list, several probes in which to make it join.
const MIN_UPTIME: Duration = Duration::from_millis(400);
/// How long to wait for another node to bootstrap. It continues after that.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(10);

/// Sent by a node that has joined a group to a node of that group that has not.
#[derive(Serialize, Deserialize)]
pub struct JoinRequest {
    key: GroupKey,
    addresses: Addresses,
}

/// A request on a probe connection. The comment of each variant names the type of its response.
#[derive(Serialize, Deserialize)]
pub enum ProbeRequest {
    /// [`PeerStatus`]. Since version 2, an `Option<Evidence>` follows the request, and a
    /// `StatusExtension` and an `Option<Evidence>` follow the response.
    GetStatus,
    /// `Result<(), Rejection>`
    Join(JoinRequest),
    /// [`BootstrapResult`]. Since version 2.
    Bootstrap,
}

/// Why a group cannot be bootstrapped yet. The request is not remembered.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum BootstrapError {
    #[error(
        "node {node_id} at {address} is down, or has a different group setting or group-secret"
    )]
    NodeUnavailable { node_id: u64, address: String },
    #[error("node {node_id} must bootstrap the group, but has not: {cause}")]
    Failed { node_id: u64, cause: String },
}

/// `Ok(false)` if the group already existed.
pub type BootstrapResult = std::result::Result<bool, BootstrapError>;

#[derive(Debug, PartialEq)]
enum BootstrapPlan {
    GroupExists,
    /// Node `node_id` must bootstrap the group with `members`.
    Bootstrap {
        node_id: u64,
        members: BTreeMap<Member, String>,
    },
}

pub async fn wait_until_bound(node: &NodeState) {
    if node.group_id().is_none() {
        info!(
            "waiting to join a group. If the group is new, start all its nodes and then run \
             `latchdb group bootstrap`"
        );
    }
    while node.group_id().is_none() {
        sleep(POLL_INTERVAL).await;
    }
}

/// Serves an operator's request, by forwarding it if another node has priority.
pub async fn bootstrap_group(node: &Arc<NodeState>) -> BootstrapResult {
    match plan_bootstrap(&node.get_local_status(), &node.get_live_peers())? {
        BootstrapPlan::GroupExists => Ok(false),
        BootstrapPlan::Bootstrap { node_id, .. } if node_id == node.config.node_id => {
            bootstrap_locally(node).await
        }
        BootstrapPlan::Bootstrap { node_id, .. } => forward_request(node, node_id)
            .await
            .map_err(|cause| BootstrapError::Failed { node_id, cause: cause.to_string() })?,
    }
}

async fn forward_request(node: &NodeState, node_id: u64) -> io::Result<BootstrapResult> {
    let address = &node.config.initial_addresses[&node_id];
    let mut connection = transport::connect(node, node_id, address, Purpose::Probe).await?;
    if connection.version() < Version::V2 {
        return Err(io::Error::other("it runs version 1, which bootstraps without a request"));
    }
    connection.call(&ProbeRequest::Bootstrap, FORWARD_TIMEOUT).await
}

pub async fn bootstrap_locally(node: &Arc<NodeState>) -> BootstrapResult {
    sleep_until(node.started_at + MIN_UPTIME).await;
    let BootstrapPlan::Bootstrap { node_id, members } =
        plan_bootstrap(&node.get_local_status(), &node.get_live_peers())?
    else {
        return Ok(false);
    };
    if node_id != node.config.node_id {
        return Err(BootstrapError::Failed { node_id, cause: "it has just started".into() });
    }
    // Raft's first entry has term 0. It exists only as a snapshot, which the other nodes are sent.
    let first_log_id = Some(LogId::new(LeaderId { term: 0, node_id: Member::default() }, 0));
    let last_membership = StoredMembership::new(first_log_id, Membership::from(members));
    let meta = SnapshotMeta { last_log_id: first_log_id, last_membership };
    let has_bootstrapped = bind_to_group(node, GroupKey(generate_random_bytes()), meta)
        .await
        .map_err(|cause| BootstrapError::Failed { node_id, cause: cause.to_string() })?;
    if has_bootstrapped {
        let suffix = if node.has_data { " with this node's existing data" } else { "" };
        info!("bootstrapped the group{suffix}");
    }
    Ok(has_bootstrapped)
}

/// All configured nodes must be up, have the same `group` setting and belong to no group. A
/// majority is not enough: a node that is down may have data that the others have lost. A node with
/// data has priority, and then the one with the lowest id.
fn plan_bootstrap(
    local: &PeerStatus,
    peers: &LivePeers,
) -> std::result::Result<BootstrapPlan, BootstrapError> {
    if peers.statuses.values().chain([local]).any(|status| status.group_id.is_some()) {
        return Ok(BootstrapPlan::GroupExists);
    }
    let priority = |status: &PeerStatus| (status.has_data, Reverse(status.node_id));
    let (mut selected, mut members) = (local, BTreeMap::new());
    for (&node_id, address) in &local.initial_addresses {
        let status =
            if node_id == local.node_id { Some(local) } else { peers.statuses.get(&node_id) };
        let status = status
            .filter(|status| status.initial_addresses == local.initial_addresses)
            .ok_or_else(|| BootstrapError::NodeUnavailable { node_id, address: address.clone() })?;
        selected = std::cmp::max_by_key(selected, status, |status| priority(status));
        members.insert(status.member(), address.clone());
    }
    Ok(BootstrapPlan::Bootstrap { node_id: selected.node_id, members })
}

/// Returns false if the data directory was already bound. A full disk leaves it unbound, and any
/// other error stops the node.
async fn bind_to_group(node: &Arc<NodeState>, key: GroupKey, meta: SnapshotMeta) -> Result<bool> {
    let _guard = node.bind_mutex.lock().await;
    if node.group_id().is_some() {
        return Ok(false);
    }
    let log_store = Arc::clone(&node.log_store);
    let identity = Identity { node_id: node.config.node_id, key };
    let result = spawn_blocking(move || log_store.bind(identity, &meta)).await;
    let result = result.unwrap_or_else(|cause| Err(Error::Thread(Arc::new(cause.into()))));
    match &result {
        Ok(()) => {}
        Err(error) if error.is_disk_full() => warn!("cannot join the group yet: {error}"),
        Err(error) => node.fail(error.clone()),
    }
    result.map(|()| true)
}

/// Returns `None` until the local node has joined and knows the membership.
pub fn create_join_request(node: &NodeState) -> Option<JoinRequest> {
    let key = node.log_store.identity()?.key;
    Some(JoinRequest { key, addresses: node.get_member_addresses()? })
}

pub async fn handle_join_request(
    node: &Arc<NodeState>,
    JoinRequest { key, addresses }: JoinRequest,
) -> std::result::Result<(), Rejection> {
    if !is_configured_group(node.config.node_id, &node.config.initial_addresses, &addresses) {
        return Err(Rejection::GroupMismatch);
    } else if node.has_data {
        node.fail(Error::HasStandaloneData);
    } else if let Ok(true) = bind_to_group(node, key, SnapshotMeta::default()).await {
        info!("joined the group");
    }
    let group_id = node.group_id().ok_or(Rejection::NotJoined)?;
    if group_id == key.id() { Ok(()) } else { Err(Rejection::GroupMismatch) }
}

/// Whether a group with the nodes `actual` is the one that node `local_id` is configured for. They
/// must have another node in common, unless the group was configured with one node and has grown.
fn is_configured_group(local_id: u64, configured: &Addresses, actual: &Addresses) -> bool {
    configured.iter().any(|(&node_id, address)| {
        (node_id != local_id || configured.len() == 1) && actual.get(&node_id) == Some(address)
    })
}
