//! A client's list of watched keys.

use latchdb_store::{Store, Watch};

/// A shorter list is never deduplicated.
const MIN_DEDUPLICATED_LEN: usize = 64;

#[inline]
pub fn add_watch(store: &mut Store, watches: &mut Vec<Watch>, key: &[u8]) {
    watches.push(store.watch_key(key));
    // Watching the same keys repeatedly must not grow the list without bound.
    if watches.len() == watches.capacity() && watches.len() >= MIN_DEDUPLICATED_LEN {
        remove_duplicates(store, watches);
    }
}

/// The sort is stable, so the earliest watch of each key, which is the strictest, is retained.
fn remove_duplicates(store: &mut Store, watches: &mut Vec<Watch>) {
    watches.sort_by(|a, b| (a.db, &a.key).cmp(&(b.db, &b.key)));
    for watch in std::mem::take(watches) {
        match watches.last() {
            Some(previous) if (previous.db, &previous.key) == (watch.db, &watch.key) => {
                store.journal.watches.remove(watch)
            }
            _ => watches.push(watch),
        }
    }
    watches.reserve(watches.len());
}

#[inline]
pub fn unwatch_all(store: &mut Store, watches: &mut Vec<Watch>) {
    while let Some(watch) = watches.pop() {
        store.journal.watches.remove(watch);
    }
}
