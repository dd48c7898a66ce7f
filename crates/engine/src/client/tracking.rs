//! The tracking table of client-side caching: which clients have read which keys.
//!
//! As in Redis, a key is tracked by its name alone, regardless of its database.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_collections::Table;
use latchdb_store::{Store, lazy_free};

use crate::client_id::{ClientId, ClientKey};
use crate::pubsub::Name;

/// The keys for which a client receives invalidations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TrackingMode {
    /// The keys that it reads.
    #[default]
    Reads,
    /// The keys that it reads immediately after `CLIENT CACHING YES`.
    OptIn,
    /// The keys that it reads, except immediately after `CLIENT CACHING NO`.
    OptOut,
    /// All keys that start with one of its prefixes.
    Broadcast,
}

/// One client's `CLIENT TRACKING` options.
#[derive(Default)]
pub struct Tracking {
    pub mode: TrackingMode,
    /// The connection that receives the invalidations, if it is not the client's own.
    pub redirect: Option<ClientId>,
    pub is_redirect_broken: bool,
    /// Whether the client's own writes send it no invalidation.
    pub is_noloop: bool,
    /// Set by `CLIENT CACHING`, for the next command or transaction.
    pub has_caching_override: bool,
    pub prefixes: BTreeSet<Name>,
}

impl Tracking {
    /// Whether the reads of the current command are recorded.
    pub fn is_tracking_reads(&self) -> bool {
        match self.mode {
            TrackingMode::Reads => true,
            TrackingMode::OptIn => self.has_caching_override,
            TrackingMode::OptOut => !self.has_caching_override,
            TrackingMode::Broadcast => false,
        }
    }
}

pub struct Trackers {
    clients: BTreeSet<ClientKey>,
    /// The sorted ids of each key's readers. Disconnected clients are removed when a list is full.
    readers: Table<(Box<[u8]>, Vec<ClientId>)>,
    /// The total length of the lists in `readers`.
    read_count: usize,
    prefixes: BTreeMap<Name, BTreeSet<ClientKey>>,
}

impl Default for Trackers {
    fn default() -> Self {
        let (clients, prefixes) = Default::default();
        Self { clients, readers: Table::new(0), read_count: 0, prefixes }
    }
}

impl Trackers {
    /// The clients that have tracking enabled.
    #[inline]
    pub fn clients(&self) -> &BTreeSet<ClientKey> {
        &self.clients
    }

    /// The clients in broadcast mode, by prefix.
    #[inline]
    pub fn prefixes(&self) -> &BTreeMap<Name, BTreeSet<ClientKey>> {
        &self.prefixes
    }

    pub fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub fn key_count(&self) -> usize {
        self.readers.len()
    }

    pub fn read_count(&self) -> usize {
        self.read_count
    }

    pub fn prefix_count(&self) -> usize {
        self.prefixes.len()
    }

    pub fn add_client(&mut self, store: &mut Store, client: ClientKey, tracking: &Tracking) {
        if self.clients.is_empty() {
            // This gives the table a random hash seed.
            self.clear_reads(store);
            store.journal.watches.set_watch_all(true);
        }
        self.clients.insert(client);
        for prefix in &tracking.prefixes {
            self.prefixes.entry(prefix.clone()).or_default().insert(client);
        }
    }

    pub fn remove_client(&mut self, store: &mut Store, client: ClientKey, tracking: &Tracking) {
        for prefix in &tracking.prefixes {
            let clients =
                self.prefixes.get_mut(prefix).expect("a client's prefixes are registered");
            clients.remove(&client);
            if clients.is_empty() {
                self.prefixes.remove(prefix);
            }
        }
        self.clients.remove(&client);
        if self.clients.is_empty() {
            self.clear_reads(store);
            store.journal.watches.set_watch_all(false);
        }
    }

    pub fn clear_reads(&mut self, store: &mut Store) {
        let old_readers = std::mem::replace(&mut self.readers, Table::new(store.rng.u64(..)));
        if std::mem::take(&mut self.read_count) > 0 {
            store.lazy_free.push(lazy_free::from_table(old_readers));
        }
    }

    pub fn record_read(
        &mut self,
        key: &[u8],
        reader: ClientId,
        is_connected: impl Fn(ClientId) -> bool,
    ) {
        let (_, ids) = self.readers.get_or_insert_with(key, || (key.into(), Vec::new()));
        if ids.binary_search(&reader).is_ok() {
            return;
        }
        self.read_count -= ids.len();
        if ids.len() == ids.capacity() {
            ids.retain(|&id| is_connected(id));
            ids.reserve(ids.len());
        }
        ids.insert(ids.partition_point(|&id| id < reader), reader);
        self.read_count += ids.len();
    }

    /// Stops tracking `key`, and returns its readers.
    pub fn take_readers(&mut self, key: &[u8]) -> Option<Vec<ClientId>> {
        let (_, ids) = self.readers.remove(key)?;
        self.read_count -= ids.len();
        Some(ids)
    }

    /// A random key to invalidate, if there are more than `tracking-table-max-keys` (0 is no
    /// limit).
    pub fn select_excess_key(&self, store: &mut Store) -> Option<Box<[u8]>> {
        if !(1..self.key_count()).contains(&store.settings.tracking_table_max_keys) {
            return None;
        }
        self.readers.random(&mut store.rng).map(|(key, _)| key.clone())
    }
}
