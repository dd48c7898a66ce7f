//! Commands on lists.

mod pop;

use latchdb_collections::End::{self, Back, Front};
use latchdb_collections::List;
use latchdb_resp::Reply;
use latchdb_store::Editor;

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    let push_spec = |usage, handler| {
        CommandSpec::new(usage, -3, handler).flags(WRITE | DENYOOM | FAST).writes(KeySpec::FIRST)
    };
    let mut specs = vec![
        push_spec("LPUSH key element [element ...]", |cx, args| push(cx, args, Front))
            .summary("Adds elements at the head."),
        push_spec("RPUSH key element [element ...]", |cx, args| push(cx, args, Back))
            .summary("Adds elements at the tail."),
        push_spec("LPUSHX key element [element ...]", |cx, args| push_if_exists(cx, args, Front))
            .summary("Adds elements at the head, if the list exists."),
        push_spec("RPUSHX key element [element ...]", |cx, args| push_if_exists(cx, args, Back))
            .summary("Adds elements at the tail, if the list exists."),
        CommandSpec::new("LINSERT key <BEFORE|AFTER> pivot element", 5, linsert)
            .flags(WRITE | DENYOOM)
            .writes(KeySpec::FIRST)
            .summary("Adds an element next to the first that equals the pivot."),
        CommandSpec::new("LSET key index element", 4, lset)
            .flags(WRITE | DENYOOM)
            .writes(KeySpec::FIRST)
            .summary("Replaces the element at an index."),
        CommandSpec::new("LREM key count element", 4, lrem)
            .flags(WRITE)
            .writes(KeySpec::FIRST)
            .summary("Removes copies of an element: all for 0, from the tail if negative."),
        CommandSpec::new("LTRIM key start stop", 4, ltrim)
            .flags(WRITE)
            .writes(KeySpec::FIRST)
            .summary("Keeps only a range of indices."),
        CommandSpec::new("LLEN key", 2, llen)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Counts the elements."),
        CommandSpec::new("LINDEX key index", 3, lindex)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns the element at an index."),
        CommandSpec::new("LRANGE key start stop", 4, lrange)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns the elements in a range of indices."),
        CommandSpec::new("LPOS key element [RANK rank] [COUNT num-matches] [MAXLEN len]", -3, lpos)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Finds the indices at which an element occurs."),
    ];
    specs.extend(pop::commands());
    specs
}

/// Pushes the elements in order, and emits the keyspace event.
#[inline]
fn push_all(list: &mut Editor<List>, end: End, elements: &[&[u8]]) {
    elements.iter().for_each(|element| list.push(end, element));
    list.notify(if end == Front { "lpush" } else { "rpush" });
}

fn push(cx: &mut Context, args: &mut Args, end: End) -> Result {
    let mut list = cx.store.edit_or_create::<List>(args.next_key()?)?;
    push_all(&mut list, end, args.take_rest());
    cx.reply.count(list.len());
    Ok(())
}

fn push_if_exists(cx: &mut Context, args: &mut Args, end: End) -> Result {
    let len = cx.store.edit_collection::<List>(args.next_key()?)?.map_or(0, |mut list| {
        push_all(&mut list, end, args.take_rest());
        list.len()
    });
    cx.reply.count(len);
    Ok(())
}

fn linsert(cx: &mut Context, args: &mut Args) -> Result {
    let key = args.next_key()?;
    let offset = match args.next_keyword().as_deref() {
        Some(b"BEFORE") => 0,
        Some(b"AFTER") => 1,
        _ => return Err(Error::SYNTAX),
    };
    let (pivot, element) = (args.next_bytes()?, args.next_bytes()?);
    let len = cx.store.edit_collection::<List>(key)?.map_or(0, |mut list| {
        let Some(index) = list.iter().position(|other| other == pivot) else { return -1 };
        list.insert(index + offset, element);
        list.notify("linsert");
        list.len() as i64
    });
    cx.reply.integer(len);
    Ok(())
}

