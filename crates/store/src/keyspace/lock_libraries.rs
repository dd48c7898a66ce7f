//! How Redis lock libraries use keys: where they store a lock's owners, and which of their keys are
//! not locks.

use latchdb_collections::{Hash, Scored};

use super::{Key, Store};
use crate::glob;
use crate::types::{
    Collection, Entry, EntryExt, SortedSetBuilder, Value, build_list, build_set, usage,
};

/// The field in which Redisson's read-write lock stores `read` or `write`, with its owners.
const MODE_FIELD: &[u8] = b"mode";
/// Keys that Redisson keeps for a lock, and that `*lock*` matches even if the lock's own name does
/// not. The commands that write them are those that take a lock, so only their names identify them.
const AUXILIARY_KEY_PATTERNS: [&[u8]; 4] = [
    // A reader's lease, which is renewed without being read: masking cannot prevent `LOCKCAP`.
    b"*:rwlock_timeout:*",
    // A fair lock's waiters, which have no expiry.
    b"redisson_lock_queue:*",
    b"redisson_lock_timeout:*",
    // The result of an unlock, for a retry.
    b"redisson_unlock_latch:*",
];
/// The owner that [`Key::mask_owner`] substitutes.
const PLACEHOLDER_OWNER: &[u8] = b"latchdb:another-owner";

/// A lock key's owners, at least one: the fields of a hash, or else the value of a string.
pub fn iter_key_owners(entry: &Entry) -> impl Iterator<Item = &[u8]> {
    let fields = entry.collection::<Hash>().into_iter().flat_map(Hash::iter);
    let mut owners = fields.map(|(field, _)| field).filter(|&field| field != MODE_FIELD);
    let first = owners.next().unwrap_or_else(|| entry.string().unwrap_or_default());
    std::iter::once(first).chain(owners)
}

/// The length of [`iter_key_owners`], in constant time.
pub fn count_key_owners(entry: &Entry) -> usize {
    let count_fields =
        |hash: &Hash| hash.element_count() - usize::from(hash.get(MODE_FIELD).is_some());
    entry.collection().map_or(1, count_fields).max(1)
}

pub(super) fn is_auxiliary_key(name: &[u8]) -> bool {
    AUXILIARY_KEY_PATTERNS.iter().any(|pattern| glob::matches(pattern, name))
}

/// Whether `entry` is a decimal number that was not acquired by `SET NX` with an expiry.
pub(super) fn may_be_counter(entry: &Entry) -> bool {
    let is_numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'.');
    !usage::is_key_lock(entry)
        && entry.string().is_ok_and(|text| !text.is_empty() && text.iter().all(is_numeric))
}

impl Key<'_> {
    /// Replaces the value with one of the same type and expiry that belongs to another owner. The
    /// caller must have a savepoint open, and must roll it back.
    pub fn mask_owner(&mut self) {
        let Ok(slot) = self.position else { return };
        let expires_at = self.expires_at();
        let Store { databases, settings, rng, .. } = &mut *self.store;
        let value = match databases[self.db].table[slot].value() {
            None | Some(Value::String(_)) => return self.set_string(PLACEHOLDER_OWNER, expires_at),
            Some(Value::Hash(hash)) => {
                let mut masked = Hash::default();
                masked.put(PLACEHOLDER_OWNER, b"1", |_| {});
                // Redisson treats a read-write lock without a mode as free.
                if hash.get(MODE_FIELD).is_some() {
                    masked.put(MODE_FIELD, PLACEHOLDER_OWNER, |_| {});
                }
                masked.into()
            }
            Some(Value::List(_)) => build_list(settings, [PLACEHOLDER_OWNER]).into(),
            Some(Value::Set(_)) => build_set(settings, [PLACEHOLDER_OWNER], rng.u64(..)).into(),
            Some(Value::SortedSet(_)) => SortedSetBuilder::new(settings, rng)
                .build([Scored { member: PLACEHOLDER_OWNER, score: f64::INFINITY }])
                .into(),
            Some(Value::Stream(_)) => Value::Stream(Default::default()),
        };
        self.put_value(value, expires_at);
    }
}
