//! The keys whose changes are staged as effects, for `WATCH`, blocking commands and client tracking.

use latchdb_collections::{Keyed, Table};

use crate::database::DATABASE_COUNT;

#[derive(Default)]
struct WatchedKey {
    watcher_count: usize,
    /// Incremented by every committed write.
    version: u64,
}

/// One watcher's registration of a key. It must be returned to [`Watches::remove`].
#[derive(Debug)]
pub struct Watch {
    pub db: usize,
    pub key: Box<[u8]>,
    version: u64,
    pub(crate) existed: bool,
}

pub struct Watches {
    tables: [Table<(Box<[u8]>, WatchedKey)>; DATABASE_COUNT],
    pub(crate) watches_all: bool,
}

impl Watches {
    pub(super) fn new(seed: u64) -> Self {
        Self { tables: std::array::from_fn(|_| Table::new(seed)), watches_all: false }
    }

    /// Sets whether every key counts as watched.
    pub fn set_watch_all(&mut self, is_enabled: bool) {
        self.watches_all = is_enabled;
    }

    #[inline]
    pub(super) fn contains(&self, db: usize, key: &[u8]) -> bool {
        (self.watches_all | !self.tables[db].is_empty())
            && (self.watches_all || self.tables[db].find(key).is_ok())
    }

    pub(crate) fn keys(&self, db: usize) -> impl Iterator<Item = &[u8]> {
        self.tables[db].iter().map(Keyed::key)
    }

    pub(crate) fn add(&mut self, db: usize, key: &[u8], existed: bool) -> Watch {
        let (_, watched) =
            self.tables[db].get_or_insert_with(key, || (key.into(), WatchedKey::default()));
        watched.watcher_count += 1;
        Watch { db, key: key.into(), version: watched.version, existed }
    }

    pub fn remove(&mut self, watch: Watch) {
        let table = &mut self.tables[watch.db];
        let slot = table.find(&watch.key).expect("a watched key is in the table");
        table[slot].1.watcher_count -= 1;
        if table[slot].1.watcher_count == 0 {
            table.remove_at(slot);
        }
    }

    /// Invalidates the watches of `key`. A deletion needs no call: validation compares existence too.
    pub fn invalidate(&mut self, db: usize, key: &[u8]) {
        if let Some((_, watched)) = self.tables[db].get_mut(key) {
            watched.version += 1;
        }
    }

    pub(crate) fn is_version_current(&self, watch: &Watch) -> bool {
        let watched = self.tables[watch.db].get(&watch.key);
        watched.is_some_and(|(_, watched)| watched.version == watch.version)
    }
}
