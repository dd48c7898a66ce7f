//! Writes a snapshot in the background while the log accepts appends.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crate::error::{Error, Result};
use crate::format::FileHeader;
use crate::shared::Shared;
use crate::snapshot_file::{SNAPSHOT, SnapshotWriter, write_snapshot_version};
use crate::sync::lock;
use crate::{Position, preallocator};

const MAX_BACKLOG_BYTES: usize = 8 << 20;

enum Message {
    Chunk(Vec<u8>),
    Finish,
    Abandon,
}

#[derive(Default)]
struct Progress {
    backlog_bytes: AtomicUsize,
    is_abandoned: AtomicBool,
    result: OnceLock<Result>,
}

/// A snapshot being written. Its chunks must describe the state at its checkpoint position.
///
/// `wake` is called when the backlog clears and when the result is available. Dropping the
/// snapshot before then abandons it.
pub struct Snapshot {
    checkpoint: Position,
    sender: Sender<Message>,
    progress: Arc<Progress>,
}

impl Snapshot {
    /// The position of the last batch that the snapshot includes.
    pub fn checkpoint_position(&self) -> Position {
        self.checkpoint
    }

    /// Queues a chunk without waiting. After `finish` or a failure, chunks are ignored.
    pub fn write(&mut self, chunk: Vec<u8>) {
        self.progress.backlog_bytes.fetch_add(chunk.len(), Ordering::Relaxed);
        self.send(Message::Chunk(chunk));
    }

    /// Whether the caller should delay further chunks until `wake` is called.
    pub fn is_backlogged(&self) -> bool {
        self.progress.backlog_bytes.load(Ordering::Relaxed) >= MAX_BACKLOG_BYTES
            && self.progress.result.get().is_none()
    }

    /// Marks the end of the chunks. The snapshot is published in the background.
    pub fn finish(&mut self) {
        self.send(Message::Finish);
    }

    /// Returns the result, if available. A failure may precede `finish`, and leaves the log and
    /// the previous snapshot unchanged.
    pub fn poll(&self) -> Option<Result> {
        self.progress.result.get().cloned()
    }

    /// Finishes the snapshot and waits for the result.
    pub fn wait(mut self) -> Result {
        self.finish();
        self.progress.result.wait().clone()
    }

    fn send(&self, message: Message) {
        // Sending fails only if the thread has exited, and it stores its result before that.
        let _ = self.sender.send(message);
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.progress.is_abandoned.store(true, Ordering::Relaxed);
        self.send(Message::Abandon);
    }
}

/// The log's handle to a snapshot's thread, which must not outlive the directory lock.
pub(crate) struct SnapshotThread {
    thread: JoinHandle<()>,
    sender: Sender<Message>,
}

impl SnapshotThread {
    /// Of two concurrent snapshots, the one with the higher `sequence_number` is kept.
    pub fn start(
        shared: &Arc<Shared>,
        sequence_number: u64,
        checkpoint: u64,
    ) -> (Snapshot, Option<Self>) {
        let (sender, receiver) = mpsc::channel();
        let progress = Arc::<Progress>::default();
        let task =
            SnapshotTask { sequence_number, checkpoint, receiver, progress: Arc::clone(&progress) };
        let thread = shared.spawn("log-snapshot", move |shared| {
            let result = task.write_and_publish(shared);
            if result.as_ref().is_err_and(Error::is_disk_full) {
                // Free the recycled segments: the next attempt may need their disk space.
                preallocator::trim_recycled_segments(shared, 0);
            }
            task.progress.result.get_or_init(|| result);
            (shared.wake)();
            Ok(())
        });
        let thread = thread.map_err(|error| progress.result.get_or_init(|| Err(error))).ok();
        let thread = thread.map(|thread| Self { thread, sender: sender.clone() });
        (Snapshot { checkpoint: Position(checkpoint), sender, progress }, thread)
    }

    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Abandons the snapshot unless `finish` was called first, and returns the thread to join.
    pub fn stop(self) -> JoinHandle<()> {
        let _ = self.sender.send(Message::Abandon);
        self.thread
    }
}

struct SnapshotTask {
    sequence_number: u64,
    checkpoint: u64,
    receiver: Receiver<Message>,
    progress: Arc<Progress>,
}

impl SnapshotTask {
    fn write_and_publish(&self, shared: &Shared) -> Result {
        let temp_file =
            shared.directory.create_temp_file(&format!("snapshot-{}", self.sequence_number))?;
        let header =
            FileHeader { version: shared.version(), salt: shared.salt, position: self.checkpoint };
        let mut writer = SnapshotWriter::new(temp_file, header);
        while let Some(chunk) = self.receive_chunk()? {
            writer.write(&chunk)?;
            let previous_backlog =
                self.progress.backlog_bytes.fetch_sub(chunk.len(), Ordering::Relaxed);
            if previous_backlog >= MAX_BACKLOG_BYTES
                && previous_backlog - chunk.len() < MAX_BACKLOG_BYTES
            {
                (shared.wake)();
            }
        }
        let temp_file = writer.finish()?;
        // Replay starts at the checkpoint, so the log must be durable up to that position.
        shared.wait_until_durable(self.checkpoint)?;
        self.check_not_abandoned()?;

        let mut published = lock(&shared.published_snapshot);
        if *published < self.sequence_number {
            if header.version < shared.version() {
                write_snapshot_version(temp_file.file(), shared.version())?;
            }
            let size = temp_file.size();
            temp_file.publish(SNAPSHOT)?;
            *published = self.sequence_number;
            shared.sync_directory()?;
            shared.checkpoint.advance(self.checkpoint);
            shared.snapshot_bytes.store(size, Ordering::Relaxed);
            preallocator::recycle_obsolete_segments(shared);
        }
        Ok(())
    }

    fn receive_chunk(&self) -> Result<Option<Vec<u8>>> {
        self.check_not_abandoned()?;
        match self.receiver.recv() {
            Ok(Message::Chunk(chunk)) => Ok(Some(chunk)),
            Ok(Message::Finish) => Ok(None),
            Ok(Message::Abandon) | Err(_) => Err(Error::SnapshotAbandoned),
        }
    }

    fn check_not_abandoned(&self) -> Result {
        if self.progress.is_abandoned.load(Ordering::Relaxed) {
            return Err(Error::SnapshotAbandoned);
        }
        Ok(())
    }
}
