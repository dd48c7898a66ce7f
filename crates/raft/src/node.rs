//! The state that the Raft thread, the event loop and the accepting thread share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Duration;

use latchdb_net::Tls;
use latchdb_version::Version;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::apply::LoadingFlag;
use crate::config::Config;
use crate::error::Error;
use crate::leader::Leadership;
use crate::log_store::{Raft, RaftLogStore};
use crate::peers::{LivePeers, PeerStatus, PeerTable, StatusExtension};
use crate::reversion::ReversionDetector;
use crate::sync::lock;
use crate::types::{Addresses, GroupId, Member, Metrics};

/// Exceeds the time for which a script may run in a group.
pub const ENGINE_STALL_TIMEOUT: Duration = Duration::from_secs(7);
pub const DISK_STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The disk is considered full while the log still has this much space, so that a leader transfers
/// leadership before it has to reject small writes.
const LOW_SPACE_BYTES: usize = 512 << 10;

/// Why another node should lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnhealthyReason {
    #[error("its engine is stalled or loading")]
    EngineStalled,
    #[error("its disk has stalled")]
    DiskStalled,
    /// The node can still serve reads.
    #[error("its disk is full")]
    DiskFull,
}

pub struct NodeState {
    pub config: Config,
    pub tls: Option<Tls>,
    pub log_store: Arc<RaftLogStore>,
    /// Whether the node started with a standalone server's data.
    pub has_data: bool,
    pub started_at: Instant,
    /// Held while the data directory is being bound to a group.
    pub bind_mutex: tokio::sync::Mutex<()>,
    /// Held from planning a membership change until it has committed.
    pub membership_mutex: tokio::sync::Mutex<()>,
    /// The latest instance of Raft, which may have stopped. `None` until the first has started.
    pub raft: watch::Sender<Option<Raft>>,
    pub reversion: ReversionDetector,
    /// A change makes every prober probe at once.
    pub probe_trigger: watch::Sender<()>,
    pub peers: PeerTable,
    /// Limits the warning about probes from a different group, which repeat indefinitely.
    pub foreign_probe_warning: Once,
    /// The version that each peer's latest probe connection negotiated, by node id.
    pub peer_versions: Mutex<BTreeMap<u64, Version>>,
    pub leadership: Leadership,
    pub loading: LoadingFlag,
    /// The first fatal error.
    pub failure: OnceLock<Error>,
    /// Wakes the event loop.
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// Whether the next commit must wake the event loop.
    pub wake_on_commit: Arc<AtomicBool>,
    /// The event loop is considered stalled unless it extends this deadline in time.
    stall_deadline: Mutex<Instant>,
}

impl NodeState {
    pub fn new(
        config: Config,
        tls: Option<Tls>,
        log_store: RaftLogStore,
        has_data: bool,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Self {
        Self {
            config,
            tls,
            log_store: Arc::new(log_store),
            has_data,
            bind_mutex: Default::default(),
            started_at: Instant::now(),
            membership_mutex: Default::default(),
            raft: watch::Sender::new(None),
            reversion: ReversionDetector::new(),
            probe_trigger: watch::Sender::new(()),
            peers: PeerTable::default(),
            foreign_probe_warning: Once::new(),
            peer_versions: Mutex::default(),
            leadership: Leadership::new(),
            loading: LoadingFlag::new(),
            failure: OnceLock::new(),
            wake,
            wake_on_commit: Arc::default(),
            stall_deadline: Mutex::new(Instant::now() + ENGINE_STALL_TIMEOUT),
        }
    }

    pub fn member(&self) -> Member {
        Member { node_id: self.config.node_id, storage_id: self.log_store.storage_id() }
    }

    pub fn feature_version(&self) -> Version {
        self.log_store.log.version()
    }

    pub fn group_id(&self) -> Option<GroupId> {
        self.log_store.identity().map(|identity| identity.key.id())
    }

    pub fn get_raft(&self) -> Option<Raft> {
        self.raft.borrow().clone()
    }

    /// Returns a copy of Raft's latest metrics, or `None` before Raft has started.
    pub fn get_metrics(&self) -> Option<Metrics> {
        self.inspect_metrics(Metrics::clone)
    }

    /// Like [`Self::get_metrics`], without the copy.
    pub fn inspect_metrics<T>(&self, inspect: impl FnOnce(&Metrics) -> T) -> Option<T> {
        let metrics = self.raft.borrow().as_ref()?.metrics();
        Some(inspect(&metrics.borrow_watched()))
    }

    /// The addresses in the latest membership, or `None` until this node has received one. Raft
    /// need not be running.
    pub fn get_member_addresses(&self) -> Option<Addresses> {
        let state = self.log_store.state();
        let membership = state.index.latest_membership()?;
        let nodes = membership.nodes().map(|(member, address)| (member.node_id, address.clone()));
        Some(nodes.collect::<Addresses>()).filter(|addresses| !addresses.is_empty())
    }

    /// The addresses in the latest membership, or else those in the `group` setting.
    pub fn get_addresses(&self) -> Addresses {
        self.get_member_addresses().unwrap_or_else(|| self.config.initial_addresses.clone())
    }

    pub fn get_live_peers(&self) -> LivePeers {
        self.peers.get_live_peers(self.member())
    }

    pub fn get_local_status(&self) -> PeerStatus {
        let last_index = self.inspect_metrics(|metrics| metrics.last_log_index).flatten();
        let is_loading = self.loading.is_set();
        PeerStatus {
            node_id: self.config.node_id,
            storage_id: self.log_store.storage_id(),
            group_id: self.group_id(),
            initial_addresses: self.config.initial_addresses.clone(),
            has_data: self.has_data,
            is_unhealthy: is_loading || self.get_unhealthy_reason().is_some(),
            last_index: last_index.unwrap_or(0),
            sentinel_port: self.config.sentinel_port,
            extension: StatusExtension { is_loading },
        }
    }

    pub fn reset_stall_deadline(&self, timeout: Duration) {
        *lock(&self.stall_deadline) = Instant::now() + timeout;
    }

    /// A stalled node does not start elections.
    pub fn get_stall_reason(&self) -> Option<UnhealthyReason> {
        if Instant::now() > *lock(&self.stall_deadline) {
            Some(UnhealthyReason::EngineStalled)
        } else {
            let is_stalled = self.log_store.sync_delay() > DISK_STALL_TIMEOUT;
            is_stalled.then_some(UnhealthyReason::DiskStalled)
        }
    }

    /// The error that prevents the log from growing, if its preallocated space is almost used up.
    pub fn get_disk_full_error(&self) -> Option<latchdb_wal::Error> {
        let log = &self.log_store.log;
        (log.available_bytes() < LOW_SPACE_BYTES).then(|| log.preallocation_error())?
    }

    pub fn get_unhealthy_reason(&self) -> Option<UnhealthyReason> {
        let is_disk_full = || self.get_disk_full_error().map(|_| UnhealthyReason::DiskFull);
        self.get_stall_reason().or_else(is_disk_full)
    }

    /// Records a fatal error and wakes the event loop, which then exits.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        (self.wake)();
    }
}
