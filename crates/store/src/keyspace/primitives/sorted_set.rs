//! The primitives of sorted sets.

use std::ops::Range;

use latchdb_collections::{Order, Scored, SortedSet};

use crate::keyspace::Editor;
use crate::record::Record;
use crate::snapshot::Change;
use crate::types::limits::SortedSetLimits;

impl Editor<'_, SortedSet> {
    /// Adds `member` or updates its score. `score` must not be NaN.
    pub fn put(&mut self, member: &[u8], score: f64) {
        if SortedSetLimits::new(self.settings()).are_exceeded_by(self, member) {
            self.save_copy_for_undo();
            let seed = self.rng().u64(..);
            self.prepare_any_change().0.unpack(seed);
        }
        let (set, mut recorder) = self.prepare_change(Change::Member(member));
        recorder.record_redo(Record::SortedSetPut { member, score });
        match set.put(member, score) {
            Some(score) => recorder.record_undo(Record::SortedSetPut { member, score }),
            None => recorder.record_undo(Record::SortedSetRemove { member }),
        }
    }

    /// Returns whether the member existed.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let (set, mut recorder) = self.prepare_change(Change::Member(member));
        let Some(score) = set.remove(member) else { return false };
        recorder.record_redo(Record::SortedSetRemove { member });
        recorder.record_undo(Record::SortedSetPut { member, score });
        true
    }

    /// Removes the members with these ranks, which must all exist.
    pub fn remove_range(&mut self, ranks: Range<usize>) {
        if ranks.is_empty() {
            return;
        }
        let (set, mut recorder) = self.prepare_change(Change::Ranks(ranks.clone()));
        recorder.record_redo(Record::SortedSetRemoveRange { start: ranks.start, end: ranks.end });
        if recorder.needs_undo() {
            for Scored { member, score } in set.range(ranks.clone(), Order::Ascending) {
                recorder.record_undo(Record::SortedSetPut { member, score });
            }
        }
        set.remove_range(ranks);
    }

    /// Applies one of this type's records. Returns `None` if it is inapplicable.
    pub(crate) fn replay(&mut self, record: Record) -> Option<()> {
        match record {
            Record::SortedSetPut { member, score } if !score.is_nan() => self.put(member, score),
            Record::SortedSetRemove { member } => self.remove(member).then_some(())?,
            Record::SortedSetRemoveRange { start, end } if start <= end && end <= self.len() => {
                self.remove_range(start..end)
            }
            _ => return None,
        }
        Some(())
    }
}
