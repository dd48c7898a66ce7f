//! Saving a value that is too large for one snapshot chunk, while commands continue to change it.
//!
//! This applies the snapshot's algorithm within a value: a cursor saves the parts as the edits that
//! build the value, and a part that is about to change is saved first. The entry counts as unsaved
//! until the cursor finishes, so that every change to it is reported to the snapshot.

mod list;
mod members;
mod stream;
mod string;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use latchdb_collections::{End, Keyed, ListEdit};

use crate::clock::Timestamp;
use crate::database::Database;
use crate::lazy_free::{self, Garbage};
use crate::record::Record;
use crate::types::usage::is_key_lock;
use crate::types::{Entry, EntryExt, Value};

/// The maximum number of parts that one step visits. Parts saved early take time but add no bytes.
const PARTS_PER_STEP: usize = 256;

/// The change that a primitive is about to make to a value.
#[derive(Clone)]
pub enum Change<'a> {
    /// The value is not modified. The key may get a new expiry, name (in the same database) or value.
    KeyOnly,
    Bytes(Range<usize>),
    /// A field of a hash, or a member of a set or sorted set.
    Member(&'a [u8]),
    Ranks(Range<usize>),
    Push(End),
    Discard(End, usize),
    Edit(&'a [usize], ListEdit<'a>),
    Stream(&'a Record<'a>),
    /// Always correct, but forces the rest of the value to be saved synchronously.
    Unspecified,
}

enum ValueCursor {
    String(string::Cursor),
    Members(members::Cursor),
    List(list::Cursor),
    Stream(stream::Cursor),
}

impl ValueCursor {
    fn begin_save(value: &Value, seed: u64, output: &mut Vec<u8>) -> Self {
        match value {
            Value::String(text) => Self::String(string::Cursor::begin_save(text, output)),
            Value::List(list) => Self::List(list::Cursor::begin_save(list)),
            Value::Stream(stream) => Self::Stream(stream::Cursor::begin_save(stream, output)),
            Value::Hash(_) | Value::Set(_) | Value::SortedSet(_) => {
                Self::Members(members::Cursor::begin_save(seed))
            }
        }
    }

    /// Saves the next part. Returns `None` if none is left.
    fn advance(&mut self, value: &Value, output: &mut Vec<u8>, end: usize) -> Option<()> {
        match (self, value) {
            (Self::String(cursor), Value::String(text)) => cursor.advance(text, output),
            (Self::List(cursor), Value::List(list)) => cursor.advance(list, output, end),
            (Self::Stream(cursor), Value::Stream(stream)) => cursor.advance(stream, output),
            (Self::Members(cursor), _) => cursor.advance(value, output),
            _ => unreachable!("the value's type changed during its incremental save"),
        }
    }

    /// Saves the parts that `change` affects. Returns `None` if they cannot be isolated.
    fn prepare(&mut self, value: &Value, change: Change, output: &mut Vec<u8>) -> Option<()> {
        match (self, value, change) {
            (_, _, Change::KeyOnly) => {}
            (Self::String(cursor), Value::String(text), Change::Bytes(bytes)) => {
                cursor.save_bytes(text, bytes, output)
            }
            (Self::Members(cursor), _, Change::Member(member)) => {
                cursor.save_member(value, member, output)
            }
            (Self::Members(cursor), Value::SortedSet(set), Change::Ranks(ranks)) => {
                cursor.save_ranks(set, ranks, output)
            }
            (Self::List(cursor), Value::List(list), change) => {
                cursor.prepare(list, change, output)?
            }
            (Self::Stream(cursor), Value::Stream(stream), Change::Stream(record)) => {
                cursor.prepare(stream, record, output)
            }
            _ => return None,
        }
        Some(())
    }
}

/// A partially saved value, and its key as of the start of the snapshot.
pub struct PartialValue {
    db: usize,
    name: Box<[u8]>,
    expires_at: Timestamp,
    is_key_lock: bool,
    cursor: ValueCursor,
}

impl PartialValue {
    /// Saves a bounded number of parts, until `output` reaches `end`. Returns whether the value is complete.
    pub fn advance(&mut self, value: &Value, output: &mut Vec<u8>, end: usize) -> bool {
        Record::Key { db: self.db, name: &self.name }.write(output);
        for _ in 0..PARTS_PER_STEP {
            if self.cursor.advance(value, output, end).is_none() {
                Record::Expire { expires_at: self.expires_at }.write(output);
                if self.is_key_lock {
                    Record::KeyLock {}.write(output);
                }
                return true;
            } else if output.len() >= end {
                break;
            }
        }
        false
    }

