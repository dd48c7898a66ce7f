//! The backend of a group node. A follower's store applies committed entries; a leader's store
//! executes first, and so runs ahead of the committed log.
//!
//! [`Role`] is the server's only record of leadership: the event loop keeps none of its own.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use latchdb_engine::{Engine, StartupHistory};
use latchdb_net::Tls;
use latchdb_raft::{
    ApplyCursor, ApplyProgress, Checkpoint, Config, LeaderState, MembershipError, RaftNode,
    RecoveredNode,
};
use latchdb_store::{ClockSample, Store};
use latchdb_wal::{Disk, Position, ReplayError};

use super::batch_window::BatchWindow;
use super::recovery::log_recovery;
use crate::error::Error;
use crate::process::SystemClock;

/// Log space for the records of a new leader, which may come out of [`FRAMING_BYTES`].
const NEW_LEADER_RECORD_BYTES: usize = 1 << 10;
/// Log space that is reserved for Raft's own frames.
const FRAMING_BYTES: usize = 256 << 10;

/// The role that the store is in, which can lag behind Raft's.
enum Role {
    Follower(ApplyCursor),
    Leader {
        state: Arc<LeaderState>,
        /// The proposal batch that covers the replies written before the last seal, once requested.
        required_position: Option<Position>,
        window: BatchWindow,
    },
    /// The store has changes that the group may never commit, and must be reloaded.
    Diverged,
}

pub struct RaftBackend {
    pub node: RaftNode,
    pub startup_history: StartupHistory,
    role: Role,
}

impl RaftBackend {
    /// A standalone server's data directory is replayed into `store`. A group node's is left for
    /// [`Self::load_snapshot`].
    pub(super) fn open(
        disk: impl Disk,
        store: &mut Store,
        config: Config,
        tls: Option<Tls>,
        clock: &SystemClock,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let clock = Mutex::new(clock.clone());
        let sample_clock = move || {
            let ClockSample { boot, monotonic_us, unix_us } =
                clock.lock().unwrap_or_else(PoisonError::into_inner).sample();
            latchdb_raft::ClockSample { boot, monotonic_us, unix_us }
        };
        let started_at = Instant::now();
        let (recovered, recovery) =
            RecoveredNode::open(disk, config, tls, sample_clock, |records| {
                Ok(store.replay(records)?)
            })?;
        log_recovery(recovery, started_at.elapsed());
        // With no lock held, the last fencing token may be a lock server's only data.
        let has_data = !store.is_empty() || store.locks().last_token() > 0;
        let node = recovered.start(has_data, wake)?;
        Ok(Self {
            node,
            startup_history: StartupHistory::default(),
            role: Role::Follower(ApplyCursor::default()),
        })
    }

    /// Set from the time that the store has caught up as the leader until [`Self::step_down`].
    pub fn leader(&self) -> Option<&Arc<LeaderState>> {
        let Role::Leader { state, .. } = &self.role else { return None };
        Some(state)
    }

    pub fn batch_window(&self) -> Option<&BatchWindow> {
        let Role::Leader { window, .. } = &self.role else { return None };
        Some(window)
    }

    /// Lets the next proposal batch start.
    pub fn close_batch_window(&mut self) {
        if let Role::Leader { state, window, .. } = &mut self.role {
            state.release_next_batch(window.close());
        }
    }

    pub fn batch_window_mut(&mut self) -> Option<&mut BatchWindow> {
        let Role::Leader { window, .. } = &mut self.role else { return None };
        Some(window)
    }

    /// Whether no request may execute until more proposals are confirmed.
    pub fn is_backlogged(&self) -> bool {
        self.leader().is_some_and(|leader| leader.is_backlogged())
    }

    /// Whether Raft has ended the leadership that the store is still in.
    pub fn must_step_down(&self) -> bool {
        self.leader().is_some_and(|leader| leader.has_stepped_down())
    }

    /// The index of the last committed entry that the store reflects.
    pub fn applied_index(&self) -> u64 {
        match &self.role {
            Role::Follower(cursor) => cursor.applied_index(),
            Role::Leader { state, .. } => state.commit_index(),
            Role::Diverged => 0,
        }
    }
}

/// Role transitions.
impl RaftBackend {
    /// Loads the snapshot into the empty `engine`, and becomes a follower.
    pub fn load_snapshot(&mut self, engine: &mut Engine, clock: &SystemClock) -> Result<(), Error> {
        self.role = Role::Follower(self.node.load_snapshot(replay_into(engine, clock))?);
        Ok(())
    }

