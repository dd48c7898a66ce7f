//! The items whose hashes share a prefix, in open-addressed buckets.

use super::Keyed;

pub const LANES: usize = 7;
/// The number of buckets in a full-size segment.
pub const MAX_BUCKETS: usize = 128;

const LOW_BITS: u64 = u64::from_le_bytes([1, 1, 1, 1, 1, 1, 1, 0]);
const HIGH_BITS: u64 = LOW_BITS << 7;

/// One cache line, when an item is one word.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Bucket<T> {
    /// Seven hash bits of each item with the top bit set, or zero for a free lane.
    tags: [u8; LANES],
    /// The number of items that probed past this bucket because it was full. A search stops at a
    /// bucket where it is zero. Once saturated, it is never decremented.
    overflow_count: u8,
    pub items: [Option<T>; LANES],
}

impl<T> Bucket<T> {
    #[inline]
    fn tag_word(&self) -> u64 {
        let [a, b, c, d, e, f, g] = self.tags;
        u64::from_le_bytes([a, b, c, d, e, f, g, self.overflow_count])
    }

    /// The lanes that may hold an item with this hash.
    #[inline]
    pub fn iter_candidate_lanes(&self, hash: u64) -> impl Iterator<Item = usize> + use<T> {
        let difference = self.tag_word() ^ (LOW_BITS * u64::from(compute_tag(hash)));
        iter_set_lanes(difference.wrapping_sub(LOW_BITS) & !difference & HIGH_BITS)
    }
}

/// The maximum load factor is 4/5. Above that, probe sequences become long.
#[inline]
pub fn capacity(buckets: usize) -> usize {
    buckets * LANES * 4 / 5
}

#[inline]
fn compute_tag(hash: u64) -> u8 {
    hash as u8 | 0x80
}

/// The indexes of the bytes whose top bit is set.
#[inline]
fn iter_set_lanes(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros() as usize / 8)?;
        bits &= bits - 1;
        Some(lane)
    })
}

/// An item's home bucket, actual bucket and lane. They are packed into one word to avoid the
/// store-forwarding stall of loading a word that was written byte by byte.
#[derive(Debug, Clone, Copy)]
pub struct Cell(u32);

impl Cell {
    #[inline]
    fn new(home: usize, bucket: usize, lane: usize) -> Self {
        Self((home << 16 | bucket << 8 | lane) as u32)
    }

    #[inline]
    fn get_home_bucket(self) -> usize {
        self.0 as usize >> 16
    }

    #[inline]
    pub fn bucket(self) -> usize {
        self.0 as usize >> 8 & 0xff
    }

    #[inline]
    pub fn lane(self) -> usize {
        self.0 as usize & 0xff
    }
}

#[derive(Clone)]
pub struct Segment<T> {
    /// The length is a power of two. The hash bits after the prefix select an item's home bucket.
    pub buckets: Box<[Bucket<T>]>,
    pub len: u32,
    /// The length of the prefix.
    pub depth: u32,
    /// The lowest hash with the prefix.
    pub start: u64,
    /// No item in this segment is due for a sweep before this time.
    pub next_sweep_at: u64,
}

impl<T: Keyed> Segment<T> {
    pub fn new(buckets: usize, depth: u32, start: u64, next_sweep_at: u64) -> Self {
        let empty =
            |_| Bucket { tags: [0; LANES], overflow_count: 0, items: [const { None }; LANES] };
        Self { buckets: (0..buckets).map(empty).collect(), len: 0, depth, start, next_sweep_at }
    }

    #[inline]
    pub fn capacity(&self) -> u32 {
        capacity(self.buckets.len()) as u32
    }

    #[inline]
    pub fn get_home_bucket(&self, hash: u64) -> usize {
        (((hash << self.depth >> 32) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline]
    fn next_bucket(&self, bucket: usize) -> usize {
        (bucket + 1) & (self.buckets.len() - 1)
    }

    /// The buckets that may hold items whose home bucket is `home`.
    pub fn probe_sequence(&self, home: usize) -> impl Iterator<Item = &Bucket<T>> {
        let next = |&index: &usize| {
            (self.buckets[index].overflow_count > 0).then(|| self.next_bucket(index))
        };
        let indexes = std::iter::successors(Some(home), next).take(self.buckets.len());
        indexes.map(|index| &self.buckets[index])
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<Cell> {
        let home = self.get_home_bucket(hash);
        let mut index = home;
        loop {
            let bucket = &self.buckets[index];
            for lane in bucket.iter_candidate_lanes(hash) {
                if bucket.items[lane].as_ref().is_some_and(|item| item.key() == key) {
                    return Some(Cell::new(home, index, lane));
                }
            }
            index = self.next_bucket(index);
            if bucket.overflow_count == 0 || index == home {
                return None;
            }
        }
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, item: T) -> Cell {
        let home = self.get_home_bucket(hash);
        let mut index = home;
        loop {
            let bucket = &mut self.buckets[index];
            if let Some(lane) = iter_set_lanes(!bucket.tag_word() & HIGH_BITS).next() {
                bucket.tags[lane] = compute_tag(hash);
                bucket.items[lane] = Some(item);
                self.len += 1;
                return Cell::new(home, index, lane);
            }
            bucket.overflow_count = bucket.overflow_count.saturating_add(1);
            index = self.next_bucket(index);
        }
    }

    #[inline]
    pub fn remove(&mut self, cell: Cell) -> T {
        let mut index = cell.get_home_bucket();
        while index != cell.bucket() {
            let overflow_count = &mut self.buckets[index].overflow_count;
            *overflow_count -= u8::from(*overflow_count != u8::MAX);
            index = self.next_bucket(index);
        }
        self.len -= 1;
        let bucket = &mut self.buckets[index];
        bucket.tags[cell.lane()] = 0;
        bucket.items[cell.lane()].take().expect("a cell holds an item")
    }

    pub fn items(&self) -> impl Iterator<Item = &T> + Clone {
        self.buckets.iter().flat_map(|bucket| bucket.items.iter().flatten())
    }

    /// Overlaps the cache misses of a pass over every item.
    pub fn prefetch_items(&self) {
        self.items().for_each(T::prefetch);
    }

    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.prefetch_items();
        self.buckets.into_iter().flat_map(|bucket| bucket.items.into_iter().flatten())
    }
}
