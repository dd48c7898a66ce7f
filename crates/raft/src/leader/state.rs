//! The proposal pipeline of one period of leadership.
//!
//! The event loop executes commands first, and then proposes their records. One [`ProposalBatch`]
//! is in flight at a time, and everything proposed in the meantime forms the next. A batch is
//! confirmed when a quorum has synced it or, if it has no records, when a quorum has acknowledged
//! this leader after the batch was closed.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use latchdb_wal::Position;
use tokio::sync::Notify;

use super::commit::{LeadershipLost, commit_batch, confirm_leadership};
use crate::apply::ApplyCursor;
use crate::log_store::{Checkpoint, Raft};
use crate::sync::lock;
use crate::types::{LeaderId, LogId};

/// The pipeline is backlogged while more than this many bytes are unconfirmed.
const MAX_UNCONFIRMED_BYTES: usize = 64 << 20;
/// The longest time for which a batch waits for a busy event loop to release it.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(2);

#[derive(Default)]
struct ProposalBatch {
    /// Starts at 1. The event loop sees it as a [`Position`].
    sequence_number: u64,
    /// Whether the event loop is waiting for this batch to be confirmed.
    is_requested: bool,
    /// Whether the event loop is still collecting requests for this batch.
    is_delayed: bool,
    records: Vec<u8>,
    /// The requested checkpoints, each with the length of `records` at the time of the request.
    checkpoints: Vec<(usize, Checkpoint)>,
}

/// The state of this node while it serves as the leader.
///
/// The event loop must execute nothing until [`Self::is_caught_up`], and must send no reply until
/// [`Self::confirmed_position`] has reached the position of that reply's proposal or read barrier.
pub struct LeaderState {
    /// The empty entry with which this period of leadership began.
    first_log_id: LogId,
    last_committed: Mutex<LogId>,
    open_batch: Mutex<ProposalBatch>,
    /// Wakes [`Self::run`].
    has_work: Notify,
    confirmed_sequence_number: AtomicU64,
    unconfirmed_bytes: AtomicUsize,
    transferee: OnceLock<u64>,
    is_transfer_requested: AtomicBool,
    has_stepped_down: AtomicBool,
}

/// Called by the event loop.
impl LeaderState {
    /// Whether `cursor` has applied every entry that committed before this node became the leader.
    pub fn is_caught_up(&self, cursor: &ApplyCursor) -> bool {
        cursor.has_reached(self.first_log_id)
    }

    /// Adds `records` to the open batch and returns its position, which is also a read barrier.
    pub fn propose(&self, records: &[u8]) -> Position {
        self.unconfirmed_bytes.fetch_add(records.len(), SeqCst);
        self.request_batch(|batch| batch.records.extend_from_slice(records))
    }

    /// Whether the event loop must stop executing requests until more proposals are confirmed.
    pub fn is_backlogged(&self) -> bool {
        self.unconfirmed_bytes() > MAX_UNCONFIRMED_BYTES
    }

    /// Returns the position of a batch that is sent after this call, and that contains or follows
    /// every proposal so far. Earlier reads are linearizable once it is confirmed.
    pub fn request_read_barrier(&self) -> Position {
        self.request_batch(|_| {})
    }

    /// Returns the checkpoint for a snapshot of a store that contains exactly the proposals so far.
    pub fn request_checkpoint(&self) -> Checkpoint {
        let checkpoint = Checkpoint::default();
        self.request_batch(|batch| {
            batch.checkpoints.push((batch.records.len(), checkpoint.clone()))
        });
        checkpoint
    }

    fn request_batch(&self, update: impl FnOnce(&mut ProposalBatch)) -> Position {
        let mut batch = lock(&self.open_batch);
        update(&mut batch);
        let became_ready = !mem::replace(&mut batch.is_requested, true) && !batch.is_delayed;
        let sequence_number = batch.sequence_number;
        drop(batch);
        if became_ready {
            self.has_work.notify_one();
        }
        Position(sequence_number)
    }

    /// Allows the batch after `confirmed` to be sent. Until then it briefly waits for more
    /// requests.
    pub fn release_next_batch(&self, confirmed: Position) {
        let mut batch = lock(&self.open_batch);
        let was_delayed =
            batch.sequence_number == confirmed.0 + 1 && mem::take(&mut batch.is_delayed);
        if was_delayed && batch.is_requested {
            drop(batch);
            self.has_work.notify_one();
        }
    }

    pub fn confirmed_position(&self) -> Position {
        Position(self.confirmed_sequence_number.load(SeqCst))
    }

    pub fn unconfirmed_bytes(&self) -> usize {
        self.unconfirmed_bytes.load(SeqCst)
    }

