//! State shared by the caller and the log's threads. Positions are plain offsets in the log:
//! `checkpoint <= durable <= released <= written <= appended`.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use latchdb_histogram::Histogram;
use latchdb_version::Version;

use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::format::{HEADER_BYTES, Salt};
use crate::queue::WriteQueue;
use crate::segment::{OpenSegment, Segment};
use crate::sync::{Signal, Watermark, lock};
use crate::{Options, SyncPolicy};

pub struct Shared {
    pub directory: DataDirectory,
    pub salt: Salt,
    /// The version in the published snapshot's header. It changes under `published_snapshot`.
    pub version: AtomicU32,
    pub options: Options,
    pub wake: Box<dyn Fn() + Send + Sync>,
    /// The first fatal error. Nothing is released after it.
    pub failure: OnceLock<Error>,

    // These change only under the lock on `state`, and are read without it.
    pub appended: Watermark,
    pub released: Watermark,
    pub durable: Watermark,
    /// The end of the last preallocated segment.
    pub preallocated: Watermark,
    /// The checkpoint position of the published snapshot.
    pub checkpoint: Watermark,
    /// The position from which the caller still reads the log, regardless of the checkpoint.
    pub retained_from: AtomicU64,
    pub snapshot_bytes: AtomicU64,

    /// Never held during disk access.
    pub state: Mutex<State>,
    /// Held while syncing the log: the kernel may report an error to only one of two concurrent
    /// syncs.
    pub sync_mutex: Mutex<()>,
    pub sync_latencies: Mutex<Histogram>,
    /// The sequence number of the latest published snapshot. Held while publishing.
    pub published_snapshot: Mutex<u64>,

    pub writer_work: Signal,
    pub syncer_work: Signal,
    pub preallocator_work: Signal,
    /// Notified when the queue empties, `durable` advances, or a preallocation completes.
    pub progress: Signal,
}

#[derive(Default)]
pub struct State {
    pub policy: SyncPolicy,
    pub is_closing: bool,
    pub queue: WriteQueue,
    pub appended: u64,
    pub written: u64,
    /// The durable position recorded in the end mark on disk.
    pub marked_durable: u64,
    /// Whether a thread is writing to the log. At most one may write at a time.
    pub is_writing: bool,
    /// Whether the writer thread is in a timed wait, and so wakes up without a notification.
    pub writer_has_timer: bool,
    /// The highest position for which a sync was requested, regardless of the policy.
    pub sync_requested: u64,

    /// The segments from the durable position on.
    pub open: VecDeque<Arc<OpenSegment>>,
    /// The full segments before those, back to the checkpoint.
    pub filled: VecDeque<Segment>,
    /// Obsolete segments that are available for reuse.
    pub recycled_segments: Vec<Segment>,

    /// The size of the next segment file, which adapts to the write rate.
    pub segment_bytes: u64,
    /// The position that a caller of `reserve` is waiting for the segments to reach.
    pub reserved: u64,
    /// The error and time of the last preallocation, if it failed.
    pub preallocation_error: Option<(Error, Instant)>,
    pub is_writer_done: bool,
}

impl State {
    /// The position up to which segments should be preallocated.
    pub fn preallocation_target(&self) -> u64 {
        self.reserved.max(self.appended + HEADER_BYTES + self.segment_bytes / 4 * 3)
    }

    /// Replaces the content of `segments` with the open segments that start at or before `last`.
    pub fn collect_open_segments(&self, last: u64, segments: &mut Vec<Arc<OpenSegment>>) {
        segments.clear();
        segments.extend(self.open.iter().take_while(|open| open.segment.start <= last).cloned());
    }
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn version(&self) -> Version {
        Version(self.version.load(Ordering::Acquire))
    }

    pub fn check_health(&self) -> Result {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Stops the log permanently.
    pub fn fail(&self, error: Error) {
        let state = self.state();
        self.failure.get_or_init(|| error);
        self.notify_all(state);
        (self.wake)();
    }

    pub fn notify_all(&self, state: MutexGuard<State>) {
        drop(state);
        for signal in
            [&self.writer_work, &self.syncer_work, &self.preallocator_work, &self.progress]
        {
            signal.notify();
        }
    }

    /// A failure is fatal, because it is then unknown which directory entries are durable.
    pub fn sync_directory(&self) -> Result {
        self.directory.sync().inspect_err(|error| self.fail(error.clone()))
    }

    pub fn request_sync(&self, position: u64) {
        let mut state = self.state();
        state.sync_requested = state.sync_requested.max(position);
        let is_written = self.durable.get() < position && position <= state.written;
        drop(state);
        if is_written {
            self.syncer_work.notify();
        }
    }

    pub fn wait_until_durable(&self, position: u64) -> Result {
        self.request_sync(position);
        let mut state = self.state();
        while self.durable.get() < position && !self.has_failed() {
            state = self.progress.wait(state);
        }
        self.check_health()
    }

    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        task: impl FnOnce(&Self) -> Result + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let shared = Arc::clone(self);
        let run = move || task(&shared).unwrap_or_else(|error| shared.fail(error));
        let spawned = thread::Builder::new().name(name.into()).spawn(run);
        spawned.map_err(|cause| Error::io("start a thread for", self.directory.path(), cause))
    }
}
