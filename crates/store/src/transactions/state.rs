//! The pending and finished ids, their indexes, and the primitives that change them.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_collections::{Keyed, Stage};

use super::id_table::{IdEntry, IdTable};
use super::{
    Finished, Reservation, ReservationEntries, ReservedCounters, StoredReply, TransactionResult,
};
use crate::clock::{Clock, Timestamp};
use crate::database::DATABASE_COUNT;
use crate::journal::Journal;
use crate::record::Record;

#[derive(Debug, Clone, Copy)]
pub enum IdState<'a> {
    Unknown,
    Pending(Reservation<'a>),
    Finished(Finished<'a>),
}

/// A reservation that has left the table.
pub(crate) struct RemovedReservation(IdEntry);

impl RemovedReservation {
    pub fn get(&self) -> Reservation<'_> {
        decode_reservation(&self.0)
    }
}

pub struct Transactions {
    pending: IdTable,
    finished: IdTable,
    counters: ReservedCounters,
    timeouts: BTreeSet<(Timestamp, Box<[u8]>)>,
    /// The number of pending reservations that were created in each millisecond.
    creation_counts: BTreeMap<Timestamp, usize>,
    /// How far [`Self::now`] is behind the engine clock.
    lag_ms: u64,
    encoding_buffer: Vec<u8>,
}

/// Reading.
impl Transactions {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            pending: IdTable::new(seed, |entry| decode_reservation(entry).to_record(entry.key())),
            finished: IdTable::new(seed, |entry| decode_finished(entry).to_record(entry.key())),
            counters: ReservedCounters::new(seed),
            timeouts: BTreeSet::new(),
            creation_counts: BTreeMap::new(),
            lag_ms: 0,
            encoding_buffer: Vec::new(),
        }
    }

    /// The time on which timeouts and retention run. It excludes downtime that only the wall clock
    /// can attest, so that a wrong clock never ends either early.
    #[inline]
    pub fn now(&self, clock: &Clock) -> Timestamp {
        Timestamp(clock.now().0.saturating_sub(self.lag_ms))
    }

    pub fn get_state(&self, id: &[u8], clock: &Clock) -> IdState<'_> {
        if !self.pending.entries.is_empty()
            && let Some(entry) = self.pending.entries.get(id)
        {
            return IdState::Pending(decode_reservation(entry));
        }
        let entry = self.finished.entries.get(id).filter(|entry| entry.time() >= self.now(clock));
        entry.map_or(IdState::Unknown, |entry| IdState::Finished(decode_finished(entry)))
    }

    pub fn prefetch(&self, id: &[u8]) {
        self.pending.entries.prefetch_key(id, Stage::Bucket);
        self.finished.entries.prefetch_key(id, Stage::Bucket);
    }

    #[inline]
    pub fn counters(&self) -> &ReservedCounters {
        &self.counters
    }

    pub fn pending_count(&self) -> usize {
        self.pending.entries.len()
    }

    /// Includes the ids whose retention has ended but that have not been swept yet.
    pub fn finished_count(&self) -> usize {
        self.finished.entries.len()
    }

    pub fn get_oldest_pending_age_ms(&self, clock: &Clock) -> Option<u64> {
        let (created_at, _) = self.creation_counts.first_key_value()?;
        Some(self.now(clock).0.saturating_sub(created_at.0))
    }

    /// The reservation that times out first, and its timeout on the engine clock.
    #[inline]
    pub fn get_earliest_timeout(&self) -> Option<(Timestamp, &[u8])> {
        self.timeouts.first().map(|(timeout_at, id)| (timeout_at.add_ms(self.lag_ms), &**id))
    }

    /// Visits about `count` pending reservations, and returns the next cursor.
    pub fn scan_pending<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'a [u8], Reservation<'a>),
    ) -> u64 {
        self.pending
            .entries
            .scan(cursor, count, |entry| visit(entry.key(), decode_reservation(entry)))
    }
}

/// Primitives. `chunk` is the pending chunk of the snapshot.
impl Transactions {
    /// `id` must not be pending.
    pub(crate) fn put_pending(
        &mut self,
        id: &[u8],
        reservation: Reservation,
        journal: &mut Journal,
        chunk: &mut Vec<u8>,
    ) {
        journal.record_redo(reservation.to_record(id));
        journal.record_undo(Record::TxUnreserve { id });
        for entry in reservation.entries.iter() {
            self.counters.add(reservation.db, entry.counter, entry.amount.into());
        }
        if reservation.timeout_at.is_set() {
            self.timeouts.insert((reservation.timeout_at, id.into()));
        }
        *self.creation_counts.entry(reservation.created_at).or_default() += 1;
        self.encoding_buffer.clear();
        reservation.encode(&mut self.encoding_buffer);
        self.pending.put(IdEntry::new(id, &self.encoding_buffer, 0, reservation.timeout_at), chunk);
    }

