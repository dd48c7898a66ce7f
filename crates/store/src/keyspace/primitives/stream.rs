//! The primitives of a stream's entries, and the replay of all its records.

use latchdb_collections::stream::{Activity, Chunk, History, Id, Removed, Stream};

use crate::clock::Timestamp;
use crate::keyspace::key::Recorder;
use crate::keyspace::{Editor, Key};
use crate::record::{Items, Record};
use crate::snapshot::Change;
use crate::types::limits::fits_last_chunk;

impl Key<'_> {
    /// Stores a stream that has never had an entry.
    pub fn put_empty_stream(&mut self) {
        self.put_value(Stream::default().into(), Timestamp::NEVER);
    }
}

impl Editor<'_, Stream> {
    /// `id` must exceed the last id. `fields` alternates field names and values.
    pub fn append(&mut self, id: Id, fields: &[&[u8]]) {
        // Logged, because approximate trimming depends on it and the limits may differ at replay.
        let starts_chunk = !fits_last_chunk(&self.entries, fields, self.settings());
        let record = Record::StreamAppend { id, starts_chunk, fields: Items::Borrowed(fields) };
        let (stream, mut recorder) = self.prepare_change(Change::Stream(&record));
        recorder.record_redo(record);
        recorder.record_undo(Record::StreamRetract { last_id: stream.entries.history.last_id });
        stream.entries.append(id, fields, starts_chunk).expect("the entry was checked");
    }

    /// Returns whether the entry existed.
    pub fn delete(&mut self, id: Id) -> bool {
        let record = Record::StreamDelete { id };
        let (stream, mut recorder) = self.prepare_change(Change::Stream(&record));
        let Some(removed) = stream.entries.delete(id) else { return false };
        recorder.record_redo(record);
        undo_removal(&mut recorder, removed);
        let history = &mut stream.entries.history;
        if id > history.max_deleted_id {
            recorder.record_undo(Record::from_history(*history));
            history.max_deleted_id = id;
        }
        true
    }

    /// Deletes the oldest `count` entries. Returns `None` if there are fewer.
    pub fn trim(&mut self, count: usize) -> Option<()> {
        let record = Record::StreamTrim { count };
        let (stream, mut recorder) = self.prepare_change(Change::Stream(&record));
        stream.entries.trim(count, |removed| undo_removal(&mut recorder, removed))?;
        recorder.record_redo(record);
        Some(())
    }
}

fn undo_removal(recorder: &mut Recorder, removed: Removed) {
    match removed {
        Removed::Entry { base, offset } => {
            recorder.record_undo(Record::StreamRevive { base, offset })
        }
        Removed::Chunk(chunk) if recorder.needs_undo() => {
            let mut listpack = Vec::with_capacity(chunk.listpack_bytes());
            chunk.write_listpack(&mut listpack);
            recorder.record_undo(Record::StreamRestoreChunk {
                base: chunk.base(),
                listpack: &listpack,
            });
        }
        Removed::Chunk(_) => {}
    }
}

/// Replay.
impl Editor<'_, Stream> {
    /// Applies one of this type's records. Returns `None` if it is inapplicable.
    pub(crate) fn replay(&mut self, record: Record) -> Option<()> {
        let Stream { entries, groups } = self.prepare_change(Change::Stream(&record)).0;
        match record {
            Record::StreamAppend { id, starts_chunk, fields } => {
                entries.append(id, &fields.to_slice(), starts_chunk)?;
            }
            Record::StreamRetract { last_id } => entries.undo_append(last_id)?,
            Record::StreamDelete { id } => self.delete(id).then_some(())?,
            Record::StreamTrim { count } => self.trim(count)?,
            Record::StreamRevive { base, offset } => entries.undo_delete(base, offset)?,
            Record::StreamRestoreChunk { base, listpack } => {
                entries.insert_chunk(Chunk::from_listpack(base, listpack)?)?;
                entries.is_consistent_with_history().then_some(())?;
            }
            Record::StreamHistory { last_id, entries_added, max_deleted_id } => {
                entries.history = History { last_id, entries_added, max_deleted_id };
                entries.is_consistent_with_history().then_some(())?;
            }
            Record::GroupPut { group, cursor } => {
                groups.entry(group.into()).or_default().cursor = cursor;
            }
            Record::GroupRemove { group } => _ = groups.remove(group)?,
            Record::ConsumerPut { group, consumer, seen_ms, active_ms } => {
                groups.get_mut(group)?.put_consumer(consumer, Activity { seen_ms, active_ms });
            }
            Record::ConsumerRemove { group, consumer } => {
                groups.get_mut(group)?.remove_consumer(consumer)?;
            }
            Record::PendingAssign { group, consumer, deliveries } => {
                groups.get_mut(group)?.assign(consumer, &deliveries.to_slice(), |_, _| {})?;
            }
            Record::PendingRelease { group, ids } => {
                let group = groups.get_mut(group)?;
                ids.to_slice().iter().try_for_each(|&id| group.release(id).map(drop))?;
            }
            _ => return None,
        }
        Some(())
    }
}
