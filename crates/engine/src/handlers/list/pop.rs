//! Blocking and non-blocking pops and moves on lists.

use latchdb_collections::End::{self, Back, Front};
use latchdb_collections::List;
use latchdb_store::{Collection, Editor};

use super::push_all;
use crate::client::WakeCondition;
use crate::handlers::prelude::*;
use crate::handlers::shared::multi_pop::MultiPop;
use crate::handlers::shared::parse_timeout_seconds;

const HAS_LIST: WakeCondition = WakeCondition::HasType(List::NAME);

pub fn commands() -> Vec<CommandSpec> {
    let move_spec = |usage, arity, flags: Flags, handler| {
        CommandSpec::new(usage, arity, handler)
            .flags(WRITE | DENYOOM | BULK_WRITE | flags)
            .updates(KeySpec::FIRST)
            .writes(KeySpec::SECOND)
    };
    vec![
        CommandSpec::new("LPOP key [count]", -2, |cx, args| pop(cx, args, Front))
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Pops elements from the head."),
        CommandSpec::new("RPOP key [count]", -2, |cx, args| pop(cx, args, Back))
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Pops elements from the tail."),
        CommandSpec::new("BLPOP key [key ...] timeout", -3, |cx, args| {
            pop_or_block(cx, args, Front)
        })
        .flags(WRITE | BLOCKING)
        .updates(KeySpec::range(1, -2))
        .summary("Pops the head of the first list that exists, blocking until there is one."),
        CommandSpec::new("BRPOP key [key ...] timeout", -3, |cx, args| {
            pop_or_block(cx, args, Back)
        })
        .flags(WRITE | BLOCKING)
        .updates(KeySpec::range(1, -2))
        .summary("Pops the tail of the first list that exists, blocking until there is one."),
        CommandSpec::new("LMPOP numkeys key [key ...] <LEFT|RIGHT> [COUNT count]", -4, lmpop)
            .flags(WRITE)
            .updates(KeySpec::from_numkeys_at(1))
            .summary("Pops elements from one end of the first list that exists."),
        CommandSpec::new(
            "BLMPOP timeout numkeys key [key ...] <LEFT|RIGHT> [COUNT count]",
            -5,
            blmpop,
        )
        .flags(WRITE | BLOCKING)
        .updates(KeySpec::from_numkeys_at(2))
        .summary("As LMPOP, but blocks until there is an element."),
        move_spec("LMOVE source destination <LEFT|RIGHT> <LEFT|RIGHT>", 5, Flags::empty(), lmove)
            .summary("Moves an element from an end of one list to an end of another."),
        move_spec(
            "BLMOVE source destination <LEFT|RIGHT> <LEFT|RIGHT> timeout",
            6,
            BLOCKING,
            lmove,
        )
        .summary("As LMOVE, but blocks until there is an element."),
        move_spec("RPOPLPUSH source destination", 3, Flags::empty(), rpoplpush)
            .summary("Moves the tail of one list to the head of another."),
        move_spec("BRPOPLPUSH source destination timeout", 4, BLOCKING, rpoplpush)
            .summary("As RPOPLPUSH, but blocks until there is an element."),
    ]
}

fn parse_end(args: &mut Args) -> Result<End> {
    match args.next_keyword().as_deref() {
        Some(b"LEFT") => Ok(Front),
        Some(b"RIGHT") => Ok(Back),
        _ => Err(Error::SYNTAX),
    }
}

/// Pops up to `count` elements, passes each to `visit`, and emits the keyspace event.
#[inline]
fn pop_elements(list: &mut Editor<List>, end: End, count: usize, visit: impl FnMut(&[u8])) {
    if count > 0 {
        list.iter_from(end).take(count).for_each(visit);
        list.discard(end, count);
        list.notify(if end == Front { "lpop" } else { "rpop" });
    }
}

