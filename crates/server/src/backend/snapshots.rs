//! Takes snapshots incrementally, and decides when one is due to compact the log.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use latchdb_raft::Checkpoint;
use latchdb_store::Store;
use latchdb_wal::Error::SnapshotAbandoned;
use latchdb_wal::Snapshot;
use tracing::{info, warn};

use super::log_backend::LogBackend;
use crate::error::Error;

/// How much of a snapshot is serialized between two iterations of the event loop.
const CHUNK_BYTES: usize = 128 << 10;
/// The delay between a failed snapshot and the next automatic one.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

enum Stage {
    /// The store has begun the snapshot, but the group has not yet committed all that it contains.
    Uncommitted(Checkpoint),
    Writing(Snapshot),
}

struct RunningSnapshot {
    stage: Stage,
    /// The store's change count when the snapshot began.
    change_count: u64,
}

enum StepResult {
    Progressed,
    Waiting,
    Finished(Result<(), Error>),
}

pub struct Snapshotter {
    running: Option<RunningSnapshot>,
    is_requested: bool,
    saved_at: SystemTime,
    saved_change_count: u64,
    save_count: u64,
    failed_at: Option<Instant>,
}

impl Snapshotter {
    pub fn new(store: &Store) -> Self {
        Self {
            running: None,
            is_requested: false,
            saved_at: SystemTime::now(),
            saved_change_count: store.journal.change_count(),
            save_count: 0,
            failed_at: None,
        }
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested
    }

    pub fn is_saving(&self) -> bool {
        self.is_requested || self.running.is_some()
    }

    /// Whether the latest snapshot to finish failed.
    pub fn has_failed(&self) -> bool {
        self.failed_at.is_some()
    }

    pub fn save_count(&self) -> u64 {
        self.save_count
    }

    pub fn count_unsaved_changes(&self, store: &Store) -> u64 {
        store.journal.change_count() - self.saved_change_count
    }

    pub fn last_save_unix_seconds(&self) -> i64 {
        self.saved_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
    }

    /// Schedules a background snapshot.
    pub fn request_snapshot(&mut self) {
        self.is_requested = true;
    }

    /// Takes a snapshot, and blocks until it is durable.
    pub fn save(&mut self, backend: &mut LogBackend, store: &mut Store) -> Result<(), Error> {
        // This snapshot supersedes a running one, whose cursor must still reach the end.
        self.running = None;
        while store.is_snapshotting() {
            store.continue_snapshot(CHUNK_BYTES);
        }
        self.begin_snapshot(backend, store);
        loop {
            match self.run_step(backend, store) {
                StepResult::Progressed => {}
                StepResult::Waiting => std::thread::sleep(Duration::from_millis(1)),
                StepResult::Finished(result) => return result,
            }
        }
    }

    /// Returns whether more work can be done immediately.
    pub fn run_background_step(&mut self, backend: &mut LogBackend, store: &mut Store) -> bool {
        if self.running.is_none() && store.is_snapshotting() {
            // The cursor of an abandoned snapshot must reach the end before another can begin.
            store.continue_snapshot(CHUNK_BYTES);
            return true;
        }
        if self.running.is_none() && (self.is_requested || self.is_due(backend, store)) {
            self.begin_snapshot(backend, store);
        }
        // A final result has already been logged, and `INFO` reports it.
        self.running.is_some() && !matches!(self.run_step(backend, store), StepResult::Waiting)
    }

    /// Abandons a snapshot that is waiting for a commit, and schedules another.
    pub fn restart_if_uncommitted(&mut self) {
        let abandoned =
            self.running.take_if(|snapshot| matches!(snapshot.stage, Stage::Uncommitted(_)));
        self.is_requested |= abandoned.is_some();
    }

    /// Abandons any snapshot of the store that `new_store` has replaced.
    pub fn reset(&mut self, new_store: &Store) {
        (self.running, self.saved_change_count) = (None, new_store.journal.change_count());
    }

