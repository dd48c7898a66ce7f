//! Building a collection from all its items at once, in the encoding that suits its size.

use std::collections::HashSet;

use fastrand::Rng;
use foldhash::fast::FixedState;
use latchdb_collections::{Hash, List, Packed, Scored, Set, SortedSet};
use latchdb_rdb::{Error, RawCollection};
use latchdb_resp::parse_integer;
use latchdb_settings::Settings;

use super::limits::{SortedSetLimits, find_required_layout, get_list_chunk_limit};
use super::value::Value;

type Result<T = ()> = std::result::Result<T, Error>;

pub fn build_list<'a>(settings: &Settings, elements: impl IntoIterator<Item = &'a [u8]>) -> List {
    List::from_elements(elements, get_list_chunk_limit(settings))
}

/// `seed` seeds the hash table, if the set needs one.
pub fn build_set<'a>(
    settings: &Settings,
    members: impl IntoIterator<Item = &'a [u8]>,
    seed: u64,
) -> Set {
    let mut set = Set::default();
    for member in members {
        if let Some(layout) = find_required_layout(&set, member, settings) {
            set.convert_layout(layout, seed);
        }
        set.insert(member);
    }
    set
}

/// Builds a sorted set. It borrows nothing, so the members can be read from the store.
pub struct SortedSetBuilder {
    limits: SortedSetLimits,
    seed: u64,
}

impl SortedSetBuilder {
    pub fn new(settings: &Settings, rng: &mut Rng) -> Self {
        Self { limits: SortedSetLimits::new(settings), seed: rng.u64(..) }
    }

    /// `members` must be distinct.
    pub fn build<'a>(self, members: impl IntoIterator<Item = Scored<'a>>) -> SortedSet {
        self.try_build(members.into_iter(), |_| true).expect("the members are distinct")
    }

    /// Returns `None` on a duplicate member. A hash table detects one; a packed set uses `are_distinct`.
    fn try_build<'a>(
        self,
        members: impl Iterator<Item = Scored<'a>>,
        are_distinct: impl FnOnce(&[Scored]) -> bool,
    ) -> Option<SortedSet> {
        let (count, mut members) = (members.size_hint().0, members.peekable());
        let fits = |scored: &Scored| scored.member.len() <= self.limits.member_bytes;
        let mut first = Vec::with_capacity(count.min(self.limits.members));
        first.extend(std::iter::from_fn(|| members.next_if(fits)).take(self.limits.members));
        match members.peek() {
            None => are_distinct(&first).then(|| SortedSet::new_packed(first)),
            Some(_) => SortedSet::new_indexed(first.into_iter().chain(members), count, self.seed),
        }
    }
}

/// Validates and builds a collection that was decoded from the RDB format.
pub fn build_collection(raw: RawCollection, settings: &Settings, rng: &mut Rng) -> Result<Value> {
    match raw {
        RawCollection::List(elements) => Ok(build_list(settings, elements.iter()).into()),
        RawCollection::Set(members) => load_set(members, settings, rng),
        RawCollection::SortedSet(items) => load_sorted_set(items, settings, rng),
        RawCollection::Hash(items) => load_hash(items, settings, rng),
        RawCollection::Stream(stream) => Ok(stream.into()),
    }
}

fn load_hash(items: &Packed, limits: &Settings, rng: &mut Rng) -> Result<Value> {
    const DUPLICATE: &str = "a hash has the same field twice";
    ensure(items.len().is_multiple_of(2), "a hash has a field without a value")?;
    let (len, seed) = (items.len() / 2, rng.u64(..));
    if len <= limits.hash_max_listpack_entries
        && items.iter().all(|item| item.len() <= limits.hash_max_listpack_value)
    {
        ensure(are_distinct(iter_pairs(items).map(|(field, _)| field), len, seed), DUPLICATE)?;
        return Ok(Hash::from_packed(items.clone()).into());
    }
    Hash::from_pairs(iter_pairs(items), len, seed).map(Value::from).ok_or(Error::Corrupt(DUPLICATE))
}

fn load_set(members: &Packed, limits: &Settings, rng: &mut Rng) -> Result<Value> {
    const DUPLICATE: &str = "a set has the same member twice";
    let (len, seed) = (members.len(), rng.u64(..));
    let integers = members.iter().map_while(parse_integer);
    let set = if len <= limits.set_max_intset_entries && integers.clone().count() == len {
        if integers.is_sorted_by(|a, b| a < b) {
            return Ok(Set::from_sorted_integers(members.clone()).into());
        }
        let mut set = Set::default();
        members.iter().all(|member| set.insert(member)).then_some(set)
    } else if len <= limits.set_max_listpack_entries
        && members.iter().all(|member| member.len() <= limits.set_max_listpack_value)
    {
        are_distinct(members.iter(), len, seed).then(|| Set::from_packed(members.clone()))
    } else {
        Set::new_table(members, seed)
    };
    set.map(Value::from).ok_or(Error::Corrupt(DUPLICATE))
}

fn load_sorted_set(items: &Packed, settings: &Settings, rng: &mut Rng) -> Result<Value> {
    ensure(items.len().is_multiple_of(2), "a sorted set has a member without a score")?;
    let members = || {
        iter_pairs(items).map(|(member, score)| Scored {
            member,
            score: f64::from_le_bytes(score.try_into().expect("a score has eight bytes")),
        })
    };
    ensure(members().all(|scored| !scored.score.is_nan()), "a sorted set has a score that is NaN")?;
    let (len, seed) = (items.len() / 2, rng.u64(..));
    let set = SortedSetBuilder::new(settings, rng).try_build(members(), |members| {
        are_distinct(members.iter().map(|scored| scored.member), len, seed)
    });
    set.map(Value::from).ok_or(Error::Corrupt("a sorted set has the same member twice"))
}

fn ensure(is_valid: bool, message: &'static str) -> Result {
    if is_valid { Ok(()) } else { Err(Error::Corrupt(message)) }
}

fn iter_pairs(items: &Packed) -> impl Iterator<Item = (&[u8], &[u8])> {
    let (count, mut items) = (items.len() / 2, items.iter());
    (0..count)
        .map(move |_| items.next().zip(items.next()).expect("count is half the number of items"))
}

fn are_distinct<'a>(mut names: impl Iterator<Item = &'a [u8]>, count: usize, seed: u64) -> bool {
    let mut seen = HashSet::with_capacity_and_hasher(count, FixedState::with_seed(seed));
    names.all(|name| seen.insert(name))
}
