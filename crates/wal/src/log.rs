//! The public interface of an open log.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use latchdb_histogram::Histogram;
use latchdb_version::Version;

use crate::directory::DataDirectory;
use crate::error::Result;
use crate::format::{HEADER_BYTES, frame_bytes};
use crate::recovery::recover;
use crate::scan::read_range;
use crate::shared::{Shared, State};
use crate::snapshot::SnapshotThread;
use crate::snapshot_file::{IncomingSnapshot, SNAPSHOT, SnapshotFile, write_snapshot_version};
use crate::sync::{Signal, Watermark, lock};
use crate::types::{Entry, Position, Recovery, ReplayError};
use crate::{DirectoryLock, Disk, Error, Options, Snapshot, SyncPolicy};
use crate::{preallocator, syncer, writer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// Bytes appended since the published snapshot's checkpoint, including frame headers.
    pub log_bytes: u64,
    pub snapshot_bytes: u64,
}

/// An open write-ahead log. Only one thread at a time may append. Dropping the log closes it, but
/// only [`close`](Self::close) reports errors.
pub struct Log {
    shared: Arc<Shared>,
    inline_writer: writer::Writer,
    writer_thread: Option<JoinHandle<()>>,
    threads: Vec<JoinHandle<()>>,
    snapshots: Mutex<Vec<SnapshotThread>>,
    snapshot_count: AtomicU64,
    _lock: DirectoryLock,
}

impl Log {
    /// Creates the data directory if necessary, locks it, and passes the snapshot's chunks and then
    /// each later batch to `replay`. [`ReplayError`] describes how its errors are reported.
    ///
    /// Background threads call `wake` when the released or durable position advances, when the log
    /// fails, and when a [`Snapshot`] completes or clears its backlog.
    pub fn open(
        disk: impl Disk,
        options: Options,
        wake: impl Fn() + Send + Sync + 'static,
        mut replay: impl FnMut(&[u8]) -> std::result::Result<(), ReplayError>,
    ) -> Result<(Self, Recovery)> {
        Self::open_with_visitor(disk, options, wake, |entry| replay(entry.payload))
    }

    /// Like [`open`](Self::open), but `visit` also receives each payload's kind and position.
    pub fn open_with_visitor(
        disk: impl Disk,
        options: Options,
        wake: impl Fn() + Send + Sync + 'static,
        mut visit: impl FnMut(Entry) -> std::result::Result<(), ReplayError>,
    ) -> Result<(Self, Recovery)> {
        let directory = DataDirectory::new(disk);
        directory.create()?;
        let directory_lock = directory.lock()?;
        let (scan, recovery) = recover(&directory, &options, &mut visit)?;

        let end = recovery.position.0;
        let (filled, writable) =
            scan.chain.split_at(scan.chain.partition_point(|segment| segment.end <= end));
        let state = State {
            policy: options.sync,
            appended: end,
            written: end,
            marked_durable: scan.durable,
            open: writable
                .iter()
                .map(|segment| segment.open(&directory).map(Arc::new))
                .collect::<Result<_>>()?,
            filled: filled.iter().copied().collect(),
            recycled_segments: scan.obsolete,
            segment_bytes: options.min_segment_bytes,
            ..State::default()
        };
        let shared = Arc::new(Shared {
            directory,
            salt: scan.salt,
            version: AtomicU32::new(scan.version.0),
            options,
            wake: Box::new(wake),
            failure: OnceLock::new(),
            appended: Watermark::new(end),
            released: Watermark::new(end),
            durable: Watermark::new(end),
            preallocated: Watermark::new(writable.last().map_or(end, |last| last.end)),
            checkpoint: Watermark::new(scan.checkpoint),
            retained_from: AtomicU64::new(u64::MAX),
            snapshot_bytes: AtomicU64::new(recovery.snapshot_bytes),
            state: Mutex::new(state),
            sync_mutex: Mutex::new(()),
            sync_latencies: Mutex::default(),
            published_snapshot: Mutex::new(0),
            writer_work: Signal::default(),
            syncer_work: Signal::default(),
            preallocator_work: Signal::default(),
            progress: Signal::default(),
        });
        preallocator::recycle_obsolete_segments(&shared);

        let mut log = Self {
            shared,
            inline_writer: writer::Writer::default(),
            writer_thread: None,
            threads: Vec::new(),
            snapshots: Mutex::default(),
            snapshot_count: AtomicU64::new(0),
            _lock: directory_lock,
        };

        log.writer_thread = Some(log.shared.spawn("log-writer", writer::run)?);
        log.threads.push(log.shared.spawn("log-syncer", syncer::run)?);
        log.threads.push(log.shared.spawn("log-prealloc", preallocator::run)?);
        Ok((log, recovery))
    }