/// Resolves an index that may be negative (-1 is the last). Returns `None` if it is out of range.
fn resolve_index(index: i64, list: &List) -> Option<usize> {
    let from_front = if index < 0 { index + list.len() as i64 } else { index };
    usize::try_from(from_front).ok().filter(|&index| index < list.len())
}

/// Splits a signed count into its starting end (the tail if negative) and its magnitude.
fn split_direction(number: i64) -> (End, usize) {
    (if number < 0 { Back } else { Front }, number.unsigned_abs() as usize)
}

fn count_or_unlimited(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

fn lset(cx: &mut Context, args: &mut Args) -> Result {
    let mut list = cx.store.edit_collection::<List>(args.next_key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let index =
        resolve_index(args.next_integer()?, &list).ok_or(Error::new("ERR index out of range"))?;
    list.replace(index, args.next_bytes()?);
    list.notify("lset");
    cx.reply.ok();
    Ok(())
}

fn lrem(cx: &mut Context, args: &mut Args) -> Result {
    let (key, (from, count)) = (args.next_key()?, split_direction(args.next_negatable_integer()?));
    let mut list = cx.store.edit_or_create::<List>(key)?;
    cx.reply.count(list.remove(from, count_or_unlimited(count), args.next_bytes()?));
    list.notify("lrem");
    Ok(())
}

fn ltrim(cx: &mut Context, args: &mut Args) -> Result {
    let (key, start, stop) = (args.next_key()?, args.next_integer()?, args.next_integer()?);
    if let Some(mut list) = cx.store.edit_collection::<List>(key)? {
        let kept = resolve_index_range(start, stop, list.len());
        list.discard(Back, list.len() - kept.end);
        list.discard(Front, kept.start);
        list.notify("ltrim");
    }
    cx.reply.ok();
    Ok(())
}

fn llen(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(cx.store.get_collection(args.next_key()?)?.map_or(0, List::len));
    Ok(())
}

fn lindex(cx: &mut Context, args: &mut Args) -> Result {
    match cx.store.get_collection::<List>(args.next_key()?)? {
        Some(list) => cx.reply.bulk_or_nil(
            resolve_index(args.next_integer()?, list).and_then(|index| list.get(index)),
        ),
        None => cx.reply.nil(),
    }
    Ok(())
}

fn lrange(cx: &mut Context, args: &mut Args) -> Result {
    let (key, start, stop) = (args.next_key()?, args.next_integer()?, args.next_integer()?);
    match cx.store.get_collection::<List>(key)? {
        Some(list) => {
            let range = resolve_index_range(start, stop, list.len());
            cx.reply.bulks(range.len(), list.range(range));
        }
        None => cx.reply.array(0),
    }
    Ok(())
}

fn lpos(cx: &mut Context, args: &mut Args) -> Result {
    const ZERO_RANK: Error = Error::new(
        "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
    );
    let (key, element) = (args.next_key()?, args.next_bytes()?);
    let (mut from, mut rank, mut count, mut max_len) = (Front, 1, None, 0);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"RANK" => match args.next_negatable_integer()? {
                0 => return Err(ZERO_RANK),
                number => (from, rank) = split_direction(number),
            },
            b"COUNT" => {
                count = Some(args.next_at_least(0, Error::new("ERR COUNT can't be negative"))?)
            }
            b"MAXLEN" => {
                max_len = args.next_at_least(0, Error::new("ERR MAXLEN can't be negative"))?
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    let list = cx.store.get_collection::<List>(key)?.into_iter();
    let mut indices =
        list.flat_map(|list| list.find(element, from, count_or_unlimited(max_len))).skip(rank - 1);
    match count {
        Some(count) => cx.reply.with_deferred_len(Reply::array, |reply| {
            indices.take(count_or_unlimited(count)).map(|index| reply.count(index)).count()
        }),
        None => match indices.next() {
            Some(index) => cx.reply.count(index),
            None => cx.reply.nil(),
        },
    }
    Ok(())
}
