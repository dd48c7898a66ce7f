//! A hash table that resizes one segment at a time, which bounds the latency of any operation.
//!
//! It uses extendible hashing: the top bits of a hash select a segment through a directory, and a
//! full segment splits in two. Items are stored in hash order, so cursors survive any resize.
//! A bucket stores its tags next to its items, so a lookup costs one cache miss before the item
//! itself, and that miss can be prefetched.

mod segment;

use std::hash::Hasher;

use fastrand::Rng;
use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

use crate::{prefetch, prefetch_start};
use segment::{Bucket, Cell, LANES, MAX_BUCKETS, Segment};

/// How many buckets ahead of its position a scan prefetches items.
const SCAN_LOOKAHEAD_BUCKETS: usize = 4;

/// An item that contains its own key.
pub trait Keyed {
    fn key(&self) -> &[u8];

    /// Prefetches the key. Must not itself cause a cache miss.
    fn prefetch(&self);
}

impl Keyed for Box<[u8]> {
    fn key(&self) -> &[u8] {
        self
    }

    fn prefetch(&self) {
        prefetch(self.as_ptr());
    }
}

impl<V> Keyed for (Box<[u8]>, V) {
    fn key(&self) -> &[u8] {
        &self.0
    }

    fn prefetch(&self) {
        self.0.prefetch();
    }
}

/// A hash function whose constants all derive from a seed, which must be secret from clients.
#[derive(Clone)]
pub struct KeyHasher(SharedSeed, u64);

impl KeyHasher {
    pub fn new(seed: u64) -> Self {
        Self(SharedSeed::from_u64(seed), seed)
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        let mut hasher = FoldHasher::with_seed(self.1, &self.0);
        hasher.write(key);
        KeyHash(hasher.finish())
    }
}

/// The hash of a key. It is valid only for the table that computed it.
#[derive(Debug, Clone, Copy)]
pub struct KeyHash(u64);

/// The stage of a lookup to prefetch. `Bucket` comes first: it holds the pointer to the item.
#[derive(Debug, Clone, Copy)]
pub enum Stage {
    Bucket,
    Item,
}

/// The location of an item. Any insertion or removal invalidates it.
#[derive(Debug, Clone, Copy)]
pub struct Slot {
    segment: u32,
    cell: Cell,
}

#[derive(Clone)]
pub struct Table<T> {
    hasher: KeyHasher,
    /// The segment for each prefix of `depth` bits.
    directory: Vec<u32>,
    depth: u32,
    /// A single segment grows as needed. If there are several, each has `MAX_BUCKETS` buckets.
    segments: Vec<Segment<T>>,
    len: usize,
    next_to_sweep: usize,
}

/// Lookups.
impl<T: Keyed> Table<T> {
    pub fn new(seed: u64) -> Self {
        let segments = vec![Segment::new(1, 0, 0, u64::MAX)];
        let hasher = KeyHasher::new(seed);
        Self { hasher, directory: vec![0], depth: 0, segments, len: 0, next_to_sweep: 0 }
    }

    /// Builds a table preallocated for about `count` items. `None` if a key is duplicated.
    pub fn from_items(items: impl IntoIterator<Item = T>, count: usize, seed: u64) -> Option<Self> {
        /// Caps the preallocation, because `count` is untrusted until the keys prove distinct.
        const MAX_PREALLOCATED_ITEMS: usize = 1 << 22;
        /// The number of items whose buckets are prefetched together.
        const PREFETCH_BATCH_SIZE: usize = 32;
        let mut table = Self::with_capacity(count.min(MAX_PREALLOCATED_ITEMS), seed);
        let mut items = items.into_iter().peekable();
        let mut batch = Vec::with_capacity(PREFETCH_BATCH_SIZE);
        while items.peek().is_some() {
            batch.extend(items.by_ref().take(PREFETCH_BATCH_SIZE));
            batch.iter().for_each(|item| table.prefetch_key(item.key(), Stage::Bucket));
            for item in batch.drain(..) {
                table.insert(table.find(item.key()).err()?, item);
            }
        }
        Some(table)
    }

