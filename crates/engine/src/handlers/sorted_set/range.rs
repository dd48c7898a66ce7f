//! Returning, storing, counting and removing a range of a sorted set.

use std::ops::Range;

use latchdb_collections::Order::{self, Ascending, Descending};
use latchdb_collections::SortedSet;

use super::bounds::{Bounds, By, slice_ranks};
use super::reply_members;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    let read_specs = [
        CommandSpec::new(
            "ZRANGE key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
            -4,
            |cx, args| range(cx, args, Syntax::Range),
        )
        .summary("Returns the members in a range of ranks, scores or members."),
        CommandSpec::new("ZREVRANGE key start stop [WITHSCORES]", -4, |cx, args| {
            range(cx, args, Syntax::Fixed(By::Rank, Descending))
        })
        .summary("Returns the members in a range of ranks, highest score first."),
        CommandSpec::new(
            "ZRANGEBYSCORE key min max [WITHSCORES] [LIMIT offset count]",
            -4,
            |cx, args| range(cx, args, Syntax::Fixed(By::Score, Ascending)),
        )
        .summary("Returns the members in a range of scores."),
        CommandSpec::new(
            "ZREVRANGEBYSCORE key max min [WITHSCORES] [LIMIT offset count]",
            -4,
            |cx, args| range(cx, args, Syntax::Fixed(By::Score, Descending)),
        )
        .summary("Returns the members in a range of scores, highest first."),
        CommandSpec::new("ZRANGEBYLEX key min max [LIMIT offset count]", -4, |cx, args| {
            range(cx, args, Syntax::Fixed(By::Lex, Ascending))
        })
        .summary("Returns the members in a lexicographic range."),
        CommandSpec::new("ZREVRANGEBYLEX key max min [LIMIT offset count]", -4, |cx, args| {
            range(cx, args, Syntax::Fixed(By::Lex, Descending))
        })
        .summary("Returns the members in a lexicographic range, last first."),
    ];
    let count_specs = [
        CommandSpec::new("ZCOUNT key min max", 4, |cx, args| count(cx, args, By::Score))
            .summary("Counts the members in a range of scores."),
        CommandSpec::new("ZLEXCOUNT key min max", 4, |cx, args| count(cx, args, By::Lex))
            .summary("Counts the members in a lexicographic range."),
    ];
    let remove_specs = [
        CommandSpec::new("ZREMRANGEBYRANK key start stop", 4, |cx, args| {
            remove(cx, args, By::Rank, "zremrangebyrank")
        })
        .summary("Removes the members in a range of ranks."),
        CommandSpec::new("ZREMRANGEBYSCORE key min max", 4, |cx, args| {
            remove(cx, args, By::Score, "zremrangebyscore")
        })
        .summary("Removes the members in a range of scores."),
        CommandSpec::new("ZREMRANGEBYLEX key min max", 4, |cx, args| {
            remove(cx, args, By::Lex, "zremrangebylex")
        })
        .summary("Removes the members in a lexicographic range."),
    ];
    let mut specs = vec![
        CommandSpec::new(
            "ZRANGESTORE destination source min max [BYSCORE|BYLEX] [REV] [LIMIT offset count]",
            -5,
            zrangestore,
        )
        .flags(WRITE | DENYOOM | BULK_WRITE)
        .writes(KeySpec::FIRST)
        .reads(KeySpec::SECOND)
        .summary("Stores a range of a sorted set under another key."),
    ];
    specs.extend(read_specs.map(|spec| spec.flags(READONLY).reads(KeySpec::FIRST)));
    specs.extend(count_specs.map(|spec| spec.flags(READONLY | FAST).reads(KeySpec::FIRST)));
    specs.extend(remove_specs.map(|spec| spec.flags(WRITE).writes(KeySpec::FIRST)));
    specs
}

/// Which options a command takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    Range,
    Store,
    /// The command's name determines the bound type and the order.
    Fixed(By, Order),
}

/// The arguments of `ZRANGE` and its relatives, after the key.
struct Query<'a> {
    bounds: Bounds<'a>,
    order: Order,
    /// The positions to keep among the members within the bounds.
    limit: Range<usize>,
    with_scores: bool,
}

