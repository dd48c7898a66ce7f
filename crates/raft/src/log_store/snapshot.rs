//! A node's snapshots, which have three sources: bootstrapping or joining a group, the node's own
//! store, and the leader.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use latchdb_wal::{ReplayError, Snapshot, SnapshotFile};
use openraft::LogIdOptionExt;

use super::format::{Identity, SnapshotHeader, is_group_header};
use super::store::{RaftLogStore, State};
use crate::error::{Error, Result};
use crate::types::{ClockSample, LogId, SnapshotMeta};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SnapshotSource {
    Local,
    Leader,
}

/// A complete snapshot file with its Raft metadata.
#[derive(Clone)]
pub struct PublishedSnapshot {
    pub file: Arc<SnapshotFile>,
    pub meta: SnapshotMeta,
    pub received: Option<ClockSample>,
}

impl PublishedSnapshot {
    pub fn new(file: SnapshotFile) -> Result<Self> {
        let first_chunk = file.read_first_chunk()?.unwrap_or_default();
        let header = SnapshotHeader::decode(&first_chunk).map_err(Error::InvalidSnapshotHeader)?;
        Ok(Self { file: Arc::new(file), meta: header.meta(), received: header.received })
    }

    /// Visits the chunks that contain the store's records.
    pub fn visit_records(
        &self,
        visit: impl FnMut(&[u8]) -> std::result::Result<(), ReplayError>,
    ) -> Result {
        visit_records(&self.file, visit)
    }
}

fn visit_records(
    file: &SnapshotFile,
    mut visit: impl FnMut(&[u8]) -> std::result::Result<(), ReplayError>,
) -> Result {
    Ok(file.visit(
        |chunk| if is_group_header(chunk.payload) { Ok(()) } else { visit(chunk.payload) },
    )?)
}

/// The last entry that a snapshot includes. On a leader it is resolved when that entry commits.
#[derive(Clone, Default)]
pub struct Checkpoint(Arc<OnceLock<LogId>>);

impl Checkpoint {
    pub(crate) fn resolve(&self, entry: LogId) {
        self.0.get_or_init(|| entry);
    }
}

impl RaftLogStore {
    /// Atomically binds the data directory to a group. The bootstrapping node passes the group's
    /// initial state as `meta`, and its existing records become that state's data. Blocks on disk
    /// I/O.
    pub fn bind(&self, identity: Identity, meta: &SnapshotMeta) -> Result {
        let (old_snapshot, end) = (self.log.open_snapshot_file()?, self.log.appended_position());
        let mut snapshot = self.log.begin_snapshot();
        snapshot.write(encode_header(identity, &self.state(), None, meta));
        if meta.last_log_id.is_some() {
            copy_records(&old_snapshot, &mut snapshot)?;
            // Batches and snapshot chunks have the same record format.
            self.log.read(old_snapshot.checkpoint_position()..end, |batch| {
                write_with_backpressure(batch.payload, &mut snapshot)
            })?;
        }
        snapshot.wait()?;
        self.state().snapshot_floor = meta.last_log_id;
        self.adopt_snapshot(SnapshotSource::Local)?;
        self.purge(meta.last_log_id);
        self.identity.get_or_init(|| identity);
        Ok(())
    }

    /// Starts a snapshot of the store at `checkpoint`. Returns `None` if the checkpoint has not
    /// committed yet, or if a later snapshot has been received from the leader.
    pub fn begin_snapshot(&self, checkpoint: &Checkpoint) -> Option<Snapshot> {
        let state = &mut *self.state();
        let meta = state.index.get_snapshot_meta(Some(*checkpoint.0.get()?));
        self.begin_snapshot_with(state, &meta, None)
    }

    fn begin_snapshot_with(
        &self,
        state: &mut State,
        meta: &SnapshotMeta,
        received: Option<ClockSample>,
    ) -> Option<Snapshot> {
        let identity = self.identity().filter(|_| meta.last_log_id >= state.snapshot_floor)?;
        state.snapshot_floor = meta.last_log_id;
        let position = state.index.get_start_position(meta.last_log_id.next_index());
        let mut snapshot =
            self.log.begin_snapshot_at(position.unwrap_or(self.log.appended_position()));
        snapshot.write(encode_header(identity, state, received, meta));
        Some(snapshot)
    }

    /// Rewrites the leader's snapshot with this node's header. Blocks on disk I/O. A full disk
    /// leaves the log and the published snapshot as they were.
    pub fn install_snapshot(&self, received_snapshot: &PublishedSnapshot) -> Result {
        // The preceding vote and truncation must be durable before the snapshot is.
        self.log.sync()?;
        let mut state = self.state();
        let (previous_floor, received) = (state.snapshot_floor, Some((self.clock)()));
        let started = self.begin_snapshot_with(&mut state, &received_snapshot.meta, received);
        drop(state);
        let Some(mut snapshot) = started else { return Ok(()) };
        copy_records(&received_snapshot.file, &mut snapshot)
            .and_then(|()| Ok(snapshot.wait()?))
            .inspect_err(|_| self.state().snapshot_floor = previous_floor)?;
        self.adopt_snapshot(SnapshotSource::Leader)?;
        self.purge(received_snapshot.meta.last_log_id);
        Ok(())
    }

    /// Makes the snapshot that `source` has just published available to Raft.
    pub fn adopt_snapshot(&self, source: SnapshotSource) -> Result {
        let published = PublishedSnapshot::new(self.log.open_snapshot_file()?)?;
        let mut state = self.state();
        // A snapshot from the leader may have superseded a local one. Raft must not see that file
        // until its installation completes.
        let is_superseded = source == SnapshotSource::Local
            && (published.received.is_some() || published.meta.last_log_id < state.snapshot_floor);
        let unused =
            if is_superseded { Some(published) } else { state.published.replace(published) };
        // Closing the last handle to a replaced file frees its blocks, which can be slow.
        drop(state);
        drop(unused);
        Ok(())
    }

    /// Discards the log up to `last`, which the published snapshot covers. It may delete files.
    pub fn purge(&self, last: Option<LogId>) {
        let mut state = self.state();
        let Some(published) = state.published.clone() else { return };
        let covers_snapshot = last >= published.meta.last_log_id;
        let meta =
            if covers_snapshot { published.meta } else { state.index.get_snapshot_meta(last) };
        state.index.purge(&meta);
        let first_retained = state.index.get_start_position(state.index.purged.next_index());
        drop(state);
        self.log.retain_from(first_retained.unwrap_or(published.file.checkpoint_position()));
    }
}

fn encode_header(
    identity: Identity,
    state: &State,
    received: Option<ClockSample>,
    meta: &SnapshotMeta,
) -> Vec<u8> {
    let mut header = SnapshotHeader::new(identity, state.index.vote, received, meta);
    header.history = Some(state.index.history.clone());
    header.encode()
}

fn copy_records(file: &SnapshotFile, snapshot: &mut Snapshot) -> Result {
    visit_records(file, |records| {
        write_with_backpressure(records, snapshot);
        Ok(())
    })
}

fn write_with_backpressure(records: &[u8], snapshot: &mut Snapshot) {
    while snapshot.is_backlogged() {
        std::thread::sleep(Duration::from_millis(1));
    }
    snapshot.write(records.to_vec());
}
