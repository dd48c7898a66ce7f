//! Commands on sets.

use std::sync::LazyLock;

use foldhash::{HashSet, HashSetExt};
use latchdb_collections::{Packed, Set};
use latchdb_resp::Reply;
use latchdb_store::Store;

use super::prelude::*;
use super::scan::scan_collection;
use crate::handlers::shared::sample::{random_members, sample_distinct};

pub fn commands() -> Vec<CommandSpec> {
    let read_spec =
        |usage, handler| CommandSpec::new(usage, -2, handler).flags(READONLY).reads(KeySpec::ALL);
    let store_spec = |usage, handler| {
        CommandSpec::new(usage, -3, handler)
            .flags(WRITE | DENYOOM | BULK_WRITE)
            .writes(KeySpec::FIRST)
            .reads(KeySpec::range(2, -1))
    };
    vec![
        CommandSpec::new("SADD key member [member ...]", -3, sadd)
            .flags(WRITE | DENYOOM | FAST)
            .writes(KeySpec::FIRST)
            .summary("Adds members, and counts the new ones."),
        CommandSpec::new("SREM key member [member ...]", -3, srem)
            .flags(WRITE | FAST)
            .writes(KeySpec::FIRST)
            .summary("Removes members."),
        CommandSpec::new("SMOVE source destination member", 4, smove)
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .writes(KeySpec::SECOND)
            .summary("Moves a member from one set to another."),
        CommandSpec::new("SPOP key [count]", -2, spop)
            .flags(WRITE | FAST | BULK_WRITE)
            .updates(KeySpec::FIRST)
            .summary("Removes members chosen at random, and returns them."),
        CommandSpec::new("SCARD key", 2, scard)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Counts the members."),
        CommandSpec::new("SISMEMBER key member", 3, sismember)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Checks whether a member is in the set."),
        CommandSpec::new("SMISMEMBER key member [member ...]", -3, smismember)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Checks whether each member is in the set."),
        CommandSpec::new("SMEMBERS key", 2, smembers)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns every member."),
        CommandSpec::new("SRANDMEMBER key [count]", -2, random_members::<Set>)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns members chosen at random."),
        CommandSpec::new(
            "SSCAN key cursor [MATCH pattern] [COUNT count]",
            -3,
            scan_collection::<Set>,
        )
        .flags(READONLY)
        .reads(KeySpec::FIRST)
        .summary("Returns some members, and the next cursor."),
        CommandSpec::new("SINTERCARD numkeys key [key ...] [LIMIT limit]", -3, sintercard)
            .flags(READONLY)
            .reads(KeySpec::from_numkeys_at(1))
            .summary("Counts the members that are in every set."),
        read_spec("SINTER key [key ...]", |cx, args| reply_result(cx, args, intersection))
            .summary("Returns the members that are in every set."),
        read_spec("SUNION key [key ...]", |cx, args| reply_result(cx, args, union))
            .summary("Returns the members that are in any set."),
        read_spec("SDIFF key [key ...]", |cx, args| reply_result(cx, args, difference))
            .summary("Returns the members that are in the first set only."),
        store_spec("SINTERSTORE destination key [key ...]", |cx, args| {
            store_result(cx, args, intersection, "sinterstore")
        })
        .summary("Stores the members that are in every set."),
        store_spec("SUNIONSTORE destination key [key ...]", |cx, args| {
            store_result(cx, args, union, "sunionstore")
        })
        .summary("Stores the members that are in any set."),
        store_spec("SDIFFSTORE destination key [key ...]", |cx, args| {
            store_result(cx, args, difference, "sdiffstore")
        })
        .summary("Stores the members that are in the first set only."),
    ]
}

fn sadd(cx: &mut Context, args: &mut Args) -> Result {
    let mut set = cx.store.edit_or_create::<Set>(args.next_key()?)?;
    cx.reply.count(args.take_rest().iter().filter(|member| set.add(member)).count());
    set.notify("sadd");
    Ok(())
}

fn srem(cx: &mut Context, args: &mut Args) -> Result {
    let mut set = cx.store.edit_or_create::<Set>(args.next_key()?)?;
    cx.reply.count(args.take_rest().iter().filter(|member| set.remove(member)).count());
    set.notify("srem");
    Ok(())
}

fn smove(cx: &mut Context, args: &mut Args) -> Result {
    let (source, destination, member) = (args.next_key()?, args.next_key()?, args.next_bytes()?);
    let is_member = cx.store.get_collection::<Set>(source)?.map(|set| set.contains(member));
    if is_member.is_some() {
        cx.store.get_collection::<Set>(destination)?;
    }
    if is_member == Some(true) && source != destination {
        let mut from = cx.store.edit_or_create::<Set>(source)?;
        from.remove(member);
        from.notify("srem");
        drop(from);
        let mut to = cx.store.edit_or_create::<Set>(destination)?;
        to.add(member);
        to.notify("sadd");
    }
    cx.reply.flag(is_member == Some(true));
    Ok(())
}

