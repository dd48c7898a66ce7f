//! Looking up and removing members by name.

use latchdb_collections::{Order, SortedSet};

use super::reply_score_or_nil;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("ZCARD key", 2, zcard)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Counts the members of a sorted set."),
        CommandSpec::new("ZSCORE key member", 3, zscore)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns a member's score."),
        CommandSpec::new("ZMSCORE key member [member ...]", -3, zmscore)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns the scores of several members."),
        CommandSpec::new("ZRANK key member [WITHSCORE]", -3, |cx, args| {
            rank(cx, args, Order::Ascending)
        })
        .flags(READONLY | FAST)
        .reads(KeySpec::FIRST)
        .summary("Returns a member's rank, counting from 0 at the lowest score."),
        CommandSpec::new("ZREVRANK key member [WITHSCORE]", -3, |cx, args| {
            rank(cx, args, Order::Descending)
        })
        .flags(READONLY | FAST)
        .reads(KeySpec::FIRST)
        .summary("Returns a member's rank, counting from 0 at the highest score."),
        CommandSpec::new("ZREM key member [member ...]", -3, zrem)
            .flags(WRITE | FAST)
            .writes(KeySpec::FIRST)
            .summary("Removes members, and counts them."),
    ]
}

fn zcard(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(cx.store.get_collection(args.next_key()?)?.map_or(0, SortedSet::len));
    Ok(())
}

fn zscore(cx: &mut Context, args: &mut Args) -> Result {
    let (set, member) =
        (cx.store.get_collection::<SortedSet>(args.next_key()?)?, args.next_bytes()?);
    reply_score_or_nil(cx.reply, set.and_then(|set| set.score(member)));
    Ok(())
}

fn zmscore(cx: &mut Context, args: &mut Args) -> Result {
    let set = cx.store.get_collection::<SortedSet>(args.next_key()?)?;
    cx.reply.array(args.len());
    for member in args.take_rest() {
        reply_score_or_nil(cx.reply, set.and_then(|set| set.score(member)));
    }
    Ok(())
}

fn rank(cx: &mut Context, args: &mut Args, order: Order) -> Result {
    let (key, member) = (args.next_key()?, args.next_bytes()?);
    if args.len() > 1 {
        return Err(args.command().arity_error());
    }
    let with_score = args.accept_keyword("WITHSCORE");
    args.expect_end()?;
    let found = cx.store.get_collection::<SortedSet>(key)?.and_then(|set| {
        let (rank, score) = set.rank_and_score(member)?;
        Some((if order == Order::Ascending { rank } else { set.len() - 1 - rank }, score))
    });
    match found {
        Some((rank, score)) if with_score => {
            cx.reply.array(2);
            cx.reply.count(rank);
            cx.reply.double(score);
        }
        Some((rank, _)) => cx.reply.count(rank),
        None if with_score => cx.reply.nil_array(),
        None => cx.reply.nil(),
    }
    Ok(())
}

fn zrem(cx: &mut Context, args: &mut Args) -> Result {
    let removed = cx.store.edit_collection::<SortedSet>(args.next_key()?)?.map_or(0, |mut set| {
        let removed = args.take_rest().iter().filter(|member| set.remove(member)).count();
        set.notify("zrem");
        removed
    });
    cx.reply.count(removed);
    Ok(())
}