    /// The index of the last proposed entry that has committed.
    pub fn commit_index(&self) -> u64 {
        lock(&self.last_committed).index
    }

    /// Whether no further batch will be confirmed. Unconfirmed proposals may or may not commit.
    pub fn has_stepped_down(&self) -> bool {
        self.has_stepped_down.load(SeqCst)
    }

    /// Records the target of [`Self::transfer_leadership`]. Only the first call has an effect.
    pub fn set_transferee(&self, node_id: u64) {
        self.transferee.get_or_init(|| node_id);
    }

    pub fn transferee(&self) -> Option<u64> {
        self.transferee.get().copied()
    }

    /// Steps down once every requested batch is confirmed, and asks the transferee, or else the
    /// most up-to-date healthy voter, to start an election.
    pub fn transfer_leadership(&self) {
        self.is_transfer_requested.store(true, SeqCst);
        self.has_work.notify_one();
    }

    /// Returns the cursor from which the store continues as a follower, or `None` if the store has
    /// changes that are not known to have committed.
    pub fn create_apply_cursor(&self) -> Option<ApplyCursor> {
        let is_confirmed = self.unconfirmed_bytes() == 0;
        is_confirmed.then(|| ApplyCursor::from_last_read(Some(*lock(&self.last_committed))))
    }
}

/// Called on the Raft thread.
impl LeaderState {
    /// Commits an empty entry as `leader_id`. After it, no entry of an earlier term can commit.
    pub(crate) async fn start(raft: &Raft, leader_id: LeaderId) -> Result<Self, LeadershipLost> {
        let first_log_id = commit_batch(raft, leader_id, Bytes::new()).await?;
        Ok(Self {
            first_log_id,
            last_committed: Mutex::new(first_log_id),
            open_batch: Mutex::new(ProposalBatch { sequence_number: 1, ..Default::default() }),
            has_work: Notify::new(),
            confirmed_sequence_number: AtomicU64::new(0),
            unconfirmed_bytes: AtomicUsize::new(0),
            transferee: OnceLock::new(),
            is_transfer_requested: AtomicBool::new(false),
            has_stepped_down: AtomicBool::new(false),
        })
    }

    /// Confirms batches one at a time, and calls `wake` after each. Returns `Ok` when the event
    /// loop has requested a leadership transfer.
    pub(crate) async fn run(&self, raft: &Raft, wake: impl Fn()) -> Result<(), LeadershipLost> {
        loop {
            if let Some(batch) = self.close_batch() {
                let (sequence_number, byte_count) = (batch.sequence_number, batch.records.len());
                self.confirm_batch(raft, batch).await?;
                self.unconfirmed_bytes.fetch_sub(byte_count, SeqCst);
                self.confirmed_sequence_number.store(sequence_number, SeqCst);
                wake();
                self.wait_for_release().await;
            } else if self.is_transfer_requested.load(SeqCst) {
                return Ok(());
            } else {
                self.has_work.notified().await;
            }
        }
    }

    pub(super) fn mark_stepped_down(&self) {
        self.has_stepped_down.store(true, SeqCst);
    }

    async fn wait_for_release(&self) {
        let released = async {
            while lock(&self.open_batch).is_delayed {
                self.has_work.notified().await;
            }
        };
        if tokio::time::timeout(MAX_BATCH_DELAY, released).await.is_err() {
            lock(&self.open_batch).is_delayed = false;
        }
    }

    fn close_batch(&self) -> Option<ProposalBatch> {
        let mut open = lock(&self.open_batch);
        let sequence_number = open.sequence_number + 1;
        let next = ProposalBatch { sequence_number, is_delayed: true, ..Default::default() };
        open.is_requested.then(|| mem::replace(&mut *open, next))
    }

    /// Splits the records at each checkpoint, so that every checkpoint is an entry boundary.
    async fn confirm_batch(&self, raft: &Raft, batch: ProposalBatch) -> Result<(), LeadershipLost> {
        let leader_id = self.first_log_id.leader_id;
        if batch.records.is_empty() {
            confirm_leadership(raft, leader_id).await?;
        }
        // The log caches these bytes, and does not account for spare capacity.
        let (records, mut start) = (Bytes::from(batch.records.into_boxed_slice()), 0);
        let boundaries =
            batch.checkpoints.into_iter().map(|(end, checkpoint)| (end, Some(checkpoint)));
        for (end, checkpoint) in boundaries.chain([(records.len(), None)]) {
            if start < end {
                let log_id = commit_batch(raft, leader_id, records.slice(start..end)).await?;
                (*lock(&self.last_committed), start) = (log_id, end);
            }
            if let Some(checkpoint) = checkpoint {
                checkpoint.resolve(*lock(&self.last_committed));
            }
        }
        Ok(())
    }
}
