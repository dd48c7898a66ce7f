//! Members ordered by score, then lexicographically: packed while small, then a table and a tree.

mod tree;

use std::ops::Range;
use std::sync::Arc;

use either::Either;
use fastrand::Rng;

use crate::packed::items_equal;
use crate::{Keyed, Packed, Position, Stage, Table, prefetch, varint};
use tree::Tree;

/// Scores must not be NaN, and -0 is stored as 0. Ranks start from 0 at the lowest score.
#[derive(Clone)]
pub struct SortedSet(Encoding);

/// A member and its score, ordered as in a sorted set.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Scored<'a> {
    pub score: f64,
    pub member: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

#[derive(Clone)]
enum Encoding {
    /// Alternating members and scores.
    Packed(Packed),
    Indexed(Box<Indexes>),
}

#[derive(Clone)]
struct Indexes {
    by_member: Table<Item>,
    by_rank: Tree<Item>,
}

/// The score is stored inline, so a search dereferences `member` only to break a tie.
#[derive(Clone, PartialEq, PartialOrd)]
struct Item {
    score: f64,
    member: Arc<[u8]>,
}

impl Item {
    fn as_scored(&self) -> Scored<'_> {
        Scored { score: self.score, member: &self.member }
    }
}

impl Keyed for Scored<'_> {
    fn key(&self) -> &[u8] {
        self.member
    }

    fn prefetch(&self) {
        prefetch(self.member.as_ptr());
    }
}

impl Keyed for Item {
    fn key(&self) -> &[u8] {
        &self.member
    }

    fn prefetch(&self) {
        prefetch(self.member.as_ptr());
    }
}

impl Indexes {
    fn find_rank(&self, item: &Item) -> usize {
        self.by_rank.partition_point(|other| other < item)
    }

    fn put(&mut self, member: &[u8], score: f64) -> Option<f64> {
        match self.by_member.find(member) {
            Ok(slot) => {
                let old = self.by_rank.remove(self.find_rank(&self.by_member[slot]));
                self.by_member[slot].score = score;
                self.by_rank.insert(Item { score, member: old.member });
                Some(old.score)
            }
            Err(hash) => {
                let item = Item { score, member: member.into() };
                self.by_member.insert(hash, item.clone());
                self.by_rank.insert(item);
                None
            }
        }
    }
}

/// A packed score omits its trailing zero bytes; integral scores have several.
fn packed_score_len(score: f64) -> usize {
    8 - score.to_bits().trailing_zeros() as usize / 8
}

fn insert_packed(packed: &mut Packed, position: Position, new: Scored) {
    packed.insert(position, &[new.member, &new.score.to_be_bytes()[..packed_score_len(new.score)]]);
}

fn sort_members<T: PartialOrd>(members: &mut [T]) {
    members.sort_unstable_by(|a, b| a.partial_cmp(b).expect("no score is NaN"));
}

/// A member's position, the member, and its packed score, which is decoded on demand.
type Pair<'a> = (Position, &'a [u8], &'a [u8]);

#[inline]
fn iter_pairs(packed: &Packed) -> impl Iterator<Item = Pair<'_>> {
    let mut items = packed.iter_with_positions();
    std::iter::from_fn(move || {
        let ((position, member), (_, score)) = (items.next()?, items.next()?);
        Some((position, member, score))
    })
}

#[inline]
fn unpack_score(bytes: &[u8]) -> f64 {
    f64::from_be_bytes(match *bytes {
        [a, b] => [a, b, 0, 0, 0, 0, 0, 0],
        [a, b, c] => [a, b, c, 0, 0, 0, 0, 0],
        [a, b, c, d, e, f, g, h] => [a, b, c, d, e, f, g, h],
        _ => std::array::from_fn(|position| bytes.get(position).copied().unwrap_or(0)),
    })
}

#[inline]
fn unpack_pair<'a>((_, member, score): Pair<'a>) -> Scored<'a> {
    Scored { score: unpack_score(score), member }
}

fn normalize_zero(score: f64) -> f64 {
    if score == 0.0 { 0.0 } else { score }
}

