//! Preserves leases across an outage.
//!
//! After a reboot only the wall clock measures the downtime. If it stepped forward, engine time is
//! ahead by the step, and a lease would end while its holder still relies on it. Every lease is
//! therefore extended by the whole downtime.

use latchdb_collections::Keyed;

use super::lock_libraries::is_auxiliary_key;
use super::{Key, Store};
use crate::database::{DATABASE_COUNT, Database};
use crate::record::Record;
use crate::types::usage::is_key_lock;
use crate::types::{Entry, EntryExt};

impl Store {
    /// Restarts every native lease after an outage, during which its holder could not renew it, and
    /// extends the keys that are known to be locks and the times of transaction ids.
    pub fn restart_leases(&mut self) {
        self.locks_mut().restart_leases();

        let extension_ms = self.clock.uncertainty_ms();
        self.transactions.exclude_downtime(extension_ms, &mut self.journal);
        if extension_ms == 0 || self.extend_key_locks(extension_ms) == 0 {
            return;
        }
        // Neither a full disk nor a rolling upgrade may prevent startup. No key expires during
        // replay, so later records apply with or without this one.
        let record = Record::KeyLocksExtend { extension_ms };
        if self.journal.supports(record.since()) && self.journal.has_log_space(size_of::<Record>())
        {
            self.journal.record_redo(record);
            self.journal.commit();
        }
    }

    /// Postpones the expiry of each key that `SET NX` created with an expiry, or that is held under
    /// `lock-keys`, without logging it. Returns the number of these keys.
    pub(super) fn extend_key_locks(&mut self, extension_ms: u64) -> usize {
        let mut key_count = 0;
        for db in 0..DATABASE_COUNT {
            for name in list_expiring_locks(&self.databases[db]) {
                Key::open_raw(self, db, &name).postpone_expiry(extension_ms);
                key_count += 1;
            }
        }
        key_count
    }
}

impl Key<'_> {
    fn postpone_expiry(&mut self, extension_ms: u64) {
        let Ok(slot) = self.position else { return };
        let expires_at = self.expires_at().add_ms(extension_ms);
        // A running snapshot must save the old expiry, because the record is replayed on top of it.
        self.prepare_key_change();
        self.store.databases[self.db].set_expiry(slot, expires_at);
    }
}

fn list_expiring_locks(database: &Database) -> Vec<Box<[u8]>> {
    let holds = &database.holds;
    // Redisson drops a reader from its lock if the auxiliary key with that reader's lease is missing.
    let is_held = |name: &[u8]| holds.get(name).is_some() || is_auxiliary_key(name);
    let is_lock = |entry: &&Entry| is_key_lock(entry) || !holds.is_empty() && is_held(entry.key());
    let expiring = database.table.iter().filter(|entry| entry.expiry().is_set());
    expiring.take(database.expiring_count).filter(is_lock).map(|entry| entry.key().into()).collect()
}