fn spop(cx: &mut Context, args: &mut Args) -> Result {
    let name = args.next_key()?;
    let count = match args.len() {
        0 => None,
        1 => Some(args.next_at_least(0, Error::NOT_POSITIVE)?),
        _ => return Err(Error::SYNTAX),
    };
    let mut rng = cx.store.rng.fork();
    let mut key = cx.store.open_key(name);
    let set = key.entry().map(EntryExt::collection::<Set>).transpose()?;
    let members =
        set.map(|set| sample_distinct(set, count.unwrap_or(1), &mut rng)).unwrap_or_default();
    let members: Vec<_> = members.into_iter().map(|(member, _)| member).collect();
    match count {
        Some(_) => reply_members(cx.reply, members.len(), members.iter().copied()),
        None => cx.reply.bulk_or_nil(members.first()),
    }
    if set.is_some_and(|set| set.len() == members.len()) {
        key.notify(Events::SET, "spop");
        key.delete();
        return Ok(());
    }
    let mut popped = Packed::default();
    popped.insert(popped.end(), &members);
    if let Some(mut set) = key.edit::<Set>()? {
        popped.iter().for_each(|member| _ = set.remove(member));
        set.notify("spop");
    }
    Ok(())
}

fn scard(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(cx.store.get_collection(args.next_key()?)?.map_or(0, Set::len));
    Ok(())
}

fn sismember(cx: &mut Context, args: &mut Args) -> Result {
    let (key, member) = (args.next_key()?, args.next_bytes()?);
    cx.reply.flag(cx.store.get_collection::<Set>(key)?.is_some_and(|set| set.contains(member)));
    Ok(())
}

fn smismember(cx: &mut Context, args: &mut Args) -> Result {
    let set = cx.store.get_collection::<Set>(args.next_key()?)?;
    cx.reply.array(args.len());
    for member in args.take_rest() {
        cx.reply.flag(set.is_some_and(|set| set.contains(member)));
    }
    Ok(())
}

fn smembers(cx: &mut Context, args: &mut Args) -> Result {
    let set = cx.store.get_collection(args.next_key()?)?;
    reply_members(cx.reply, set.map_or(0, Set::len), set.into_iter().flat_map(Set::iter));
    Ok(())
}

fn reply_members<'a>(reply: &mut Reply, len: usize, members: impl Iterator<Item = &'a [u8]>) {
    reply.set(len);
    members.for_each(|member| reply.bulk(member));
}

/// Records a lookup of each key, and checks that it is a set or missing.
fn look_up_sets(store: &mut Store, keys: &[&[u8]]) -> Result {
    Ok(keys.iter().try_for_each(|key| store.get_collection::<Set>(key).map(drop))?)
}

/// Borrows the sets at `keys`. A missing key is an empty set.
fn get_operands<'a>(store: &'a Store, keys: &[&[u8]]) -> Result<Vec<&'a Set>> {
    static EMPTY: LazyLock<Set> = LazyLock::new(Set::default);
    keys.iter()
        .map(|key| Ok(store.peek_key(key).map_or(Ok(&*EMPTY), EntryExt::collection)?))
        .collect()
}

/// Combines one or more sets into a list of distinct members.
type Operation = for<'a> fn(Vec<&'a Set>) -> Vec<&'a [u8]>;

fn iter_intersection(mut sets: Vec<&Set>) -> impl Iterator<Item = &[u8]> {
    sets.sort_by_key(|set| set.len());
    let smallest = sets.remove(0);
    let mut probes: Vec<_> =
        sets.into_iter().map(|set| set.make_membership_test(smallest)).collect();
    smallest.iter().filter(move |member| probes.iter_mut().all(|contains| contains(member)))
}

fn intersection(sets: Vec<&Set>) -> Vec<&[u8]> {
    iter_intersection(sets).collect()
}

fn union(sets: Vec<&Set>) -> Vec<&[u8]> {
    let mut seen = HashSet::with_capacity(sets.iter().map(|set| set.len()).max().unwrap_or(0) * 2);
    sets.into_iter().flat_map(Set::iter).filter(|&member| seen.insert(member)).collect()
}

fn difference(mut sets: Vec<&Set>) -> Vec<&[u8]> {
    let first = sets.remove(0);
    // Probe each other set for each member, unless building their union first is cheaper.
    if first.len() * sets.len() <= first.len() + sets.iter().map(|set| set.len()).sum::<usize>() {
        return first
            .iter()
            .filter(|member| !sets.iter().any(|set| set.contains(member)))
            .collect();
    }
    let excluded: HashSet<_> = sets.into_iter().flat_map(Set::iter).collect();
    first.iter().filter(|member| !excluded.contains(member)).collect()
}

fn reply_result(cx: &mut Context, args: &mut Args, operation: Operation) -> Result {
    let keys = args.take_rest();
    look_up_sets(cx.store, keys)?;
    let members = operation(get_operands(cx.store, keys)?);
    reply_members(cx.reply, members.len(), members.into_iter());
    Ok(())
}

fn store_result(
    cx: &mut Context,
    args: &mut Args,
    operation: Operation,
    event: &'static str,
) -> Result {
    let (destination, keys, seed) = (args.next_key()?, args.take_rest(), cx.store.rng.u64(..));
    look_up_sets(cx.store, keys)?;
    let set = latchdb_store::build_set(
        &cx.store.settings,
        operation(get_operands(cx.store, keys)?),
        seed,
    );
    cx.reply.count(set.len());
    cx.store.open_key(destination).store_collection(set, event);
    Ok(())
}

fn sintercard(cx: &mut Context, args: &mut Args) -> Result {
    let count = args.next_at_least(1, Error::new("ERR numkeys should be greater than 0"))?;
    let keys = args
        .take(count)
        .ok_or(Error::new("ERR Number of keys can't be greater than number of args"))?;
    let mut limit = 0;
    while args.accept_keyword("LIMIT") {
        limit = args.next_at_least(0, Error::new("ERR LIMIT can't be negative"))?;
    }
    args.expect_end()?;
    look_up_sets(cx.store, keys)?;
    let members = iter_intersection(get_operands(cx.store, keys)?);
    cx.reply.count(members.take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