    /// Applies a bounded number of committed entries. Becomes the leader if Raft has elected this
    /// node and the store has every entry of earlier terms. `Compacted` requires a reload.
    pub fn apply_committed(
        &mut self,
        engine: &mut Engine,
        clock: &SystemClock,
    ) -> Result<ApplyProgress, Error> {
        let Role::Follower(cursor) = &mut self.role else { return Ok(ApplyProgress::Compacted) };
        let progress = self.node.apply_committed(cursor, replay_into(engine, clock))?;
        if let Some(state) = self.node.leader_state().filter(|state| state.is_caught_up(cursor))
            && !self.node.is_loading()
        {
            let window = BatchWindow::default();
            self.role = Role::Leader { state, required_position: None, window };
            // Restarted leases must be logged even on a full disk: the next leader has to honour
            // them.
            let capacity = self.available_bytes().max(NEW_LEADER_RECORD_BYTES);
            engine.store().journal.set_log_capacity(capacity);
            engine.store().journal.set_version(self.node.log().version());
            engine.become_leader(clock.sample());
            self.startup_history.apply_to_group(engine.store());
        }
        Ok(progress)
    }

    /// Chooses the next leader: `requested_id`, or else the best voter. The event loop starts the
    /// transfer once it has drained its connections.
    pub fn select_transferee(&self, requested_id: Option<u64>) -> Result<(), MembershipError> {
        let transferee = self.node.select_transferee(requested_id)?;
        self.leader().inspect(|leader| leader.set_transferee(transferee));
        Ok(())
    }

    /// Call it once Raft has ended the leadership and `store` has been sealed.
    pub(super) fn step_down(&mut self, store: &mut Store) {
        let cursor = self.leader().and_then(|leader| leader.create_apply_cursor());
        self.role = cursor.map_or(Role::Diverged, Role::Follower);
        store.journal.set_log_capacity(0);
    }

    pub(super) fn close(self) -> Result<(), Error> {
        Ok(self.node.close()?)
    }
}

/// The operations of a log backend.
impl RaftBackend {
    pub(super) fn seal_batch(&mut self, store: &mut Store) {
        if let Role::Leader { state, required_position, .. } = &mut self.role {
            *required_position = None;
            store.seal_batch(|batch| *required_position = Some(state.propose(batch)));
        } else {
            // A follower has no log capacity, so its store should produce no batch of its own.
            store.seal_batch(|_| self.role = Role::Diverged);
        }
    }

    /// If the last seal proposed nothing, replies wait for a read barrier instead.
    pub(super) fn required_position(&mut self) -> Position {
        match &mut self.role {
            Role::Leader { state, required_position, .. } => {
                *required_position.get_or_insert_with(|| state.request_read_barrier())
            }
            _ => Position(u64::MAX),
        }
    }

    pub(super) fn confirmed_position(&self) -> Position {
        self.leader().map_or(Position(0), |leader| leader.confirmed_position())
    }

    pub(super) fn available_bytes(&self) -> usize {
        let log_bytes = self.leader().map_or(0, |_| self.node.log().available_bytes());
        log_bytes.saturating_sub(self.overhead_bytes())
    }

    /// The log space that a batch needs beyond its own size: for earlier unconfirmed batches, and
    /// for Raft's frames.
    pub(super) fn overhead_bytes(&self) -> usize {
        self.leader().map_or(0, |leader| leader.unconfirmed_bytes()) + FRAMING_BYTES
    }

    /// Returns the checkpoint for a snapshot of the store's current state. Call it right after a
    /// seal.
    pub(super) fn create_checkpoint(&self) -> Option<Checkpoint> {
        match &self.role {
            Role::Follower(cursor) => cursor.create_checkpoint(),
            Role::Leader { state, .. } => Some(state.request_checkpoint()),
            Role::Diverged => None,
        }
    }
}

/// Returns a callback that applies committed records, given the time at which they were received.
fn replay_into(
    engine: &mut Engine,
    clock: &SystemClock,
) -> impl FnMut(&[u8], Option<latchdb_raft::ClockSample>) -> Result<(), ReplayError> {
    |records, received_at| {
        let received_at = received_at.map(|sample| {
            let latchdb_raft::ClockSample { boot, monotonic_us, unix_us } = sample;
            ClockSample { boot, monotonic_us, unix_us }
        });
        Ok(engine.apply_committed(records, received_at, clock.sample())?)
    }
}
