//! Incremental saving of a list, from front to back.
//!
//! The snapshot pushes each element as the cursor finds it. A change ahead of the cursor cannot be
//! saved out of order, so its inverse is kept instead, and the inverses are written last, newest first.

use std::ops::Range;

use latchdb_collections::{End, List, ListEdit, varint};

use super::Change;
use crate::record::Record;

/// Each inverse costs a list search, both now and when the snapshot is loaded.
const MAX_EDITS_AT_ONCE: usize = 64;

pub struct Cursor {
    saved_count: usize,
    /// The indices still to visit, in the current list.
    remaining: Range<usize>,
    inverses: Vec<Vec<u8>>,
}

impl Cursor {
    pub fn begin_save(list: &List) -> Self {
        Self { saved_count: 0, remaining: 0..list.len(), inverses: Vec::new() }
    }

    /// Seeking to an index is costly, so one call saves elements until `output` reaches `end`.
    pub fn advance(&mut self, list: &List, output: &mut Vec<u8>, end: usize) -> Option<()> {
        if self.remaining.is_empty() {
            output.extend(self.inverses.pop()?);
        } else {
            self.save_up_to(list, self.remaining.end, output, end);
        }
        Some(())
    }

    fn save_up_to(&mut self, list: &List, index: usize, output: &mut Vec<u8>, end: usize) {
        for element in list.range(self.remaining.start..index) {
            Record::ListPush { end: End::Back, element }.write(output);
            self.saved_count += 1;
            self.remaining.start += 1;
            if output.len() >= end {
                break;
            }
        }
    }

    pub fn prepare(&mut self, list: &List, change: Change, output: &mut Vec<u8>) -> Option<()> {
        let Range { start, end } = self.remaining;
        match change {
            _ if start == end => {}
            Change::Push(End::Front) => self.remaining = start + 1..end + 1,
            Change::Push(End::Back) => {}
            Change::Discard(End::Front, count) => {
                if count > start {
                    self.save_up_to(list, count.min(end), output, usize::MAX);
                }
                self.remaining = start.saturating_sub(count)..end.saturating_sub(count);
            }
            Change::Discard(End::Back, count) => {
                self.remaining.end = list.len().saturating_sub(count).clamp(start, end);
                if self.remaining.end < end {
                    let mut elements = Vec::new();
                    for element in list.range(self.remaining.end..end) {
                        varint::write_bytes(&mut elements, element);
                    }
                    self.push_inverse(Record::ListRefill { end: End::Back, elements: &elements });
                }
            }
            // In reverse order, so that each edit leaves the remaining indices valid.
            Change::Edit(indices, edit) if indices.len() <= MAX_EDITS_AT_ONCE => {
                indices
                    .iter()
                    .rev()
                    .for_each(|&edit_index| self.prepare_edit(list, edit_index, edit));
            }
            _ => return None,
        }
        Some(())
    }

    fn prepare_edit(&mut self, list: &List, edit_index: usize, edit: ListEdit) {
        let Range { start, end } = self.remaining;
        let index = self.saved_count + edit_index.saturating_sub(start);
        let old = || list.get(edit_index).expect("the index is within the list");
        match edit {
            _ if edit_index >= end => {}
            ListEdit::InsertBefore(_) if edit_index <= start => self.remaining = start + 1..end + 1,
            ListEdit::Remove if edit_index < start => self.remaining = start - 1..end - 1,
            ListEdit::Replace(_) if edit_index < start => {}
            ListEdit::InsertBefore(_) => {
                self.remaining.end += 1;
                self.push_inverse(Record::ListDelete { index });
            }
            ListEdit::Remove => {
                self.remaining.end -= 1;
                self.push_inverse(Record::ListInsert { index, element: old() });
            }
            ListEdit::Replace(_) => {
                self.push_inverse(Record::ListReplace { index, element: old() })
            }
        }
    }

    fn push_inverse(&mut self, inverse: Record) {
        let mut bytes = Vec::new();
        inverse.write(&mut bytes);
        self.inverses.push(bytes);
    }
}