/// A member of a packed set.
struct PackedMember {
    rank: usize,
    position: Position,
    score: f64,
}

fn find_packed(packed: &Packed, member: &[u8]) -> Option<PackedMember> {
    let (rank, (position, _, score)) =
        iter_pairs(packed).enumerate().find(|(_, item)| items_equal(item.1, member))?;
    Some(PackedMember { rank, position, score: unpack_score(score) })
}

impl Default for SortedSet {
    fn default() -> Self {
        Self(Encoding::Packed(Packed::default()))
    }
}

/// Queries.
impl SortedSet {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Encoding::Packed(packed) => packed.len() / 2,
            Encoding::Indexed(indexes) => indexes.by_member.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn is_packed(&self) -> bool {
        matches!(self.0, Encoding::Packed(_))
    }

    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.0 {
            Encoding::Packed(packed) => find_packed(packed, member).map(|found| found.score),
            Encoding::Indexed(indexes) => indexes.by_member.get(member).map(|item| item.score),
        }
    }

    pub fn rank_and_score(&self, member: &[u8]) -> Option<(usize, f64)> {
        match &self.0 {
            Encoding::Packed(packed) => {
                find_packed(packed, member).map(|item| (item.rank, item.score))
            }
            Encoding::Indexed(indexes) => {
                indexes.by_member.get(member).map(|item| (indexes.find_rank(item), item.score))
            }
        }
    }

    /// The rank of the first member for which `is_before` is false, as for a slice.
    pub fn partition_point(&self, is_before: impl Fn(Scored) -> bool) -> usize {
        match &self.0 {
            Encoding::Packed(packed) => {
                iter_pairs(packed).take_while(|&item| is_before(unpack_pair(item))).count()
            }
            Encoding::Indexed(indexes) => {
                indexes.by_rank.partition_point(|item| is_before(item.as_scored()))
            }
        }
    }

    /// The members with these ranks, which must all exist.
    pub fn range(&self, ranks: Range<usize>, order: Order) -> impl Iterator<Item = Scored<'_>> {
        match &self.0 {
            Encoding::Packed(packed) => {
                let items = iter_pairs(packed).take(ranks.end).skip(ranks.start).map(unpack_pair);
                Either::Left(match order {
                    // Packed items can only be read forwards.
                    Order::Descending if ranks.len() > 1 => {
                        let mut list = Vec::with_capacity(ranks.len());
                        list.extend(items);
                        Either::Left(list.into_iter().rev())
                    }
                    _ => Either::Right(items),
                })
            }
            Encoding::Indexed(indexes) => {
                let leaves = indexes.by_rank.range(ranks);
                let items = leaves
                    .inspect(|item| item.iter().for_each(Item::prefetch))
                    .flatten()
                    .map(Item::as_scored);
                Either::Right(match order {
                    Order::Ascending => Either::Left(items),
                    Order::Descending => Either::Right(items.rev()),
                })
            }
        }
    }

    /// Every member, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Scored<'_>> {
        self.range(0..self.len(), Order::Ascending)
    }

    /// Like [`Table::scan`]. A packed set is visited in a single call.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Scored<'a>)) -> u64 {
        let Encoding::Indexed(indexes) = &self.0 else {
            self.iter().for_each(visit);
            return 0;
        };
        indexes.by_member.scan(cursor, count, |item| visit(item.as_scored()))
    }

    pub fn random(&self, rng: &mut Rng) -> Option<Scored<'_>> {
        let rank = rng.choice(0..self.len())?;
        self.range(rank..rank + 1, Order::Ascending).next()
    }

    pub fn heap_bytes(&self) -> usize {
        const ARC_HEADER_BYTES: usize = 2 * size_of::<usize>();
        match &self.0 {
            Encoding::Packed(packed) => packed.heap_bytes(),
            Encoding::Indexed(indexes) => {
                let members: usize =
                    self.iter().map(|item| ARC_HEADER_BYTES + item.member.len()).sum();
                indexes.by_member.heap_bytes() + indexes.by_rank.heap_bytes() + members
            }
        }
    }

    /// Prefetches for a lookup of `member`. Returns whether the set is table-encoded.
    #[inline]
    pub fn prefetch_member(&self, member: &[u8], stage: Stage) -> bool {
        let Encoding::Indexed(indexes) = &self.0 else { return false };
        indexes.by_member.prefetch_key(member, stage);
        true
    }

    #[inline]
    pub fn prefetch(&self) {
        match &self.0 {
            Encoding::Packed(packed) => packed.prefetch(),
            Encoding::Indexed(indexes) => prefetch(&raw const **indexes),
        }
    }
}

