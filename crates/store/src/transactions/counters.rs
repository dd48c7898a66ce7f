//! The counters that pending reservations refer to.

use foldhash::HashMap;
use latchdb_collections::Table;

use crate::database::DATABASE_COUNT;

/// An integer in a string, or in a field of a hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counter<'a> {
    pub key: &'a [u8],
    pub field: Option<&'a [u8]>,
}

/// The pending sums of one key. A counter's pending sum is the most that its reservations can still
/// add to it: each debit when it is cancelled, and each credit when it is confirmed.
#[derive(Default)]
struct ReservedKey {
    string_sum: i128,
    field_sums: HashMap<Box<[u8]>, i128>,
}

type ReservedKeys = Table<(Box<[u8]>, Box<ReservedKey>)>;

pub struct ReservedCounters {
    databases: [ReservedKeys; DATABASE_COUNT],
    key_count: usize,
}

impl ReservedCounters {
    pub(super) fn new(seed: u64) -> Self {
        Self { databases: std::array::from_fn(|_| Table::new(seed)), key_count: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.key_count == 0
    }

    pub fn has_keys_in(&self, db: usize) -> bool {
        !self.databases[db].is_empty()
    }

    #[inline]
    pub fn contains_key(&self, db: usize, key: &[u8]) -> bool {
        self.has_keys_in(db) && self.databases[db].find(key).is_ok()
    }

    /// The databases in which `key` is reserved.
    pub fn find_databases(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        (0..DATABASE_COUNT).filter(move |&db| self.contains_key(db, key))
    }

    /// The pending sum of `counter`, which is 0 unless it is reserved. `None` if its key is
    /// reserved as the other type.
    pub fn get_pending_sum(&self, db: usize, counter: Counter) -> Option<i128> {
        let Some((_, key)) = self.databases[db].get(counter.key) else { return Some(0) };
        match counter.field {
            None => key.field_sums.is_empty().then_some(key.string_sum),
            Some(field) => {
                (key.string_sum == 0).then(|| key.field_sums.get(field).copied().unwrap_or(0))
            }
        }
    }

    pub(super) fn add(&mut self, db: usize, counter: Counter, amount: i128) {
        let table = &mut self.databases[db];
        let slot = table.find(counter.key).unwrap_or_else(|hash| {
            self.key_count += 1;
            table.insert(hash, (counter.key.into(), Box::default()))
        });
        let key = &mut table[slot].1;
        match counter.field.map(|field| (field, key.field_sums.get_mut(field))) {
            None => key.string_sum += amount,
            Some((field, None)) => _ = key.field_sums.insert(field.into(), amount),
            Some((field, Some(sum))) if *sum == -amount => _ = key.field_sums.remove(field),
            Some((_, Some(sum))) => *sum += amount,
        }
        if key.string_sum == 0 && key.field_sums.is_empty() {
            table.remove_at(slot);
            self.key_count -= 1;
        }
    }
}
