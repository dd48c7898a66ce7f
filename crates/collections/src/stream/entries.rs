//! The entries of a stream, ordered by id.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Chunk, Entry, Id};

/// Every chunk has a live entry, and its base id exceeds every live id in the preceding chunks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entries {
    chunks: BTreeMap<Id, Chunk>,
    len: usize,
    pub history: History,
}

/// Stream metadata that outlives the entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct History {
    /// The id of a new entry must be greater than this.
    pub last_id: Id,
    pub entries_added: u64,
    /// The highest id that was deleted explicitly, as opposed to trimmed.
    pub max_deleted_id: Id,
}

/// Which entries a trim keeps: the newest `MaxLen`, or those whose id is at least `MinId`.
#[derive(Debug, Clone, Copy)]
pub enum TrimStrategy {
    MaxLen(usize),
    MinId(Id),
}

/// What a deletion removed. [`Entries::undo_delete`] or [`Entries::insert_chunk`] restores it.
pub enum Removed {
    Entry { base: Id, offset: usize },
    Chunk(Chunk),
}

/// Queries.
impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn chunks(&self) -> impl ExactSizeIterator<Item = &Chunk> {
        self.chunks.values()
    }

    pub(super) fn into_chunks(self) -> impl Iterator<Item = Chunk> {
        self.chunks.into_values()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.chunks().map(|chunk| size_of::<(Id, Chunk)>() + chunk.heap_bytes()).sum()
    }

    pub fn first(&self) -> Option<Entry<'_>> {
        self.chunks.first_key_value()?.1.entries().next()
    }

    /// [`Id::ZERO`] if there is no entry.
    pub fn first_id(&self) -> Id {
        self.first().map_or(Id::ZERO, |entry| entry.id)
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.chunks.last_key_value()?.1.entries().next_back()
    }

    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        self.find_chunk(id)?.entries().find(|entry| entry.id >= id).filter(|entry| entry.id == id)
    }

    pub fn range(&self, ids: RangeInclusive<Id>) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        let from = self.find_chunk(*ids.start()).map_or(Id::ZERO, Chunk::base);
        let chunks = (!ids.is_empty()).then(|| self.chunks.range(from..=*ids.end()));
        let entries = chunks.into_iter().flatten().flat_map(|(_, chunk)| chunk.entries());
        entries.filter(move |entry| ids.contains(&entry.id))
    }

    pub fn iter_after(&self, id: Id) -> impl Iterator<Item = Entry<'_>> {
        let start = id.next().filter(|_| id < self.history.last_id);
        start.into_iter().flat_map(|start| self.range(start..=Id::MAX))
    }

    /// Whether the history accounts for every entry.
    pub fn is_consistent_with_history(&self) -> bool {
        self.len as u64 <= self.history.entries_added
            && self.last().is_none_or(|last| last.id <= self.history.last_id)
    }

    /// The first chunk whose base id is at least `id`.
    pub fn find_first_chunk_from(&self, id: Id) -> Option<&Chunk> {
        self.chunks.range(id..).next().map(|(_, chunk)| chunk)
    }

    /// The only chunk that could hold `id`.
    pub fn find_chunk(&self, id: Id) -> Option<&Chunk> {
        self.chunks.range(..=id).next_back().map(|(_, chunk)| chunk)
    }

    /// Whether the last chunk can hold another entry whose fields and values total `bytes`.
    pub fn fits_last_chunk(&self, bytes: usize, max_bytes: usize, max_entries: usize) -> bool {
        self.chunks.last_key_value().is_some_and(|(_, chunk)| {
            chunk.listpack_bytes() + bytes < max_bytes && chunk.stored_count() < max_entries
        })
    }

    /// The number of entries that `strategy` removes.
    pub fn count_trimmable(&self, strategy: TrimStrategy) -> usize {
        match strategy {
            TrimStrategy::MaxLen(count) => self.len.saturating_sub(count),
            TrimStrategy::MinId(id) => self.find_chunk(id).map_or(0, |boundary_chunk| {
                let before =
                    self.chunks.range(..boundary_chunk.base()).map(|(_, chunk)| chunk.live_count());
                before.sum::<usize>()
                    + boundary_chunk.entries().take_while(|entry| entry.id < id).count()
            }),
        }
    }

    /// Like [`Self::count_trimmable`], but counts only complete chunks, up to `limit` entries.
    pub fn count_trimmable_in_chunks(&self, strategy: TrimStrategy, limit: usize) -> usize {
        let mut trimmable_count = 0;
        for chunk in self.chunks() {
            let with_chunk = trimmable_count + chunk.live_count();
            let is_trimmable = match strategy {
                TrimStrategy::MaxLen(count) => self.len - with_chunk >= count,
                TrimStrategy::MinId(id) => chunk.last_entry().id < id,
            };
            if !is_trimmable || with_chunk > limit {
                break;
            }
            trimmable_count = with_chunk;
        }
        trimmable_count
    }
}