/// Mutations.
impl SortedSet {
    /// `members` must be distinct.
    pub fn new_packed(mut members: Vec<Scored>) -> Self {
        members.iter_mut().for_each(|item| item.score = normalize_zero(item.score));
        sort_members(&mut members);
        let bytes =
            |item: &Scored| varint::bytes_len(item.member) + 1 + packed_score_len(item.score);
        let mut packed = Packed::with_capacity(members.iter().map(bytes).sum());
        for member in members {
            let end = packed.end();
            insert_packed(&mut packed, end, member);
        }
        Self(Encoding::Packed(packed))
    }

    /// Returns an iterator that frees a bounded amount of memory per step.
    pub fn drop_incrementally(self) -> impl Iterator<Item = ()> {
        let indexes = if let Encoding::Indexed(indexes) = self.0 { Some(*indexes) } else { None };
        let items = |item: Indexes| {
            item.by_member.into_items().chain(item.by_rank.into_items_and_separators())
        };
        indexes.into_iter().flat_map(items).map(drop)
    }

    /// An indexed set of about `count` members, or `None` if a member is duplicated.
    pub fn new_indexed<'a>(
        members: impl Iterator<Item = Scored<'a>>,
        count: usize,
        seed: u64,
    ) -> Option<Self> {
        let item =
            |Scored { score, member }| Item { score: normalize_zero(score), member: member.into() };
        let mut ranked = Vec::new();
        let items = members.map(item).inspect(|item| ranked.push(item.clone()));
        let by_member = Table::from_items(items, count, seed)?;
        sort_members(&mut ranked);
        Some(Self(Encoding::Indexed(Box::new(Indexes {
            by_member,
            by_rank: Tree::from_sorted(ranked),
        }))))
    }

    /// Converts a packed set to a table and a tree.
    pub fn unpack(&mut self, seed: u64) {
        let indexed = Self::new_indexed(self.iter(), self.len(), seed);
        *self = indexed.expect("a set's members are distinct");
    }

    /// Adds a member or updates its score. Returns the old score.
    pub fn put(&mut self, member: &[u8], score: f64) -> Option<f64> {
        debug_assert!(!score.is_nan());
        let score = normalize_zero(score);
        match &mut self.0 {
            Encoding::Packed(packed) => {
                let old = find_packed(packed, member).inspect(|old| packed.remove(old.position, 2));
                let new = Scored { score, member };
                let next = iter_pairs(packed)
                    .find(|&other| unpack_pair(other) > new)
                    .map(|(position, ..)| position);
                insert_packed(packed, next.unwrap_or(packed.end()), new);
                old.map(|old| old.score)
            }
            Encoding::Indexed(indexes) => indexes.put(member, score),
        }
    }

    /// Removes a member, and returns its score.
    pub fn remove(&mut self, member: &[u8]) -> Option<f64> {
        match &mut self.0 {
            Encoding::Packed(packed) => {
                let found = find_packed(packed, member)?;
                packed.remove(found.position, 2);
                Some(found.score)
            }
            Encoding::Indexed(indexes) => {
                let item = indexes.by_member.remove(member)?;
                Some(indexes.by_rank.remove(indexes.find_rank(&item)).score)
            }
        }
    }

    /// Removes the members with these ranks, which must all exist.
    pub fn remove_range(&mut self, ranks: Range<usize>) {
        match &mut self.0 {
            Encoding::Packed(packed) => {
                packed.remove(packed.position(ranks.start * 2), ranks.len() * 2)
            }
            Encoding::Indexed(indexes) => {
                for rank in ranks.rev() {
                    indexes.by_member.remove(&indexes.by_rank.remove(rank).member);
                }
            }
        }
    }
}
