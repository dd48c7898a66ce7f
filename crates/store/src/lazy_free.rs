//! Incremental freeing of large values.
//!
//! A background thread would not hide the cost: the allocator returns memory that another thread
//! frees to the allocating thread, which then stalls to reclaim all of it.

use std::iter;
use std::sync::Arc;

use latchdb_collections::{Keyed, Table};

use crate::database::Database;
use crate::types::{Entry, EntryExt, Value};

/// Each iteration frees a small part. Dropping the iterator frees the rest at once.
pub type Garbage = Box<dyn Iterator<Item = ()> + Send>;

/// Garbage that is freed in a single step.
pub fn from_single(value: impl Send + 'static) -> Garbage {
    Box::new(iter::once(value).map(drop))
}

pub fn from_table<T: Keyed + Send + 'static>(table: Table<T>) -> Garbage {
    Box::new(table.into_items().map(drop))
}

pub(crate) fn from_entry(mut entry: Entry) -> Garbage {
    let empty = || Value::Hash(Default::default());
    match entry.value_mut().map(|value| std::mem::replace(value, empty())) {
        Some(Value::Hash(hash)) => Box::new(hash.drop_incrementally()),
        Some(Value::List(list)) => Box::new(list.drop_incrementally()),
        Some(Value::Set(set)) => Box::new(set.drop_incrementally()),
        Some(Value::SortedSet(set)) => Box::new(set.drop_incrementally()),
        Some(Value::Stream(stream)) => Box::new(stream.drop_incrementally()),
        string => from_single(string),
    }
}

pub(crate) fn from_database(Database { table, holds, .. }: Database) -> Garbage {
    const MAX_ELEMENTS_PER_STEP: usize = 64;
    let steps = table.into_items().flat_map(|entry| {
        let is_large =
            entry.value().is_some_and(|value| value.element_count() > MAX_ELEMENTS_PER_STEP);
        is_large.then(|| from_entry(entry)).into_iter().flatten().chain([()])
    });
    Box::new(steps.chain(from_table(holds)))
}

/// Garbage that the host has yet to take.
#[derive(Default)]
pub struct LazyFreeQueue {
    garbage: Vec<Garbage>,
    /// Each batch that the host takes ends with a clone, so the reference count shows unfreed batches.
    batch_marker: Arc<()>,
}

impl LazyFreeQueue {
    pub fn push(&mut self, garbage: Garbage) {
        self.garbage.push(garbage);
    }

    /// The host must free the result promptly and in order: writes over `maxmemory` wait for it.
    #[inline]
    pub fn take_all(&mut self) -> Vec<Garbage> {
        if !self.garbage.is_empty() {
            self.push(from_single(Arc::clone(&self.batch_marker)));
        }
        std::mem::take(&mut self.garbage)
    }

    /// Whether any garbage is queued, or has been taken but not yet freed.
    pub(crate) fn has_pending(&self) -> bool {
        !self.garbage.is_empty() || Arc::strong_count(&self.batch_marker) > 1
    }
}
