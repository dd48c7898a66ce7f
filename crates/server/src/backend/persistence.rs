//! The event loop's interface to the log and to snapshots.

use std::io::Read;
use std::mem;

use latchdb_engine::stats::{PersistenceInfo, Status};
use latchdb_histogram::Histogram;
use latchdb_net::Tls;
use latchdb_raft::{is_group_header, redact_group_key};
use latchdb_store::{ReplicatedConfig, Store};
use latchdb_wal::{Disk, Position};
use tracing::{info, warn};

use super::log_backend::LogBackend;
use super::raft::RaftBackend;
use super::snapshots::Snapshotter;
use super::standalone::StandaloneBackend;
use crate::error::Error;
use crate::process::SystemClock;

/// A log backend, together with the snapshots that compact it.
pub struct Persistence {
    backend: LogBackend,
    snapshotter: Snapshotter,
    is_rejecting_writes: bool,
}

impl Persistence {
    /// Recovers `disk` into the empty `store`. `wake` is called on another thread when
    /// [`Self::released_position`] may have changed or [`Self::advance_snapshot`] can make
    /// progress.
    pub fn open_standalone(
        disk: impl Disk,
        store: &mut Store,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Ok(Self::new(LogBackend::Standalone(StandaloneBackend::open(disk, store, wake)?), store))
    }

    pub(crate) fn open_raft(
        disk: impl Disk,
        store: &mut Store,
        config: latchdb_raft::Config,
        tls: Option<Tls>,
        clock: &SystemClock,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let raft = RaftBackend::open(disk, store, config, tls, clock, wake)?;
        Ok(Self::new(LogBackend::Raft(raft), store))
    }

    fn new(backend: LogBackend, store: &mut Store) -> Self {
        backend.update_journal_limits(store);
        Self { backend, snapshotter: Snapshotter::new(store), is_rejecting_writes: false }
    }

    pub(crate) fn raft(&self) -> Option<&RaftBackend> {
        self.backend.as_raft()
    }

    pub(crate) fn raft_mut(&mut self) -> Option<&mut RaftBackend> {
        self.backend.as_raft_mut()
    }

    /// Passes the committed changes in `store` to the log as one batch. With `write_inline`, a
    /// standalone server writes it on this thread instead of the log's.
    pub fn seal_batch(&mut self, store: &mut Store, write_inline: bool) {
        self.backend.seal_batch(store, write_inline);
    }

    /// The position that a reply written before the last [`Self::seal_batch`] must wait for.
    pub fn required_position(&mut self) -> Position {
        self.backend.required_position()
    }

    /// The position up to which replies may be sent. After an error, no pending reply may be sent.
    pub fn released_position(&self) -> Result<Position, Error> {
        self.backend.released_position()
    }

    /// Makes the next batch's replies wait for a sync, whatever `appendfsync` is. A group always
    /// syncs.
    pub(crate) fn require_sync(&mut self) {
        if let LogBackend::Standalone(standalone) = &mut self.backend {
            standalone.is_sync_required = true;
        }
    }

    /// Tries to preallocate log space for a batch of `batch_bytes`, and returns the available
    /// bytes.
    pub(crate) fn reserve_log_space(&mut self, batch_bytes: usize) -> usize {
        let overhead_bytes = self.raft().map_or(0, RaftBackend::overhead_bytes);
        let log = self.backend.log();
        let is_rejecting = !log.reserve(batch_bytes.saturating_add(overhead_bytes));
        let was_rejecting = mem::replace(&mut self.is_rejecting_writes, is_rejecting);
        match (was_rejecting, is_rejecting, log.preallocation_error()) {
            (false, true, Some(cause)) => {
                warn!("rejecting writes until disk space is available: {cause}")
            }
            (true, false, _) => info!("disk space is available again: accepting writes"),
            _ => {}
        }
        self.backend.available_bytes()
    }

    /// Applies the store's settings. Enabling `appendonly` first saves a snapshot as the log's
    /// base.
    pub(crate) fn apply_settings(&mut self, store: &mut Store) -> Result<(), Error> {
        if store.settings().appendonly && !self.backend.is_logging() {
            self.save(store)?;
        }
        if let LogBackend::Standalone(standalone) = &mut self.backend {
            standalone.apply_settings(store);
        }
        Ok(())
    }

    /// Leaves the leader role. A snapshot that was waiting for a commit is restarted.
    pub(crate) fn step_down(&mut self, store: &mut Store) {
        self.backend.seal_batch(store, false);
        self.snapshotter.restart_if_uncommitted();
        if let Some(raft) = self.raft_mut() {
            raft.step_down(store);
        }
    }

