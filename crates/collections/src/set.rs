//! A set of strings: packed while small, then a table.

use std::cmp::Ordering;

use either::Either;
use fastrand::Rng;

use crate::packed::items_equal;
use crate::{Packed, Position, Stage, Table};

#[derive(Clone)]
pub struct Set(Encoding);

#[derive(Clone)]
enum Encoding {
    /// Decimal integers, with no `+` or leading zeros, in numeric order.
    Integers(Packed),
    /// In insertion order.
    Packed(Packed),
    Table(Box<Table<Box<[u8]>>>),
}

/// The encoding of a [`Set`]. The caller decides when to convert it to a more general one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetLayout {
    Integers,
    Packed,
    Table,
}

/// Compares two integers without parsing them.
#[inline]
fn compare_integers(a: &[u8], b: &[u8]) -> Ordering {
    // The operands are too short to amortise a call to `memcmp`.
    let compare_magnitudes =
        |a: &[u8], b: &[u8]| a.len().cmp(&b.len()).then_with(|| a.iter().cmp(b));
    match (a, b) {
        ([b'-', ..], [b'-', ..]) => compare_magnitudes(b, a),
        ([b'-', ..], _) => Ordering::Less,
        (_, [b'-', ..]) => Ordering::Greater,
        _ => compare_magnitudes(a, b),
    }
}

fn search_integers(integers: &Packed, member: &[u8]) -> Result<Position, Position> {
    integers.binary_search_short_text(|item| compare_integers(item, member))
}

#[inline]
fn find(packed: &Packed, member: &[u8]) -> Option<(usize, Position)> {
    packed.iter_with_positions().enumerate().find_map(|(index, (position, item))| {
        items_equal(item, member).then_some((index, position))
    })
}

impl Default for Set {
    fn default() -> Self {
        Self(Encoding::Integers(Packed::default()))
    }
}

impl Set {
    /// `members` must be distinct.
    pub fn from_packed(members: Packed) -> Self {
        Self(Encoding::Packed(members))
    }

    /// `members` must be canonical integers in strictly ascending order.
    pub fn from_sorted_integers(members: Packed) -> Self {
        Self(Encoding::Integers(members))
    }

