//! The watched keys that most often make `EXEC` fail, in bounded memory.
//!
//! This is the Space-Saving algorithm: a new key replaces the one with the lowest weight and
//! inherits that weight, so a key that causes a large share of the conflicts is never evicted.
//! Weights decay, so that keys that are no longer hot are replaced.

use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAX_KEYS: usize = 64;
const MAX_KEY_BYTES: usize = 256;
/// Bounds the work when `FLUSHDB` invalidates every watch of a large transaction.
const MAX_KEYS_PER_CONFLICT: usize = 16;
/// Weights are halved after this many conflicts.
const HALF_LIFE: u64 = 4096;

#[derive(Debug, Default)]
pub struct Conflicts {
    keys: Vec<ContendedKey>,
    total: u64,
}

#[derive(Debug)]
pub struct ContendedKey {
    /// A hash of the database index and the untruncated key.
    hash: u64,
    weight: u64,
    /// Conflicts since the key was last inserted, which is a lower bound on its total.
    pub conflicts: u64,
    pub db: usize,
    /// Truncated to [`MAX_KEY_BYTES`].
    pub key: Box<[u8]>,
}

impl Conflicts {
    pub fn keys(&self) -> &[ContendedKey] {
        &self.keys
    }

    /// Counts one conflict for each distinct database index and key.
    pub fn count_keys<'a>(&mut self, keys: impl Iterator<Item = (usize, &'a [u8])>) {
        let mut keys: Vec<_> = keys.take(MAX_KEYS_PER_CONFLICT).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().for_each(|(db, key)| self.count_key(db, key));
    }

    fn count_key(&mut self, db: usize, key: &[u8]) {
        self.total += 1;
        if self.total.is_multiple_of(HALF_LIFE) {
            self.keys.iter_mut().for_each(|key| key.weight /= 2);
        }
        let hash = xxh3_64_with_seed(key, db as u64);
        if let Some(tracked) = self.keys.iter_mut().find(|key| key.hash == hash) {
            tracked.weight += 1;
            tracked.conflicts += 1;
            return;
        }
        let key = key[..key.len().min(MAX_KEY_BYTES)].into();
        let new = ContendedKey { hash, weight: 1, conflicts: 1, db, key };
        if self.keys.len() < MAX_KEYS {
            self.keys.push(new);
        } else if let Some(lightest) = self.keys.iter_mut().min_by_key(|key| key.weight) {
            *lightest = ContendedKey { weight: lightest.weight + 1, ..new };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Conflicts, MAX_KEYS};

    #[test]
    fn newly_hot_key_outranks_cold_keys_and_previously_hot_keys() {
        let mut conflicts = Conflicts::default();
        for round in 0..100_000 {
            conflicts.count_key(0, format!("old:{}", round % (MAX_KEYS - 1)).as_bytes());
        }
        for round in 0..100_000 {
            let key = if round % 20 == 0 { "hot".into() } else { format!("cold:{round}") };
            conflicts.count_key(0, key.as_bytes());
        }
        let first = conflicts.keys.iter().max_by_key(|key| key.conflicts).unwrap();
        assert_eq!((&*first.key, conflicts.keys.len()), (&b"hot"[..], MAX_KEYS));
        assert!((4500..=5000).contains(&first.conflicts), "{first:?}");
    }
}