    /// Allocates no more than inserting `count` items one at a time would.
    fn with_capacity(count: usize, seed: u64) -> Self {
        let buckets = (0..)
            .map(|log| 1 << log)
            .find(|&bucket_count| segment::capacity(bucket_count) >= count);
        let buckets = buckets.expect("the items fit in memory");
        let depth = buckets.div_ceil(MAX_BUCKETS).ilog2();
        let segment = |prefix: u32| {
            Segment::new(buckets >> depth, depth, u64::from(prefix) << (63 - depth) << 1, u64::MAX)
        };
        let (directory, segments) = (0..1 << depth).map(|prefix| (prefix, segment(prefix))).unzip();
        Self { directory, depth, segments, ..Self::new(seed) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of the table's own allocations, excluding memory that the items point to.
    pub fn heap_bytes(&self) -> usize {
        let segment =
            size_of::<Segment<T>>() + size_of::<Bucket<T>>() * self.segments[0].buckets.len();
        self.segments.len() * segment + size_of_val(&self.directory[..])
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.hasher.hash(key)
    }

    #[inline]
    fn prefix(&self, hash: u64) -> usize {
        (hash >> 1 >> (63 - self.depth)) as usize
    }

    #[inline]
    fn segment_index(&self, hash: u64) -> usize {
        self.directory[self.prefix(hash)] as usize
    }

    #[inline]
    fn home_bucket(&self, hash: u64) -> &Bucket<T> {
        let segment = &self.segments[self.segment_index(hash)];
        &segment.buckets[segment.get_home_bucket(hash)]
    }

    /// The slot of `key`, or if it is absent, its hash for [`Self::insert`].
    #[inline(always)]
    pub fn find(&self, key: &[u8]) -> Result<Slot, KeyHash> {
        let hash = self.hash(key);
        let segment = self.segment_index(hash.0);
        let cell = self.segments[segment].find(hash.0, key).ok_or(hash)?;
        Ok(Slot { segment: segment as u32, cell })
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&T> {
        self.find(key).ok().map(|slot| &self[slot])
    }

    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut T> {
        self.find(key).ok().map(|slot| &mut self[slot])
    }

    /// Prefetches the first bucket that a lookup of `hash` reads.
    #[inline]
    pub fn prefetch_bucket(&self, hash: KeyHash) {
        prefetch(self.home_bucket(hash.0));
    }

    #[inline]
    pub fn prefetch_key(&self, key: &[u8], stage: Stage) {
        let hash = self.hash(key);
        match stage {
            Stage::Bucket => prefetch_start(std::slice::from_ref(self.home_bucket(hash.0))),
            Stage::Item => self.find_candidate(hash).into_iter().for_each(T::prefetch),
        }
    }

    /// The first item whose tag matches `hash`. No key is compared, so it may be a false positive.
    #[inline]
    pub fn find_candidate(&self, hash: KeyHash) -> Option<&T> {
        let bucket = self.home_bucket(hash.0);
        bucket.items[bucket.iter_candidate_lanes(hash.0).next()?].as_ref()
    }

    /// A uniformly random item.
    pub fn random(&self, rng: &mut Rng) -> Option<&T> {
        while !self.is_empty() {
            let segment = &self.segments[rng.usize(..self.segments.len())];
            let bucket = &segment.buckets[rng.usize(..segment.buckets.len())];
            if let Some(item) = &bucket.items[rng.usize(..LANES)] {
                return Some(item);
            }
        }
        None
    }
}

/// Mutations.
impl<T: Keyed> Table<T> {
    /// Adds an item whose key [`Self::find`] did not find.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, item: T) -> Slot {
        loop {
            let index = self.segment_index(hash.0);
            let segment = &mut self.segments[index];
            if segment.len < segment.capacity() {
                self.len += 1;
                return Slot { segment: index as u32, cell: segment.insert(hash.0, item) };
            }
            self.grow(index);
        }
    }

    /// Returns the item for `key`, inserting the result of `new` if it is absent.
    pub fn get_or_insert_with(&mut self, key: &[u8], new: impl FnOnce() -> T) -> &mut T {
        let slot = self.find(key).unwrap_or_else(|hash| self.insert(hash, new()));
        &mut self[slot]
    }

    #[inline]
    pub fn remove_at(&mut self, slot: Slot) -> T {
        let segment = &mut self.segments[slot.segment as usize];
        let item = segment.remove(slot.cell);
        self.len -= 1;
        // Hysteresis: far below the growth threshold, so that an oscillating size does not thrash.
        if segment.len < segment.capacity() / 16 {
            self.shrink(slot.segment as usize);
        }
        item
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<T> {
        self.find(key).ok().map(|slot| self.remove_at(slot))
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        let Segment { ref buckets, depth, start, next_sweep_at, .. } = self.segments[index];
        if buckets.len() < MAX_BUCKETS {
            return self
                .rebuild(index, Segment::new(buckets.len() * 2, depth, start, next_sweep_at));
        }
        if depth == self.depth {
            self.directory = self.directory.iter().flat_map(|&index| [index; 2]).collect();
            self.depth += 1;
        }
        self.segments.push(Segment::new(
            MAX_BUCKETS,
            depth + 1,
            start | 1 << (63 - depth),
            next_sweep_at,
        ));
        self.update_directory(self.segments.len() - 1);
        self.rebuild(index, Segment::new(MAX_BUCKETS, depth + 1, start, next_sweep_at));
    }

    /// Merges a sparse segment with its sibling, or shrinks it if it is the only one.
    #[cold]
    fn shrink(&mut self, index: usize) {
        let Segment { ref buckets, len, depth, start, next_sweep_at } = self.segments[index];
        if depth == 0 {
            (self.directory, self.depth) = (vec![0], 0);
            return self.rebuild(0, Segment::new(buckets.len() / 4, 0, 0, next_sweep_at));
        }
        let last_bit = 1 << (64 - depth);
        let sibling_index = self.segment_index(start ^ last_bit);
        let sibling = &self.segments[sibling_index];
        if sibling.depth != depth || len + sibling.len > sibling.capacity() / 2 {
            return;
        }
        let merged = Segment::new(
            MAX_BUCKETS,
            depth - 1,
            start & !last_bit,
            next_sweep_at.min(sibling.next_sweep_at),
        );
        let (kept, dropped) = (index.min(sibling_index), index.max(sibling_index));
        let removed = self.segments.swap_remove(dropped);
        if dropped < self.segments.len() {
            self.update_directory(dropped);
        }
        self.rebuild(kept, merged);
        self.rehash_items(removed);
    }

    /// Replaces the segment at `index` with `empty`, and rehashes its items.
    fn rebuild(&mut self, index: usize, empty: Segment<T>) {
        let old = std::mem::replace(&mut self.segments[index], empty);
        self.update_directory(index);
        self.rehash_items(old);
    }

    fn rehash_items(&mut self, old: Segment<T>) {
        for item in old.into_items() {
            let KeyHash(hash) = self.hash(item.key());
            let index = self.segment_index(hash);
            self.segments[index].insert(hash, item);
        }
    }

    fn update_directory(&mut self, index: usize) {
        let segment = &self.segments[index];
        let first = self.prefix(segment.start);
        self.directory[first..][..1 << (self.depth - segment.depth)].fill(index as u32);
    }
}

/// Iteration. A cursor starts and ends at 0. It is a bit-reversed hash, which keeps it small.
impl<T: Keyed> Table<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.segments.iter().inspect(|segment| segment.prefetch_items()).flat_map(Segment::items)
    }

    /// Each segment is freed once its items have been taken.
    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.segments.into_iter().flat_map(Segment::into_items)
    }

