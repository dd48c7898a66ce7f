//! Moving small values out of sparse allocator pages, so that the allocator can release those pages.
//!
//! The allocator does not report which pages are sparse, but it fills pages sequentially. A pass
//! therefore reallocates everything that is not in a page that the same pass has filled. The pages
//! that received no allocation are empty when the pass ends.

use std::collections::HashSet;

use latchdb_collections::Keyed;

use crate::cursor::KeyspaceCursor;
use crate::keyspace::Store;
use crate::types::{Entry, EntryExt, Value};

/// The size and alignment of a page of small allocations. A larger allocation has pages of its own.
const PAGE_BYTES: usize = 64 << 10;
const MAX_ELEMENTS: usize = 512;

/// One pass over the keyspace.
#[derive(Default)]
pub struct Defragmenter {
    cursor: KeyspaceCursor,
    filled_pages: HashSet<usize, foldhash::fast::FixedState>,
}

fn get_page(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr() / PAGE_BYTES
}

/// The page of `value`'s first element, as a proxy for all of them. `None` if it is costly to copy.
fn get_value_page(value: &Value) -> Option<usize> {
    let first = match value {
        Value::String(text) => text,
        Value::Hash(hash) if hash.len() <= MAX_ELEMENTS => hash.iter().next()?.0,
        Value::List(list) if list.len() <= MAX_ELEMENTS => list.iter().next()?,
        Value::Set(set) if set.len() <= MAX_ELEMENTS => set.iter().next()?,
        Value::SortedSet(set) if set.is_packed() => set.iter().next()?.member,
        _ => return None,
    };
    (value.heap_bytes() <= PAGE_BYTES).then(|| get_page(first))
}

impl Defragmenter {
    /// Processes one segment, between transactions. Returns whether the pass is complete.
    pub fn run_step(&mut self, store: &mut Store) -> bool {
        let KeyspaceCursor { db, cursor } = self.cursor;
        let (entries, next) = store.databases[db].table.iter_segment_mut(cursor);
        // A snapshot identifies a partially saved entry by its address, so that entry must not move.
        let partials = &store.snapshot.partials;
        for entry in entries.filter(|entry| entry.value().is_none() || !partials.contains(entry)) {
            self.relocate_entry(entry);
        }
        self.cursor.advance(next)
    }

    fn relocate_entry(&mut self, entry: &mut Entry) {
        let pages = &mut self.filled_pages;
        if let Some(value) = entry.value_mut() {
            let Some(old_page) = get_value_page(value) else { return };
            if !pages.contains(&old_page) {
                *value = value.clone();
                pages.extend(get_value_page(value));
            }
        }
        if !pages.contains(&get_page(entry.key())) && entry.allocated_bytes() <= PAGE_BYTES {
            entry.reallocate();
            pages.insert(get_page(entry.key()));
        }
    }
}
