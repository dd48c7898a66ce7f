//! A key that is open for reads and changes, and the primitives that apply to every type.

use latchdb_collections::{Content, KeyHash, Keyed, Slot};
use latchdb_rdb::Decoded;
use latchdb_settings::Events;

use super::Store;
use crate::clock::Timestamp;
use crate::journal::{Journal, Undo};
use crate::record::{REMOVAL_RECORD_BYTES, Record};
use crate::snapshot::{Change, get_address};
use crate::types::{Collection, Entry, EntryExt, Value, usage};

/// The result of one lookup. The key may be missing.
pub struct Key<'a> {
    pub(crate) store: &'a mut Store,
    pub(super) db: usize,
    pub(super) name: &'a [u8],
    /// The slot of the entry, or the hash with which to insert a missing key.
    pub(super) position: Result<Slot, KeyHash>,
    pub(super) state: ChangeState,
}

#[derive(Default)]
pub(super) struct ChangeState {
    /// Whether the key's `Key` record has been logged.
    pub is_logged: bool,
    /// Whether undo already restores the entire key, so that later changes need no inverses.
    pub has_full_undo: bool,
}

/// Records a primitive's changes to one key in the journal.
pub(super) struct Recorder<'a> {
    journal: &'a mut Journal,
    db: usize,
    name: &'a [u8],
    state: &'a mut ChangeState,
}

impl Recorder<'_> {
    /// Records a change. The key then counts as written, even if its value is the same.
    #[inline(always)]
    pub fn record_redo(&mut self, record: Record) {
        if !std::mem::replace(&mut self.state.is_logged, true) {
            self.journal.record_key(self.db, self.name);
            self.journal.stage_change(self.db, self.name, false);
        }
        self.journal.record_redo(record);
    }

    /// Records the inverse of a change. Inverses are replayed newest first.
    #[inline(always)]
    pub fn record_undo(&mut self, inverse: Record) {
        if self.needs_undo() {
            self.journal.record_key_undo(self.db, self.name, inverse);
        }
    }

    #[inline]
    pub fn needs_undo(&self) -> bool {
        self.journal.is_undo_enabled && !self.state.has_full_undo
    }
}

/// Reading.
impl<'a> Key<'a> {
    /// Opens the key even if it has expired, without side effects.
    #[inline(always)]
    pub(crate) fn open_raw(store: &'a mut Store, db: usize, name: &'a [u8]) -> Self {
        let position = store.databases[db].table.find(name);
        Self { store, db, name, position, state: ChangeState::default() }
    }

    #[inline(always)]
    pub(super) fn open(
        store: &'a mut Store,
        db: usize,
        name: &'a [u8],
        updates_access_time: bool,
    ) -> Self {
        let mut key = Self::open_raw(store, db, name);
        if let Ok(slot) = key.position {
            let Store { databases, is_read_only_command, settings, clock, rng, .. } =
                &mut *key.store;
            let entry = &mut databases[db].table[slot];
            if clock.has_passed(entry.expiry()) {
                key.expire();
            } else if updates_access_time {
                usage::record_access(entry, *is_read_only_command, settings, clock, rng);
            }
        }
        if key.store.is_read_only_command {
            if key.exists() {
                key.store.stats.hits += 1;
            } else {
                key.store.stats.misses += 1;
                key.notify(Events::MISS, "keymiss");
            }
        }
        key
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.position.is_ok()
    }

    #[inline]
    pub fn entry(&self) -> Option<&Entry> {
        self.position.ok().map(|slot| &self.store.databases[self.db].table[slot])
    }

    #[inline]
    pub fn into_entry(self) -> Option<&'a Entry> {
        self.position.ok().map(|slot| &self.store.databases[self.db].table[slot])
    }

    /// [`Timestamp::NEVER`] if the key is missing.
    #[inline]
    pub fn expires_at(&self) -> Timestamp {
        self.entry().map_or(Timestamp::NEVER, Entry::expiry)
    }

    #[inline]
    pub fn store(&self) -> &Store {
        self.store
    }

    #[inline]
    pub fn notify(&mut self, class: Events, event: &'static str) {
        self.store.notify(self.db, class, event, self.name);
    }
}

