//! Opens a node's data directory, appends to the Raft log, and reports when it is durable.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use latchdb_wal::{Disk, EntryKind, Log, Options, Position, Recovery, ReplayError};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::format::{Frame, Identity, SnapshotHeader, is_group_header};
use super::index::LogIndex;
use super::marks::MarkState;
use super::snapshot::PublishedSnapshot;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::types::{ClockSample, Entry, LogId, Member, generate_storage_id};

/// A node's persistent Raft state: its log, vote and snapshot.
pub struct RaftLogStore {
    pub log: Log,
    /// Set once the data directory belongs to a group.
    pub(super) identity: OnceLock<Identity>,
    pub(super) clock: Box<dyn Fn() -> ClockSample + Send + Sync>,
    /// Never held during disk I/O, because both the event loop and the Raft thread lock it.
    state: Mutex<State>,
    log_changed: Arc<Notify>,
    sync_waiters: Mutex<VecDeque<SyncWaiter>>,
}

#[derive(Default)]
pub struct State {
    pub index: LogIndex,
    pub published: Option<PublishedSnapshot>,
    /// The last entry of the most recently started snapshot. An older snapshot is obsolete.
    pub snapshot_floor: Option<LogId>,
    pub(super) marks: MarkState,
    buffer: Vec<u8>,
}

/// A callback that is waiting for `position` to become durable.
struct SyncWaiter {
    position: Position,
    since: Instant,
    callback: Box<dyn FnOnce() + Send>,
}

impl RaftLogStore {
    /// Opens the data directory. If it belongs to no group yet, its records are passed to `replay`,
    /// as by [`Log::open`].
    pub fn open(
        disk: impl Disk,
        options: Options,
        clock: Box<dyn Fn() -> ClockSample + Send + Sync>,
        mut replay: impl FnMut(&[u8]) -> std::result::Result<(), ReplayError>,
    ) -> Result<(Self, Recovery)> {
        let (mut index, identity) = (LogIndex::default(), OnceLock::new());
        let log_changed = Arc::new(Notify::new());
        let notifier = Arc::clone(&log_changed);
        let visit = |wal_entry: latchdb_wal::Entry| {
            match (identity.get(), wal_entry.kind) {
                (None, EntryKind::Chunk) if is_group_header(wal_entry.payload) => {
                    let header = SnapshotHeader::decode(wal_entry.payload)?;
                    index.purge(&header.meta());
                    index.vote = header.vote.map(Into::into);
                    index.history = header.history.unwrap_or_default();
                    identity.get_or_init(|| header.identity);
                }
                (None, _) => replay(wal_entry.payload)?,
                (Some(_), EntryKind::Chunk) => {}
                (Some(_), EntryKind::Batch) => {
                    index.record_frame(Frame::decode(wal_entry.payload)?, wal_entry.start)?;
                    index.evict_cached_entries(wal_entry.position);
                }
            }
            Ok(())
        };
        let (log, recovery) =
            Log::open_with_visitor(disk, options, move || notifier.notify_one(), visit)?;
        if identity.get().is_none() {
            // Nothing on disk may determine the id before `bind` stores it: a copy of the directory
            // would share it.
            index.history.storage_id = generate_storage_id();
        } else if index.history.storage_id == 0 {
            // The node joined under version 1, which derives the id from the directory.
            index.history.storage_id = log.storage_id().max(1);
        }
        let file = log.open_snapshot_file()?;
        log.retain_from(file.checkpoint_position());
        let published = identity.get().map(|_| PublishedSnapshot::new(file)).transpose()?;
        let state = State { snapshot_floor: index.purged, index, published, ..State::default() };
        let state = Mutex::new(state);
        Ok((
            Self { log, identity, clock, state, log_changed, sync_waiters: Mutex::default() },
            recovery,
        ))
    }

    pub fn identity(&self) -> Option<Identity> {
        self.identity.get().copied()
    }

    pub fn storage_id(&self) -> u32 {
        self.state().index.history.storage_id
    }

    /// Returns `None` until the data directory belongs to a group.
    pub fn member(&self) -> Option<Member> {
        Some(Member { node_id: self.identity()?.node_id, storage_id: self.storage_id() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn append_entry(&self, entry: &Entry, received: ClockSample) -> io::Result<()> {
        let committed = self.state().index.committed;
        self.append(Frame::from_entry(entry, received, committed))
    }

    pub fn append(&self, frame: Frame) -> io::Result<()> {
        let state = &mut *self.state();
        state.buffer = frame.encode(std::mem::take(&mut state.buffer));
        let is_markable = !matches!(frame, Frame::PeerMarks(_));
        state.index.record_frame(frame, self.log.appended_position()).map_err(io::Error::other)?;
        let end = self.log.append(&state.buffer);
        if is_markable {
            state.marks.markable_position = end;
        }
        state.index.evict_cached_entries(self.log.durable_position());
        Ok(())
    }
}

/// Sync notifications.
impl RaftLogStore {
    /// Calls `callback` once everything appended so far is durable. It is never called if the log
    /// fails.
    pub fn on_durable(&self, callback: impl FnOnce() + Send + 'static) {
        let (position, since) = (self.log.appended_position(), Instant::now());
        lock(&self.sync_waiters).push_back(SyncWaiter {
            position,
            since,
            callback: Box::new(callback),
        });
        self.notify_sync_waiters();
    }

    pub async fn wait_for_sync(&self) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.on_durable(move || _ = sender.send(()));
        receiver.await.map_err(io::Error::other)
    }

    /// Runs the callbacks of [`Self::on_durable`] until the log fails, and returns the error.
    pub async fn watch_log(&self) -> Error {
        loop {
            self.log_changed.notified().await;
            if let Err(error) = self.log.released_position() {
                return error.into();
            }
            self.notify_sync_waiters();
        }
    }

    fn notify_sync_waiters(&self) {
        let (mut sync_waiters, durable) = (lock(&self.sync_waiters), self.log.durable_position());
        while let Some(SyncWaiter { callback, .. }) =
            sync_waiters.pop_front_if(|waiter| waiter.position <= durable)
        {
            callback();
        }
    }

    /// How long the oldest pending sync has been waiting.
    pub fn sync_delay(&self) -> Duration {
        lock(&self.sync_waiters).front().map_or(Duration::ZERO, |oldest| oldest.since.elapsed())
    }
}
