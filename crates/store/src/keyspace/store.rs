//! The root of the data: key lookup, database operations, and access to the subsystems.

use std::sync::Arc;

use fastrand::Rng;
use latchdb_collections::{KeyHash, Keyed, Stage, Table};
use latchdb_rdb::RawCollection;
use latchdb_settings::{Events, Settings};
use latchdb_version::Version;

use super::lock_keys::LockKeyWrite;
use super::{Editor, Key, StreamMetadataEditor, TransactionEditor};
use crate::clock::Clock;
use crate::config::{ConfigChange, ReplicatedConfig, UserRecord, Users};
use crate::database::{DATABASE_COUNT, Database};
use crate::error::{Error, Result};
use crate::journal::{Effect, Journal, Undo, Watch};
use crate::lazy_free::LazyFreeQueue;
use crate::libraries::Libraries;
use crate::locks::{LockEditor, LockState, LockView};
use crate::record::Record;
use crate::snapshot::Snapshot;
use crate::transactions::{IdState, Transactions};
use crate::types::{self, Collection, Entry, EntryExt, Value, usage};

#[derive(Debug, Default)]
pub struct KeyspaceStats {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub evicted: u64,
}

/// The databases, and the subsystems that log, undo and snapshot changes to them.
pub struct Store {
    pub(crate) databases: [Database; DATABASE_COUNT],
    pub(super) selected: usize,
    pub(super) locks: LockState,
    pub(crate) transactions: Transactions,
    /// Set while a command runs that may write to a lock key.
    pub(super) lock_key_writes: Option<Vec<LockKeyWrite>>,
    pub(crate) snapshot: Snapshot,
    pub libraries: Libraries,
    pub config: ReplicatedConfig,
    pub journal: Journal,
    pub lazy_free: LazyFreeQueue,
    pub clock: Clock,
    pub rng: Rng,
    pub settings: Settings,
    pub stats: KeyspaceStats,
    /// Whether the running command is read-only, so that its lookups count as hits and misses.
    pub is_read_only_command: bool,
    /// Whether lookups reset a key's idle time.
    pub updates_access_time: bool,
}

impl Store {
    /// An empty store. All its randomness, including hash seeds, derives from `seed`.
    pub fn new<U: UserRecord>(
        settings: Settings,
        clock: Clock,
        seed: u64,
        users: Users<U>,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        let version = if settings.group.is_empty() { Version::LATEST } else { Version::OLDEST };
        Self {
            databases: std::array::from_fn(|_| Database::new(rng.u64(..))),
            selected: 0,
            libraries: Libraries::default(),
            journal: Journal::new(version, settings.appendonly, rng.u64(..)),
            locks: LockState::new(rng.u64(..)),
            lock_key_writes: None,
            transactions: Transactions::new(seed),
            config: ReplicatedConfig::new(users, &settings),
            snapshot: Snapshot::default(),
            lazy_free: LazyFreeQueue::default(),
            clock,
            rng,
            settings,
            stats: KeyspaceStats::default(),
            is_read_only_command: false,
            updates_access_time: true,
        }
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether there is no key, lock, function library or transaction id.
    pub fn is_empty(&self) -> bool {
        self.databases.iter().all(|database| database.table.is_empty())
            && self.locks().table().grants().is_empty()
            && self.libraries.sources().is_empty()
            && self.transactions.pending_count() + self.transactions.finished_count() == 0
    }

    #[inline]
    pub fn is_in_group(&self) -> bool {
        !self.settings.group.is_empty()
    }

    /// Whether memory is in use that will be freed without eviction.
    pub fn has_pending_frees(&self) -> bool {
        self.lazy_free.has_pending() || self.snapshot.is_holding_memory()
    }

    /// Stages a keyspace event, if `notify-keyspace-events` enables `class`.
    #[inline]
    pub fn notify(&mut self, db: usize, class: Events, event: &'static str, key: &[u8]) {
        if self.settings.notify_keyspace_events.intersects(class) {
            self.journal.stage_effect(Effect::Event { db, event, key: key.into() });
        }
    }
}

/// Key lookup, in the selected database unless `db` is given. An expired key is absent.
impl Store {
    /// Opens a key, to read or change it with a single lookup.
    #[inline]
    pub fn open_key<'a>(&'a mut self, name: &'a [u8]) -> Key<'a> {
        self.open_key_in(self.selected, name)
    }

