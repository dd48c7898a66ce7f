//! Protects reserved counters from every change that could make a confirmation or a cancellation fail.
//!
//! The redo records of a command describe all of its changes, so they are validated afterwards, and
//! no command needs to know about reservations.

use super::Store;
use crate::error::{Error, Result};
use crate::journal::Savepoint;
use crate::record::Record;
use crate::transactions::{Counter, ReservedCounters};

/// A command whose changes have not been validated yet.
#[must_use]
pub struct ReservedKeyGuard {
    savepoint: Savepoint,
    was_logging: bool,
}

impl ReservedKeyGuard {
    pub fn new(store: &mut Store) -> Self {
        let was_logging = store.journal.is_logging();
        store.journal.set_logging(true);
        Self { savepoint: store.open_savepoint(), was_logging }
    }

    /// Keeps the changes since [`Self::new`], or rolls them back if one affects a reserved counter.
    pub fn end(self, store: &mut Store) -> Result {
        let records = store.journal.get_redo_since(&self.savepoint);
        let result = validate_records(records, store.transactions.counters());
        if !self.was_logging {
            store.journal.discard_redo_since(&self.savepoint);
            store.journal.set_logging(false);
        }
        match result {
            Ok(()) => store.release_savepoint(self.savepoint),
            Err(_) => store.roll_back(self.savepoint),
        }
        result
    }
}

fn validate_records(records: &[u8], counters: &ReservedCounters) -> Result {
    let (mut reserved_key, mut has_removed_field) = (None, false);
    for record in Record::read_all(records).flatten() {
        match (record, reserved_key) {
            (Record::Key { db, name }, _) => {
                reserved_key = counters.contains_key(db, name).then_some((db, name));
                has_removed_field = false;
            }
            (Record::Swap { first, second }, _) => {
                if let Some(db) = [first, second].into_iter().find(|&db| counters.has_keys_in(db)) {
                    return Err(Error::ReservedDatabase(db));
                }
            }
            (Record::Rename { db, name } | Record::Copy { db, name }, _)
                if counters.contains_key(db, name) =>
            {
                return Err(Error::Reserved(name.into()));
            }
            (_, None) | (Record::Copy { .. }, _) => {}
            (Record::HashPut { field, .. } | Record::HashRemove { field }, Some((db, key)))
                if counters.get_pending_sum(db, Counter { key, field: Some(field) }) == Some(0) =>
            {
                has_removed_field = matches!(record, Record::HashRemove { .. });
            }
            // The hash has lost its last field, so its reserved fields were missing already.
            (Record::Delete {}, _) if has_removed_field => {}
            (_, Some((_, name))) => return Err(Error::Reserved(name.into())),
        }
    }
    Ok(())
}