    fn is_due(&self, backend: &LogBackend, store: &Store) -> bool {
        let settings = store.settings();
        let is_due = if backend.is_logging() {
            let (sizes, percentage) = (backend.log().sizes(), settings.auto_aof_rewrite_percentage);
            percentage > 0
                && sizes.log_bytes >= settings.auto_aof_rewrite_min_size.max(1) as u64
                && sizes.log_bytes >= sizes.snapshot_bytes.saturating_mul(percentage) / 100
        } else {
            settings.save.iter().any(|&[seconds, changes]| {
                self.count_unsaved_changes(store) >= changes.max(1)
                    && self.saved_at.elapsed().unwrap_or_default().as_secs() >= seconds
            })
        };
        is_due && self.failed_at.is_none_or(|failed_at| failed_at.elapsed() >= RETRY_INTERVAL)
    }

    fn begin_snapshot(&mut self, backend: &mut LogBackend, store: &mut Store) {
        self.is_requested = false;
        backend.seal_batch(store, false);
        let stage = match backend {
            LogBackend::Standalone(standalone) => {
                Some(Stage::Writing(standalone.log.begin_snapshot()))
            }
            LogBackend::Raft(raft) => raft.create_checkpoint().map(Stage::Uncommitted),
        };
        self.running = stage.map(|stage| {
            store.begin_snapshot();
            RunningSnapshot { stage, change_count: store.journal.change_count() }
        });
    }

    fn run_step(&mut self, backend: &LogBackend, store: &mut Store) -> StepResult {
        let Some(running) = &mut self.running else {
            return StepResult::Finished(Err(SnapshotAbandoned.into()));
        };
        let step_result = match &mut running.stage {
            Stage::Writing(file) => write_chunk(file, store),
            Stage::Uncommitted(checkpoint) => {
                let raft = backend.as_raft().expect("only the Raft backend creates checkpoints");
                if let Some(file) = raft.node.begin_snapshot(checkpoint) {
                    running.stage = Stage::Writing(file);
                    StepResult::Progressed
                } else if raft.leader().is_some_and(|leader| !leader.has_stepped_down()) {
                    StepResult::Waiting
                } else {
                    StepResult::Finished(Err(SnapshotAbandoned.into()))
                }
            }
        };
        let StepResult::Finished(result) = step_result else { return step_result };
        let change_count = running.change_count;
        self.running = None;
        StepResult::Finished(self.finish_snapshot(backend, change_count, result))
    }

    fn finish_snapshot(
        &mut self,
        backend: &LogBackend,
        change_count: u64,
        mut result: Result<(), Error>,
    ) -> Result<(), Error> {
        if let Some(raft) = backend.as_raft() {
            result = result.and_then(|()| Ok(raft.node.adopt_snapshot()?));
        }
        match &result {
            Ok(()) => {
                (self.saved_at, self.saved_change_count) = (SystemTime::now(), change_count);
                (self.failed_at, self.save_count) = (None, self.save_count + 1);
                info!("saved a snapshot of {} bytes", backend.log().sizes().snapshot_bytes);
            }
            Err(error) => {
                self.failed_at = Some(Instant::now());
                warn!("a snapshot failed, and the data on disk is unchanged: {error}");
            }
        }
        result
    }
}

/// Writes the next chunk, unless the disk has a backlog. After the last chunk, polls for the
/// result.
fn write_chunk(file: &mut Snapshot, store: &mut Store) -> StepResult {
    if !store.is_snapshotting() {
        let result = file.poll().map(|result| result.map_err(Error::from));
        return result.map_or(StepResult::Waiting, StepResult::Finished);
    }
    if file.is_backlogged() {
        return StepResult::Waiting;
    }
    let chunk = store.continue_snapshot(CHUNK_BYTES);
    if !chunk.is_empty() {
        file.write(chunk);
    }
    if !store.is_snapshotting() {
        file.finish();
    }
    StepResult::Progressed
}
