//! The sources of function libraries. They belong to no database, and survive `FLUSHALL`.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::journal::Journal;
use crate::record::Record;

#[derive(Default)]
pub struct Libraries {
    sources: BTreeMap<Box<[u8]>, Arc<[u8]>>,
    is_compiled: bool,
}

impl Libraries {
    /// The sources, by library name.
    pub fn sources(&self) -> &BTreeMap<Box<[u8]>, Arc<[u8]>> {
        &self.sources
    }

    /// Whether the sources are unchanged since the last [`Self::mark_compiled`].
    #[inline]
    pub fn is_compiled(&self) -> bool {
        self.is_compiled
    }

    pub fn mark_compiled(&mut self) {
        self.is_compiled = true;
    }

    pub(crate) fn put(&mut self, name: &[u8], source: Arc<[u8]>, journal: &mut Journal) {
        journal.record_redo(Record::LibraryPut { name, source: &source });
        journal.record_undo(Record::LibraryRemove { name });
        self.sources.insert(name.into(), source);
        self.is_compiled = false;
    }

    pub(crate) fn remove(&mut self, name: &[u8], journal: &mut Journal) -> bool {
        let Some(source) = self.sources.remove(name) else { return false };
        journal.record_redo(Record::LibraryRemove { name });
        journal.record_undo(Record::LibraryPut { name, source: &source });
        self.is_compiled = false;
        true
    }

    pub(crate) fn write_records(&self, output: &mut Vec<u8>) {
        for (name, source) in &self.sources {
            Record::LibraryPut { name, source }.write(output);
        }
    }
}