    #[inline]
    pub fn open_key_in<'a>(&'a mut self, db: usize, name: &'a [u8]) -> Key<'a> {
        Key::open(self, db, name, self.updates_access_time)
    }

    /// Looks up a key without updating its access time.
    pub fn inspect_key<'a>(&'a mut self, name: &'a [u8]) -> Option<&'a Entry> {
        Key::open(self, self.selected, name, false).into_entry()
    }

    /// Looks up a key without side effects, so that several entries can be borrowed at once.
    #[inline]
    pub fn peek_key(&self, name: &[u8]) -> Option<&Entry> {
        self.peek_key_in(self.selected, name)
    }

    #[inline]
    pub fn peek_key_in(&self, db: usize, name: &[u8]) -> Option<&Entry> {
        self.databases[db].table.get(name).filter(|entry| self.is_live(entry))
    }

    #[inline]
    pub fn is_live(&self, entry: &Entry) -> bool {
        !self.clock.has_passed(entry.expiry()) || self.is_reserved(entry)
    }

    /// Whether `entry` has a reserved counter, which defers its expiry and eviction.
    #[inline]
    pub(crate) fn is_reserved(&self, entry: &Entry) -> bool {
        let counters = self.transactions.counters();
        !counters.is_empty()
            && counters.find_databases(entry.key()).any(|db| {
                self.entries(db)
                    .get(entry.key())
                    .is_some_and(|candidate| std::ptr::eq(candidate.key(), entry.key()))
            })
    }

    #[inline]
    pub fn get_string<'a>(&'a mut self, name: &'a [u8]) -> Result<Option<&'a [u8]>> {
        self.open_key(name).into_entry().map(Entry::string).transpose()
    }

    /// Borrows several strings at once. A missing key yields an empty string.
    pub fn get_strings(&mut self, names: &[&[u8]]) -> Result<Vec<&[u8]>> {
        for name in names {
            self.get_string(name)?;
        }
        names.iter().map(|name| self.peek_key(name).map_or(Ok(&[][..]), Entry::string)).collect()
    }

    #[inline]
    pub fn get_collection<'a, T: Collection>(
        &'a mut self,
        name: &'a [u8],
    ) -> Result<Option<&'a T>> {
        self.open_key(name).into_entry().map(Entry::collection).transpose()
    }

    /// Opens a collection for changes, if it exists.
    #[inline]
    pub fn edit_collection<'a, T: Collection>(
        &'a mut self,
        name: &'a [u8],
    ) -> Result<Option<Editor<'a, T>>> {
        self.open_key(name).edit()
    }

    /// Opens a collection for changes. A new one that stays empty is removed without being logged.
    #[inline]
    pub fn edit_or_create<'a, T: Collection>(
        &'a mut self,
        name: &'a [u8],
    ) -> Result<Editor<'a, T>> {
        self.open_key(name).edit_or_create()
    }

    pub fn edit_stream_metadata<'a>(
        &'a mut self,
        name: &'a [u8],
    ) -> Result<Option<StreamMetadataEditor<'a>>> {
        StreamMetadataEditor::from_key(self.open_key(name))
    }

    /// Prefetches the entries with these `hashes`. Their buckets must already be prefetched.
    pub fn prefetch_entries(&self, hashes: &[KeyHash], with_contents: bool) {
        let table = self.entries(self.selected);
        let candidates = || hashes.iter().filter_map(|&hash| table.find_candidate(hash));

        candidates().for_each(Entry::prefetch);
        if with_contents {
            candidates().filter_map(Entry::value).for_each(Value::prefetch);
        }
    }

    /// Prefetches `members` of large collections. Their entries must already be prefetched.
    pub fn prefetch_members<'a>(&self, members: impl Iterator<Item = (KeyHash, &'a [u8])> + Clone) {
        let table = self.entries(self.selected);
        for stage in [Stage::Bucket, Stage::Item] {
            let mut has_tables = false;
            for (key, member) in members.clone() {
                has_tables |= match table.find_candidate(key).and_then(Entry::value) {
                    Some(Value::Hash(hash)) => hash.prefetch_member(member, stage),
                    Some(Value::Set(set)) => set.prefetch_member(member, stage),
                    Some(Value::SortedSet(set)) => set.prefetch_member(member, stage),
                    _ => false,
                };
            }
            if !has_tables {
                break;
            }
        }
    }
}

