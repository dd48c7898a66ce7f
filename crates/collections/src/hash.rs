//! A map from fields to values: packed in insertion order while small, then a table.

use either::Either;
use fastrand::Rng;

use crate::packed::items_equal;
use crate::prefetch::prefetch_bytes;
use crate::{Keyed, Packed, Position, Stage, Table, varint};

#[derive(Clone)]
pub struct Hash(Encoding);

#[derive(Clone)]
enum Encoding {
    /// Alternating fields and values.
    Packed(Packed),
    Table(Box<Table<Pair>>),
}

/// A length-prefixed field, followed by its value.
#[derive(Clone)]
struct Pair(Box<[u8]>);

impl Pair {
    fn new(field: &[u8], value: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(varint::bytes_len(field) + value.len());
        varint::write_bytes(&mut bytes, field);
        bytes.extend_from_slice(value);
        Self(bytes.into())
    }

    fn replace(&mut self, field: &[u8], value: &[u8]) {
        match &mut self.0[varint::bytes_len(field)..] {
            old if old.len() == value.len() => old.copy_from_slice(value),
            _ => *self = Self::new(field, value),
        }
    }

    fn split(&self) -> (&[u8], &[u8]) {
        let mut rest = &self.0[..];
        (varint::read_bytes(&mut rest).expect("a pair starts with its field"), rest)
    }
}

impl Keyed for Pair {
    fn key(&self) -> &[u8] {
        self.split().0
    }

    fn prefetch(&self) {
        prefetch_bytes(&self.0, 64);
    }
}

/// A field of a packed hash.
struct PackedField<'a> {
    index: usize,
    field_position: Position,
    value_position: Position,
    value: &'a [u8],
}

#[inline]
fn find<'a>(packed: &'a Packed, field: &[u8]) -> Option<PackedField<'a>> {
    let mut items = packed.iter_with_positions();
    for index in 0.. {
        let ((field_position, name), (value_position, value)) = (items.next()?, items.next()?);
        if items_equal(name, field) {
            return Some(PackedField { index, field_position, value_position, value });
        }
    }
    None
}

impl Default for Hash {
    fn default() -> Self {
        Self(Encoding::Packed(Packed::default()))
    }
}

impl Hash {
    /// `items` are alternating fields and values. The fields must be distinct.
    pub fn from_packed(items: Packed) -> Self {
        Self(Encoding::Packed(items))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Encoding::Packed(packed) => packed.len() / 2,
            Encoding::Table(table) => table.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn is_packed(&self) -> bool {
        matches!(self.0, Encoding::Packed(_))
    }

    /// A table-encoded hash of `count` fields, or `None` if a field is duplicated.
    pub fn from_pairs<'a>(
        pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        count: usize,
        seed: u64,
    ) -> Option<Self> {
        let pairs = pairs.map(|(field, value)| Pair::new(field, value));
        Some(Self(Encoding::Table(Box::new(Table::from_items(pairs, count, seed)?))))
    }

    /// Converts a packed hash to a table.
    pub fn unpack(&mut self, seed: u64) {
        let table = Self::from_pairs(self.iter(), self.len(), seed);
        *self = table.expect("a hash's fields are distinct");
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<&[u8]> {
        match &self.0 {
            Encoding::Packed(packed) => find(packed, field).map(|found| found.value),
            Encoding::Table(table) => table.get(field).map(|pair| pair.split().1),
        }
    }

    /// Sets a field, first passing its old value to `before_write`. Returns whether it is new.
    #[inline]
    pub fn put(
        &mut self,
        field: &[u8],
        value: &[u8],
        before_write: impl FnOnce(Option<&[u8]>),
    ) -> bool {
        match &mut self.0 {
            Encoding::Packed(packed) => {
                let found = find(packed, field);
                before_write(found.as_ref().map(|found| found.value));
                let value_position = found.map(|found| found.value_position);
                match value_position {
                    Some(position) => packed.replace(position, value),
                    None => packed.insert(packed.end(), &[field, value]),
                }
                value_position.is_none()
            }
            Encoding::Table(table) => {
                let lookup = table.find(field);
                before_write(lookup.ok().map(|slot| table[slot].split().1));
                match lookup {
                    Ok(slot) => table[slot].replace(field, value),
                    Err(hash) => _ = table.insert(hash, Pair::new(field, value)),
                }
                lookup.is_err()
            }
        }
    }

    /// Removes a field, first passing its index (for [`Self::restore`]) and value to `before_write`.
    pub fn remove(&mut self, field: &[u8], before_write: impl FnOnce(usize, &[u8])) -> bool {
        match &mut self.0 {
            Encoding::Packed(packed) => {
                let Some(found) = find(packed, field) else { return false };
                before_write(found.index, found.value);
                packed.remove(found.field_position, 2);
                true
            }
            Encoding::Table(table) => {
                table.remove(field).map(|pair| before_write(0, pair.split().1)).is_some()
            }
        }
    }

    /// Reinserts a removed field at its original `index`.
    pub fn restore(&mut self, index: usize, field: &[u8], value: &[u8]) {
        match &mut self.0 {
            Encoding::Packed(packed) => packed.insert(packed.position(index * 2), &[field, value]),
            Encoding::Table(_) => _ = self.put(field, value, |_| {}),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        match &self.0 {
            Encoding::Packed(packed) => {
                let mut items = packed.iter();
                Either::Left(std::iter::from_fn(move || items.next().zip(items.next())))
            }
            Encoding::Table(table) => Either::Right(table.iter().map(Pair::split)),
        }
    }

    /// Like [`Table::scan`]. A packed hash is visited in a single call.
    pub fn scan<'a>(
        &'a self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut((&'a [u8], &'a [u8])),
    ) -> u64 {
        match &self.0 {
            Encoding::Packed(_) => {
                self.iter().for_each(visit);
                0
            }
            Encoding::Table(table) => table.scan(cursor, count, |pair| visit(pair.split())),
        }
    }

    pub fn random(&self, rng: &mut Rng) -> Option<(&[u8], &[u8])> {
        match &self.0 {
            Encoding::Packed(_) => self.iter().nth(rng.usize(..self.len().max(1))),
            Encoding::Table(table) => table.random(rng).map(Pair::split),
        }
    }

    /// Returns an iterator that frees a bounded amount of memory per step.
    pub fn drop_incrementally(self) -> impl Iterator<Item = ()> {
        let table = if let Encoding::Table(table) = self.0 { Some(*table) } else { None };
        table.into_iter().flat_map(Table::into_items).map(drop)
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Encoding::Packed(packed) => packed.heap_bytes(),
            Encoding::Table(table) => {
                table.heap_bytes() + table.iter().map(|pair| pair.0.len()).sum::<usize>()
            }
        }
    }

    /// Prefetches for a lookup of `member`. Returns whether the hash is table-encoded.
    #[inline]
    pub fn prefetch_member(&self, member: &[u8], stage: Stage) -> bool {
        let Encoding::Table(table) = &self.0 else { return false };
        table.prefetch_key(member, stage);
        true
    }

    #[inline]
    pub fn prefetch(&self) {
        if let Encoding::Packed(packed) = &self.0 {
            packed.prefetch();
        }
    }
}
