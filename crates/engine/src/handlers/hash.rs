//! Commands on hashes.

use latchdb_collections::Hash;
use latchdb_store::Store;
use latchdb_store::transactions::Counter;

use super::prelude::*;
use super::scan::scan_collection;
use crate::handlers::shared::sample::random_members;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("HSET key field value [field value ...]", -4, hset)
            .flags(WRITE | DENYOOM | FAST)
            .writes(KeySpec::FIRST)
            .summary("Sets fields, and counts the new ones."),
        CommandSpec::new("HMSET key field value [field value ...]", -4, hmset)
            .flags(WRITE | DENYOOM | FAST)
            .writes(KeySpec::FIRST)
            .summary("Sets fields."),
        CommandSpec::new("HSETNX key field value", 4, hsetnx)
            .flags(WRITE | DENYOOM | FAST)
            .writes(KeySpec::FIRST)
            .summary("Sets a field unless it exists."),
        CommandSpec::new("HINCRBY key field increment", 4, hincrby)
            .flags(WRITE | DENYOOM | FAST | RESPECTS_RESERVATIONS)
            .updates(KeySpec::FIRST)
            .summary("Adds to the integer in a field."),
        CommandSpec::new("HDEL key field [field ...]", -3, hdel)
            .flags(WRITE | FAST)
            .writes(KeySpec::FIRST)
            .summary("Deletes fields."),
        CommandSpec::new("HGET key field", 3, hget)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns a field."),
        CommandSpec::new("HMGET key field [field ...]", -3, hmget)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns several fields."),
        CommandSpec::new("HEXISTS key field", 3, hexists)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Checks whether a field exists."),
        CommandSpec::new("HSTRLEN key field", 3, hstrlen)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Returns the length of a field's value."),
        CommandSpec::new("HLEN key", 2, hlen)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Counts the fields."),
        CommandSpec::new("HGETALL key", 2, hgetall)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns every field with its value."),
        CommandSpec::new("HKEYS key", 2, |cx, args| reply_projection(cx, args, |field, _| field))
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns the name of every field."),
        CommandSpec::new("HVALS key", 2, |cx, args| reply_projection(cx, args, |_, value| value))
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns the value of every field."),
        CommandSpec::new("HRANDFIELD key [count [WITHVALUES]]", -2, random_members::<Hash>)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns fields chosen at random."),
        CommandSpec::new(
            "HSCAN key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
            -3,
            scan_collection::<Hash>,
        )
        .flags(READONLY)
        .reads(KeySpec::FIRST)
        .summary("Returns some fields, and the next cursor."),
    ]
}

/// Sets the fields, and returns the number of new ones.
fn put_fields(cx: &mut Context, args: &mut Args) -> Result<usize> {
    let (key, pairs) = (args.next_key()?, args.take_pairs()?);
    let mut hash = cx.store.edit_or_create::<Hash>(key)?;
    let added = pairs.iter().filter(|[field, value]| hash.put(field, value)).count();
    hash.notify("hset");
    Ok(added)
}

fn hset(cx: &mut Context, args: &mut Args) -> Result {
    put_fields(cx, args).map(|added| cx.reply.count(added))
}

fn hmset(cx: &mut Context, args: &mut Args) -> Result {
    put_fields(cx, args).map(|_| cx.reply.ok())
}

fn hsetnx(cx: &mut Context, args: &mut Args) -> Result {
    let (key, field, value) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let mut hash = cx.store.edit_or_create::<Hash>(key)?;
    cx.reply.flag(hash.get(field).is_none() && hash.put(field, value));
    hash.notify("hset");
    Ok(())
}

fn hincrby(cx: &mut Context, args: &mut Args) -> Result {
    let (key, field, increment) = (args.next_key()?, args.next_bytes()?, args.next_integer()?);
    let sum = cx.store.increment_counter(Counter { key, field: Some(field) }, increment)?;
    cx.reply.integer(sum);
    Ok(())
}

fn hdel(cx: &mut Context, args: &mut Args) -> Result {
    let mut hash = cx.store.edit_or_create::<Hash>(args.next_key()?)?;
    cx.reply.count(args.take_rest().iter().filter(|field| hash.remove(field)).count());
    hash.notify("hdel");
    Ok(())
}

/// Looks up the value for the arguments `key field`.
#[inline]
fn get_field_value<'a, 'w: 'a>(
    store: &'a mut Store,
    args: &mut Args<'w>,
) -> Result<Option<&'a [u8]>> {
    let (key, field) = (args.next_key()?, args.next_bytes()?);
    Ok(store.get_collection::<Hash>(key)?.and_then(|hash| hash.get(field)))
}

fn hget(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.bulk_or_nil(get_field_value(cx.store, args)?);
    Ok(())
}

fn hexists(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.flag(get_field_value(cx.store, args)?.is_some());
    Ok(())
}

fn hstrlen(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(get_field_value(cx.store, args)?.map_or(0, <[u8]>::len));
    Ok(())
}

fn hmget(cx: &mut Context, args: &mut Args) -> Result {
    let hash = cx.store.get_collection::<Hash>(args.next_key()?)?;
    cx.reply.array(args.len());
    for field in args.take_rest() {
        cx.reply.bulk_or_nil(hash.and_then(|hash| hash.get(field)));
    }
    Ok(())
}

fn hlen(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(cx.store.get_collection(args.next_key()?)?.map_or(0, Hash::len));
    Ok(())
}

fn hgetall(cx: &mut Context, args: &mut Args) -> Result {
    let hash = cx.store.get_collection(args.next_key()?)?;
    cx.reply.map(hash.map_or(0, Hash::len));
    for (field, value) in hash.into_iter().flat_map(Hash::iter) {
        cx.reply.bulk(field);
        cx.reply.bulk(value);
    }
    Ok(())
}

fn reply_projection(
    cx: &mut Context,
    args: &mut Args,
    project: impl for<'a> Fn(&'a [u8], &'a [u8]) -> &'a [u8],
) -> Result {
    let hash = cx.store.get_collection(args.next_key()?)?;
    let items = hash.into_iter().flat_map(Hash::iter).map(|(field, value)| project(field, value));
    cx.reply.bulks(hash.map_or(0, Hash::len), items);
    Ok(())
}