/// Databases.
impl Store {
    #[inline]
    pub fn selected_db(&self) -> usize {
        self.selected
    }

    #[inline]
    pub fn select_db(&mut self, db: usize) {
        self.selected = db;
    }

    /// Every entry of `db`, including expired ones.
    #[inline]
    pub fn entries(&self, db: usize) -> &Table<Entry> {
        &self.databases[db].table
    }

    pub fn expiring_key_count(&self, db: usize) -> usize {
        self.databases[db].expiring_count
    }

    /// Deletes every key of `db`, and cancels its pending reservations.
    pub fn flush_db(&mut self, db: usize) {
        if self.transactions.counters().has_keys_in(db) {
            let now = self.transactions.now(&self.clock);
            self.transactions_mut().cancel_all(db, now);
        }
        self.stage_flush();
        if self.entries(db).is_empty() {
            return;
        }
        // Watches need no effect: they detect that a key which existed is missing.
        self.journal.stage_effect(Effect::Emptied { db });
        self.journal.record_redo(Record::Flush { db });
        let old = std::mem::replace(&mut self.databases[db], Database::new(self.rng.u64(..)));
        self.free_or_keep_for_undo(Undo::Database { db, old: Box::new(old) });
    }

    pub fn swap_dbs(&mut self, first: usize, second: usize) {
        if first == second {
            return;
        }
        self.stage_flush();
        self.stage_watched_keys(first, second);
        self.stage_watched_keys(second, first);
        self.journal.record_redo(Record::Swap { first, second });
        self.journal.record_undo(Record::Swap { first, second });
        self.databases.swap(first, second);
    }

    fn stage_flush(&mut self) {
        if self.journal.watches.watches_all {
            self.journal.stage_effect(Effect::Flushed);
        }
    }

    /// Stages a change of each watched key of `db` that exists there or in `other`.
    fn stage_watched_keys(&mut self, db: usize, other: usize) {
        let exists =
            |key: &&[u8]| self.peek_key_in(db, key).or(self.peek_key_in(other, key)).is_some();
        let keys: Vec<Box<[u8]>> =
            self.journal.watches.keys(db).filter(exists).map(Box::from).collect();
        for key in keys {
            self.journal.stage_effect(Effect::Changed { db, key, expired: false });
        }
    }
}

/// Values and their metadata.
impl Store {
    #[inline]
    pub fn validate_string_len(&self, len: usize) -> Result {
        // A replayed string was within the limit when it was written, and every limit is below 4 GiB.
        let is_allowed = len <= self.settings.proto_max_bulk_len
            || self.journal.is_replaying && u32::try_from(len).is_ok();
        if is_allowed { Ok(()) } else { Err(Error::StringTooLong) }
    }

    /// Validates and builds a collection that was decoded from the RDB format.
    pub fn build_collection(&mut self, raw: RawCollection) -> Result<Value, latchdb_rdb::Error> {
        types::build_collection(raw, &self.settings, &mut self.rng)
    }

    #[inline]
    pub fn is_lfu_enabled(&self) -> bool {
        usage::is_lfu_enabled(&self.settings)
    }

    /// The seconds since the last access to `entry`. The counter wraps after 48 days.
    #[inline]
    pub fn get_idle_seconds(&self, entry: &Entry) -> u32 {
        usage::get_idle_seconds(entry, &self.clock)
    }

    /// Approximately the logarithm of the number of recent accesses to `entry`.
    #[inline]
    pub fn get_frequency(&self, entry: &Entry) -> u8 {
        usage::get_frequency(entry, &self.settings, &self.clock)
    }
}

