//! The status that each peer last reported.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::sync::lock;
use crate::types::{Addresses, GroupId, Member};

/// A peer that has not answered a probe for this long is considered down.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// A node's response to a probe.
#[derive(Clone, Serialize, Deserialize)]
pub struct PeerStatus {
    pub node_id: u64,
    pub storage_id: u32,
    pub group_id: Option<GroupId>,
    /// The node's `group` setting.
    pub initial_addresses: Addresses,
    /// Whether the node started with a standalone server's data.
    pub has_data: bool,
    pub is_unhealthy: bool,
    pub last_index: u64,
    pub sentinel_port: u16,
    #[serde(skip)]
    pub extension: StatusExtension,
}

/// The fields that version 2 appends to a [`PeerStatus`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StatusExtension {
    pub is_loading: bool,
}

impl PeerStatus {
    pub fn member(&self) -> Member {
        Member { node_id: self.node_id, storage_id: self.storage_id }
    }
}

struct ProbeResult {
    status: PeerStatus,
    requested_at: Instant,
    received_at: Instant,
    /// Whether a later probe has failed.
    has_failed: bool,
}

impl ProbeResult {
    fn is_up(&self) -> bool {
        !self.has_failed && self.received_at.elapsed() < PROBE_TIMEOUT
    }
}

/// The latest probe result of each peer, by node id.
#[derive(Default)]
pub struct PeerTable {
    results: Mutex<BTreeMap<u64, ProbeResult>>,
    probed_ids: Mutex<BTreeSet<u64>>,
}

impl PeerTable {
    pub fn record_status(&self, node_id: u64, status: PeerStatus, requested_at: Instant) {
        let result =
            ProbeResult { status, requested_at, received_at: Instant::now(), has_failed: false };
        lock(&self.results).insert(node_id, result);
        lock(&self.probed_ids).insert(node_id);
    }

    pub fn mark_down(&self, node_id: u64) {
        lock(&self.results).entry(node_id).and_modify(|result| result.has_failed = true);
        lock(&self.probed_ids).insert(node_id);
    }

    pub fn remove(&self, node_id: u64) {
        lock(&self.results).remove(&node_id);
        lock(&self.probed_ids).remove(&node_id);
    }

    pub fn is_up(&self, node_id: u64) -> bool {
        lock(&self.results).get(&node_id).is_some_and(ProbeResult::is_up)
    }

    /// Whether any probe of the peer has completed, successfully or not.
    pub fn was_probed(&self, node_id: u64) -> bool {
        lock(&self.probed_ids).contains(&node_id)
    }

    /// The last status that a peer reported, even if it is down.
    pub fn get_last_status(&self, node_id: u64) -> Option<PeerStatus> {
        lock(&self.results).get(&node_id).map(|result| result.status.clone())
    }

    pub fn get_last_response_time(&self, node_id: u64) -> Option<Instant> {
        lock(&self.results).get(&node_id).map(|result| result.received_at)
    }

    pub fn get_live_peers(&self, local: Member) -> LivePeers {
        self.collect_peers(local, ProbeResult::is_up)
    }

    /// The peers whose status is known to be more recent than `since`.
    pub fn get_peers_probed_since(&self, local: Member, since: Instant) -> LivePeers {
        self.collect_peers(local, |result| result.requested_at >= since)
    }

    fn collect_peers(&self, local: Member, is_live: impl Fn(&ProbeResult) -> bool) -> LivePeers {
        let results = lock(&self.results);
        let live = results.iter().filter(|(_, result)| is_live(result));
        LivePeers { local, statuses: live.map(|(&id, peer)| (id, peer.status.clone())).collect() }
    }
}

/// The peers that are up at one instant. Bootstrap and membership decisions are functions of this
/// value, so they need no clock and no I/O.
pub struct LivePeers {
    pub local: Member,
    /// By node id, without the local node.
    pub statuses: BTreeMap<u64, PeerStatus>,
}

impl LivePeers {
    /// The status of `member`, if its node is up and still has the member's data directory.
    pub fn get_member_status(&self, member: Member) -> Option<&PeerStatus> {
        self.statuses.get(&member.node_id).filter(|status| status.storage_id == member.storage_id)
    }

    /// Whether a majority of `voters` is up.
    pub fn has_quorum(&self, voters: impl IntoIterator<Item = Member>) -> bool {
        let is_up =
            |&voter: &Member| voter == self.local || self.get_member_status(voter).is_some();
        let (up, down): (Vec<_>, Vec<_>) = voters.into_iter().partition(is_up);
        up.len() > down.len()
    }
}