    /// Visits about `count` items and returns the next cursor. An item that is present for the
    /// duration of a full scan is visited exactly once.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a T)) -> u64 {
        let mut from = cursor.reverse_bits();
        let mut visited = 0;
        loop {
            let segment = &self.segments[self.segment_index(from)];
            let last = from | u64::MAX >> (segment.depth + segment.buckets.len().ilog2());
            if let Some(lookahead) =
                segment.buckets.get(segment.get_home_bucket(from) + SCAN_LOOKAHEAD_BUCKETS)
            {
                lookahead.items.iter().flatten().for_each(T::prefetch);
            }
            for bucket in segment.probe_sequence(segment.get_home_bucket(from)) {
                bucket.items.iter().flatten().for_each(T::prefetch);
                for item in bucket.items.iter().flatten() {
                    if (from..=last).contains(&self.hash(item.key()).0) {
                        visit(item);
                        visited += 1;
                    }
                }
            }
            from = last.wrapping_add(1);
            if from == 0 || visited >= count {
                return from.reverse_bits();
            }
        }
    }

    /// The items of the segment at `cursor`, and the next cursor. An item that is present for the
    /// duration of a full iteration is yielded at least once. Keys must not be modified.
    pub fn iter_segment_mut(&mut self, cursor: u64) -> (impl Iterator<Item = &mut T>, u64) {
        let (index, (_, next)) =
            (self.segment_index(cursor.reverse_bits()), self.peek_segment(cursor));
        let segment = &mut self.segments[index];
        segment.prefetch_items();
        (segment.buckets.iter_mut().flat_map(|bucket| bucket.items.iter_mut().flatten()), next)
    }

    /// Whether the segment at `cursor` has a sweep scheduled, and the next cursor.
    pub fn peek_segment(&self, cursor: u64) -> (bool, u64) {
        let Segment { start, depth, next_sweep_at, .. } =
            self.segments[self.segment_index(cursor.reverse_bits())];
        (next_sweep_at != u64::MAX, (start | u64::MAX >> depth).wrapping_add(1).reverse_bits())
    }

    /// The items of the segment at `cursor`.
    pub fn iter_segment(&self, cursor: u64) -> impl Iterator<Item = &T> {
        let segment = &self.segments[self.segment_index(cursor.reverse_bits())];
        segment.prefetch_items();
        segment.items()
    }

    /// Schedules a [`Self::sweep`] of the segment that contains `slot` for after `time`.
    #[inline]
    pub fn schedule_sweep(&mut self, slot: Slot, time: u64) {
        let next_sweep_at = &mut self.segments[slot.segment as usize].next_sweep_at;
        *next_sweep_at = time.min(*next_sweep_at);
    }

    /// Visits the next segment, round-robin, whose sweep is due before `now`. Returns whether there
    /// was one. `visit` returns the time at which each item is next due.
    pub fn sweep(&mut self, now: u64, visit: impl FnMut(&T) -> u64) -> bool {
        let first = self.next_to_sweep.min(self.segments.len());
        let mut round_robin = (first..self.segments.len()).chain(0..first);
        let Some(index) = round_robin.find(|&index| self.segments[index].next_sweep_at < now)
        else {
            return false;
        };
        let segment = &mut self.segments[index];
        segment.prefetch_items();
        segment.next_sweep_at = segment.items().map(visit).min().unwrap_or(u64::MAX);
        self.next_to_sweep = index + 1;
        true
    }
}

impl<T> std::ops::Index<Slot> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, Slot { segment, cell }: Slot) -> &T {
        let bucket = &self.segments[segment as usize].buckets[cell.bucket()];
        bucket.items[cell.lane()].as_ref().expect("a slot holds an item")
    }
}

impl<T> std::ops::IndexMut<Slot> for Table<T> {
    #[inline]
    fn index_mut(&mut self, Slot { segment, cell }: Slot) -> &mut T {
        let bucket = &mut self.segments[segment as usize].buckets[cell.bucket()];
        bucket.items[cell.lane()].as_mut().expect("a slot holds an item")
    }
}