    /// Makes every sealed batch durable. A leader transfers its leadership first.
    pub fn close(self) -> Result<(), Error> {
        self.backend.close()
    }
}

/// Snapshots.
impl Persistence {
    /// Takes a snapshot, and blocks until it is durable.
    pub(crate) fn save(&mut self, store: &mut Store) -> Result<(), Error> {
        self.snapshotter.save(&mut self.backend, store)
    }

    pub(crate) fn request_snapshot(&mut self) {
        self.snapshotter.request_snapshot();
    }

    /// Starts a snapshot if one is due, or writes the next chunk. Call it between transactions.
    /// Returns whether more work can be done immediately.
    pub fn advance_snapshot(&mut self, store: &mut Store) -> bool {
        self.snapshotter.run_background_step(&mut self.backend, store)
    }

    /// Abandons any snapshot of the store that `new_store` has replaced.
    pub(crate) fn reset_snapshots(&mut self, new_store: &Store) {
        self.snapshotter.reset(new_store);
    }

    pub fn is_saving(&self) -> bool {
        self.snapshotter.is_saving()
    }

    /// Whether `SHUTDOWN` without `SAVE` or `NOSAVE` takes a snapshot.
    pub(crate) fn should_save_at_shutdown(&self, store: &Store) -> bool {
        !self.backend.is_logging() && !store.settings().save.is_empty()
    }

    /// Whether `store` has changes that are in neither the log nor a snapshot.
    pub(crate) fn has_unlogged_changes(&self, store: &Store) -> bool {
        !self.backend.is_logging() && self.snapshotter.count_unsaved_changes(store) > 0
    }

    /// Returns the latest snapshot and its size, without the credentials with which a reader could
    /// act as a node. Fails if the latest attempt to take a snapshot failed.
    pub(crate) fn open_backup(&self) -> Result<(Box<dyn Read + Send>, u64), Error> {
        if self.snapshotter.has_failed() {
            return Err(Error::LastSnapshotFailed);
        }
        let file = self.backend.log().open_snapshot_file()?;
        // Only a node stores credentials: in Raft's header, and in the store's first chunk.
        let redacted_chunk_count = if self.backend.as_raft().is_some() { 2 } else { 0 };
        let redact = |chunk: &mut [u8]| match is_group_header(chunk) {
            true => redact_group_key(chunk),
            false => ReplicatedConfig::redact_users(chunk),
        };
        let size = file.size();
        Ok((Box::new(file.into_reader(redacted_chunk_count, redact)?), size))
    }
}

/// Statistics.
impl Persistence {
    pub(crate) fn last_save_unix_seconds(&self) -> i64 {
        self.snapshotter.last_save_unix_seconds()
    }

    pub(crate) fn sync_latencies(&self) -> Histogram {
        self.backend.log().sync_latencies()
    }

    /// Returns the persistence section of `INFO`.
    pub(crate) fn get_info(&self, store: &Store, is_loading: bool) -> PersistenceInfo {
        let (log, snapshotter) = (self.backend.log(), &self.snapshotter);
        let (sizes, durable_position) = (log.sizes(), log.durable_position());
        let is_disk_full = self.is_rejecting_writes && log.preallocation_error().is_some()
            || self.raft().is_some_and(|raft| raft.node.is_disk_full());
        PersistenceInfo {
            loading: is_loading,
            async_loading: false,
            rdb_changes_since_last_save: snapshotter.count_unsaved_changes(store),
            rdb_bgsave_in_progress: snapshotter.is_saving(),
            rdb_last_save_time: snapshotter.last_save_unix_seconds(),
            rdb_last_bgsave_status: Status::from_failure(snapshotter.has_failed()),
            rdb_saves: snapshotter.save_count(),
            aof_enabled: self.backend.is_logging(),
            aof_rewrite_in_progress: snapshotter.is_saving(),
            aof_rewrite_scheduled: snapshotter.is_requested(),
            aof_last_bgrewrite_status: Status::from_failure(snapshotter.has_failed()),
            aof_rewrites: snapshotter.save_count(),
            aof_last_write_status: Status::from_failure(is_disk_full),
            aof_current_size: sizes.snapshot_bytes + sizes.log_bytes,
            aof_base_size: sizes.snapshot_bytes,
            aof_unsynced_bytes: log.appended_position().0 - durable_position.0,
        }
    }
}
