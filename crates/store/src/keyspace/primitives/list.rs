//! The primitives of lists.

use latchdb_collections::{End, List, ListEdit, varint};

use crate::keyspace::Editor;
use crate::record::Record;
use crate::snapshot::Change;
use crate::types::limits::get_list_chunk_limit;

impl Editor<'_, List> {
    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) {
        let limit = get_list_chunk_limit(self.settings());
        let (list, mut recorder) = self.prepare_change(Change::Push(end));
        recorder.record_redo(Record::ListPush { end, element });
        recorder.record_undo(Record::ListDiscard { end, count: 1 });
        list.push(end, element, limit);
    }

    /// Removes up to `count` elements from `end`. A `count` of 0 is still a write, as in `LTRIM`.
    #[inline]
    pub fn discard(&mut self, end: End, count: usize) {
        let (list, mut recorder) = self.prepare_change(Change::Discard(end, count));
        let count = count.min(list.len());
        recorder.record_redo(Record::ListDiscard { end, count });
        if recorder.needs_undo() {
            let first = if end == End::Front { 0 } else { list.len() - count };
            let mut elements = Vec::new();
            list.range(first..first + count)
                .for_each(|element| varint::write_bytes(&mut elements, element));
            recorder.record_undo(Record::ListRefill { end, elements: &elements });
        }
        list.discard(end, count);
    }

    /// Inserts before `index`, which is at most the length.
    pub fn insert(&mut self, index: usize, element: &[u8]) {
        let (_, mut recorder) = self.prepare_change(Change::KeyOnly);
        recorder.record_redo(Record::ListInsert { index, element });
        recorder.record_undo(Record::ListDelete { index });
        self.apply_edit(&[index], ListEdit::InsertBefore(element));
    }

    /// Replaces the element at `index`, which is less than the length.
    pub fn replace(&mut self, index: usize, element: &[u8]) {
        let (list, mut recorder) = self.prepare_change(Change::KeyOnly);
        recorder.record_redo(Record::ListReplace { index, element });
        if recorder.needs_undo() {
            let element = list.get(index).expect("the index is within the list");
            recorder.record_undo(Record::ListReplace { index, element });
        }
        self.apply_edit(&[index], ListEdit::Replace(element));
    }

    /// Removes up to `count` copies of `element`, starting at `end`. Returns the number removed.
    pub fn remove(&mut self, end: End, count: usize, element: &[u8]) -> usize {
        let mut indices: Vec<_> = self.find(element, end, usize::MAX).take(count).collect();
        if indices.is_empty() {
            return 0;
        }
        if end == End::Back {
            indices.reverse();
        }
        let (_, mut recorder) = self.prepare_change(Change::KeyOnly);
        recorder.record_redo(Record::ListRemove { end, count: indices.len(), element });
        if recorder.needs_undo() {
            let mut encoded_indices = Vec::new();
            for (removed_before, index) in indices.iter().enumerate() {
                varint::write(&mut encoded_indices, (index - removed_before) as u64);
            }
            recorder.record_undo(Record::ListRestore { indices: &encoded_indices, element });
        }
        self.apply_edit(&indices, ListEdit::Remove);
        indices.len()
    }

    /// Applies an edit that the caller has already recorded.
    fn apply_edit(&mut self, indices: &[usize], edit: ListEdit) {
        let limit = get_list_chunk_limit(self.settings());
        self.prepare_change(Change::Edit(indices, edit)).0.edit(indices, edit, limit);
    }

    /// Applies one of this type's records. Returns `None` if it is inapplicable.
    pub(crate) fn replay(&mut self, record: Record) -> Option<()> {
        let len = self.len();
        match record {
            Record::ListPush { end, element } => self.push(end, element),
            Record::ListDiscard { end, count } if count <= len => self.discard(end, count),
            Record::ListInsert { index, element } if index <= len => self.insert(index, element),
            Record::ListReplace { index, element } if index < len => self.replace(index, element),
            Record::ListRemove { end, count, element } => {
                (self.remove(end, count, element) == count).then_some(())?
            }
            Record::ListDelete { index } if index < len => {
                self.apply_edit(&[index], ListEdit::Remove)
            }
            Record::ListRefill { end, mut elements } => {
                let mut elements: Vec<_> =
                    std::iter::from_fn(|| varint::read_bytes(&mut elements)).collect();
                if end == End::Front {
                    elements.reverse();
                }
                elements.into_iter().for_each(|element| self.push(end, element));
            }
            Record::ListRestore { indices: mut encoded_indices, element } => {
                let indices: Vec<_> =
                    std::iter::from_fn(|| Some(varint::read(&mut encoded_indices)? as usize))
                        .collect();
                (indices.is_sorted() && *indices.last()? <= len).then_some(())?;
                self.apply_edit(&indices, ListEdit::InsertBefore(element));
            }
            _ => return None,
        }
        Some(())
    }
}