impl<'a> Query<'a> {
    fn parse(args: &mut Args<'a>, syntax: Syntax) -> Result<Self> {
        let (from, to) = (args.next_bytes()?, args.next_bytes()?);
        let (mut by, mut order) = match syntax {
            Syntax::Fixed(by, order) => (Some(by), Some(order)),
            Syntax::Range | Syntax::Store => (None, None),
        };
        let (mut offset, mut count, mut with_scores) = (0, -1, false);
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"WITHSCORES" if syntax != Syntax::Store => with_scores = true,
                b"LIMIT" if args.len() >= 2 => {
                    (offset, count) = (args.next_integer()?, args.next_integer()?)
                }
                b"REV" if order.is_none() => order = Some(Descending),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Lex),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, order) = (by.unwrap_or(By::Rank), order.unwrap_or(Ascending));
        let limit = match by {
            By::Rank if count == -1 => 0..usize::MAX,
            By::Rank => return Err(LIMIT_BY_RANK),
            By::Lex if with_scores => return Err(SCORES_BY_LEX),
            By::Score | By::Lex => limit_to_range(offset, count),
        };
        Ok(Self { bounds: Bounds::parse(by, order, from, to)?, order, limit, with_scores })
    }

    fn resolve_ranks(&self, set: &SortedSet) -> Range<usize> {
        slice_ranks(self.bounds.resolve_ranks(set), self.order, self.limit.clone())
    }
}

const LIMIT_BY_RANK: Error = Error::new(
    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
);
const SCORES_BY_LEX: Error =
    Error::new("ERR syntax error, WITHSCORES not supported in combination with BYLEX");

/// A negative offset skips everything, and a negative count keeps all the rest.
fn limit_to_range(offset: i64, count: i64) -> Range<usize> {
    let [offset, count] = [offset, count].map(|value| usize::try_from(value).unwrap_or(usize::MAX));
    offset..offset.saturating_add(count)
}

fn range(cx: &mut Context, args: &mut Args, syntax: Syntax) -> Result {
    let (key, query) = (args.next_key()?, Query::parse(args, syntax)?);
    match cx.store.get_collection(key)? {
        Some(set) => {
            let ranks = query.resolve_ranks(set);
            reply_members(cx.reply, ranks.len(), set.range(ranks, query.order), query.with_scores);
        }
        None => cx.reply.array(0),
    }
    Ok(())
}

fn zrangestore(cx: &mut Context, args: &mut Args) -> Result {
    let (destination, source, query) =
        (args.next_key()?, args.next_key()?, Query::parse(args, Syntax::Store)?);
    let builder = latchdb_store::SortedSetBuilder::new(&cx.store.settings, &mut cx.store.rng);
    let source = cx.store.get_collection::<SortedSet>(source)?.into_iter();
    let result =
        builder.build(source.flat_map(|set| set.range(query.resolve_ranks(set), Ascending)));
    cx.reply.count(result.len());
    cx.store.open_key(destination).store_collection(result, "zrangestore");
    Ok(())
}

fn count(cx: &mut Context, args: &mut Args, by: By) -> Result {
    let (key, bounds) =
        (args.next_key()?, Bounds::parse(by, Ascending, args.next_bytes()?, args.next_bytes()?)?);
    cx.reply.count(cx.store.get_collection(key)?.map_or(0, |set| bounds.resolve_ranks(set).len()));
    Ok(())
}

fn remove(cx: &mut Context, args: &mut Args, by: By, event: &'static str) -> Result {
    let (key, bounds) =
        (args.next_key()?, Bounds::parse(by, Ascending, args.next_bytes()?, args.next_bytes()?)?);
    let removed = cx.store.edit_collection::<SortedSet>(key)?.map_or(0, |mut set| {
        let ranks = bounds.resolve_ranks(&set);
        set.remove_range(ranks.clone());
        set.notify(event);
        ranks.len()
    });
    cx.reply.count(removed);
    Ok(())
}
