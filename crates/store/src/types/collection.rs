//! The [`Collection`] implementations.

use latchdb_collections::stream::Stream;
use latchdb_collections::{Hash, List, Set, SetLayout, SortedSet};
use latchdb_settings::Events;

use super::value::Collection;

impl Collection for Hash {
    const NAME: &str = "hash";
    const EVENTS: Events = Events::HASH;

    #[inline]
    fn element_count(&self) -> usize {
        self.len()
    }

    fn encoding(&self) -> &'static str {
        if self.is_packed() { "listpack" } else { "hashtable" }
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    #[inline]
    fn prefetch(&self) {
        self.prefetch();
    }
}

impl Collection for List {
    const NAME: &str = "list";
    const EVENTS: Events = Events::LIST;

    #[inline]
    fn element_count(&self) -> usize {
        self.len()
    }

    fn encoding(&self) -> &'static str {
        if self.is_packed() { "listpack" } else { "quicklist" }
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    #[inline]
    fn prefetch(&self) {
        self.prefetch();
    }
}

impl Collection for Set {
    const NAME: &str = "set";
    const EVENTS: Events = Events::SET;

    #[inline]
    fn element_count(&self) -> usize {
        self.len()
    }

    fn encoding(&self) -> &'static str {
        match self.layout() {
            SetLayout::Integers => "intset",
            SetLayout::Packed => "listpack",
            SetLayout::Table => "hashtable",
        }
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    #[inline]
    fn prefetch(&self) {
        self.prefetch();
    }
}

impl Collection for SortedSet {
    const NAME: &str = "zset";
    const EVENTS: Events = Events::SORTED_SET;

    #[inline]
    fn element_count(&self) -> usize {
        self.len()
    }

    /// The large encoding is reported under the name of Redis's data structure.
    fn encoding(&self) -> &'static str {
        if self.is_packed() { "listpack" } else { "skiplist" }
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }

    #[inline]
    fn prefetch(&self) {
        self.prefetch();
    }
}

impl Collection for Stream {
    const NAME: &str = "stream";
    const EVENTS: Events = Events::STREAM;
    const MAY_BE_EMPTY: bool = true;

    fn element_count(&self) -> usize {
        self.entries.len()
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes()
    }
}
