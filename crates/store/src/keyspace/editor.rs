//! A collection that is open for changes. Each type adds its own primitives.

use std::marker::PhantomData;
use std::ops::Deref;

use fastrand::Rng;
use latchdb_collections::Content;
use latchdb_settings::{Events, Settings};

use super::key::{Key, Recorder};
use crate::clock::Timestamp;
use crate::error::Result;
use crate::journal::Undo;
use crate::snapshot::Change;
use crate::types::{Collection, Entry, EntryExt};

/// Dereferences to the collection. A collection that is left empty is deleted when its editor is dropped.
pub struct Editor<'a, T: Collection> {
    key: Key<'a>,
    /// Whether the key is new and its `new` event has not been staged yet.
    is_new: bool,
    collection_type: PhantomData<T>,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn edit<T: Collection>(self) -> Result<Option<Editor<'a, T>>> {
        self.exists().then(|| self.edit_or_create()).transpose()
    }

    #[inline]
    pub fn edit_or_create<T: Collection>(mut self) -> Result<Editor<'a, T>> {
        let is_new = self.entry().map(Entry::collection::<T>).transpose()?.is_none();
        if is_new {
            // Nothing is logged: replay also creates the key on its first edit.
            self.install_new(Content::Value(T::default().into()), Timestamp::NEVER);
        }
        Ok(Editor { key: self, is_new, collection_type: PhantomData })
    }
}

impl<T: Collection> Editor<'_, T> {
    /// Stages the keyspace event `event` in this type's class, if the collection has changed.
    #[inline]
    pub fn notify(&mut self, event: &'static str) {
        if self.key.state.is_logged {
            if std::mem::take(&mut self.is_new) {
                self.key.notify(Events::NEW, "new");
            }
            self.key.notify(T::EVENTS, event);
        }
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.key.store.settings
    }

    pub fn rng(&mut self) -> &mut Rng {
        &mut self.key.store.rng
    }

    /// Prepares for `change`. Returns the collection, and the recorder that must record the change.
    #[inline(always)]
    pub(super) fn prepare_change(&mut self, change: Change) -> (&mut T, Recorder<'_>) {
        let (entry, recorder) = self.key.prepare_change(change);
        let collection = entry.and_then(Entry::value_mut).and_then(T::from_value_mut);
        (collection.expect("the type was checked when the key was opened"), recorder)
    }

    /// As [`Self::prepare_change`], for an arbitrary change to a small collection.
    #[inline]
    pub(super) fn prepare_any_change(&mut self) -> (&mut T, Recorder<'_>) {
        self.prepare_change(Change::Unspecified)
    }

    /// Keeps a copy of the collection for undo, before a change that has no inverse record, such as
    /// a conversion from the packed encoding. The collection must be small.
    pub(super) fn save_copy_for_undo(&mut self) {
        let (db, name) = (self.key.db, self.key.name);
        if let (Some(entry), recorder) = self.key.prepare_change(Change::Unspecified)
            && recorder.needs_undo()
        {
            let mut old = entry.clone_with_key(name);
            old.set_mark_and_metadata(entry.mark(), entry.metadata());
            self.key.store.free_or_keep_for_undo(Undo::Entry { db, old });
            self.key.state.has_full_undo = true;
        }
    }
}

impl<T: Collection> Deref for Editor<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        let collection = self.key.entry().and_then(Entry::value).and_then(T::from_value);
        collection.expect("the type was checked when the key was opened")
    }
}

impl<T: Collection> Drop for Editor<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // During replay a collection may be empty between two records. Its deletion has its own record.
        if self.element_count() > 0 || self.key.store.journal.is_replaying {
            return;
        }
        match (self.key.state.is_logged, T::MAY_BE_EMPTY) {
            (true, false) => _ = self.key.delete(),
            (false, _) if self.is_new => self.key.remove(),
            _ => {}
        }
    }
}
