//! The host of a simulated engine: clocks that the test controls, and an in-memory log.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use latchdb_engine::stats::StatsHost;
use latchdb_engine::{
    ClockHost, Engine, FileHost, Host, HostError, MemoryHost, PersistenceHost, ReplicationHost,
    SlowCommandTimer,
};
use latchdb_store::{ClockSample, Store};

#[derive(Clone)]
pub struct SimulatedHost {
    pub clocks: ClockSample,
    /// Whether the log has no free space, which makes every write roll back.
    pub is_disk_full: bool,
    /// The reported memory usage, independent of what the engine stores.
    pub used_memory: usize,
    /// Whether each iteration seals a batch into [`Self::log`]. If not, the test seals batches.
    pub seals_batches: bool,
    /// The number of times that the engine has required a sync.
    pub sync_count: u64,
    /// The chunks of the latest complete snapshot.
    pub snapshot: Vec<Vec<u8>>,
    /// The batches since that snapshot's checkpoint position.
    pub log: Vec<Vec<u8>>,
    /// The files outside the data directory.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// The chunks of the snapshot in progress, and the number of batches that it will replace.
    pending_snapshot: Option<(Vec<Vec<u8>>, usize)>,
}

impl Default for SimulatedHost {
    fn default() -> Self {
        Self {
            clocks: ClockSample {
                boot: 1,
                monotonic_us: 5_000_000,
                unix_us: 1_800_000_000_000_000,
            },
            is_disk_full: false,
            used_memory: 0,
            seals_batches: true,
            sync_count: 0,
            snapshot: Vec::new(),
            log: Vec::new(),
            files: BTreeMap::new(),
            pending_snapshot: None,
        }
    }
}

impl SimulatedHost {
    pub fn advance_time_ms(&mut self, ms: u64) {
        self.clocks.monotonic_us += ms * 1000;
        self.step_wall_clock_ms(ms as i64);
    }

    pub fn step_wall_clock_ms(&mut self, ms: i64) {
        self.clocks.unix_us += ms * 1000;
    }

    /// Restarts the monotonic clock with a new boot id.
    pub fn reboot(&mut self) {
        self.clocks = ClockSample { boot: self.clocks.boot + 1, monotonic_us: 0, ..self.clocks };
    }

    /// Returns the host's state after a crash, which loses any unfinished snapshot.
    pub(super) fn clone_after_crash(&self) -> Self {
        Self { pending_snapshot: None, ..self.clone() }
    }

    pub(super) fn log_capacity(&self) -> usize {
        if self.is_disk_full { 0 } else { 1 << 30 }
    }

    pub(super) fn seal_batch(&mut self, store: &mut Store) {
        if self.seals_batches {
            store.seal_batch(|batch| self.log.push(batch.to_vec()));
        }
    }

    /// Starts a snapshot or writes its next chunk. Returns whether the snapshot is complete.
    pub(super) fn advance_snapshot(&mut self, store: &mut Store, chunk_bytes: usize) -> bool {
        self.seal_batch(store);
        let (mut chunks, checkpoint_position) = self.pending_snapshot.take().unwrap_or_else(|| {
            store.begin_snapshot();
            (Vec::new(), self.log.len())
        });
        chunks.push(store.continue_snapshot(chunk_bytes));
        if store.is_snapshotting() {
            self.pending_snapshot = Some((chunks, checkpoint_position));
        } else {
            self.snapshot = chunks;
            self.log.drain(..checkpoint_position);
        }
        self.pending_snapshot.is_none()
    }
}

impl ClockHost for SimulatedHost {
    fn read_clocks(&self) -> ClockSample {
        self.clocks
    }

    fn monotonic_us(&self) -> u64 {
        self.clocks.monotonic_us
    }

    /// No time passes during a simulated command, so the timer can fire immediately.
    fn arm_slow_command_timer(&mut self, timer: SlowCommandTimer, _: Duration) {
        timer.fire();
    }
}

impl MemoryHost for SimulatedHost {
    fn used_memory(&self) -> usize {
        self.used_memory
    }

    fn resident_memory(&self) -> usize {
        self.used_memory
    }
}

impl PersistenceHost for SimulatedHost {
    fn reserve_log(&mut self, _: usize) -> usize {
        self.log_capacity()
    }

    fn require_sync(&mut self) {
        self.sync_count += 1;
    }

    fn save(&mut self, store: &mut Store) -> Result<(), HostError> {
        while !self.advance_snapshot(store, 1 << 16) {}
        Ok(())
    }

    /// The test chooses when snapshots are taken.
    fn save_in_background(&mut self) {}

    fn is_saving(&self) -> bool {
        self.pending_snapshot.is_some()
    }

    fn last_save_unix_seconds(&self) -> i64 {
        0
    }
}

impl FileHost for SimulatedHost {
    fn read_file(&mut self, path: &Path) -> Result<Vec<u8>, HostError> {
        self.files.get(path).cloned().ok_or_else(|| HostError::from_cause("file not found"))
    }

    fn replace_file(&mut self, path: &Path, contents: &[u8]) -> Result<(), HostError> {
        self.files.insert(path.into(), contents.into());
        Ok(())
    }
}

impl ReplicationHost for SimulatedHost {}

impl StatsHost for SimulatedHost {}

impl Host for SimulatedHost {
    /// Only one client runs at a time, so there are no others to serve.
    fn serve_other_clients(&mut self, _: &mut Engine) -> bool {
        false
    }

    fn apply_settings(&mut self, _: &mut Store) -> Result<(), HostError> {
        Ok(())
    }

    fn shut_down(&mut self, _: &mut Store, _: Option<bool>) -> Result<(), HostError> {
        Err(HostError::Unsupported)
    }
}
