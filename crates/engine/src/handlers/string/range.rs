//! Commands on substrings.

use std::ops::Range;

use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("STRLEN key", 2, strlen)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Counts the bytes of a string."),
        CommandSpec::new("GETRANGE key start end", 4, getrange)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns part of a string."),
        CommandSpec::new("SUBSTR key start end", 4, getrange)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns part of a string, as GETRANGE does."),
        CommandSpec::new("APPEND key value", 3, append)
            .flags(WRITE | DENYOOM | FAST)
            .writes(KeySpec::FIRST)
            .summary("Adds to the end of a string, and returns its length."),
        CommandSpec::new("SETRANGE key offset value", 4, setrange)
            .flags(WRITE | DENYOOM)
            .writes(KeySpec::FIRST)
            .summary("Overwrites part of a string, and returns its length."),
    ]
}

/// Like [`resolve_index_range`], except that an `end` before the first byte is clamped to 0.
pub fn clamped_range(start: i64, end: i64, len: usize) -> Range<usize> {
    resolve_index_range(start, end.max(-(len as i64)), len)
}

/// Like [`clamped_range`], except that negative indexes in the wrong order select nothing.
pub fn substring_range(start: i64, end: i64, len: usize) -> Range<usize> {
    if end < start && start < 0 { 0..0 } else { clamped_range(start, end, len) }
}

fn strlen(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(cx.store.get_string(args.next_key()?)?.map_or(0, <[u8]>::len));
    Ok(())
}

fn getrange(cx: &mut Context, args: &mut Args) -> Result {
    let (name, start, end) = (args.next_key()?, args.next_integer()?, args.next_integer()?);
    let text = cx.store.get_string(name)?.unwrap_or_default();
    cx.reply.bulk(&text[substring_range(start, end, text.len())]);
    Ok(())
}

fn append(cx: &mut Context, args: &mut Args) -> Result {
    let (mut key, value) = (cx.store.open_key(args.next_key()?), args.next_bytes()?);
    cx.reply.count(key.write_string(key.string_len()?, value)?);
    key.notify(Events::STRING, "append");
    Ok(())
}

fn setrange(cx: &mut Context, args: &mut Args) -> Result {
    let (name, offset, value) = (args.next_key()?, args.next_integer()?, args.next_bytes()?);
    let offset = usize::try_from(offset).or(Err(Error::new("ERR offset is out of range")))?;
    let mut key = cx.store.open_key(name);
    if !value.is_empty() {
        key.write_string(offset, value)?;
        key.notify(Events::STRING, "setrange");
    }
    cx.reply.count(key.string_len()?);
    Ok(())
}
