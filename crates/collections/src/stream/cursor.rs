//! A consumer group's read position and lag.
//!
//! The number of entries between two ids cannot be derived from the ids, so a cursor counts the
//! entries that it reads. A deletion ahead of the cursor invalidates the count, which can be
//! recomputed only at the first and last entries.

use super::{Entries, History, Id};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    pub last_id: Id,
    /// The number of entries ever added up to `last_id`, if known.
    pub entries_read: Option<u64>,
}

impl Entries {
    /// Advances `cursor` over `ids`, which must be the entries that directly follow it.
    pub fn advance(&self, cursor: Cursor, ids: impl IntoIterator<Item = Id>) -> Cursor {
        let first_id = self.first_id();
        ids.into_iter().fold(cursor, |cursor, id| {
            let entries_read = match self.get_valid_read_count(cursor) {
                Some(count) if cursor.last_id >= first_id => Some(count.wrapping_add(1)),
                _ => self.count_added_up_to(id, first_id),
            };
            Cursor { last_id: id, entries_read }
        })
    }

    /// The number of entries that `cursor` has not read, if known.
    pub fn compute_lag(&self, cursor: Cursor) -> Option<u64> {
        let first_id = self.first_id();
        if self.is_empty() || cursor.last_id.max(self.history.max_deleted_id) < first_id {
            return Some(self.len() as u64);
        }
        let read = self
            .get_valid_read_count(cursor)
            .or(self.count_added_up_to(cursor.last_id, first_id))?;
        Some(self.history.entries_added.wrapping_sub(read))
    }

    fn get_valid_read_count(&self, cursor: Cursor) -> Option<u64> {
        let deleted = self.history.max_deleted_id;
        cursor.entries_read.filter(|_| deleted == Id::ZERO || deleted < cursor.last_id)
    }

    /// The number of entries ever added up to `id`, if known. The stream must not be empty.
    fn count_added_up_to(&self, id: Id, first_id: Id) -> Option<u64> {
        let History { last_id, entries_added, max_deleted_id } = self.history;
        if id < max_deleted_id {
            None
        } else if id == last_id {
            Some(entries_added)
        } else if id == first_id && max_deleted_id < first_id {
            Some(entries_added.wrapping_sub(self.len() as u64 - 1))
        } else {
            None
        }
    }
}