/// Subsystem operations that need other parts of the store.
impl Store {
    /// Starts staging the changes to `key`, in the selected database, as effects.
    pub fn watch_key(&mut self, key: &[u8]) -> Watch {
        let existed = self.peek_key(key).is_some();
        self.journal.watches.add(self.selected, key, existed)
    }

    /// Whether the key is unchanged since `watch` was created.
    pub fn is_watch_valid(&self, watch: &Watch) -> bool {
        self.journal.watches.is_version_current(watch)
            && watch.existed == self.peek_key_in(watch.db, &watch.key).is_some()
    }

    #[inline]
    pub fn locks(&self) -> LockView<'_> {
        LockView { state: &self.locks, clock: &self.clock }
    }

    #[inline]
    pub fn locks_mut(&mut self) -> LockEditor<'_> {
        let Self { locks, journal, snapshot, clock, settings, .. } = self;
        LockEditor { state: locks, journal, snapshot_chunk: &mut snapshot.chunk, clock, settings }
    }

    #[inline]
    pub fn transactions(&self) -> &Transactions {
        &self.transactions
    }

    #[inline]
    pub fn transactions_mut(&mut self) -> TransactionEditor<'_> {
        TransactionEditor { store: self }
    }

    #[inline]
    pub fn get_id_state(&self, id: &[u8]) -> IdState<'_> {
        self.transactions.get_state(id, &self.clock)
    }

    /// Adds a function library. `name` must be unused.
    pub fn put_library(&mut self, name: &[u8], source: Arc<[u8]>) {
        self.libraries.put(name, source, &mut self.journal);
    }

    /// Returns whether the library existed.
    pub fn remove_library(&mut self, name: &[u8]) -> bool {
        self.libraries.remove(name, &mut self.journal)
    }

    /// In a group the change is logged and cannot be undone, so no savepoint may be open.
    pub fn apply_config_change<U: UserRecord>(&mut self, change: ConfigChange<U>) {
        let journal = self.is_in_group().then_some(&mut self.journal);
        self.config.apply_change(change, journal, self.clock.unix_us().max(0) as u64 / 1000);
    }

    /// Commits a change that no client has requested, and restores the settings that it removes. The
    /// engine notices it as it does a replayed one.
    pub fn apply_unrequested_config_change<U: UserRecord>(&mut self, change: ConfigChange<U>) {
        for (name, _) in change.settings.iter().filter(|(_, value)| value.is_none()) {
            self.config.restore_setting(name, &mut self.settings);
        }
        self.apply_config_change(change);
        self.config.mark_changed();
        self.journal.commit();
    }

    /// Begins a snapshot of the current data, between transactions. Panics if one is running.
    pub fn begin_snapshot(&mut self) {
        assert!(!self.is_snapshotting(), "a snapshot is already running");
        // A rebooted node extends the leases only if it is elected. Until then, its estimate of the
        // downtime must not be stored as a measurement.
        if !self.is_in_group() || self.clock.uncertainty_ms() == 0 {
            self.clock.record_time();
        }
        for record in self.clock.list_records() {
            Record::from(record).write(&mut self.snapshot.chunk);
        }
        self.config.write_records(&mut self.snapshot.chunk);
        self.libraries.write_records(&mut self.snapshot.chunk);
        self.transactions.begin_snapshot(&mut self.snapshot.chunk);
        self.snapshot.begin(&mut self.databases, &mut self.locks, self.rng.u64(..));
    }

    pub fn is_snapshotting(&self) -> bool {
        self.snapshot.is_running(&self.databases, &self.locks)
            || self.transactions.is_snapshotting()
    }

    /// Runs a bounded part of the snapshot. Returns the next chunk for [`Self::replay`], which has
    /// about `chunk_bytes` or is empty. It is the last chunk if [`Self::is_snapshotting`] is then false.
    pub fn continue_snapshot(&mut self, chunk_bytes: usize) -> Vec<u8> {
        self.snapshot.produce_chunk(
            chunk_bytes,
            &mut self.databases,
            &mut self.locks,
            &mut self.transactions,
            &mut self.lazy_free,
        )
    }
}
