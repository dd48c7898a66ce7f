//! The primitives of a stream's metadata: its groups, consumers, pending entries and history.

use std::ops::Deref;

use latchdb_collections::stream::{
    Activity, Cursor, Delivery, Group, History, Id, Pending, Stream,
};
use latchdb_settings::Events;

use crate::error::Result;
use crate::keyspace::key::{Key, Recorder};
use crate::record::{Items, Record};
use crate::snapshot::Change;
use crate::types::{Entry, EntryExt, Variant};

/// A stream that is open for changes to everything but its entries.
///
/// The changes are logged and undone like any other, but as in Redis they neither invalidate a `WATCH`
/// nor wake blocked clients. Otherwise a polling consumer would abort every transaction on its stream.
/// The `group` and `consumer` arguments must exist, except for what a `put_*` method adds.
pub struct StreamMetadataEditor<'a>(Key<'a>);

impl<'a> StreamMetadataEditor<'a> {
    /// Returns `None` if the key is missing.
    pub(crate) fn from_key(key: Key<'a>) -> Result<Option<Self>> {
        let exists = key.entry().map(Entry::collection::<Stream>).transpose()?.is_some();
        Ok(exists.then_some(Self(key)))
    }
}

impl Deref for StreamMetadataEditor<'_> {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        self.0
            .entry()
            .and_then(Entry::value)
            .and_then(Stream::from_value)
            .expect("the type was checked when the key was opened")
    }
}

impl StreamMetadataEditor<'_> {
    pub fn notify(&mut self, event: &'static str) {
        self.0.notify(Events::STREAM, event);
    }

    pub fn set_history(&mut self, history: History) {
        let (stream, mut recorder) = self.log_change(Record::from_history(history));
        let old = std::mem::replace(&mut stream.entries.history, history);
        recorder.record_undo(Record::from_history(old));
    }

    /// Adds a group, or moves its cursor.
    pub fn put_group(&mut self, group: &[u8], cursor: Cursor) {
        let (stream, mut recorder) = self.log_change(Record::GroupPut { group, cursor });
        if let Some(state) = stream.groups.get_mut(group) {
            let cursor = std::mem::replace(&mut state.cursor, cursor);
            recorder.record_undo(Record::GroupPut { group, cursor });
        } else {
            stream.groups.entry(group.into()).or_default().cursor = cursor;
            recorder.record_undo(Record::GroupRemove { group });
        }
    }

    pub fn remove_group(&mut self, group: &[u8]) {
        let (stream, mut recorder) = self.log_change(Record::GroupRemove { group });
        let old = stream.groups.remove(group).expect("the group exists");
        if recorder.needs_undo() {
            record_pending_undo(&mut recorder, group, old.pending().values().cloned().collect());
            for (name, consumer) in old.consumers() {
                recorder.record_undo(Record::from_consumer(group, name, consumer.activity));
            }
            recorder.record_undo(Record::GroupPut { group, cursor: old.cursor });
        }
    }

    /// Adds a consumer, or updates its times.
    pub fn put_consumer(&mut self, group: &[u8], consumer: &[u8], activity: Activity) {
        let (state, mut recorder) =
            self.log_group_change(group, Record::from_consumer(group, consumer, activity));
        match state.put_consumer(consumer, activity) {
            Some(old) => recorder.record_undo(Record::from_consumer(group, consumer, old)),
            None => recorder.record_undo(Record::ConsumerRemove { group, consumer }),
        }
    }

    /// Returns the number of pending entries that were removed with the consumer.
    pub fn remove_consumer(&mut self, group: &[u8], consumer: &[u8]) -> usize {
        let (state, mut recorder) =
            self.log_group_change(group, Record::ConsumerRemove { group, consumer });
        let (activity, pending) = state.remove_consumer(consumer).expect("the consumer exists");
        recorder.record_undo(Record::PendingAssign {
            group,
            consumer,
            deliveries: Items::Borrowed(&pending),
        });
        recorder.record_undo(Record::from_consumer(group, consumer, activity));
        pending.len()
    }

    /// Assigns `deliveries`, which must have distinct ids, to `consumer` as pending entries.
    pub fn assign(&mut self, group: &[u8], consumer: &[u8], deliveries: &[Delivery]) {
        if deliveries.is_empty() {
            return;
        }
        let redo =
            Record::PendingAssign { group, consumer, deliveries: Items::Borrowed(deliveries) };
        let (state, mut recorder) = self.log_group_change(group, redo);
        let (mut added, mut replaced) = (Vec::new(), Vec::new());
        let on_assign = |id, old| match old {
            _ if !recorder.needs_undo() => {}
            Some(old) => replaced.push(old),
            None => added.push(id),
        };
        state.assign(consumer, deliveries, on_assign).expect("the consumer exists");
        recorder.record_undo(Record::PendingRelease { group, ids: Items::Borrowed(&added) });
        record_pending_undo(&mut recorder, group, replaced);
    }

    /// Removes `ids` from the pending entries of `group`. Returns the number that were pending.
    pub fn release(&mut self, group: &[u8], mut ids: Vec<Id>) -> usize {
        let pending = self.groups[group].pending();
        ids.retain(|id| pending.contains_key(id));
        ids.sort_unstable();
        ids.dedup();
        if !ids.is_empty() {
            let redo = Record::PendingRelease { group, ids: Items::Borrowed(&ids) };
            let (state, mut recorder) = self.log_group_change(group, redo);
            let released = ids.iter().filter_map(|&id| state.release(id));
            let kept = released.filter(|_| recorder.needs_undo()).collect();
            record_pending_undo(&mut recorder, group, kept);
        }
        ids.len()
    }

    /// Logs `redo`. Returns the stream to change, and the recorder for the inverse.
    fn log_change(&mut self, redo: Record) -> (&mut Stream, Recorder<'_>) {
        let key = &mut self.0;
        // Logging the `Key` record here stops the recorder from staging a change effect.
        if !std::mem::replace(&mut key.state.is_logged, true) {
            key.store.journal.record_key(key.db, key.name);
        }
        let (entry, mut recorder) = key.prepare_change(Change::Stream(&redo));
        recorder.record_redo(redo);
        let stream = entry.and_then(Entry::value_mut).and_then(Stream::from_value_mut);
        (stream.expect("the type was checked when the key was opened"), recorder)
    }

    fn log_group_change(&mut self, group: &[u8], redo: Record) -> (&mut Group, Recorder<'_>) {
        let (stream, recorder) = self.log_change(redo);
        (stream.groups.get_mut(group).expect("the group exists"), recorder)
    }
}

/// Records the inverses that restore the `old` pending entries, one for each owner.
fn record_pending_undo(recorder: &mut Recorder, group: &[u8], mut old: Vec<Pending>) {
    let owner = |pending: &Pending| pending.owner.as_ptr();
    old.sort_unstable_by_key(owner);
    for owned in old.chunk_by(|one, other| owner(one) == owner(other)) {
        let deliveries: Vec<_> = owned.iter().map(|pending| pending.delivery).collect();
        let (consumer, deliveries) = (&*owned[0].owner, Items::Borrowed(&deliveries));
        recorder.record_undo(Record::PendingAssign { group, consumer, deliveries });
    }
}
