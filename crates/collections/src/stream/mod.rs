//! A log of entries ordered by id, and its consumer groups.

mod chunk;
mod cursor;
mod entries;
mod group;
mod id;

use std::collections::BTreeMap;

pub use chunk::{Chunk, Entry};
pub use cursor::Cursor;
pub use entries::{Entries, History, Removed, TrimStrategy};
pub use group::{Activity, Consumer, Delivery, Group, Name, Pending};
pub use id::Id;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stream {
    /// Boxed, because the size of the value enum is that of its largest variant.
    pub entries: Box<Entries>,
    pub groups: BTreeMap<Box<[u8]>, Group>,
}

impl Stream {
    /// Returns an iterator that frees a bounded amount of memory per step.
    pub fn drop_incrementally(self) -> impl Iterator<Item = ()> {
        let groups = self.groups.into_values().flat_map(Group::drop_incrementally);
        self.entries.into_chunks().map(drop).chain(groups)
    }

    pub fn heap_bytes(&self) -> usize {
        let groups = self.groups.iter();
        let groups =
            groups.map(|(name, group)| name.len() + size_of::<Group>() + group.heap_bytes());
        size_of::<Entries>() + self.entries.heap_bytes() + groups.sum::<usize>()
    }
}