fn pop(cx: &mut Context, args: &mut Args, end: End) -> Result {
    let key = args.next_key()?;
    let count = match args.len() {
        0 => None,
        1 => Some(args.next_at_least(0, Error::NOT_POSITIVE)?),
        _ => return Err(args.command().arity_error()),
    };
    match (cx.store.edit_collection::<List>(key)?, count) {
        (None, None) => cx.reply.nil(),
        (None, Some(_)) => cx.reply.nil_array(),
        (Some(mut list), None) => pop_elements(&mut list, end, 1, |element| cx.reply.bulk(element)),
        (Some(mut list), Some(count)) => {
            cx.reply.array(count.min(list.len()));
            pop_elements(&mut list, end, count, |element| cx.reply.bulk(element));
        }
    }
    Ok(())
}

/// Pops from the first key that exists, and replies with the key and then the element, or the
/// array of elements if there is a `count`. Returns whether there was such a key.
fn pop_first(cx: &mut Context, keys: &[&[u8]], end: End, count: Option<usize>) -> Result<bool> {
    for key in keys {
        let Some(mut list) = cx.store.edit_collection::<List>(key)? else { continue };
        cx.reply.array(2);
        cx.reply.bulk(key);
        if let Some(count) = count {
            cx.reply.array(count.min(list.len()));
        }
        pop_elements(&mut list, end, count.unwrap_or(1), |element| cx.reply.bulk(element));
        return Ok(true);
    }
    Ok(false)
}

fn pop_or_block(cx: &mut Context, args: &mut Args, end: End) -> Result {
    let (timeout, keys) = args.take_rest().split_last().ok_or(Error::SYNTAX)?;
    let deadline = parse_timeout_seconds(&cx.store.clock, timeout)?;
    if !pop_first(cx, keys, end, None)? {
        execution::block_on_keys(cx, args.call(), keys, HAS_LIST, deadline);
    }
    Ok(())
}

fn lmpop(cx: &mut Context, args: &mut Args) -> Result {
    let MultiPop { keys, end, count } = MultiPop::parse(args, parse_end)?;
    if !pop_first(cx, keys, end, Some(count))? {
        cx.reply.nil_array();
    }
    Ok(())
}

fn blmpop(cx: &mut Context, args: &mut Args) -> Result {
    let timeout = args.next_bytes()?;
    let MultiPop { keys, end, count } = MultiPop::parse(args, parse_end)?;
    let deadline = parse_timeout_seconds(&cx.store.clock, timeout)?;
    if !pop_first(cx, keys, end, Some(count))? {
        execution::block_on_keys(cx, args.call(), keys, HAS_LIST, deadline);
    }
    Ok(())
}

fn lmove(cx: &mut Context, args: &mut Args) -> Result {
    let (source, destination) = (args.next_key()?, args.next_key()?);
    let (from, to) = (parse_end(args)?, parse_end(args)?);
    move_element(cx, args, (source, from), (destination, to))
}

fn rpoplpush(cx: &mut Context, args: &mut Args) -> Result {
    let (source, destination) = (args.next_key()?, args.next_key()?);
    move_element(cx, args, (source, Back), (destination, Front))
}

/// Blocks on an empty source if `args` still contains a timeout.
fn move_element(
    cx: &mut Context,
    args: &mut Args,
    (source, from): (&[u8], End),
    (destination, to): (&[u8], End),
) -> Result {
    let deadline = args
        .next_optional()
        .map(|timeout| parse_timeout_seconds(&cx.store.clock, timeout))
        .transpose()?;
    let element =
        cx.store.get_collection::<List>(source)?.and_then(|list| list.iter_from(from).next());
    match (element.map(<[u8]>::to_vec), deadline) {
        (Some(element), _) => {
            // Pushing first preserves a one-element list, and its expiry time, during a rotation.
            push_all(&mut cx.store.edit_or_create(destination)?, to, &[&element]);
            pop_elements(&mut cx.store.edit_or_create(source)?, from, 1, |element| {
                cx.reply.bulk(element)
            });
        }
        (None, Some(deadline)) if !cx.is_nested => {
            execution::block_on_keys(cx, args.call(), &[source], HAS_LIST, deadline)
        }
        (None, _) => cx.reply.nil(),
    }
    Ok(())
}