/// Primitives.
impl Key<'_> {
    /// Deletes the key and stages the `del` event. Returns whether the key existed.
    #[inline]
    pub fn delete(&mut self) -> bool {
        let existed = self.exists();
        if existed {
            self.prepare_key_change().record_redo(Record::Delete {});
            self.remove();
            self.notify(Events::GENERIC, "del");
        }
        existed
    }

    /// Does nothing to a missing key.
    #[inline]
    pub fn set_expiry(&mut self, expires_at: Timestamp) {
        let Ok(slot) = self.position else { return };
        let old = self.expires_at();
        self.track_lock_key_write(true);
        let mut recorder = self.prepare_key_change();
        recorder.record_redo(Record::Expire { expires_at });
        recorder.record_undo(Record::Expire { expires_at: old });
        self.store.databases[self.db].set_expiry(slot, expires_at);
    }

    /// Stores `collection` without an expiry, and stages `event`. An empty collection deletes the key.
    /// The calling command must have the `BULK_WRITE` flag.
    pub fn store_collection<T: Collection>(&mut self, collection: T, event: &'static str) {
        if collection.element_count() > 0 {
            self.put_value(collection.into(), Timestamp::NEVER);
            self.notify(T::EVENTS, event);
        } else {
            self.delete();
        }
    }

    /// Replaces the value, whatever its type. The calling command must have the `BULK_WRITE` flag.
    #[inline]
    pub fn put_decoded(&mut self, value: Decoded<Value>, expires_at: Timestamp) {
        match value {
            Decoded::String(text) => self.set_string(text, expires_at),
            Decoded::Collection(value) => self.put_value(value, expires_at),
        }
    }

    pub(super) fn put_value(&mut self, value: Value, expires_at: Timestamp) {
        let mut rdb = Vec::new();
        if self.store.journal.is_logging() {
            value.as_rdb().write(&mut rdb);
        }
        self.prepare_key_change().record_redo(Record::Put { rdb: &rdb, expires_at });
        self.replace(Content::Value(value), expires_at);
    }

    /// Moves the value and expiry of this key, which must exist, to the key `name` in `db`.
    pub fn rename(mut self, db: usize, name: &[u8]) {
        let slot = self.position.expect("the key exists");
        // A snapshot may have finished `db`, and would then miss later changes to the value.
        let change = if db == self.db { Change::KeyOnly } else { Change::Unspecified };
        self.prepare_change(change).1.record_redo(Record::Rename { db, name });
        self.end_hold();
        let old = self.store.databases[self.db].remove(slot);
        let (old_address, mark, metadata) = (get_address(&old), old.mark(), old.metadata());
        let mut entry = old.with_key(name);
        entry.set_mark_and_metadata(mark, metadata);
        if !self.store.snapshot.has_saved(&entry) {
            self.store.snapshot.partials.rename(old_address, &entry);
        }
        Key::open_raw(self.store, db, name).receive_entry(entry, false);
        let inverse = Record::Rename { db: self.db, name: self.name };
        self.store.journal.record_key_undo(db, name, inverse);
    }

    /// Copies the value and expiry of this key, which must exist, to the key `name` in `db`.
    pub fn copy(self, db: usize, name: &[u8]) {
        let mut entry = self.entry().expect("the key exists").clone_with_key(name);
        entry.set_mark_and_metadata(
            self.store.snapshot.saved_mark,
            usage::new_metadata(&self.store.settings, &self.store.clock),
        );
        self.store.journal.record_key(self.db, self.name);
        self.store.journal.record_redo(Record::Copy { db, name });
        Key::open_raw(self.store, db, name).receive_entry(entry, true);
    }

    /// Stores the entry of a rename or copy. A rename has its own inverse, so only a copy sets `undo_deletes`.
    fn receive_entry(&mut self, entry: Entry, undo_deletes: bool) {
        self.store.journal.stage_change(self.db, self.name, false);
        self.prepare_key_change();
        self.notify(Events::NEW, "new");
        self.install(entry, undo_deletes);
    }
}

