//! Incremental saving of a hash, set or sorted set, in scan order.
//!
//! A member that the scan has passed is saved again before its first change, which is idempotent.

use std::ops::Range;

use latchdb_collections::{Order, Scored, SortedSet, Table};

use crate::record::Record;
use crate::types::Value;

pub struct Cursor {
    /// `None` once the scan has ended.
    cursor: Option<u64>,
    /// The members that have been added, changed or removed, and that the scan must skip.
    pub changed: Table<Box<[u8]>>,
}

impl Cursor {
    pub fn begin_save(seed: u64) -> Self {
        Self { cursor: Some(0), changed: Table::new(seed) }
    }

    pub fn advance(&mut self, value: &Value, output: &mut Vec<u8>) -> Option<()> {
        let cursor = self.cursor?;
        let mut save = |member, record: Record| {
            if self.changed.is_empty() || self.changed.find(member).is_err() {
                record.write(output);
            }
        };
        let next = match value {
            Value::Hash(hash) => {
                hash.scan(cursor, 1, |(field, value)| save(field, Record::HashPut { field, value }))
            }
            Value::Set(set) => {
                set.scan(cursor, 1, |member| save(member, Record::SetInclude { member }))
            }
            Value::SortedSet(set) => set.scan(cursor, 1, |Scored { member, score }| {
                save(member, Record::SortedSetPut { member, score })
            }),
            _ => unreachable!("the value's type changed during its incremental save"),
        };
        self.cursor = (next != 0).then_some(next);
        Some(())
    }

    pub fn save_member(&mut self, value: &Value, member: &[u8], output: &mut Vec<u8>) {
        if !self.mark_changed(member) {
            return;
        }
        let record = match value {
            Value::Hash(hash) => {
                hash.get(member).map(|value| Record::HashPut { field: member, value })
            }
            Value::Set(set) => set.contains(member).then_some(Record::SetInclude { member }),
            Value::SortedSet(set) => {
                set.score(member).map(|score| Record::SortedSetPut { member, score })
            }
            _ => unreachable!("the value's type changed during its incremental save"),
        };
        record.into_iter().for_each(|record| record.write(output));
    }

    pub fn save_ranks(&mut self, set: &SortedSet, ranks: Range<usize>, output: &mut Vec<u8>) {
        for Scored { member, score } in set.range(ranks, Order::Ascending) {
            if self.mark_changed(member) {
                Record::SortedSetPut { member, score }.write(output);
            }
        }
    }

    /// Returns whether this is the first change to `member`.
    fn mark_changed(&mut self, member: &[u8]) -> bool {
        self.changed.find(member).map_err(|hash| self.changed.insert(hash, member.into())).is_err()
    }
}
