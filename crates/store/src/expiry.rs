//! Active expiry: deleting the expired keys that no command accesses. Opening a [`Key`] deletes the others.

use latchdb_collections::Keyed;

use crate::keyspace::{Key, Store};
use crate::types::EntryExt;

/// The key counts of one sweep step.
pub struct SweepStats {
    pub visited: usize,
    pub expired: usize,
}

/// Deletes the expired keys of one segment of `db`. Returns `None` if no segment is due.
pub fn sweep_segment(store: &mut Store, db: usize) -> Option<SweepStats> {
    let Store { databases, clock, transactions, .. } = store;
    let mut expired: Vec<(Box<[u8]>, u64)> = Vec::new();
    let mut visited = 0;
    let found = databases[db].table.sweep(clock.now().0, |entry| {
        visited += 1;
        if clock.has_passed(entry.expiry()) {
            // A reserved key is scheduled again when its last reservation finishes.
            if !transactions.counters().contains_key(db, entry.key()) {
                expired.push((entry.key().into(), entry.expires_at()));
            }
            return u64::MAX;
        }
        entry.expires_at()
    });
    let mut stats = SweepStats { visited, expired: 0 };
    for (name, expires_at) in expired {
        Key::open_raw(store, db, &name).expire();
        let table = &mut store.databases[db].table;
        match table.find(&name) {
            // The log had no space for the deletion, so a later sweep retries it.
            Ok(slot) => table.schedule_sweep(slot, expires_at),
            Err(_) => stats.expired += 1,
        }
    }
    found.then_some(stats)
}
