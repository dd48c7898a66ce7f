//! Savepoints, rollback, commit and sealing.

use latchdb_collections::Keyed;

use super::Store;
use crate::journal::{Effect, Savepoint, Undo};
use crate::lazy_free;
use crate::types::{EntryExt, Value};

impl Store {
    /// Enables undo. Savepoints nest, and each must end in a release or a rollback.
    #[inline]
    pub fn open_savepoint(&mut self) -> Savepoint {
        self.journal.open_savepoint()
    }

    /// Keeps the changes since `savepoint`. An enclosing savepoint can still roll them back.
    pub fn release_savepoint(&mut self, savepoint: Savepoint) {
        self.journal.is_undo_enabled = savepoint.is_nested;
        if !savepoint.is_nested {
            while let Some(step) = self.journal.pop_undo(&savepoint) {
                if !matches!(step, Undo::Records { .. }) {
                    self.discard_undo(step);
                }
            }
            self.journal.reset_undo();
        }
    }

    /// Reverts the data, the redo records and the effects to their state at `savepoint`.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.journal.is_undo_enabled = false;
        let mut inverses = std::mem::take(&mut self.journal.inverses);
        while let Some(step) = self.journal.pop_undo(&savepoint) {
            match step {
                Undo::Records { start } => {
                    self.replay_undo(&inverses[start..])
                        .expect("an inverse applies to the change that it reverts");
                    inverses.truncate(start);
                }
                Undo::Entry { db, old } => {
                    let database = &mut self.databases[db];
                    if let (_, Some(newer)) =
                        database.put_entry(database.table.find(old.key()), old)
                    {
                        self.discard_undo(Undo::Entry { db, old: newer });
                    }
                }
                Undo::Database { db, old } => self.databases[db] = *old,
            }
        }
        self.journal.inverses = inverses;
        self.journal.truncate_to(&savepoint);
        self.release_savepoint(savepoint);
    }

    /// Whether the open savepoints retain more memory than `tx-undo-limit`.
    #[inline]
    pub fn is_undo_too_large(&self) -> bool {
        self.journal.measure_undo_bytes() > self.settings.tx_undo_limit
    }

    /// Ends the running transaction. Returns its effects, if it has any.
    #[inline]
    pub fn commit(&mut self) -> Option<Vec<Effect>> {
        self.journal.commit()
    }

    /// Passes the transactions committed since the last call, if any, to `append` as one batch.
    pub fn seal_batch(&mut self, append: impl FnOnce(&[u8])) {
        self.journal.force_record(|| self.locks.reserve_tokens());
        self.journal.seal_batch(&mut self.clock, append);
    }

    /// Disposes of a replaced entry or database, unless a rollback may need it.
    #[inline]
    pub(super) fn free_or_keep_for_undo(&mut self, step: Undo) {
        if self.journal.is_undo_enabled {
            self.journal.push_undo(step)
        } else {
            self.discard_undo(step)
        }
    }

    /// Frees what `step` owns, lazily if it is large. Unsaved data passes to the running snapshot.
    #[inline]
    fn discard_undo(&mut self, step: Undo) {
        match step {
            Undo::Entry { old, .. } if old.value().is_none() => {}
            Undo::Entry { old, .. } if !self.snapshot.has_saved(&old) => {
                self.snapshot.partials.adopt(old);
            }
            Undo::Entry { old, .. } if old.value().is_some_and(Value::is_slow_to_free) => {
                self.lazy_free.push(lazy_free::from_entry(old));
            }
            Undo::Database { old, .. } if old.snapshot_cursor.is_some() => {
                self.snapshot.flushed.push(*old)
            }
            Undo::Database { old, .. } => self.lazy_free.push(lazy_free::from_database(*old)),
            Undo::Entry { .. } | Undo::Records { .. } => {}
        }
    }
}