    /// Logs no redo record. The counters stay reserved until [`Self::release_counters`].
    pub(crate) fn remove_pending(
        &mut self,
        id: &[u8],
        journal: &mut Journal,
        chunk: &mut Vec<u8>,
    ) -> Option<RemovedReservation> {
        let removed = RemovedReservation(self.pending.remove(id, chunk)?);
        let reservation = removed.get();
        journal.record_undo(reservation.to_record(id));
        if reservation.timeout_at.is_set() {
            self.timeouts.remove(&(reservation.timeout_at, id.into()));
        }
        match self.creation_counts.get_mut(&reservation.created_at) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.creation_counts.remove(&reservation.created_at),
        }
        Some(removed)
    }

    pub(crate) fn release_counters(&mut self, reservation: Reservation) {
        for entry in reservation.entries.iter() {
            self.counters.add(reservation.db, entry.counter, -i128::from(entry.amount));
        }
    }

    /// Logs no redo record. A replaced entry needs no inverse, because its retention has ended.
    pub(crate) fn put_finished(
        &mut self,
        id: &[u8],
        finished: Finished,
        journal: &mut Journal,
        chunk: &mut Vec<u8>,
    ) {
        const RETAINED_BUFFER_BYTES: usize = 4 << 10;
        journal.record_undo(Record::TxForget { id });
        self.encoding_buffer.clear();
        let metadata = finished.encode(&mut self.encoding_buffer);
        let entry = IdEntry::new(id, &self.encoding_buffer, metadata, finished.forget_at);
        let slot = self.finished.put(entry, chunk);
        self.finished.entries.schedule_sweep(slot, get_sweep_time(&finished));
        self.encoding_buffer.shrink_to(RETAINED_BUFFER_BYTES);
    }

    pub(crate) fn remove_finished(&mut self, id: &[u8], chunk: &mut Vec<u8>) {
        self.finished.remove(id, chunk);
    }

    /// Frees the ids of one segment whose retention has ended. Returns whether a segment was due.
    /// Nothing is logged: such an id already counts as unknown, and every node sweeps its own.
    pub(crate) fn sweep_finished(&mut self, clock: &Clock, chunk: &mut Vec<u8>) -> bool {
        let (now, mut ended_ids) = (self.now(clock), Vec::<Box<[u8]>>::new());
        let was_due = self.finished.entries.sweep(now.0, |entry| {
            if entry.time() >= now {
                return get_sweep_time(&decode_finished(entry));
            }
            ended_ids.push(entry.key().into());
            u64::MAX
        });
        ended_ids.iter().for_each(|id| self.remove_finished(id, chunk));
        was_due
    }

    /// Stops `downtime_ms` from counting towards timeouts and retention.
    pub(crate) fn exclude_downtime(&mut self, downtime_ms: u64, journal: &mut Journal) {
        let record_bytes = size_of::<Record>();
        let is_empty = self.pending.entries.is_empty() && self.finished.entries.is_empty();
        if downtime_ms > 0 && !is_empty {
            self.lag_ms = self.lag_ms.saturating_add(downtime_ms);
            // A full disk must not prevent startup. Without the record, the next start excludes
            // the same downtime again.
            if journal.has_log_space(record_bytes) {
                journal.record_redo(Record::TxClock { lag_ms: self.lag_ms });
                journal.commit();
            }
        }
    }

    pub(crate) fn set_lag_ms(&mut self, lag_ms: u64) {
        self.lag_ms = lag_ms;
    }
}

/// Snapshots.
impl Transactions {
    pub(crate) fn begin_snapshot(&mut self, chunk: &mut Vec<u8>) {
        if self.lag_ms > 0 {
            Record::TxClock { lag_ms: self.lag_ms }.write(chunk);
        }
        self.pending.begin_snapshot();
        self.finished.begin_snapshot();
    }

    pub(crate) fn is_snapshotting(&self) -> bool {
        self.pending.is_snapshotting() || self.finished.is_snapshotting()
    }

    pub(crate) fn continue_snapshot(&mut self, chunk: &mut Vec<u8>, chunk_bytes: usize) {
        self.pending.continue_snapshot(chunk, chunk_bytes);
        self.finished.continue_snapshot(chunk, chunk_bytes);
    }
}

impl<'a> IdState<'a> {
    /// The id and state that `record` describes, or `None` if it is invalid or of another kind.
    pub(crate) fn from_record(record: Record<'a>) -> Option<(&'a [u8], Self)> {
        match record {
            Record::TxReserve { id, db, created_at, timeout_at, keep_ms, entries } => {
                let entries = ReservationEntries(entries);
                let reservation = Reservation { db, created_at, timeout_at, keep_ms, entries };
                (db < DATABASE_COUNT && entries.is_valid())
                    .then_some((id, Self::Pending(reservation)))
            }
            Record::TxFinish { id, result, created_at, forget_at, digest, resp2, resp3 } => {
                let result = TransactionResult::from_stored(result)?;
                let reply = StoredReply { resp2, resp3 };
                Some((
                    id,
                    Self::Finished(Finished { result, created_at, forget_at, digest, reply }),
                ))
            }
            _ => None,
        }
    }
}

fn decode_reservation(entry: &IdEntry) -> Reservation<'_> {
    Reservation::decode(entry.body(), entry.time())
}

fn decode_finished(entry: &IdEntry) -> Finished<'_> {
    Finished::decode(entry.body(), entry.metadata(), entry.time())
}

/// A sweep is delayed by a fraction of the retention, so that it finds many ids in one segment.
fn get_sweep_time(finished: &Finished) -> u64 {
    const MAX_DELAY_MS: u64 = 60_000;
    let delay_ms = finished.forget_at.0.saturating_sub(finished.created_at.0) / 16;
    finished.forget_at.0.saturating_add(delay_ms.min(MAX_DELAY_MS))
}
