//! Incremental point-in-time snapshots of data that continues to change.
//!
//! Every entry has a mark bit. Beginning a snapshot inverts the meaning of the bit, so that all
//! entries count as unsaved. A cursor then saves them in order. An entry that is about to change is
//! saved first, and a new entry is created as saved. When the snapshot ends, all marks are equal again.

mod partial;

use latchdb_collections::Keyed;

use crate::database::{Database, KeyHold, KeyHolds, SnapshotCursor};
use crate::lazy_free::{self, Garbage, LazyFreeQueue};
use crate::locks::LockState;
use crate::record::Record;
use crate::transactions::Transactions;
use crate::types::usage::is_key_lock;
use crate::types::{Entry, EntryExt, Value};
pub use partial::{Change, get_address};
use partial::{Location, PartialValues};

/// The pending chunk exceeds this size only if the disk is falling behind.
const BACKLOG_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Snapshot {
    /// The value of the mark bit that means "saved".
    pub saved_mark: bool,
    /// Databases that were flushed before they were completely saved.
    pub flushed: Vec<Database>,
    pub partials: PartialValues,
    /// The records that the host has not taken yet.
    pub chunk: Vec<u8>,
    /// The chunk size that the host last requested. A larger value is saved incrementally.
    chunk_bytes: Option<usize>,
    seed: u64,
    rdb: Vec<u8>,
}

impl Snapshot {
    /// `seed` seeds the hash tables that track partially saved values.
    pub fn begin(&mut self, databases: &mut [Database], locks: &mut LockState, seed: u64) {
        self.saved_mark ^= true;
        self.seed = seed;
        locks.begin_snapshot(&mut self.chunk);
        for (db, database) in databases.iter_mut().enumerate() {
            database.snapshot_cursor = Some(SnapshotCursor { db, table_cursor: 0 });
        }
    }

    pub fn is_running(&self, databases: &[Database], locks: &LockState) -> bool {
        locks.is_snapshotting()
            || !self.flushed.is_empty()
            || databases.iter().any(|database| database.snapshot_cursor.is_some())
    }

    /// Saves a bounded amount of data, about `chunk_bytes`, and returns the pending chunk.
    pub fn produce_chunk(
        &mut self,
        chunk_bytes: usize,
        databases: &mut [Database],
        locks: &mut LockState,
        transactions: &mut Transactions,
        lazy_free: &mut LazyFreeQueue,
    ) -> Vec<u8> {
        // A segment whose entries were all saved early adds no bytes, but still takes time.
        const MAX_SEGMENTS: usize = 64;
        self.chunk_bytes = Some(chunk_bytes);
        // Entries that were saved early do not count, or they could starve the cursor.
        let chunk_bytes = chunk_bytes + self.chunk.len();
        for _ in 0..MAX_SEGMENTS {
            if self.chunk.len() >= chunk_bytes {
                break;
            } else if locks.is_snapshotting() {
                locks.continue_snapshot(&mut self.chunk, chunk_bytes);
            } else if transactions.is_snapshotting() {
                transactions.continue_snapshot(&mut self.chunk, chunk_bytes);
            } else if !self.partials.is_empty() {
                if let Some(garbage) = self.advance_partial(databases, chunk_bytes) {
                    lazy_free.push(garbage);
                }
            } else if let Some(mut database) = self.flushed.pop() {
                self.save_segment(&mut database, chunk_bytes);
                if database.snapshot_cursor.is_some() {
                    self.flushed.push(database);
                } else {
                    lazy_free.push(lazy_free::from_database(database));
                }
            } else if let Some(database) =
                databases.iter_mut().find(|database| database.snapshot_cursor.is_some())
            {
                self.save_segment(database, chunk_bytes);
            }
        }
        self.rdb = Vec::new();
        std::mem::take(&mut self.chunk)
    }