/// Expiry and eviction.
impl Key<'_> {
    /// Restores the access statistic of a key from another server, as `RESTORE` does.
    pub fn set_usage(&mut self, idle_seconds: Option<usize>, frequency: Option<u8>) {
        let Ok(slot) = self.position else { return };
        let Store { databases, settings, clock, .. } = &mut *self.store;
        usage::restore_usage(
            &mut databases[self.db].table[slot],
            idle_seconds,
            frequency,
            settings,
            clock,
        );
    }

    /// Protects the key from eviction while it has an expiry. The mark has no inverse, so the key must
    /// have just been created.
    #[inline]
    pub fn mark_as_lock(&mut self) {
        if let (Some(entry), mut recorder) = self.prepare_change(Change::KeyOnly) {
            recorder.record_redo(Record::KeyLock {});
            usage::mark_key_lock(entry);
        }
    }

    /// Deletes this key, which has expired, unless it is reserved.
    #[cold]
    pub(crate) fn expire(&mut self) {
        if self.store.transactions.counters().contains_key(self.db, self.name) {
            return;
        }
        // A read must succeed on a full disk, so the key is hidden instead of deleted. A write has a
        // savepoint open whenever log space is low, so it never operates on a hidden key.
        let may_hide = self.store.is_read_only_command || !self.store.journal.is_undo_enabled;
        if may_hide && !self.store.journal.has_log_space(self.name.len() + REMOVAL_RECORD_BYTES) {
            self.position = Err(self.store.databases[self.db].table.hash(self.name));
            return;
        }
        self.purge();
        self.store.stats.expired += 1;
        self.notify(Events::EXPIRED, "expired");
    }

    /// Makes active expiry visit this key, which it skips while the key is reserved.
    pub(super) fn schedule_expiry(&mut self) {
        if let Ok(slot) = self.position {
            let expires_at = self.expires_at();
            self.store.databases[self.db].table.schedule_sweep(slot, expires_at.0);
        }
    }

    /// Deletes this key for expiry or eviction, not at a client's request.
    pub(crate) fn purge(&mut self) {
        self.prepare_key_change();
        let journal = &mut self.store.journal;
        journal.record_key(self.db, self.name);
        journal.record_redo(Record::Delete {});
        journal.stage_change(self.db, self.name, true);
        self.remove();
    }
}

/// Building blocks of the primitives.
impl Key<'_> {
    /// Prepares for a change that does not modify the value in place, and returns its recorder.
    #[inline]
    pub(super) fn prepare_key_change(&mut self) -> Recorder<'_> {
        self.prepare_change(Change::KeyOnly).1
    }

    /// Lets a running snapshot save what `change` affects. Returns the entry and the recorder.
    #[inline(always)]
    pub(super) fn prepare_change(&mut self, change: Change) -> (Option<&mut Entry>, Recorder<'_>) {
        self.track_lock_key_write(false);
        let Store { databases, journal, snapshot, .. } = &mut *self.store;
        let database = &mut databases[self.db];
        let mut entry = self.position.ok().map(|slot| &mut database.table[slot]);
        if let (Some(cursor), Some(entry)) = (&database.snapshot_cursor, &mut entry) {
            snapshot.save_entry(cursor.db, entry, &database.holds, change);
        }
        (entry, Recorder { journal, db: self.db, name: self.name, state: &mut self.state })
    }

    /// Replaces the entry. The caller must have called [`Self::prepare_change`] and logged the change.
    #[inline]
    pub(super) fn replace(&mut self, content: Content<Value>, expires_at: Timestamp) {
        if !self.exists() {
            self.notify(Events::NEW, "new");
        }
        self.install_new(content, expires_at);
    }

    /// As [`Self::replace`], without the `new` event. The key keeps its metadata.
    #[inline]
    pub(super) fn install_new(&mut self, content: Content<Value>, expires_at: Timestamp) {
        let metadata = self.entry().map_or_else(
            || usage::new_metadata(&self.store.settings, &self.store.clock),
            Entry::metadata,
        );
        let mut entry = Entry::new(self.name, content, expires_at.0);
        entry.set_mark_and_metadata(self.store.snapshot.saved_mark, metadata);
        self.install(entry, true);
    }

    #[inline]
    fn install(&mut self, entry: Entry, undo_deletes: bool) {
        // A renamed entry is not a new allocation, and may be too large to measure.
        if self.store.journal.is_undo_enabled && undo_deletes {
            self.store.journal.installed_bytes +=
                entry.allocated_bytes() + entry.value().map_or(0, Value::heap_bytes);
        }
        let (slot, old) = self.store.databases[self.db].put_entry(self.position, entry);
        match old {
            Some(old) => self.store.free_or_keep_for_undo(Undo::Entry { db: self.db, old }),
            None if undo_deletes => {
                self.store.journal.record_key_undo(self.db, self.name, Record::Delete {})
            }
            None => {}
        }
        self.position = Ok(slot);
        self.state.has_full_undo = true;
    }

    /// Removes the entry from the keyspace. The caller must have called [`Self::prepare_change`].
    #[inline]
    pub(super) fn remove(&mut self) {
        let Ok(slot) = self.position else { return };
        self.end_hold();
        let database = &mut self.store.databases[self.db];
        let old = database.remove(slot);
        self.position = Err(database.table.hash(old.key()));
        self.store.free_or_keep_for_undo(Undo::Entry { db: self.db, old });
    }
}
