//! One numbered database: its entries, and the bookkeeping for expiry, lock keys and snapshots.

use latchdb_collections::{KeyHash, Slot, Table};

use crate::clock::Timestamp;
use crate::record::Record;
use crate::types::{Entry, EntryExt};

pub const DATABASE_COUNT: usize = 16;

/// The state of a key that matches `lock-keys`, from its creation to its deletion.
#[derive(Clone, Copy)]
pub struct KeyHold {
    pub acquired_at: Timestamp,
    pub renewals: u64,
    /// Whether a client has given the key its first expiry.
    pub is_leased: bool,
}

impl KeyHold {
    pub(crate) fn to_record(hold: Option<Self>) -> Record<'static> {
        hold.map_or(Record::HoldEnd {}, |Self { acquired_at, renewals, is_leased }| Record::Hold {
            acquired_at,
            renewals,
            is_leased,
        })
    }
}

/// The holds of a database's lock keys, by key name.
pub type KeyHolds = Table<(Box<[u8]>, KeyHold)>;

/// A snapshot's position in one database. It moves with the database through swaps and flushes.
pub struct SnapshotCursor {
    /// The index that the database had when the snapshot began.
    pub db: usize,
    pub table_cursor: u64,
}

pub struct Database {
    pub table: Table<Entry>,
    /// The number of entries with an expiry.
    pub expiring_count: usize,
    pub holds: KeyHolds,
    /// Set until the running snapshot has saved this database.
    pub snapshot_cursor: Option<SnapshotCursor>,
}

impl Database {
    pub fn new(seed: u64) -> Self {
        Self {
            table: Table::new(seed),
            expiring_count: 0,
            holds: Table::new(seed),
            snapshot_cursor: None,
        }
    }

    /// Stores `entry` at a `position` from [`Table::find`]. Returns its slot and the replaced entry.
    #[inline]
    pub fn put_entry(
        &mut self,
        position: Result<Slot, KeyHash>,
        entry: Entry,
    ) -> (Slot, Option<Entry>) {
        let expires_at = entry.expiry();
        let (slot, old) = match position {
            Ok(slot) => (slot, Some(std::mem::replace(&mut self.table[slot], entry))),
            Err(hash) => (self.table.insert(hash, entry), None),
        };
        self.track_expiry(slot, old.as_ref().map_or(Timestamp::NEVER, Entry::expiry), expires_at);
        (slot, old)
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) -> Entry {
        let entry = self.table.remove_at(slot);
        self.expiring_count -= usize::from(entry.expiry().is_set());
        entry
    }

    #[inline]
    pub fn set_expiry(&mut self, slot: Slot, expires_at: Timestamp) {
        let entry = &mut self.table[slot];
        let old = entry.expiry();
        entry.set_expires_at(expires_at.0);
        self.track_expiry(slot, old, expires_at);
    }

    #[inline]
    fn track_expiry(&mut self, slot: Slot, old: Timestamp, new: Timestamp) {
        self.expiring_count =
            self.expiring_count + usize::from(new.is_set()) - usize::from(old.is_set());
        if new < old {
            self.table.schedule_sweep(slot, new.0);
        }
    }
}