    /// Saves `entry` before `change` is applied. Of a large value, only the affected part is saved.
    #[inline(never)]
    pub fn save_entry(&mut self, db: usize, entry: &mut Entry, holds: &KeyHolds, change: Change) {
        if self.has_saved(entry) {
            return;
        }
        if self.partials.is_empty() || !self.partials.contains(entry) {
            self.begin_entry(db, entry, holds);
        }
        if let Some(value) = entry.value()
            && let Some(partial) = self.partials.get_mut(entry)
        {
            if !partial.prepare(value, change, &mut self.chunk) {
                return;
            }
            // The rest of the value was just saved synchronously, so freeing this adds little latency.
            drop(self.partials.end(get_address(entry)));
        }
        entry.set_mark_and_metadata(self.saved_mark, entry.metadata());
    }

    #[inline]
    pub fn has_saved(&self, entry: &Entry) -> bool {
        entry.mark() == self.saved_mark
    }

    /// Whether the snapshot retains significant memory that is freed once it has been written.
    pub fn is_holding_memory(&self) -> bool {
        self.chunk.len() > BACKLOG_BYTES || !self.flushed.is_empty() || self.partials.has_orphans()
    }

    fn begin_entry(&mut self, db: usize, entry: &Entry, holds: &KeyHolds) {
        Record::Key { db, name: entry.key() }.write(&mut self.chunk);
        if entry.value().is_some_and(|value| self.is_large(value)) {
            self.partials.begin_value(db, entry, self.seed, &mut self.chunk);
        } else {
            self.write_entry(entry);
        }
        if !holds.is_empty()
            && let Some(&(_, hold)) = holds.get(entry.key())
        {
            KeyHold::to_record(Some(hold)).write(&mut self.chunk);
        }
    }

    fn is_large(&self, value: &Value) -> bool {
        const TYPICAL_ELEMENT_BYTES: usize = 32;
        let chunk_bytes = self.chunk_bytes.unwrap_or(BACKLOG_BYTES);
        // `heap_bytes` visits every element, so the count is checked first.
        value.element_count() > chunk_bytes / TYPICAL_ELEMENT_BYTES
            || value.heap_bytes() > chunk_bytes
    }

    fn write_entry(&mut self, entry: &Entry) {
        let expires_at = entry.expiry();
        if let Ok(value) = entry.string() {
            Record::Set { value, expires_at }.write(&mut self.chunk);
        } else if let Some(value) = entry.value() {
            self.rdb.clear();
            value.as_rdb().write(&mut self.rdb);
            Record::Put { rdb: &self.rdb, expires_at }.write(&mut self.chunk);
        }
        if is_key_lock(entry) {
            Record::KeyLock {}.write(&mut self.chunk);
        }
    }

    /// Saves more of the oldest partially saved value. Returns its garbage if that completes it.
    fn advance_partial(
        &mut self,
        databases: &mut [Database],
        chunk_bytes: usize,
    ) -> Option<Garbage> {
        let Self { partials, flushed, chunk, saved_mark, .. } = self;
        let in_keyspace = partials.find_oldest(databases.iter_mut().chain(flushed));
        let (partial, location) = partials.get_oldest_mut()?;
        let entry = match location {
            Location::Key(_) => in_keyspace.expect("only an orphan is in no database"),
            Location::Orphan(entry) => entry,
        };
        if !partial.advance(entry.value()?, chunk, chunk_bytes) {
            return None;
        }
        entry.set_mark_and_metadata(*saved_mark, entry.metadata());
        let address = get_address(entry);
        partials.end(address)
    }

    /// Saves one segment of `database`, and stops early once the chunk reaches `chunk_bytes`.
    fn save_segment(&mut self, database: &mut Database, chunk_bytes: usize) {
        let Some(cursor) = &mut database.snapshot_cursor else { return };
        let (entries, next) = database.table.iter_segment_mut(cursor.table_cursor);
        for entry in entries {
            if self.chunk.len() >= chunk_bytes {
                return;
            }
            self.save_entry(cursor.db, entry, &database.holds, Change::KeyOnly);
            // A database reports changes only while it has a cursor, so the cursor must not
            // finish before a partially saved value does.
            if !self.has_saved(entry) {
                return;
            }
        }
        cursor.table_cursor = next;
        if next == 0 {
            database.snapshot_cursor = None;
        }
    }
}
