//! Unions, intersections and differences of sorted sets.

use latchdb_collections::{Scored, Set, SortedSet, Table};
use latchdb_store::{Entry, Store};

use self::Operation::{Difference, Intersection, Union};
use super::reply_members;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    let read_specs = [
        CommandSpec::new(
            "ZUNION numkeys key [key ...] [WEIGHTS weight [weight ...]] \
             [AGGREGATE <SUM|MIN|MAX|COUNT>] [WITHSCORES]",
            -3,
            |cx, args| reply_result(cx, args, Union),
        )
        .summary("Returns the members that are in any of the sorted sets."),
        CommandSpec::new(
            "ZINTER numkeys key [key ...] [WEIGHTS weight [weight ...]] \
             [AGGREGATE <SUM|MIN|MAX|COUNT>] [WITHSCORES]",
            -3,
            |cx, args| reply_result(cx, args, Intersection),
        )
        .summary("Returns the members that are in all of the sorted sets."),
        CommandSpec::new("ZDIFF numkeys key [key ...] [WITHSCORES]", -3, |cx, args| {
            reply_result(cx, args, Difference)
        })
        .summary("Returns the members of the first sorted set that are in no other."),
        CommandSpec::new("ZINTERCARD numkeys key [key ...] [LIMIT limit]", -3, zintercard)
            .summary("Counts the members that are in all of the sorted sets."),
    ];
    let store_specs = [
        CommandSpec::new(
            "ZUNIONSTORE destination numkeys key [key ...] [WEIGHTS weight [weight ...]] \
             [AGGREGATE <SUM|MIN|MAX|COUNT>]",
            -4,
            |cx, args| store_result(cx, args, Union, "zunionstore"),
        )
        .summary("Stores the result of ZUNION under a key."),
        CommandSpec::new(
            "ZINTERSTORE destination numkeys key [key ...] [WEIGHTS weight [weight ...]] \
             [AGGREGATE <SUM|MIN|MAX|COUNT>]",
            -4,
            |cx, args| store_result(cx, args, Intersection, "zinterstore"),
        )
        .summary("Stores the result of ZINTER under a key."),
        CommandSpec::new("ZDIFFSTORE destination numkeys key [key ...]", -4, |cx, args| {
            store_result(cx, args, Difference, "zdiffstore")
        })
        .summary("Stores the result of ZDIFF under a key."),
    ];
    let read_specs = read_specs.map(|spec| spec.flags(READONLY).reads(KeySpec::from_numkeys_at(1)));
    let store_specs = store_specs.map(|spec| {
        spec.flags(WRITE | DENYOOM | BULK_WRITE)
            .writes(KeySpec::FIRST)
            .reads(KeySpec::from_numkeys_at(2))
    });
    read_specs.into_iter().chain(store_specs).collect()
}

fn reply_result(cx: &mut Context, args: &mut Args, operation: Operation) -> Result {
    let mut request = Request::parse(cx.store, args)?;
    let mut with_scores = false;
    while !args.is_empty() {
        if args.accept_keyword("WITHSCORES") {
            with_scores = true;
        } else {
            request.parse_scoring_option(args, operation)?;
        }
    }
    let members = request.run(operation);
    reply_members(cx.reply, members.len(), members, with_scores);
    Ok(())
}

fn store_result(
    cx: &mut Context,
    args: &mut Args,
    operation: Operation,
    event: &'static str,
) -> Result {
    let (destination, builder) = (
        args.next_key()?,
        latchdb_store::SortedSetBuilder::new(&cx.store.settings, &mut cx.store.rng),
    );
    let mut request = Request::parse(cx.store, args)?;
    while !args.is_empty() {
        request.parse_scoring_option(args, operation)?;
    }
    let result = builder.build(request.run(operation));
    cx.reply.count(result.len());
    cx.store.open_key(destination).store_collection(result, event);
    Ok(())
}

fn zintercard(cx: &mut Context, args: &mut Args) -> Result {
    let mut request = Request::parse(cx.store, args)?;
    let mut limit = 0;
    while args.accept_keyword("LIMIT") {
        limit = args.next_at_least(0, Error::new("ERR LIMIT can't be negative"))?;
    }
    args.expect_end()?;
    cx.reply
        .count(request.intersection().take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

/// How the scores of a member that is in several sets are combined.
#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the sets' weights.
    Count,
}

impl Aggregate {
    fn term(self, score: f64, weight: f64) -> f64 {
        if let Self::Count = self { weight } else { score * weight }
    }

    fn combine(self, total: f64, term: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => nan_as_zero(total + term),
            Self::Min if term < total => term,
            Self::Max if term > total => term,
            Self::Min | Self::Max => total,
        }
    }
}

