//! Implements openraft's storage traits on top of [`RaftLogStore`].

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, OnceLock};

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{LogState, RaftLogReader, RaftSnapshotBuilder};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::format::Frame;
use super::{PublishedSnapshot, RaftLogStore};
use crate::error::Error;
use crate::types::{Entry, LogId, SnapshotMeta, StoredMembership, Types, Vote};

pub type Raft = openraft::Raft<Types, StateMachine>;

/// Beyond this many unsynced bytes, `append` awaits a sync, so that the log never blocks the
/// thread.
const MAX_UNSYNCED_BYTES: u64 = 32 << 20;

/// Held by everything that may change the log store for one instance of Raft. The receiver resolves
/// when the last clone is dropped, and only then may another instance start.
pub type WriteGuard = Arc<oneshot::Sender<()>>;

#[derive(Clone)]
pub struct LogStorageAdapter {
    pub log_store: Arc<RaftLogStore>,
    /// `None` in a reader.
    pub write_guard: Option<WriteGuard>,
}

impl RaftLogReader<Types> for LogStorageAdapter {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let mut next = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&previous) => previous + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let mut entries = Vec::new();
        while next < end {
            let batch = self.limited_get_log_entries(next, end).await?;
            next = batch.last().map_or(end, |last| last.log_id.index + 1);
            entries.extend(batch);
        }
        Ok(entries)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let stored =
            self.log_store.read_entries_async(start..end).await.map_err(io::Error::other)?;
        Ok(stored.into_iter().map(|stored| stored.entry).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.log_store.state().index.vote)
    }
}

impl RaftLogStorage<Types> for LogStorageAdapter {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = &self.log_store.state().index;
        Ok(LogState { last_purged_log_id: index.purged, last_log_id: index.last })
    }

    async fn get_log_reader(&mut self) -> Self {
        Self { log_store: Arc::clone(&self.log_store), write_guard: None }
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.log_store.append(Frame::Vote((*vote).into()))?;
        self.log_store.wait_for_sync().await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let (log_store, received) = (&self.log_store, (self.log_store.clock)());
        for entry in entries {
            if log_store.log.appended_position().0 - log_store.log.durable_position().0
                > MAX_UNSYNCED_BYTES
            {
                log_store.wait_for_sync().await?;
            }
            log_store.append_entry(&entry, received)?;
        }
        log_store.on_durable(move || flushed.io_completed(Ok(())));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.log_store.append(Frame::Truncate { last: last.map(Into::into) })
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let adapter = self.clone();
        // Deleting files can be slow, and nothing depends on its completion.
        spawn_blocking(move || {
            let Self { log_store, write_guard } = adapter;
            log_store.purge(Some(last));
            drop(write_guard);
        });
        Ok(())
    }
}

/// Raft's state machine only records the commit index. The event loop applies the entries later
/// through an `ApplyCursor`, so that a busy engine never delays a heartbeat.
#[derive(Clone)]
pub struct StateMachine {
    pub log_store: Arc<RaftLogStore>,
    pub on_commit: Arc<dyn Fn() + Send + Sync>,
    pub write_guard: WriteGuard,
    /// Why a snapshot could not be installed. Raft stops on any such error, and does not keep its type.
    pub install_error: Arc<OnceLock<Error>>,
}

type Snapshot = SnapshotOf<Types, PublishedSnapshot>;

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = PublishedSnapshot;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let index = &self.log_store.state().index;
        Ok((index.committed, index.get_snapshot_meta(index.committed).last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.log_store.state().index.commit(Some(entry.log_id));
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        (self.on_commit)();
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta,
        snapshot: PublishedSnapshot,
    ) -> io::Result<()> {
        let (log_store, write_guard) = (Arc::clone(&self.log_store), Arc::clone(&self.write_guard));
        let result = spawn_blocking(move || {
            let _write_guard = write_guard;
            log_store.install_snapshot(&snapshot)
        });
        if let Err(error) = result.await? {
            return Err(io::Error::other(self.install_error.get_or_init(|| error).clone()));
        }
        (self.on_commit)();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let published = self.log_store.state().published.clone();
        Ok(published.map(|snapshot| Snapshot { meta: snapshot.meta.clone(), snapshot }))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = PublishedSnapshot;

    /// Returns the published snapshot. Raft is triggered only after the event loop has published
    /// one.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.get_current_snapshot()
            .await?
            .ok_or_else(|| io::Error::other("no snapshot has been published"))
    }
}
