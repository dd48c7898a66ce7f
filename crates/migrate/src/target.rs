//! The data directory that an import writes. It receives all of the new data, or stays unchanged.

use std::fs;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use latchdb_store::Store;
use latchdb_wal::{self as wal, DirectoryLock, Disk, Log, Options, OsDisk, Version};

use crate::environment::Environment;
use crate::error::Error;
use crate::progress::{Phase, Progress};
use crate::replay::{ReplayedData, load_directory};
use crate::summary::KeyspaceSummary;

const CHUNK_BYTES: usize = 256 << 10;
/// The capacity of the queue between the encoding thread and the writing thread.
const MAX_QUEUED_CHUNKS: usize = 16;

pub struct Target<'a> {
    directory: &'a Path,
    /// The last fencing token of the existing data, or `None` if there is no data.
    last_token: Option<u64>,
    lock: Option<DirectoryLock>,
}

impl<'a> Target<'a> {
    /// Validates `directory` and locks it, so that no server starts on it. Changes no data.
    pub fn lock(
        directory: &'a Path,
        may_replace: bool,
        environment: Environment,
    ) -> Result<Self, Error> {
        let last_token = match load_directory(directory, environment, |_| {}) {
            Ok(ReplayedData { is_group_node: true, .. }) => {
                return Err(Error::TargetInGroup(directory.into()));
            }
            Ok(ReplayedData { mut engine, .. }) => {
                let store = engine.store();
                if !store.is_empty() && !may_replace {
                    let summary = KeyspaceSummary::from_store(store);
                    return Err(Error::TargetNotEmpty { directory: directory.into(), summary });
                }
                Some(store.locks().last_token())
            }
            Err(wal::Error::MissingDirectory { .. } | wal::Error::NoData { .. }) => None,
            Err(cause @ wal::Error::Locked { .. }) => {
                return Err(Error::TargetLocked(cause.into()));
            }
            Err(cause @ (wal::Error::Io { .. } | wal::Error::NewerVersion { .. })) => {
                return Err(cause.into());
            }
            Err(cause) => {
                return Err(Error::CorruptTarget {
                    directory: directory.into(),
                    cause: cause.into(),
                });
            }
        };
        Ok(Self { directory, last_token, lock: OsDisk::new(directory).lock().ok() })
    }

    /// Replaces the directory's data with a snapshot of `store`.
    pub fn write_snapshot(
        self,
        store: &mut Store,
        progress: &mut dyn Progress,
    ) -> Result<(), Error> {
        let Self { directory, last_token, lock } = self;
        store.locks_mut().raise_tokens(last_token.unwrap_or(0));
        let missing_directories: Vec<_> =
            directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        let (disk, (sender, queue)) =
            (OsDisk::new(directory), mpsc::sync_channel(MAX_QUEUED_CHUNKS));
        drop(lock);
        let result = thread::scope(|scope| {
            // Only an explicit `None` ends the snapshot, so a panic cannot publish a partial one.
            let queue =
                std::iter::from_fn(move || queue.recv().expect("the sender ends with None"));
            let writer = scope.spawn(move || match last_token {
                None => wal::create(disk, queue),
                Some(_) => replace_data(disk, queue),
            });
            // Owned by this closure, so that a panic drops it and unblocks the writer.
            let sender = sender;
            progress.begin_phase(Phase::Writing, None);
            store.begin_snapshot();
            while store.is_snapshotting() {
                let chunk = store.continue_snapshot(CHUNK_BYTES);
                progress.advance(chunk.len() as u64);
                if !chunk.is_empty() && sender.send(Some(chunk)).is_err() {
                    break;
                }
            }
            // If the writer has exited, `join` returns its error.
            let _ = sender.send(None);
            writer.join().expect("the writer does not panic")
        });
        if result.is_err() {
            missing_directories.into_iter().for_each(|created| _ = fs::remove_dir(created));
        }
        Ok(result?)
    }
}

fn replace_data(disk: OsDisk, chunks: impl Iterator<Item = Vec<u8>>) -> Result<(), wal::Error> {
    let writer_thread = thread::current();
    let (log, _) = Log::open(disk, Options::default(), move || writer_thread.unpark(), |_| Ok(()))?;
    log.raise_version(Version::LATEST)?;
    let mut snapshot = log.begin_snapshot();
    for chunk in chunks {
        while snapshot.is_backlogged() {
            thread::park();
        }
        snapshot.write(chunk);
    }
    snapshot.wait()?;
    log.close()
}
