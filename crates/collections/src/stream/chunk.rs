//! Consecutive stream entries in one allocation. The layout is Redis's, so serialising is a copy.
//!
//! ```text
//! chunk: name count, names, 0, entries
//! entry: flags, ms, sequence, (values | pair count, pairs), count of the preceding elements
//! ```
//!
//! The field names are those of the first entry; later entries with the same names store only their
//! values. Ids are deltas from the first id. A deleted entry remains as a flagged tombstone.

use super::Id;
use crate::listpack::{self, Element, Elements};

const DELETED: u8 = 1;
const SHARES_NAMES: u8 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    base: Id,
    bytes: Vec<u8>,
    /// The offset of the first entry.
    start: usize,
    /// The offset of the first live entry, so that trimming does not rescan leading tombstones.
    head: usize,
    live_count: usize,
    deleted_count: usize,
}

#[derive(Debug, Clone)]
pub struct Entry<'a> {
    pub id: Id,
    /// The number of field-value pairs.
    pub pairs: usize,
    pub(super) offset: usize,
    is_live: bool,
    shared_names: Option<Elements<'a>>,
    elements: Elements<'a>,
}

impl<'a> Entry<'a> {
    /// Alternating fields and values.
    pub fn fields_and_values(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        let (mut names, mut elements) = (self.shared_names.clone(), self.elements.clone());
        (0..self.pairs * 2).map_while(move |index| match &mut names {
            Some(names) if index % 2 == 0 => names.next(),
            _ => elements.next(),
        })
    }
}

/// Queries.
impl Chunk {
    /// The id of the chunk's first entry, even if that has been deleted.
    pub fn base(&self) -> Id {
        self.base
    }

    pub fn live_count(&self) -> usize {
        self.live_count
    }

    /// The number of entries, including tombstones.
    pub(super) fn stored_count(&self) -> usize {
        self.live_count + self.deleted_count
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// The live entries.
    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        self.iter_from_offset(self.head).filter(|entry| entry.is_live)
    }

    /// The entry added last, even if it has been deleted.
    pub(super) fn last_entry(&self) -> Entry<'_> {
        self.iter_from_offset(self.start).next_back().expect("a chunk has an entry")
    }

    fn names(&self) -> (usize, Elements<'_>) {
        let mut header = Elements(&self.bytes[..self.start]);
        (header.next().and_then(Element::count).expect("a count of names"), header)
    }

    fn iter_from_offset(&self, offset: usize) -> EntryIter<'_> {
        EntryIter {
            base: self.base,
            names: self.names(),
            offset,
            rest: Elements(&self.bytes[offset..]),
        }
    }
}

/// Mutations.
impl Chunk {
    /// A chunk of one entry.
    pub(super) fn new(id: Id, fields_and_values: &[&[u8]]) -> Self {
        let mut bytes = Vec::new();
        Element::from(fields_and_values.len() / 2).write(&mut bytes);
        fields_and_values.iter().step_by(2).for_each(|&name| Element::from(name).write(&mut bytes));
        Element::Integer(0).write(&mut bytes);
        let start = bytes.len();
        let mut chunk =
            Self { base: id, bytes, start, head: start, live_count: 0, deleted_count: 0 };
        chunk.push(id, fields_and_values);
        chunk
    }

    pub(super) fn push(&mut self, id: Id, fields_and_values: &[&[u8]]) {
        let (pairs, (name_count, names)) = (fields_and_values.len() / 2, self.names());
        let shares_names = pairs == name_count
            && names
                .zip(fields_and_values.iter().step_by(2))
                .all(|(name, &element)| name == element.into());
        let mut write = |element: Element| element.write(&mut self.bytes);
        write(Element::Integer(if shares_names { SHARES_NAMES.into() } else { 0 }));
        write(Element::Integer(id.ms.wrapping_sub(self.base.ms) as i64));
        write(Element::Integer(id.sequence.wrapping_sub(self.base.sequence) as i64));
        if shares_names {
            fields_and_values.iter().skip(1).step_by(2).for_each(|&value| write(value.into()));
        } else {
            write(pairs.into());
            fields_and_values.iter().for_each(|&element| write(element.into()));
        }
        write(count_leading_elements(pairs, shares_names).into());
        self.live_count += 1;
    }

