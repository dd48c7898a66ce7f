//! The node's interface to the event loop.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use latchdb_net::Tls;
use latchdb_wal::{Disk, Log, Options, Recovery, ReplayError, Snapshot, Version};
use openraft::LogIdOptionExt;

use crate::apply::{ApplyCursor, ApplyProgress};
use crate::bootstrap::{self, BootstrapResult};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::handle::NodeHandle;
use crate::leader::{LeaderState, Route};
use crate::log_store::{Checkpoint, RaftLogStore, SnapshotSource};
use crate::membership::{self, MembershipError};
use crate::node::{ENGINE_STALL_TIMEOUT, NodeState};
use crate::replication::{self, FollowerWatch};
use crate::runtime::RuntimeThread;
use crate::status::Status;
use crate::types::ClockSample;
use crate::{lifecycle, progress};

type ReplayResult = std::result::Result<(), ReplayError>;
type MembershipResult<T = ()> = std::result::Result<T, MembershipError>;

/// A node whose data directory has been recovered, but whose Raft thread has not started.
pub struct RecoveredNode {
    config: Config,
    tls: Option<Tls>,
    log_store: RaftLogStore,
}

impl RecoveredNode {
    /// Opens the data directory. If it belongs to no group yet, its records are passed to `replay`,
    /// as by [`Log::open`].
    pub fn open(
        disk: impl Disk,
        config: Config,
        tls: Option<Tls>,
        clock: impl Fn() -> ClockSample + Send + Sync + 'static,
        replay: impl FnMut(&[u8]) -> ReplayResult,
    ) -> Result<(Self, Recovery)> {
        let options = Options { allow_torn_tail: config.allow_torn_tail, ..Options::default() };
        let (log_store, recovery) = RaftLogStore::open(disk, options, Box::new(clock), replay)?;
        match log_store.identity().map(|identity| identity.node_id) {
            Some(stored) if stored != config.node_id => {
                Err(Error::NodeIdMismatch { stored, configured: config.node_id })
            }
            _ => Ok((Self { config, tls, log_store }, recovery)),
        }
    }

