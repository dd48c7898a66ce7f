//! Commands on entire databases.

use latchdb_collections::Keyed;
use latchdb_store::{DATABASE_COUNT, glob};

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("DBSIZE", 1, dbsize)
            .flags(READONLY | FAST)
            .summary("Counts the keys of this database."),
        CommandSpec::new("KEYS pattern", 2, keys)
            .flags(READONLY | DANGEROUS)
            .summary("Returns every key that matches a pattern."),
        CommandSpec::new("RANDOMKEY", 1, randomkey)
            .flags(READONLY)
            .summary("Returns a random key."),
        CommandSpec::new("FLUSHDB [ASYNC|SYNC]", -1, |cx, args| {
            flush(cx, args, [cx.store.selected_db()])
        })
        .flags(WRITE | DANGEROUS)
        .summary("Deletes every key of this database."),
        CommandSpec::new("FLUSHALL [ASYNC|SYNC]", -1, |cx, args| {
            flush(cx, args, 0..DATABASE_COUNT)
        })
        .flags(WRITE | DANGEROUS)
        .summary("Deletes every key of every database."),
        CommandSpec::new("SWAPDB index1 index2", 3, swapdb)
            .flags(WRITE | FAST | DANGEROUS)
            .summary("Exchanges the contents of two databases."),
    ]
}

pub fn connection_commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("SELECT index", 2, select)
            .flags(FAST | ALLOW_IMPORT)
            .summary("Chooses the database for this connection's commands."),
    ]
}

/// Parses and validates a database index.
pub fn parse_index(text: &[u8]) -> Result<usize> {
    validate_index(parse_i32(text)?)
}

fn parse_i32(text: &[u8]) -> Result<i32> {
    const TOO_LARGE: Error =
        Error::new("ERR value is out of range, value must between -2147483648 and 2147483647");
    parse_integer_argument(text)?.try_into().map_err(|_| TOO_LARGE)
}

fn validate_index(index: i32) -> Result<usize> {
    let index = usize::try_from(index).ok().filter(|&index| index < DATABASE_COUNT);
    index.ok_or(Error::new("ERR DB index is out of range"))
}

fn select(cx: &mut Context, args: &mut Args) -> Result {
    cx.select_db(parse_index(args.next_bytes()?)?);
    cx.reply.ok();
    Ok(())
}

fn dbsize(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.count(cx.store.entries(cx.store.selected_db()).len());
    Ok(())
}

fn keys(cx: &mut Context, args: &mut Args) -> Result {
    let pattern = glob::validate_pattern(args.next_bytes()?)?;
    let live =
        cx.store.entries(cx.store.selected_db()).iter().filter(|entry| cx.store.is_live(entry));
    let names: Vec<_> = live.map(Keyed::key).filter(|name| glob::matches(pattern, name)).collect();
    cx.reply.bulks(names.len(), names);
    Ok(())
}

fn randomkey(cx: &mut Context, _: &mut Args) -> Result {
    const MAX_SAMPLES: usize = 100;
    let mut rng = cx.store.rng.fork();
    let entries = cx.store.entries(cx.store.selected_db());
    let samples = std::iter::from_fn(|| entries.random(&mut rng)).take(MAX_SAMPLES);
    // If nearly every key has expired, sampling may miss the live ones, so fall back to a full scan.
    let entry = samples.chain(entries.iter()).find(|entry| cx.store.is_live(entry));
    cx.reply.bulk_or_nil(entry.map(Keyed::key));
    Ok(())
}

fn flush(cx: &mut Context, args: &mut Args, databases: impl IntoIterator<Item = usize>) -> Result {
    // Both modes remove the keys immediately and free their memory in the background.
    if !args.accept_keyword("ASYNC") {
        args.accept_keyword("SYNC");
    }
    args.expect_end()?;
    databases.into_iter().for_each(|db| cx.store.flush_db(db));
    cx.reply.ok();
    Ok(())
}

fn swapdb(cx: &mut Context, args: &mut Args) -> Result {
    let first = parse_i32(args.next_bytes()?).or(Err(Error::new("ERR invalid first DB index")))?;
    let second =
        parse_i32(args.next_bytes()?).or(Err(Error::new("ERR invalid second DB index")))?;
    cx.store.swap_dbs(validate_index(first)?, validate_index(second)?);
    cx.reply.ok();
    Ok(())
}