    /// Queues a batch, which recovery replays atomically. Blocks only while `max_queued_bytes` are
    /// queued. A batch larger than [`available_bytes`](Self::available_bytes) delays the entire
    /// queue until enough space is preallocated.
    pub fn append(&self, batch: &[u8]) -> Position {
        if self.enqueue(batch) {
            self.shared.writer_work.notify();
        }
        self.appended_position()
    }

    /// Like [`append`](Self::append), but if the log is idle, writes the batch on this thread and
    /// syncs it according to the policy. That saves an otherwise idle caller two context switches.
    pub fn append_and_write(&mut self, batch: &[u8]) -> Position {
        if self.enqueue(batch) {
            self.inline_writer
                .write_inline(&self.shared)
                .unwrap_or_else(|error| self.shared.fail(error));
        }
        self.appended_position()
    }

    /// Returns whether the queue was empty, in which case the caller must start a write.
    fn enqueue(&self, batch: &[u8]) -> bool {
        let shared = &*self.shared;
        let mut state = shared.state();
        while state.queue.size() > shared.options.max_queued_bytes && !shared.has_failed() {
            state = shared.progress.wait(state);
        }
        let end = shared.appended.get() + frame_bytes(batch.len() as u64);
        shared.appended.advance(end);
        if shared.has_failed() {
            return false;
        }
        let is_first = state.queue.size() == 0;
        state.queue.push(batch);
        let had_space = state.preallocation_target() <= shared.preallocated.get();
        state.appended = end;
        let needs_preallocation =
            had_space && state.preallocation_target() > shared.preallocated.get();
        drop(state);
        if needs_preallocation {
            shared.preallocator_work.notify();
        }
        is_first
    }

    /// The position of the last batch appended.
    pub fn appended_position(&self) -> Position {
        Position(self.shared.appended.get())
    }

    /// The highest position that may be acknowledged under the sync policy. An error is fatal: the
    /// caller must stop without sending any pending reply.
    pub fn released_position(&self) -> Result<Position> {
        let released = self.shared.released.get();
        self.shared.check_health().map(|()| Position(released))
    }

    /// The highest position that survives a power loss.
    pub fn durable_position(&self) -> Position {
        Position(self.shared.durable.get())
    }

    /// Requests a background sync of everything appended so far, regardless of the policy.
    pub fn request_sync(&self) {
        self.shared.request_sync(self.shared.appended.get());
    }

    /// Waits until everything appended so far is durable.
    pub fn sync(&self) -> Result {
        self.shared.wait_until_durable(self.shared.appended.get())
    }

    /// Changes the sync policy for every batch that is not yet released.
    pub fn set_policy(&self, policy: SyncPolicy) {
        self.shared.state().policy = policy;
        if policy == SyncPolicy::Always {
            self.request_sync();
        }
    }

    /// The size of the largest batch that fits in the preallocated space. Zero means that even an
    /// empty batch may not fit.
    pub fn available_bytes(&self) -> usize {
        let available_bytes =
            self.shared.preallocated.get().saturating_sub(self.compute_required_end(0));
        usize::try_from(available_bytes).unwrap_or(usize::MAX)
    }

    /// Reserves space for a batch of `bytes`, and waits for preallocation if necessary. Returns
    /// false while the disk is full. Preallocation is then retried a few times per second.
    pub fn reserve(&self, bytes: usize) -> bool {
        let shared = &*self.shared;
        let required_end = self.compute_required_end(bytes);
        if required_end <= shared.preallocated.get() {
            return true;
        }
        let mut state = shared.state();
        if preallocator::get_retry_delay(&state).is_none() {
            state.reserved = required_end;
            shared.preallocator_work.notify();
            // A failed preallocation resets `reserved`, which ends this loop.
            while shared.preallocated.get() < state.reserved && !shared.has_failed() {
                state = shared.progress.wait(state);
            }
        }
        required_end <= shared.preallocated.get()
    }

    /// The error of the latest preallocation, if it failed.
    pub fn preallocation_error(&self) -> Option<Error> {
        self.shared.state().preallocation_error.as_ref().map(|(error, _)| error.clone())
    }

    /// Starts a snapshot of the state after the last appended batch. Once published, it replaces
    /// the log up to that position and every snapshot that was started earlier.
    pub fn begin_snapshot(&self) -> Snapshot {
        self.begin_snapshot_at(self.appended_position())
    }

