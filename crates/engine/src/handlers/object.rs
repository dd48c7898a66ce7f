//! `OBJECT` and `MEMORY`: how a key is stored.

use latchdb_resp::parse_integer;
use latchdb_store::{Entry, Store, Value};

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    let object = [
        CommandSpec::new("OBJECT ENCODING key", 3, encoding)
            .summary("Returns the encoding of a value."),
        CommandSpec::new("OBJECT IDLETIME key", 3, |cx, args| {
            reply_metric(cx, args.next_key()?, idle_time)
        })
        .summary("Returns the seconds since a key was last used."),
        CommandSpec::new("OBJECT REFCOUNT key", 3, |cx, args| {
            reply_metric(cx, args.next_key()?, |_, _| Ok(1))
        })
        .summary("Counts the references to a value: 1, since no value is shared."),
        CommandSpec::new("OBJECT FREQ key", 3, |cx, args| {
            reply_metric(cx, args.next_key()?, get_frequency)
        })
        .summary("Returns a key's logarithmic access counter, under an LFU policy."),
    ];
    let memory = [CommandSpec::new("MEMORY USAGE key [SAMPLES count]", -3, usage)
        .summary("Returns the bytes of memory that a key and its value take.")];
    let inspects_key = |spec: CommandSpec| spec.flags(READONLY).inspects(KeySpec::SECOND);
    vec![
        CommandSpec::container("OBJECT")
            .subcommands(object.map(inspects_key))
            .summary("Inspects a key."),
        CommandSpec::container("MEMORY")
            .subcommands(memory.map(inspects_key))
            .with_categories(&[])
            .summary("Reports on the use of memory."),
    ]
}

const SWITCH_NOTE: &str = "Please note that when switching between policies at runtime LRU and LFU \
    data will take some time to adjust.";

fn idle_time(store: &Store, entry: &Entry) -> Result<usize> {
    if store.is_lfu_enabled() {
        let cause = "An LFU maxmemory policy is selected, idle time not tracked";
        return Err(format!("ERR {cause}. {SWITCH_NOTE}").into());
    }
    Ok(store.get_idle_seconds(entry) as usize)
}

fn get_frequency(store: &Store, entry: &Entry) -> Result<usize> {
    if !store.is_lfu_enabled() {
        let cause = "An LFU maxmemory policy is not selected, access frequency not tracked";
        return Err(format!("ERR {cause}. {SWITCH_NOTE}").into());
    }
    Ok(store.get_frequency(entry).into())
}

/// Replies with `metric` of the key, or nil if the key is missing.
fn reply_metric(
    cx: &mut Context,
    name: &[u8],
    metric: fn(&Store, &Entry) -> Result<usize>,
) -> Result {
    match cx.store.inspect_key(name).is_some().then(|| cx.store.peek_key(name)).flatten() {
        Some(entry) => cx.reply.count(metric(cx.store, entry)?),
        None => cx.reply.nil(),
    }
    Ok(())
}

/// Short strings have one encoding, but are reported under the names that Redis would use.
fn encoding(cx: &mut Context, args: &mut Args) -> Result {
    const MAX_EMBSTR_BYTES: usize = 44;
    cx.reply.bulk_or_nil(cx.store.inspect_key(args.next_key()?).map(
        |entry| match entry.string() {
            Ok(text) if parse_integer(text).is_some() => "int",
            Ok(text) if text.len() <= MAX_EMBSTR_BYTES => "embstr",
            _ => entry.value().map_or("raw", Value::encoding),
        },
    ));
    Ok(())
}

fn usage(cx: &mut Context, args: &mut Args) -> Result {
    let name = args.next_key()?;
    // The size is exact, so `SAMPLES` is validated and ignored.
    while !args.is_empty() {
        if !args.accept_keyword("SAMPLES") || args.next_integer()? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    reply_metric(cx, name, |_, entry| {
        let value_bytes = entry.value().map_or(0, Value::heap_bytes);
        Ok(size_of::<Entry>() + entry.allocated_bytes() + value_bytes)
    })
}