/// `inf - inf` and `inf * 0` are NaN, which is not a valid score.
fn nan_as_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// The contents of an input key. Every member of a plain set scores 1.
#[derive(Clone, Copy)]
enum Source<'a> {
    Missing,
    Plain(&'a Set),
    Sorted(&'a SortedSet),
}

impl<'a> Source<'a> {
    fn from_entry(entry: Option<&'a Entry>) -> Result<Self> {
        let Some(entry) = entry else { return Ok(Self::Missing) };
        Ok(entry.collection().map(Self::Sorted).or_else(|_| entry.collection().map(Self::Plain))?)
    }

    fn len(self) -> usize {
        match self {
            Self::Missing => 0,
            Self::Plain(set) => set.len(),
            Self::Sorted(set) => set.len(),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Missing => None,
            Self::Plain(set) => set.contains(member).then_some(1.0),
            Self::Sorted(set) => set.score(member),
        }
    }

    fn members(self) -> Box<dyn Iterator<Item = Scored<'a>> + 'a> {
        match self {
            Self::Missing => Box::new(std::iter::empty()),
            Self::Plain(set) => Box::new(set.iter().map(|member| Scored { member, score: 1.0 })),
            Self::Sorted(set) => Box::new(set.iter()),
        }
    }
}

#[derive(Clone, Copy)]
struct Input<'a> {
    source: Source<'a>,
    weight: f64,
}

struct Request<'a> {
    /// Not empty.
    inputs: Vec<Input<'a>>,
    aggregate: Aggregate,
    seed: u64,
}

/// Parsing.
impl<'a> Request<'a> {
    /// Reads `numkeys key [key ...]`, and looks the keys up.
    fn parse(store: &'a mut Store, args: &mut Args) -> Result<Self> {
        let count @ 1.. = args.next_integer()? else {
            let name = &args.command().name;
            return Err(format!("ERR at least 1 input key is needed for '{name}' command").into());
        };
        let keys = args.take(count as usize).ok_or(Error::SYNTAX)?;
        // Opening a key records an access, which peeking does not.
        keys.iter()
            .try_for_each(|key| Source::from_entry(store.open_key(key).into_entry()).map(drop))?;
        let seed = store.rng.u64(..);
        let sources = keys.iter().map(|key| Source::from_entry(store.peek_key(key)));
        let inputs = sources.map(|source| Ok(Input { source: source?, weight: 1.0 }));
        Ok(Self { inputs: inputs.collect::<Result<_>>()?, aggregate: Aggregate::Sum, seed })
    }

    fn parse_scoring_option(&mut self, args: &mut Args, operation: Operation) -> Result {
        match args.next_keyword().filter(|_| operation != Difference).as_deref() {
            Some(b"WEIGHTS") => {
                let weights = args.take(self.inputs.len()).ok_or(Error::SYNTAX)?;
                for (input, weight) in self.inputs.iter_mut().zip(weights) {
                    input.weight =
                        parse_float(weight).ok_or(Error::new("ERR weight value is not a float"))?;
                }
            }
            Some(b"AGGREGATE") => {
                self.aggregate = match args.next_keyword().as_deref() {
                    Some(b"SUM") => Aggregate::Sum,
                    Some(b"MIN") => Aggregate::Min,
                    Some(b"MAX") => Aggregate::Max,
                    Some(b"COUNT") => Aggregate::Count,
                    _ => return Err(Error::SYNTAX),
                }
            }
            _ => return Err(Error::SYNTAX),
        }
        Ok(())
    }
}

/// The operations. Each is at most linear in the total number of input members.
impl<'a> Request<'a> {
    /// The result, in ascending order.
    fn run(mut self, operation: Operation) -> Vec<Scored<'a>> {
        let mut members: Vec<_> = match operation {
            Union => self.union().iter().copied().collect(),
            Intersection => self.intersection().collect(),
            Difference => self.difference(),
        };
        members.sort_unstable_by(|a, b| a.partial_cmp(b).expect("no score is NaN"));
        members
    }

    /// Floating-point addition is not associative, so add in the same order as Redis.
    fn sort_inputs_by_len(&mut self) {
        self.inputs.sort_by_key(|input| input.source.len());
    }

    fn union(&mut self) -> Table<Scored<'a>> {
        self.sort_inputs_by_len();
        let mut totals = Table::<Scored>::new(self.seed);
        for Input { source, weight } in &self.inputs {
            for Scored { member, score } in source.members() {
                let term = nan_as_zero(self.aggregate.term(score, *weight));
                match totals.find(member) {
                    Ok(slot) => {
                        totals[slot].score = self.aggregate.combine(totals[slot].score, term)
                    }
                    Err(hash) => _ = totals.insert(hash, Scored { member, score: term }),
                }
            }
        }
        totals
    }

    fn intersection(&mut self) -> impl Iterator<Item = Scored<'a>> {
        self.sort_inputs_by_len();
        let (smallest, others, aggregate) = (self.inputs[0], &self.inputs[1..], self.aggregate);
        smallest.source.members().filter_map(move |Scored { member, score }| {
            let first = nan_as_zero(aggregate.term(score, smallest.weight));
            let score = others.iter().try_fold(first, |total, Input { source, weight }| {
                Some(aggregate.combine(total, aggregate.term(source.score(member)?, *weight)))
            })?;
            Some(Scored { member, score })
        })
    }

    fn difference(mut self) -> Vec<Scored<'a>> {
        let first = self.inputs.remove(0).source;
        // Probing each of many small sets for every member would take quadratic time.
        let large: Vec<_> =
            self.inputs.extract_if(.., |input| input.source.len() >= first.len() / 4).collect();
        let all_small = self.union();
        let is_excluded = |member| {
            all_small.get(member).is_some()
                || large.iter().any(|input| input.source.score(member).is_some())
        };
        first.members().filter(|scored| !is_excluded(scored.member)).collect()
    }
}