    /// Saves what `change` affects. Returns whether that required saving the rest of the value.
    pub fn prepare(&mut self, value: &Value, change: Change, output: &mut Vec<u8>) -> bool {
        let start = output.len();
        Record::Key { db: self.db, name: &self.name }.write(output);
        let key_record_end = output.len();
        let is_ready = self.cursor.prepare(value, change, output).is_some();
        if output.len() == key_record_end {
            output.truncate(start);
        }
        while !is_ready && !self.advance(value, output, usize::MAX) {}
        !is_ready
    }
}

/// The current location of a partially saved value.
pub enum Location {
    /// In some database, under this name.
    Key(Box<[u8]>),
    /// Owned here, because its key has been deleted or overwritten.
    Orphan(Entry),
}

/// The partially saved values, oldest first.
#[derive(Default)]
pub struct PartialValues {
    by_sequence: BTreeMap<u64, (PartialValue, Location)>,
    /// Keyed by address, not name: a transaction can give the name to another value and then roll back.
    sequence_by_address: HashMap<usize, u64>,
    last_sequence: u64,
    orphan_count: usize,
}

/// Identifies an entry until it is renamed.
pub fn get_address(entry: &Entry) -> usize {
    entry.key().as_ptr().addr()
}

impl PartialValues {
    pub fn is_empty(&self) -> bool {
        self.by_sequence.is_empty()
    }

    pub fn has_orphans(&self) -> bool {
        self.orphan_count > 0
    }

    pub fn contains(&self, entry: &Entry) -> bool {
        self.sequence_by_address.contains_key(&get_address(entry))
    }

    pub fn get_mut(&mut self, entry: &Entry) -> Option<&mut PartialValue> {
        Some(&mut self.by_sequence.get_mut(self.sequence_by_address.get(&get_address(entry))?)?.0)
    }

    pub fn get_oldest_mut(&mut self) -> Option<&mut (PartialValue, Location)> {
        self.by_sequence.values_mut().next()
    }

    /// The entry of [`Self::oldest`], unless that is an orphan.
    pub fn find_oldest<'a>(
        &self,
        databases: impl Iterator<Item = &'a mut Database>,
    ) -> Option<&'a mut Entry> {
        let (sequence, (_, Location::Key(name))) = self.by_sequence.first_key_value()? else {
            return None;
        };
        let mut candidates = databases.filter_map(|database| database.table.get_mut(name));
        candidates.find(|entry| self.sequence_by_address.get(&get_address(entry)) == Some(sequence))
    }

    /// `output` must end with the entry's `Key` record. `db` is the database index in the snapshot.
    pub fn begin_value(&mut self, db: usize, entry: &Entry, seed: u64, output: &mut Vec<u8>) {
        let partial = PartialValue {
            db,
            name: entry.key().into(),
            expires_at: entry.expiry(),
            is_key_lock: is_key_lock(entry),
            cursor: ValueCursor::begin_save(
                entry.value().expect("a large value is not inline"),
                seed,
                output,
            ),
        };
        self.last_sequence += 1;
        self.sequence_by_address.insert(get_address(entry), self.last_sequence);
        self.by_sequence.insert(self.last_sequence, (partial, Location::Key(entry.key().into())));
    }

    /// Stops tracking the completely saved entry at `address`.
    pub fn end(&mut self, address: usize) -> Option<Garbage> {
        let (partial, location) =
            self.by_sequence.remove(&self.sequence_by_address.remove(&address)?)?;
        let cursor_garbage = match partial.cursor {
            ValueCursor::Members(cursor) => lazy_free::from_table(cursor.changed),
            cursor => lazy_free::from_single(cursor),
        };
        let Location::Orphan(entry) = location else { return Some(cursor_garbage) };
        self.orphan_count -= 1;
        Some(Box::new(cursor_garbage.chain(lazy_free::from_entry(entry))))
    }

    /// Updates the location of an entry that was at `old_address` before it was renamed.
    pub fn rename(&mut self, old_address: usize, entry: &Entry) {
        let sequence =
            self.sequence_by_address.remove(&old_address).expect("the entry is partially saved");
        self.sequence_by_address.insert(get_address(entry), sequence);
        self.set_location(sequence, Location::Key(entry.key().into()));
    }

    /// Takes ownership of a partially saved entry that has permanently left the keyspace.
    pub fn adopt(&mut self, entry: Entry) {
        self.orphan_count += 1;
        self.set_location(self.sequence_by_address[&get_address(&entry)], Location::Orphan(entry));
    }

    fn set_location(&mut self, sequence: u64, location: Location) {
        self.by_sequence.get_mut(&sequence).expect("both maps contain the entry").1 = location;
    }
}