/// Mutations. One that is inapplicable returns `None` and has no effect.
impl Entries {
    /// Appends an entry. `id` must be greater than the last id.
    pub fn append(
        &mut self,
        id: Id,
        fields_and_values: &[&[u8]],
        starts_chunk: bool,
    ) -> Option<()> {
        (id > self.history.last_id && fields_and_values.len().is_multiple_of(2)).then_some(())?;
        let last = self.chunks.values_mut().next_back();
        if starts_chunk {
            last.map(Chunk::shrink_to_fit);
            self.chunks.insert(id, Chunk::new(id, fields_and_values));
        } else {
            last?.push(id, fields_and_values);
        }
        self.len += 1;
        self.history.last_id = id;
        // Saturates: a wrapped count would be below `len`, and the snapshot would fail to load.
        self.history.entries_added = self.history.entries_added.saturating_add(1);
        Some(())
    }

    /// Reverts the last [`Self::append`]. `last_id` is the last id before that call.
    pub fn undo_append(&mut self, last_id: Id) -> Option<()> {
        let mut last = self.chunks.last_entry()?;
        last.get_mut().pop()?;
        if last.get().live_count() == 0 {
            last.remove();
        }
        self.len -= 1;
        self.history.last_id = last_id;
        self.history.entries_added = self.history.entries_added.wrapping_sub(1);
        Some(())
    }

    /// Does not update `history`.
    pub fn delete(&mut self, id: Id) -> Option<Removed> {
        let offset = self.get(id)?.offset;
        let (&base, chunk) = self.chunks.range_mut(..=id).next_back()?;
        self.len -= 1;
        if chunk.live_count() == 1 {
            return self.chunks.remove(&base).map(Removed::Chunk);
        }
        chunk.delete(offset);
        Some(Removed::Entry { base, offset })
    }

    /// Deletes the oldest `count` entries.
    pub fn trim(&mut self, mut count: usize, mut on_removed: impl FnMut(Removed)) -> Option<()> {
        self.len = self.len.checked_sub(count)?;
        while count > 0 {
            let mut first = self.chunks.first_entry()?;
            if first.get().live_count() <= count {
                count -= first.get().live_count();
                on_removed(Removed::Chunk(first.remove()));
            } else {
                count -= 1;
                let offset = first.get().entries().next()?.offset;
                first.get_mut().delete(offset);
                on_removed(Removed::Entry { base: *first.key(), offset });
            }
        }
        Some(())
    }

    pub fn undo_delete(&mut self, base: Id, offset: usize) -> Option<()> {
        self.chunks.get_mut(&base)?.undo_delete(offset)?;
        self.len += 1;
        Some(())
    }

    /// Inserts a chunk that overlaps no other. Does not update `history`.
    pub fn insert_chunk(&mut self, chunk: Chunk) -> Option<()> {
        let get_last_live_id = |chunk: &Chunk| chunk.entries().next_back().map(|entry| entry.id);
        let Some(last) = get_last_live_id(&chunk) else { return Some(()) };
        (self.find_chunk(last).and_then(get_last_live_id) < Some(chunk.base())).then_some(())?;
        self.len += chunk.live_count();
        self.chunks.insert(chunk.base(), chunk);
        Some(())
    }
}
