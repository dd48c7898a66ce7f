//! The primitives of hashes.

use latchdb_collections::Hash;

use crate::keyspace::Editor;
use crate::record::Record;
use crate::snapshot::Change;
use crate::types::limits::exceeds_packed_hash;

impl Editor<'_, Hash> {
    /// Returns whether the field is new.
    #[inline]
    pub fn put(&mut self, field: &[u8], value: &[u8]) -> bool {
        if exceeds_packed_hash(self, field, value, self.settings()) {
            self.save_copy_for_undo();
            let seed = self.rng().u64(..);
            self.prepare_any_change().0.unpack(seed);
        }
        let (hash, mut recorder) = self.prepare_change(Change::Member(field));
        recorder.record_redo(Record::HashPut { field, value });
        hash.put(field, value, |old| match old {
            Some(value) => recorder.record_undo(Record::HashPut { field, value }),
            None => recorder.record_undo(Record::HashRemove { field }),
        })
    }

    /// Returns whether the field existed.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        let (hash, mut recorder) = self.prepare_change(Change::Member(field));
        hash.remove(field, |index, value| {
            recorder.record_redo(Record::HashRemove { field });
            recorder.record_undo(Record::HashRestore { index, field, value });
        })
    }

    /// Applies one of this type's records. Returns `None` if it is inapplicable.
    pub(crate) fn replay(&mut self, record: Record) -> Option<()> {
        match record {
            Record::HashPut { field, value } => _ = self.put(field, value),
            Record::HashRemove { field } => self.remove(field).then_some(())?,
            Record::HashRestore { index, field, value } => {
                self.prepare_change(Change::Member(field)).0.restore(index, field, value)
            }
            _ => return None,
        }
        Some(())
    }
}