    /// Like [`begin_snapshot`](Self::begin_snapshot), for the state after an earlier batch.
    /// `checkpoint` must not precede the checkpoint of a snapshot that was started earlier.
    pub fn begin_snapshot_at(&self, checkpoint: Position) -> Snapshot {
        let mut snapshots = lock(&self.snapshots);
        snapshots.retain(SnapshotThread::is_running);
        let number = self.snapshot_count.fetch_add(1, Ordering::Relaxed) + 1;
        let (snapshot, thread) = SnapshotThread::start(&self.shared, number, checkpoint.0);
        snapshots.extend(thread);
        snapshot
    }

    /// Opens the published snapshot.
    pub fn open_snapshot_file(&self) -> Result<SnapshotFile> {
        SnapshotFile::open_in(&self.shared.directory, SNAPSHOT)
    }

    /// Creates an empty file that receives a copy of another data directory's snapshot.
    pub fn create_incoming_snapshot(&self) -> Result<IncomingSnapshot> {
        let number = self.snapshot_count.fetch_add(1, Ordering::Relaxed);
        IncomingSnapshot::create(&self.shared.directory, number)
    }

    /// Keeps the log readable from `position` on, even after a snapshot has replaced it.
    pub fn retain_from(&self, position: Position) {
        self.shared.retained_from.store(position.0, Ordering::Release);
        preallocator::recycle_obsolete_segments(&self.shared);
    }

    /// Reads the batches in `range`, which must be durable and retained.
    pub fn read(&self, range: Range<Position>, mut visit: impl FnMut(Entry)) -> Result {
        let state = self.shared.state();
        let segments =
            state.filled.iter().copied().chain(state.open.iter().map(|open| open.segment));
        let segments: Vec<_> = segments.collect();
        drop(state);
        let Shared { directory, salt, .. } = &*self.shared;
        read_range(directory, &segments, self.version(), *salt, range, &mut visit)
    }

    /// The version of the data directory. A new directory has the oldest. The caller must not write
    /// anything that a later version introduced.
    #[inline]
    pub fn version(&self) -> Version {
        self.shared.version()
    }

    /// Durably raises the version, so that older builds reject the directory. Blocks on disk I/O.
    pub fn raise_version(&self, version: Version) -> Result {
        assert!(version <= Version::LATEST, "version {version} is unknown to this build");
        let _publishing = lock(&self.shared.published_snapshot);
        if self.version() < version { self.write_version(version) } else { Ok(()) }
    }

    /// Discards all data, and returns the directory to the oldest version. Blocks on disk I/O.
    pub fn clear(&mut self) -> Result {
        // This supersedes every other snapshot, and `&mut self` prevents a later one.
        self.begin_snapshot().wait()?;
        self.write_version(Version::OLDEST)
    }

    fn write_version(&self, version: Version) -> Result {
        write_snapshot_version(&self.shared.directory.open_writable(SNAPSHOT)?, version)?;
        self.shared.version.store(version.0, Ordering::Release);
        Ok(())
    }

    /// Identifies this data directory. One that is recreated at the same path gets a different id.
    pub fn storage_id(&self) -> u32 {
        crc_fast::crc32_iscsi(&self.shared.salt.0.to_le_bytes())
    }

    /// The latency of the log's syncs, in microseconds.
    pub fn sync_latencies(&self) -> Histogram {
        lock(&self.shared.sync_latencies).clone()
    }

    pub fn sizes(&self) -> Sizes {
        Sizes {
            log_bytes: self.shared.appended.get() - self.shared.checkpoint.get(),
            snapshot_bytes: self.shared.snapshot_bytes.load(Ordering::Relaxed),
        }
    }

    /// Writes and syncs the queue, updates the end mark and unlocks the directory. A finished
    /// snapshot is published first, and any other is abandoned.
    pub fn close(mut self) -> Result {
        self.stop_threads();
        self.shared.check_health()
    }

    /// The position that the segments must reach to contain one more batch and the end mark.
    fn compute_required_end(&self, batch_bytes: usize) -> u64 {
        (self.shared.appended.get() + HEADER_BYTES).saturating_add(frame_bytes(batch_bytes as u64))
    }

    fn stop_threads(&mut self) {
        self.threads.extend(lock(&self.snapshots).drain(..).map(SnapshotThread::stop));
        let mut state = self.shared.state();
        state.is_closing = true;
        self.shared.notify_all(state);
        self.writer_thread.take().into_iter().for_each(join_thread);
        let mut state = self.shared.state();
        state.is_writer_done = true;
        self.shared.notify_all(state);
        self.threads.drain(..).for_each(join_thread);
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.stop_threads();
    }
}

fn join_thread(thread: JoinHandle<()>) {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
