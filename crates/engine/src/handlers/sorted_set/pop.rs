//! Blocking and non-blocking pops on sorted sets.

use latchdb_collections::Order::{self, Ascending, Descending};
use latchdb_collections::SortedSet;
use latchdb_resp::Reply;
use latchdb_store::Collection;

use super::bounds::slice_ranks;
use super::reply_scored;
use crate::client::WakeCondition;
use crate::handlers::prelude::*;
use crate::handlers::shared::multi_pop::MultiPop;
use crate::handlers::shared::parse_timeout_seconds;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("ZPOPMIN key [count]", -2, |cx, args| zpop(cx, args, Ascending))
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Pops the members with the lowest scores."),
        CommandSpec::new("ZPOPMAX key [count]", -2, |cx, args| zpop(cx, args, Descending))
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Pops the members with the highest scores."),
        CommandSpec::new("ZMPOP numkeys key [key ...] <MIN|MAX> [COUNT count]", -4, zmpop)
            .flags(WRITE)
            .updates(KeySpec::from_numkeys_at(1))
            .summary("Pops members from one end of the first sorted set that has any."),
        CommandSpec::new("BZPOPMIN key [key ...] timeout", -3, |cx, args| {
            bzpop(cx, args, Ascending)
        })
        .flags(WRITE | BLOCKING | FAST)
        .updates(KeySpec::range(1, -2))
        .summary("Pops the member with the lowest score, blocking until there is one."),
        CommandSpec::new("BZPOPMAX key [key ...] timeout", -3, |cx, args| {
            bzpop(cx, args, Descending)
        })
        .flags(WRITE | BLOCKING | FAST)
        .updates(KeySpec::range(1, -2))
        .summary("Pops the member with the highest score, blocking until there is one."),
        CommandSpec::new(
            "BZMPOP timeout numkeys key [key ...] <MIN|MAX> [COUNT count]",
            -5,
            bzmpop,
        )
        .flags(WRITE | BLOCKING)
        .updates(KeySpec::from_numkeys_at(2))
        .summary("As ZMPOP, but blocks until there is a member."),
    ]
}

fn zpop(cx: &mut Context, args: &mut Args, end: Order) -> Result {
    let key = args.next_key()?;
    let (count, layout) = match args.len() {
        0 => (1, ReplyLayout::One),
        1 => (args.next_at_least(0, Error::NOT_POSITIVE)?, ReplyLayout::Several),
        _ => return Err(Error::SYNTAX),
    };
    if !pop(cx, &MultiPop { keys: &[key], end, count }, layout)? {
        cx.reply.array(0);
    }
    Ok(())
}

fn zmpop(cx: &mut Context, args: &mut Args) -> Result {
    if !pop(cx, &MultiPop::parse(args, parse_end)?, ReplyLayout::KeyAndSeveral)? {
        cx.reply.nil_array();
    }
    Ok(())
}

fn bzpop(cx: &mut Context, args: &mut Args, end: Order) -> Result {
    let (timeout, keys) = args.take_rest().split_last().ok_or(Error::SYNTAX)?;
    pop_or_block(cx, args, &MultiPop { keys, end, count: 1 }, ReplyLayout::KeyAndOne, timeout)
}

fn bzmpop(cx: &mut Context, args: &mut Args) -> Result {
    let (timeout, request) = (args.next_bytes()?, MultiPop::parse(args, parse_end)?);
    pop_or_block(cx, args, &request, ReplyLayout::KeyAndSeveral, timeout)
}

fn parse_end(args: &mut Args) -> Result<Order> {
    match args.next_keyword().as_deref() {
        Some(b"MIN") => Ok(Ascending),
        Some(b"MAX") => Ok(Descending),
        _ => Err(Error::SYNTAX),
    }
}

fn pop_or_block(
    cx: &mut Context,
    args: &Args,
    request: &MultiPop<Order>,
    layout: ReplyLayout,
    timeout: &[u8],
) -> Result {
    let deadline = parse_timeout_seconds(&cx.store.clock, timeout)?;
    if !pop(cx, request, layout)? {
        execution::block_on_keys(
            cx,
            args.call(),
            request.keys,
            WakeCondition::HasType(SortedSet::NAME),
            deadline,
        );
    }
    Ok(())
}

/// Pops from the first key that exists, and replies. Returns whether there was one.
fn pop(cx: &mut Context, request: &MultiPop<Order>, layout: ReplyLayout) -> Result<bool> {
    for key in request.keys {
        let Some(mut set) = cx.store.edit_collection::<SortedSet>(key)? else { continue };
        let ranks = slice_ranks(0..set.len(), request.end, 0..request.count);
        layout.write_header(cx.reply, key, ranks.len());
        for scored in set.range(ranks.clone(), request.end) {
            layout.write_member_header(cx.reply);
            reply_scored(cx.reply, scored);
        }
        set.remove_range(ranks);
        set.notify(if request.end == Ascending { "zpopmin" } else { "zpopmax" });
        return Ok(true);
    }
    Ok(false)
}

#[derive(Clone, Copy)]
enum ReplyLayout {
    /// `[member, score]`
    One,
    /// Pairs of member and score.
    Several,
    /// `[key, member, score]`
    KeyAndOne,
    /// `[key, [[member, score], ...]]`
    KeyAndSeveral,
}

impl ReplyLayout {
    fn write_header(self, reply: &mut Reply, key: &[u8], members: usize) {
        match self {
            Self::One => reply.array(2),
            Self::Several => reply.pairs(members),
            Self::KeyAndOne => {
                reply.array(3);
                reply.bulk(key);
            }
            Self::KeyAndSeveral => {
                reply.array(2);
                reply.bulk(key);
                reply.array(members);
            }
        }
    }

    fn write_member_header(self, reply: &mut Reply) {
        match self {
            Self::One | Self::KeyAndOne => {}
            Self::Several => reply.pair(),
            Self::KeyAndSeveral => reply.array(2),
        }
    }
}