    /// A table-encoded set, or `None` if a member is duplicated.
    pub fn new_table(members: &Packed, seed: u64) -> Option<Self> {
        let table = Table::from_items(members.iter().map(Box::from), members.len(), seed)?;
        Some(Self(Encoding::Table(Box::new(table))))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Encoding::Integers(packed) | Encoding::Packed(packed) => packed.len(),
            Encoding::Table(table) => table.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn layout(&self) -> SetLayout {
        match self.0 {
            Encoding::Integers(_) => SetLayout::Integers,
            Encoding::Packed(_) => SetLayout::Packed,
            Encoding::Table(_) => SetLayout::Table,
        }
    }

    /// Converts the set to `layout`, if that is more general. `seed` is the table's hash seed.
    pub fn convert_layout(&mut self, layout: SetLayout, seed: u64) {
        match (&mut self.0, layout) {
            (Encoding::Integers(packed), SetLayout::Packed) => {
                self.0 = Encoding::Packed(std::mem::take(packed));
            }
            (Encoding::Integers(packed) | Encoding::Packed(packed), SetLayout::Table) => {
                *self = Self::new_table(packed, seed).expect("a set's members are distinct");
            }
            _ => {}
        }
    }

    #[inline]
    pub fn contains(&self, member: &[u8]) -> bool {
        match &self.0 {
            Encoding::Integers(packed) => search_integers(packed, member).is_ok(),
            Encoding::Packed(packed) => find(packed, member).is_some(),
            Encoding::Table(table) => table.find(member).is_ok(),
        }
    }

    /// Returns a faster [`Self::contains`] for members of `other`, queried in iteration order.
    pub fn make_membership_test<'a>(&'a self, other: &Self) -> impl FnMut(&[u8]) -> bool + use<'a> {
        // Merging two sorted sequences of similar length is faster than repeated searches.
        let mut sorted = match (&self.0, &other.0) {
            (Encoding::Integers(own), Encoding::Integers(others))
                if own.len() <= others.len() * 16 =>
            {
                Some(own.iter().peekable())
            }
            _ => None,
        };
        move |member| {
            let Some(sorted) = &mut sorted else { return self.contains(member) };
            while let Some(order) = sorted.peek().map(|own| compare_integers(own, member)) {
                if order.is_le() {
                    sorted.next();
                }
                if order.is_ge() {
                    return order.is_eq();
                }
            }
            false
        }
    }

    /// Returns whether the member is new. In [`SetLayout::Integers`] it must be an integer.
    #[inline]
    pub fn insert(&mut self, member: &[u8]) -> bool {
        match &mut self.0 {
            Encoding::Integers(packed) => {
                let Err(position) = search_integers(packed, member) else { return false };
                packed.insert(position, &[member]);
            }
            Encoding::Packed(packed) if find(packed, member).is_some() => return false,
            Encoding::Packed(packed) => packed.insert(packed.end(), &[member]),
            Encoding::Table(table) => {
                let Err(hash) = table.find(member) else { return false };
                table.insert(hash, member.into());
            }
        }
        true
    }

    /// Returns the removed member's index for [`Self::restore`], or `None` if it was absent.
    pub fn remove(&mut self, member: &[u8]) -> Option<usize> {
        match &mut self.0 {
            Encoding::Integers(packed) => search_integers(packed, member)
                .ok()
                .map(|position| packed.remove(position, 1))
                .map(|()| 0),
            Encoding::Packed(packed) => {
                let (index, position) = find(packed, member)?;
                packed.remove(position, 1);
                Some(index)
            }
            Encoding::Table(table) => table.remove(member).map(|_| 0),
        }
    }

    /// Reinserts a removed member at its original `index`.
    pub fn restore(&mut self, index: usize, member: &[u8]) {
        match &mut self.0 {
            Encoding::Packed(packed) => packed.insert(packed.position(index), &[member]),
            Encoding::Integers(_) | Encoding::Table(_) => _ = self.insert(member),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        match &self.0 {
            Encoding::Integers(packed) | Encoding::Packed(packed) => Either::Left(packed.iter()),
            Encoding::Table(table) => Either::Right(table.iter().map(AsRef::as_ref)),
        }
    }

    /// Like [`Table::scan`]. A packed set is visited in a single call.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a [u8])) -> u64 {
        if let Encoding::Table(table) = &self.0 {
            return table.scan(cursor, count, |member| visit(member));
        }
        self.iter().for_each(visit);
        0
    }

    pub fn random(&self, rng: &mut Rng) -> Option<&[u8]> {
        match &self.0 {
            Encoding::Table(table) => table.random(rng).map(AsRef::as_ref),
            _ => self.iter().nth(rng.usize(..self.len().max(1))),
        }
    }

    /// Returns an iterator that frees a bounded amount of memory per step.
    pub fn drop_incrementally(self) -> impl Iterator<Item = ()> {
        let table = if let Encoding::Table(table) = self.0 { Some(*table) } else { None };
        table.into_iter().flat_map(Table::into_items).map(drop)
    }

    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Encoding::Integers(packed) | Encoding::Packed(packed) => packed.heap_bytes(),
            Encoding::Table(table) => {
                table.heap_bytes() + self.iter().map(<[u8]>::len).sum::<usize>()
            }
        }
    }

    /// Prefetches for a lookup of `member`. Returns whether the set is table-encoded.
    #[inline]
    pub fn prefetch_member(&self, member: &[u8], stage: Stage) -> bool {
        let Encoding::Table(table) = &self.0 else { return false };
        table.prefetch_key(member, stage);
        true
    }

    #[inline]
    pub fn prefetch(&self) {
        if let Encoding::Integers(packed) | Encoding::Packed(packed) = &self.0 {
            packed.prefetch();
        }
    }
}
