//! Changes to transaction ids, together with the counters that they reserve.

use super::{Key, Store};
use crate::clock::Timestamp;
use crate::error::{Error, Result};
use crate::record::Record;
use crate::transactions::{Finished, IdState, Reservation, StoredReply, TransactionResult};

/// Changes the ids of a [`Store`].
pub struct TransactionEditor<'a> {
    pub(super) store: &'a mut Store,
}

impl TransactionEditor<'_> {
    /// Subtracts the debits, and records the reservation under `id`, which must be unknown. After an
    /// error, the caller must roll back.
    pub fn reserve(&mut self, id: &[u8], reservation: Reservation) -> Result {
        let db = reservation.db;
        for entry in reservation.entries.iter().filter(|entry| !entry.is_credit) {
            self.store.update_counter(db, entry.counter, |value| {
                let remainder = value.checked_sub(entry.amount).filter(|&remainder| remainder >= 0);
                remainder.ok_or_else(|| {
                    Error::new_insufficient(
                        entry.counter.key,
                        entry.counter.field,
                        entry.amount,
                        value,
                    )
                })
            })?;
        }
        // A credited key is looked up first, so that one that has expired does not stay alive.
        for entry in reservation.entries.iter().filter(|entry| entry.is_credit) {
            self.store.read_counter(db, entry.counter)?;
        }
        self.put_pending(id, reservation);
        // A debit leaves the sum of a counter and its pending entries unchanged.
        for entry in reservation.entries.iter().filter(|entry| entry.is_credit) {
            let value = self.store.read_counter(db, entry.counter)?;
            let counters = self.store.transactions.counters();
            let pending_sum =
                counters.get_pending_sum(db, entry.counter).ok_or(Error::WrongType)?;
            if i128::from(value) + pending_sum > i64::MAX.into() {
                return Err(Error::Overflow);
            }
        }
        Ok(())
    }

    /// Finishes the pending reservation `id`. A confirmation adds its credits, and any other
    /// `result` adds back its debits. `keep_ms` overrides the reservation's own retention.
    pub fn settle(&mut self, id: &[u8], result: TransactionResult, keep_ms: Option<u64>) {
        let Store { transactions, journal, snapshot, .. } = &mut *self.store;
        let Some(removed) = transactions.remove_pending(id, journal, &mut snapshot.chunk) else {
            return;
        };
        let reservation = removed.get();
        let is_confirmed = result == TransactionResult::Confirmed;
        // The counters change before their release, while they still cannot expire.
        for entry in reservation.entries.iter().filter(|entry| entry.is_credit == is_confirmed) {
            if let Err(error) = self.store.add_reserved_amount(reservation.db, entry) {
                // Every write to a reserved counter is validated, so the data was forged.
                tracing::error!("a reserved counter cannot be settled: {error}");
            }
        }
        self.release_counters(reservation);
        let now = self.store.transactions.now(&self.store.clock);
        let forget_at = now.add_ms(keep_ms.unwrap_or(reservation.keep_ms));
        self.finish(id, describe_result(reservation, result, forget_at));
    }

    /// Removes the timeout of the pending reservation `id`.
    pub fn persist(&mut self, id: &[u8]) {
        self.store.journal.record_redo(Record::TxUnreserve { id });
        let Store { transactions, journal, snapshot, .. } = &mut *self.store;
        if let Some(removed) = transactions.remove_pending(id, journal, &mut snapshot.chunk) {
            transactions.release_counters(removed.get());
            self.put_pending(id, Reservation { timeout_at: Timestamp::NEVER, ..removed.get() });
        }
    }

    /// Remembers how `id` finished. It must not be pending.
    pub fn finish(&mut self, id: &[u8], finished: Finished) {
        let Store { transactions, journal, snapshot, .. } = &mut *self.store;
        journal.record_redo(finished.to_record(id));
        transactions.put_finished(id, finished, journal, &mut snapshot.chunk);
    }

    /// Frees some of the ids whose retention has ended. Returns whether there may be more.
    pub fn sweep_finished(&mut self) -> bool {
        let Store { transactions, journal, snapshot, clock, .. } = &mut *self.store;
        !journal.has_open_transaction() && transactions.sweep_finished(clock, &mut snapshot.chunk)
    }

    /// Cancels the reservations of `db`, which is about to be flushed, without changing its
    /// counters. One record covers them all, so that a flush needs no more log space than usual.
    pub(super) fn cancel_all(&mut self, db: usize, now: Timestamp) {
        self.store.journal.record_redo(Record::TxCancelAll { db, now });
        let mut ids = Vec::<Box<[u8]>>::new();
        self.store.transactions.scan_pending(0, usize::MAX, |id, reservation| {
            ids.extend((reservation.db == db).then(|| id.into()));
        });
        let Store { transactions, journal, snapshot, .. } = &mut *self.store;
        for id in ids {
            if let Some(removed) = transactions.remove_pending(&id, journal, &mut snapshot.chunk) {
                let reservation = removed.get();
                transactions.release_counters(reservation);
                let forget_at = now.add_ms(reservation.keep_ms);
                let finished =
                    describe_result(reservation, TransactionResult::Cancelled, forget_at);
                transactions.put_finished(&id, finished, journal, &mut snapshot.chunk);
            }
        }
    }

    /// Returns `None` if `record` is inapplicable. Changes to counters have their own records.
    pub(super) fn replay(&mut self, record: Record) -> Option<()> {
        match record {
            Record::TxUnreserve { id } => self.unreserve(id)?,
            Record::TxForget { id } => {
                self.store.transactions.remove_finished(id, &mut self.store.snapshot.chunk)
            }
            Record::TxCancelAll { db, now } if db < crate::DATABASE_COUNT => {
                self.cancel_all(db, now)
            }
            Record::TxClock { lag_ms } => self.store.transactions.set_lag_ms(lag_ms),
            _ => match IdState::from_record(record)? {
                (id, IdState::Pending(reservation)) => {
                    if let IdState::Pending(_) = self.store.get_id_state(id) {
                        return None;
                    }
                    self.put_pending(id, reservation);
                }
                (id, IdState::Finished(finished)) => {
                    self.unreserve(id);
                    self.finish(id, finished);
                }
                (_, IdState::Unknown) => return None,
            },
        }
        Some(())
    }

    fn put_pending(&mut self, id: &[u8], reservation: Reservation) {
        let Store { transactions, journal, snapshot, .. } = &mut *self.store;
        // An earlier result that has not been swept must not be saved after this reservation.
        transactions.remove_finished(id, &mut snapshot.chunk);
        transactions.put_pending(id, reservation, journal, &mut snapshot.chunk);
    }

    fn unreserve(&mut self, id: &[u8]) -> Option<()> {
        let Store { transactions, journal, snapshot, .. } = &mut *self.store;
        let removed = transactions.remove_pending(id, journal, &mut snapshot.chunk)?;
        self.release_counters(removed.get());
        Some(())
    }

    /// Lets the counters expire again.
    fn release_counters(&mut self, reservation: Reservation) {
        self.store.transactions.release_counters(reservation);
        if self.store.expiring_key_count(reservation.db) > 0 {
            for entry in reservation.entries.iter() {
                Key::open_raw(self.store, reservation.db, entry.counter.key).schedule_expiry();
            }
        }
    }
}

fn describe_result(
    reservation: Reservation,
    result: TransactionResult,
    forget_at: Timestamp,
) -> Finished<'static> {
    let (created_at, digest) = (reservation.created_at, reservation.entries.compute_digest());
    Finished { result, created_at, forget_at, digest, reply: StoredReply::default() }
}
