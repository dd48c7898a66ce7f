//! Commands on strings.

mod condition;
mod counter;
mod lcs;
mod range;
mod set;

use latchdb_store::Value;

use super::prelude::*;
pub use range::{clamped_range, substring_range};

pub fn commands() -> Vec<CommandSpec> {
    let mut specs = vec![
        CommandSpec::new("GET key", 2, get)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns a string."),
        CommandSpec::new("MGET key [key ...]", -2, mget)
            .flags(READONLY | FAST)
            .reads(KeySpec::ALL)
            .summary("Returns several strings, with nil for each key that holds none."),
        CommandSpec::new("GETDEL key", 2, getdel)
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Returns a string, and deletes it."),
    ];
    specs.extend(set::commands());
    specs.extend(condition::commands());
    specs.extend(counter::commands());
    specs.extend(range::commands());
    specs.extend(lcs::commands());
    specs
}

fn get(cx: &mut Context, args: &mut Args) -> Result {
    reply_string(cx, args.next_key()?)
}

#[inline(always)]
fn reply_string(cx: &mut Context, name: &[u8]) -> Result {
    let entry = cx.store.open_key(name).into_entry();
    match entry.and_then(EntryExt::value) {
        // A script or an assertion parses the reply, which must therefore be contiguous.
        Some(Value::String(text))
            if !cx.is_nested
                && let Some(text) = text.shared() =>
        {
            cx.reply.shared_bulk(text)
        }
        _ => cx.reply.bulk_or_nil(entry.map(EntryExt::string).transpose()?),
    }
    Ok(())
}

fn mget(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.array(args.len());
    for name in args.take_rest() {
        reply_string(cx, name).unwrap_or_else(|_| cx.reply.nil());
    }
    Ok(())
}

fn getdel(cx: &mut Context, args: &mut Args) -> Result {
    let mut key = cx.store.open_key(args.next_key()?);
    cx.reply.bulk_or_nil(key.string()?);
    key.delete();
    Ok(())
}