    /// Reverts the last [`Self::push`].
    pub(super) fn pop(&mut self) -> Option<()> {
        let last_entry = Some(self.last_entry()).filter(|entry| entry.is_live)?.offset;
        self.bytes.truncate(last_entry);
        self.live_count -= 1;
        Some(())
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Marks the live entry at `offset` as deleted.
    pub(super) fn delete(&mut self, offset: usize) {
        self.bytes[offset] |= DELETED;
        (self.live_count, self.deleted_count) = (self.live_count - 1, self.deleted_count + 1);
        if offset == self.head {
            let first = self.entries().next().map(|entry| entry.offset);
            self.head = first.unwrap_or(self.bytes.len());
        }
    }

    /// Reverts a [`Self::delete`].
    pub(super) fn undo_delete(&mut self, offset: usize) -> Option<()> {
        *self.bytes.get_mut(offset).filter(|flags| **flags & DELETED != 0)? &= !DELETED;
        (self.live_count, self.deleted_count) =
            (self.live_count + 1, self.deleted_count.checked_sub(1)?);
        self.head = self.head.min(offset);
        Some(())
    }
}

/// Serialisation: a listpack of the live and deleted counts, followed by `bytes`.
impl Chunk {
    pub fn listpack_bytes(&self) -> usize {
        let counts =
            listpack::count_bytes(self.live_count) + listpack::count_bytes(self.deleted_count);
        listpack::FRAME_BYTES + counts + self.bytes.len()
    }

    pub fn write_listpack(&self, output: &mut Vec<u8>) {
        listpack::write(output, 2 + Elements(&self.bytes).count(), |output| {
            Element::from(self.live_count).write(output);
            Element::from(self.deleted_count).write(output);
            output.extend_from_slice(&self.bytes);
        });
    }

    /// Validates the entire listpack, since it may be untrusted input from `RESTORE`.
    pub fn from_listpack(base: Id, listpack: &[u8]) -> Option<Self> {
        let mut elements = listpack::read(listpack)?;
        let (live_count, deleted_count) = (elements.next()?.count()?, elements.next()?.count()?);
        let bytes = elements.0.to_vec();
        let name_count = elements.next()?.count()?;
        elements.split_off(name_count)?;
        (elements.next()? == Element::Integer(0)).then_some(())?;
        let start = bytes.len() - elements.0.len();
        let chunk = Self { base, bytes, start, head: start, live_count, deleted_count };

        let (mut entries, mut counts, mut last) = (chunk.iter_from_offset(start), (0, 0), None);
        while !entries.rest.0.is_empty() {
            let entry = entries.next()?;
            if entry.is_live {
                (entry.id >= base && last.replace(entry.id) < Some(entry.id)).then_some(())?;
                counts.0 += 1;
            } else {
                counts.1 += 1;
            }
        }
        let head = chunk.entries().next().map_or(chunk.bytes.len(), |entry| entry.offset);
        (counts == (live_count, deleted_count)).then_some(Self { head, ..chunk })
    }
}

/// The number of elements in an entry, excluding the trailing count.
fn count_leading_elements(pairs: usize, shares_names: bool) -> usize {
    if shares_names { 3 + pairs } else { 4 + 2 * pairs }
}

/// Iterates over entries, including tombstones. Stops at the first malformed one.
struct EntryIter<'a> {
    base: Id,
    names: (usize, Elements<'a>),
    /// The offset of `rest` in the chunk.
    offset: usize,
    rest: Elements<'a>,
}

impl<'a> Iterator for EntryIter<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        let (rest, offset) = (&mut self.rest, self.offset);
        let end = offset + rest.0.len();
        // Flags are updated in place, so they must use the one-byte encoding.
        let flags = *rest.0.first().filter(|&&flags| flags <= DELETED | SHARES_NAMES)?;
        let id = Id {
            ms: self.base.ms.wrapping_add_signed(rest.nth(1)?.integer()?),
            sequence: self.base.sequence.wrapping_add_signed(rest.next()?.integer()?),
        };
        let shares_names = flags & SHARES_NAMES != 0;
        let pairs = if shares_names { self.names.0 } else { rest.next()?.count()? };
        let elements =
            rest.split_off(if shares_names { pairs } else { pairs.checked_mul(2)? })?;
        (rest.next()?.count()? == count_leading_elements(pairs, shares_names)).then_some(())?;
        self.offset = end - rest.0.len();
        let shared_names = shares_names.then(|| self.names.1.clone());
        Some(Entry { id, pairs, offset, is_live: flags & DELETED == 0, shared_names, elements })
    }
}

impl DoubleEndedIterator for EntryIter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let original = self.rest.0;
        let leading = self.rest.next_back()?.count()?;
        self.rest.nth_back(leading - 1)?;
        let before = self.rest.0.len();
        let (offset, rest) = (self.offset + before, Elements(&original[before..]));
        Self { base: self.base, names: self.names.clone(), offset, rest }.next()
    }
}
