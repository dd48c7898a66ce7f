//! A short sequence of strings in one allocation.

use std::cmp::Ordering;

use crate::{prefetch_start, varint};

/// Contiguous length-prefixed strings. Lookups are linear.
#[derive(Debug, Clone, Default)]
pub struct Packed {
    bytes: Vec<u8>,
    len: usize,
}

/// The byte offset of an item or of the end. A change to an earlier item invalidates it.
#[derive(Debug, Clone, Copy)]
pub struct Position(usize);

/// Equality for linear searches. Compares the last bytes first, since items often share a prefix.
#[inline]
pub fn items_equal(a: &[u8], b: &[u8]) -> bool {
    a.last() == b.last() && a == b
}

/// Rounds `bytes` up to the allocator's size class. Packed values are small and numerous, so
/// geometric growth would waste significant memory.
fn round_to_size_class(bytes: usize) -> usize {
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(8))
}

impl Packed {
    /// `bytes` includes the items' length prefixes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(round_to_size_class(bytes)), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch_start(&self.bytes);
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || varint::read_bytes(&mut rest))
    }

    /// The items, each with its position.
    #[inline]
    pub fn iter_with_positions(&self) -> impl Iterator<Item = (Position, &[u8])> + Clone {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let position = Position(self.bytes.len() - rest.len());
            Some((position, varint::read_bytes(&mut rest)?))
        })
    }

    /// The position of the item at `index`, or the end if there is none.
    pub fn position(&self, index: usize) -> Position {
        self.iter_with_positions().nth(index).map_or(self.end(), |(position, _)| position)
    }

    pub fn end(&self) -> Position {
        Position(self.bytes.len())
    }

    /// Like a slice's `binary_search_by`, for items shorter than 32 bytes with no byte below 32.
    /// Length prefixes are then distinguishable from content, so a probe can start at any offset.
    pub fn binary_search_short_text(
        &self,
        compare: impl Fn(&[u8]) -> Ordering,
    ) -> Result<Position, Position> {
        let (mut low, mut high) = (0, self.bytes.len());
        while low < high {
            let before_middle =
                self.bytes[low..=(low + high) / 2].iter().rposition(|&byte| byte < 32);
            let position = low + before_middle.expect("an item starts at `low`");
            let end = position + 1 + usize::from(self.bytes[position]);
            match compare(&self.bytes[position + 1..end]) {
                Ordering::Less => low = end,
                Ordering::Equal => return Ok(Position(position)),
                Ordering::Greater => high = position,
            }
        }
        Err(Position(low))
    }

    /// Appends an item with amortised growth. Cloning drops the spare capacity.
    #[inline]
    pub fn push(&mut self, item: &[u8]) {
        varint::write_bytes(&mut self.bytes, item);
        self.len += 1;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.len = 0;
    }

    /// Inserts `items` before `position`.
    pub fn insert(&mut self, position: Position, items: &[&[u8]]) {
        let added: usize = items.iter().map(|item| varint::bytes_len(item)).sum();
        let old_len = self.bytes.len();
        if old_len + added > self.bytes.capacity() {
            self.bytes.reserve_exact(round_to_size_class(old_len + added) - old_len);
        }
        items.iter().for_each(|item| varint::write_bytes(&mut self.bytes, item));
        if position.0 < old_len {
            self.bytes[position.0..].rotate_right(added);
        }
        self.len += items.len();
    }

    /// Removes `count` items, starting at `position`.
    pub fn remove(&mut self, position: Position, count: usize) {
        let mut rest = &self.bytes[position.0..];
        for _ in 0..count {
            varint::read_bytes(&mut rest).expect("count does not exceed the remaining items");
        }
        self.bytes.drain(position.0..self.bytes.len() - rest.len());
        self.len -= count;
    }

    #[inline]
    pub fn replace(&mut self, position: Position, item: &[u8]) {
        let mut rest = &self.bytes[position.0..];
        let old = varint::read_bytes(&mut rest).expect("an item at the position");
        if old.len() == item.len() {
            let end = self.bytes.len() - rest.len();
            self.bytes[end - item.len()..end].copy_from_slice(item);
        } else {
            self.remove(position, 1);
            self.insert(position, &[item]);
        }
    }
}