    /// Starts the Raft thread. `has_data` says whether the replayed records must be preserved.
    /// Other threads call `wake` when the event loop has work to do.
    pub fn start(
        self,
        has_data: bool,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<RaftNode> {
        let node = self.into_state(has_data, Arc::new(wake))?;
        let thread =
            RuntimeThread::spawn("raft").map_err(|cause| Error::Thread(Arc::new(cause)))?;
        lifecycle::spawn_tasks(&node, thread.handle());
        Ok(RaftNode { node, thread })
    }

    pub(crate) fn into_state(
        self,
        has_data: bool,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Arc<NodeState>> {
        let Self { config, tls, mut log_store } = self;
        // A standalone server has raised this directory's version, which the group may not support.
        if log_store.identity().is_none() && !has_data && log_store.log.version() > Version::OLDEST
        {
            log_store.log.clear()?;
        }
        Ok(Arc::new(NodeState::new(config, tls, log_store, has_data, wake)))
    }
}

/// A running node of a group.
pub struct RaftNode {
    node: Arc<NodeState>,
    /// Raft has its own thread, so that neither the engine nor proxying can delay a heartbeat.
    thread: RuntimeThread,
}

impl RaftNode {
    pub fn handle(&self) -> NodeHandle {
        NodeHandle::new(Arc::clone(&self.node), self.thread.handle().clone())
    }

    /// Returns the node's fatal error, if any. Each call also shows that the event loop is running:
    /// a node that stops calling it is considered stalled, and gives up leadership.
    pub fn check_health(&self) -> Result {
        self.node.reset_stall_deadline(ENGINE_STALL_TIMEOUT);
        self.node.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn leader_state(&self) -> Option<Arc<LeaderState>> {
        let Route::Local(state) = &*self.node.leadership.route() else { return None };
        Some(Arc::clone(state))
    }

    pub fn is_following(&self) -> bool {
        matches!(*self.node.leadership.route(), Route::Remote(_))
    }

    pub fn config(&self) -> &Config {
        &self.node.config
    }

    /// Whether the data directory belongs to a group.
    pub fn has_joined(&self) -> bool {
        self.node.group_id().is_some()
    }

    /// Whether this node leads, or has contact with a leader.
    pub fn has_leader(&self) -> bool {
        !matches!(*self.node.leadership.route(), Route::NoLeader)
    }

    /// Whether the store is loading a snapshot or applying a large backlog. Such a node neither
    /// starts an election nor is chosen as a transferee.
    pub fn is_loading(&self) -> bool {
        self.node.loading.is_set()
    }

    pub fn is_awaiting_snapshot(&self) -> bool {
        progress::is_awaiting_snapshot(&self.node)
    }

    /// An upper bound of the group's commit index at `since`, once a majority has reported.
    pub fn get_commit_bound(&self, since: Instant) -> Option<u64> {
        progress::get_commit_bound(&self.node, since.into())
    }

    /// When node `node_id` last answered a probe.
    pub fn get_last_response_time(&self, node_id: u64) -> Option<Instant> {
        self.node.peers.get_last_response_time(node_id).map(Into::into)
    }

    pub fn get_status(&self) -> Status {
        Status::collect(&self.node)
    }

    pub fn is_disk_full(&self) -> bool {
        self.node.get_disk_full_error().is_some()
    }

    /// The write-ahead log, for its sizes and available space. Only Raft may append to it.
    pub fn log(&self) -> &Log {
        &self.node.log_store.log
    }

    /// Call it before discarding the store for [`Self::load_snapshot`], which may take as long.
    pub fn begin_reload(&self) {
        self.node.loading.update(None);
        // If the node is elected and loading is slow, it hands over to one that is already loaded.
        self.node.reset_stall_deadline(self.node.config.election_timeout() / 2);
    }

    /// Replays the snapshot into an empty store. If the snapshot came from another node, `replay`
    /// also gets the time at which it was received.
    pub fn load_snapshot(
        &self,
        replay: impl FnMut(&[u8], Option<ClockSample>) -> ReplayResult,
    ) -> Result<ApplyCursor> {
        ApplyCursor::load_snapshot(&self.node.log_store, replay)
    }

    /// Applies a bounded number of committed entries. The next commit wakes the event loop only
    /// after [`ApplyProgress::UpToDate`], so that a busy follower applies many per iteration.
    pub fn apply_committed(
        &self,
        cursor: &mut ApplyCursor,
        replay: impl FnMut(&[u8], Option<ClockSample>) -> ReplayResult,
    ) -> Result<ApplyProgress> {
        self.node.wake_on_commit.store(true, SeqCst);
        let log_store = &self.node.log_store;
        // Entries that commit during the call are no backlog: under load there always are some.
        let committed_end = log_store.state().index.committed.next_index();
        let progress = cursor.apply_committed(log_store, replay)?;
        self.node.loading.update(cursor.get_backlog_bytes(log_store, committed_end));
        if progress != ApplyProgress::UpToDate {
            self.node.wake_on_commit.store(false, SeqCst);
        }
        Ok(progress)
    }

    /// Starts a snapshot of the store at `checkpoint`. Returns `None` if the checkpoint has not
    /// committed yet, or if a later snapshot has been received from the leader.
    pub fn begin_snapshot(&self, checkpoint: &Checkpoint) -> Option<Snapshot> {
        self.node.log_store.begin_snapshot(checkpoint)
    }

    /// Lets Raft compact the log after a snapshot from [`Self::begin_snapshot`] has been published.
    pub fn adopt_snapshot(&self) -> Result {
        self.node.log_store.adopt_snapshot(SnapshotSource::Local)?;
        if let Some(raft) = self.node.get_raft() {
            self.thread.handle().spawn(async move { raft.trigger().snapshot().await });
        }
        Ok(())
    }

    /// Bootstraps a new group from the configured nodes. `on_done` is called on the Raft thread.
    pub fn bootstrap_group(&self, on_done: impl FnOnce(BootstrapResult) + Send + 'static) {
        let node = Arc::clone(&self.node);
        self.thread.handle().spawn(async move { on_done(bootstrap::bootstrap_group(&node).await) });
    }

    /// Adds a node, which becomes a voter once it has caught up. `on_done` is called on the Raft
    /// thread when the change has committed or failed.
    pub fn add_node(
        &self,
        node_id: u64,
        address: String,
        on_done: impl FnOnce(MembershipResult) + Send + 'static,
    ) {
        let node = Arc::clone(&self.node);
        let change = async move { on_done(membership::add_node(&node, node_id, address).await) };
        self.thread.handle().spawn(change);
    }

    /// Removes a node. `on_done` is called as by [`Self::add_node`].
    pub fn remove_node(
        &self,
        node_id: u64,
        on_done: impl FnOnce(MembershipResult) + Send + 'static,
    ) {
        let node = Arc::clone(&self.node);
        let change = async move { on_done(membership::remove_node(&node, node_id).await) };
        self.thread.handle().spawn(change);
    }

    /// Returns the id of a healthy voter that can take over: `requested`, or else the most
    /// up-to-date.
    pub fn select_transferee(&self, requested: Option<u64>) -> MembershipResult<u64> {
        membership::find_transferee(&self.node, requested).map(|member| member.node_id)
    }

    /// The number of followers that form a majority together with the leader.
    pub fn majority_follower_count(&self) -> usize {
        self.node.inspect_metrics(replication::count_majority_followers).unwrap_or(0)
    }

    /// The index of the last entry that each follower has synced. Empty unless this node leads.
    pub fn get_match_indexes(&self) -> Vec<u64> {
        self.node.inspect_metrics(replication::get_match_indexes).unwrap_or_default()
    }

    /// `last_seen` is the last result of [`Self::get_match_indexes`].
    pub fn watch_followers(&self, last_seen: Vec<u64>) -> FollowerWatch {
        FollowerWatch::spawn(self.thread.handle(), Arc::clone(&self.node), last_seen)
    }

    /// Stops the Raft thread and syncs the log.
    pub fn close(self) -> Result {
        self.thread.stop();
        // On a full disk the sync would block indefinitely. Unsynced entries were never
        // acknowledged.
        if self.node.get_disk_full_error().is_none() {
            self.node.log_store.log.sync()?;
        }
        Ok(())
    }
}
