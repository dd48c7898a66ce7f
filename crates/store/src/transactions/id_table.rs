//! A table of transaction ids that is snapshotted incrementally, by the keyspace's mark-bit method.

use latchdb_collections::{Content, Keyed, Slot, Table};

use crate::clock::Timestamp;
use crate::record::Record;

/// An id, a time and an encoded body in one allocation.
pub struct IdEntry(latchdb_collections::Entry<Box<[u8]>>);

impl IdEntry {
    pub fn new(id: &[u8], body: &[u8], metadata: u32, time: Timestamp) -> Self {
        let is_inline = body.len() <= latchdb_collections::Entry::<Box<[u8]>>::MAX_INLINE;
        let content = if is_inline { Content::Inline(body) } else { Content::Value(body.into()) };
        let mut entry = latchdb_collections::Entry::new(id, content, time.0);
        entry.set_mark_and_metadata(false, metadata);
        Self(entry)
    }

    pub fn body(&self) -> &[u8] {
        match self.0.content() {
            Content::Inline(body) => body,
            Content::Value(body) => body,
        }
    }

    pub fn metadata(&self) -> u32 {
        self.0.metadata()
    }

    pub fn time(&self) -> Timestamp {
        Timestamp(self.0.expires_at())
    }

    fn set_mark(&mut self, mark: bool) {
        self.0.set_mark_and_metadata(mark, self.metadata());
    }
}

impl Keyed for IdEntry {
    #[inline]
    fn key(&self) -> &[u8] {
        self.0.key()
    }

    #[inline]
    fn prefetch(&self) {
        self.0.prefetch();
    }
}

pub struct IdTable {
    pub entries: Table<IdEntry>,
    to_record: fn(&IdEntry) -> Record<'_>,
    /// The value of the mark bit that means "saved".
    saved_mark: bool,
    /// Set until the running snapshot has saved every entry.
    snapshot_cursor: Option<u64>,
}

impl IdTable {
    pub fn new(seed: u64, to_record: fn(&IdEntry) -> Record<'_>) -> Self {
        Self { entries: Table::new(seed), to_record, saved_mark: false, snapshot_cursor: None }
    }

    /// Adds or replaces an entry. `chunk` receives a replaced one that is still unsaved.
    pub fn put(&mut self, mut entry: IdEntry, chunk: &mut Vec<u8>) -> Slot {
        entry.set_mark(self.saved_mark);
        match self.entries.find(entry.key()) {
            Err(hash) => self.entries.insert(hash, entry),
            Ok(slot) => {
                let old = std::mem::replace(&mut self.entries[slot], entry);
                self.save_if_unsaved(&old, chunk);
                slot
            }
        }
    }

    /// `chunk` receives the entry if it is still unsaved.
    pub fn remove(&mut self, id: &[u8], chunk: &mut Vec<u8>) -> Option<IdEntry> {
        self.entries.remove(id).inspect(|old| self.save_if_unsaved(old, chunk))
    }

    pub fn begin_snapshot(&mut self) {
        self.saved_mark ^= true;
        self.snapshot_cursor = (!self.entries.is_empty()).then_some(0);
    }

    pub fn is_snapshotting(&self) -> bool {
        self.snapshot_cursor.is_some()
    }

    /// Saves one segment, and stops early once `chunk` reaches `chunk_bytes`.
    pub fn continue_snapshot(&mut self, chunk: &mut Vec<u8>, chunk_bytes: usize) {
        let Some(cursor) = self.snapshot_cursor else { return };
        let (entries, next_cursor) = self.entries.iter_segment_mut(cursor);
        for entry in entries.filter(|entry| entry.0.mark() != self.saved_mark) {
            if chunk.len() >= chunk_bytes {
                return;
            }
            (self.to_record)(entry).write(chunk);
            entry.set_mark(self.saved_mark);
        }
        self.snapshot_cursor = (next_cursor != 0).then_some(next_cursor);
    }

    fn save_if_unsaved(&self, entry: &IdEntry, chunk: &mut Vec<u8>) {
        if entry.0.mark() != self.saved_mark {
            (self.to_record)(entry).write(chunk);
        }
    }
}
