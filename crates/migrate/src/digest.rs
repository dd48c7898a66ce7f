//! A digest of a store's contents, to compare two sources without keeping both in memory.

use std::hash::{DefaultHasher, Hash, Hasher};

use latchdb_collections::Keyed;
use latchdb_collections::stream::{Id, Stream};
use latchdb_rdb::ValueRef;
use latchdb_store::{DATABASE_COUNT, EntryExt, Store};

/// Redis 6 reads its clock again when it logs a relative expiry, so its files can differ slightly.
const EXPIRY_TOLERANCE_MS: u64 = 100;

/// Independent of encodings and of hash table order. It omits the statistics and activity times of
/// streams, which an append-only file does not preserve.
pub struct KeyspaceDigest {
    /// For each key, the hash of its database, name and value, and its expiry in Unix ms. Sorted.
    keys: Vec<(u64, i64)>,
    libraries_hash: u64,
}

impl KeyspaceDigest {
    /// Omits the keys that have expired at `now_unix_ms`.
    pub fn from_store(store: &Store, now_unix_ms: i64) -> Self {
        let mut keys = Vec::new();
        for db in 0..DATABASE_COUNT {
            for entry in store.entries(db).iter() {
                let expiry = entry.expiry();
                let expires_at =
                    if expiry.is_set() { store.clock.to_unix_ms(expiry) } else { i64::MAX };
                if expires_at > now_unix_ms {
                    let value_hash = hash_value(entry.as_rdb());
                    let hash = hash_one((db, entry.key(), entry.type_name(), value_hash));
                    keys.push((hash, expires_at));
                }
            }
        }
        keys.sort_unstable();
        Self { keys, libraries_hash: hash_one(store.libraries.sources()) }
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.libraries_hash == other.libraries_hash
            && self.keys.len() == other.keys.len()
            && self.keys.iter().zip(&other.keys).all(|(key, other_key)| {
                key.0 == other_key.0 && key.1.abs_diff(other_key.1) <= EXPIRY_TOLERANCE_MS
            })
    }
}

fn hash_value(value: ValueRef) -> u64 {
    match value {
        ValueRef::String(text) => hash_one(text),
        ValueRef::Hash(hash) => hash_unordered(hash.iter()),
        ValueRef::List(list) => hash_unordered(list.iter().enumerate()),
        ValueRef::Set(set) => hash_unordered(set.iter()),
        // Adding zero turns -0 into 0, as some of Redis's encodings do.
        ValueRef::SortedSet(set) => {
            hash_unordered(set.iter().map(|item| (item.member, (item.score + 0.0).to_bits())))
        }
        ValueRef::Stream(stream) => hash_stream(stream),
    }
}

fn hash_stream(Stream { entries, groups }: &Stream) -> u64 {
    let entry_hashes = entries
        .range(Id::ZERO..=Id::MAX)
        .map(|entry| (entry.id, hash_unordered(entry.fields_and_values().enumerate())));
    let group_hashes = groups.iter().map(|(name, group)| {
        let pending = group.pending().iter().map(|(id, pending)| (id, &*pending.owner));
        (name, group.cursor.last_id, hash_unordered(pending))
    });
    hash_one((entries.history.last_id, hash_unordered(entry_hashes), hash_unordered(group_hashes)))
}

fn hash_unordered(items: impl Iterator<Item: Hash>) -> u64 {
    items.map(hash_one).fold(0, u64::wrapping_add)
}

fn hash_one(item: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    item.hash(&mut hasher);
    hasher.finish()
}
