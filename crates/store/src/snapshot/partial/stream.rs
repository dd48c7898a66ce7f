//! Incremental saving of a stream, one chunk of entries or one pending entry at a time.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_collections::stream::{Chunk, Group, Id, Stream};

use crate::record::{Items, Record};

/// A position in a sequence that is ordered by id.
struct IdCursor {
    next: Option<Id>,
    /// Higher ids were added after the snapshot began.
    last: Id,
    /// The unvisited ids that have been added, changed or removed, and that the cursor must skip.
    changed: BTreeSet<Id>,
}

impl IdCursor {
    fn new(last: Option<Id>) -> Self {
        let next = last.and(Some(Id::ZERO));
        Self { next, last: last.unwrap_or(Id::ZERO), changed: BTreeSet::new() }
    }

    /// Moves past `id`. Returns whether it must be saved, or `None` at the end.
    fn advance_past(&mut self, id: Id) -> Option<bool> {
        self.next = id.next().filter(|_| id < self.last);
        (id <= self.last).then(|| !self.changed.remove(&id))
    }

    /// Marks `id` as about to change. Returns whether it must be saved now.
    fn mark_changed(&mut self, id: Id) -> bool {
        self.next.is_some_and(|next| (next..=self.last).contains(&id)) && self.changed.insert(id)
    }
}

pub struct Cursor {
    chunks: IdCursor,
    /// By group name, while the group has pending entries to visit.
    pending: BTreeMap<Box<[u8]>, IdCursor>,
}

fn write_chunk(chunk: &Chunk, output: &mut Vec<u8>) {
    let mut listpack = Vec::with_capacity(chunk.listpack_bytes());
    chunk.write_listpack(&mut listpack);
    Record::StreamRestoreChunk { base: chunk.base(), listpack: &listpack }.write(output);
}

fn write_pending(name: &[u8], group: &Group, id: Id, output: &mut Vec<u8>) {
    if let Some(pending) = group.pending().get(&id) {
        let deliveries = Items::Borrowed(&[pending.delivery]);
        Record::PendingAssign { group: name, consumer: &pending.owner, deliveries }.write(output);
    }
}

impl Cursor {
    pub fn begin_save(Stream { entries, groups }: &Stream, output: &mut Vec<u8>) -> Self {
        Record::from_history(entries.history).write(output);
        let mut pending = BTreeMap::new();
        for (name, group) in groups {
            Record::GroupPut { group: name, cursor: group.cursor }.write(output);
            for (consumer, state) in group.consumers() {
                Record::from_consumer(name, consumer, state.activity).write(output);
            }
            let last = group.pending().keys().next_back().copied();
            pending.insert(name.clone(), IdCursor::new(last));
        }
        Self { chunks: IdCursor::new(entries.find_chunk(Id::MAX).map(Chunk::base)), pending }
    }

    pub fn advance(&mut self, stream: &Stream, output: &mut Vec<u8>) -> Option<()> {
        if let Some(next) = self.chunks.next.take() {
            if let Some(chunk) = stream.entries.find_first_chunk_from(next)
                && self.chunks.advance_past(chunk.base()) == Some(true)
            {
                write_chunk(chunk, output);
            }
            return Some(());
        }
        let mut first = self.pending.first_entry()?;
        let group = &stream.groups[first.key()];
        let cursor = first.get_mut();
        let id = cursor.next.and_then(|next| Some(*group.pending().range(next..).next()?.0));
        match id.and_then(|id| Some((id, cursor.advance_past(id)?))) {
            Some((id, true)) => write_pending(first.key(), group, id, output),
            Some((_, false)) => {}
            None => _ = first.remove(),
        }
        Some(())
    }

    /// The history, groups and consumers were saved by [`Self::begin_save`]. An undo-only record changes
    /// only data that was saved for the record that it reverts.
    pub fn prepare(&mut self, stream: &Stream, record: &Record, output: &mut Vec<u8>) {
        let Stream { entries, groups } = stream;
        match *record {
            Record::StreamAppend { id, starts_chunk: true, .. } => _ = self.chunks.mark_changed(id),
            Record::StreamAppend { id, .. } | Record::StreamDelete { id } => {
                entries.find_chunk(id).into_iter().for_each(|chunk| self.save_chunk(chunk, output));
            }
            Record::StreamTrim { mut count } => {
                let mut chunks = entries.chunks();
                while let Some(chunk) = chunks.next().filter(|_| count > 0) {
                    self.save_chunk(chunk, output);
                    count = count.saturating_sub(chunk.live_count());
                }
            }
            Record::PendingAssign { group, deliveries, .. } => {
                let deliveries = deliveries.to_slice();
                self.save_pending(
                    stream,
                    group,
                    deliveries.iter().map(|delivery| &delivery.id),
                    output,
                );
            }
            Record::PendingRelease { group, ids } => {
                self.save_pending(stream, group, ids.to_slice().iter(), output);
            }
            Record::ConsumerRemove { group, consumer } => {
                let owner = groups.get(group).and_then(|state| state.consumers().get(consumer));
                let ids = owner.into_iter().flat_map(|owner| owner.pending_ids());
                self.save_pending(stream, group, ids, output);
            }
            Record::GroupRemove { group } => {
                let ids = groups.get(group).into_iter().flat_map(|state| state.pending().keys());
                self.save_pending(stream, group, ids, output);
                self.pending.remove(group);
            }
            _ => {}
        }
    }

    fn save_chunk(&mut self, chunk: &Chunk, output: &mut Vec<u8>) {
        if self.chunks.mark_changed(chunk.base()) {
            write_chunk(chunk, output);
        }
    }

    fn save_pending<'a>(
        &mut self,
        stream: &Stream,
        name: &[u8],
        ids: impl Iterator<Item = &'a Id>,
        output: &mut Vec<u8>,
    ) {
        let Some(cursor) = self.pending.get_mut(name) else { return };
        for &id in ids.filter(|&&id| cursor.mark_changed(id)) {
            write_pending(name, &stream.groups[name], id, output);
        }
    }
}
