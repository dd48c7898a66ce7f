//! The primitives of sets.

use latchdb_collections::Set;

use crate::keyspace::Editor;
use crate::record::Record;
use crate::snapshot::Change;
use crate::types::limits::find_required_layout;

impl Editor<'_, Set> {
    /// Returns whether the member is new.
    #[inline]
    pub fn add(&mut self, member: &[u8]) -> bool {
        if let Some(layout) = find_required_layout(self, member, self.settings()) {
            self.save_copy_for_undo();
            let seed = self.rng().u64(..);
            self.prepare_any_change().0.convert_layout(layout, seed);
        }
        let (set, mut recorder) = self.prepare_change(Change::Member(member));
        let is_new = set.insert(member);
        if is_new {
            recorder.record_redo(Record::SetAdd { member });
            recorder.record_undo(Record::SetRemove { member });
        }
        is_new
    }

    /// Returns whether the member existed.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let (set, mut recorder) = self.prepare_change(Change::Member(member));
        let Some(index) = set.remove(member) else { return false };
        recorder.record_redo(Record::SetRemove { member });
        recorder.record_undo(Record::SetRestore { index, member });
        true
    }

    /// Applies one of this type's records. Returns `None` if it is inapplicable.
    pub(crate) fn replay(&mut self, record: Record) -> Option<()> {
        match record {
            Record::SetAdd { member } => self.add(member).then_some(())?,
            Record::SetInclude { member } => _ = self.add(member),
            Record::SetRemove { member } => self.remove(member).then_some(())?,
            Record::SetRestore { index, member } => {
                self.prepare_change(Change::Member(member)).0.restore(index, member)
            }
            _ => return None,
        }
        Some(())
    }
}
