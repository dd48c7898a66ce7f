//! Strings as integer counters.

use latchdb_store::transactions::Counter;

use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    [
        CommandSpec::new("INCR key", 2, |cx, args| add(cx, args.next_key()?, 1))
            .summary("Adds 1 to an integer."),
        CommandSpec::new("DECR key", 2, |cx, args| add(cx, args.next_key()?, -1))
            .summary("Subtracts 1 from an integer."),
        CommandSpec::new("INCRBY key increment", 3, |cx, args| {
            add(cx, args.next_key()?, args.next_integer()?)
        })
        .summary("Adds to an integer."),
        CommandSpec::new("DECRBY key decrement", 3, decrby).summary("Subtracts from an integer."),
    ]
    .map(|spec| {
        spec.flags(WRITE | DENYOOM | FAST | RESPECTS_RESERVATIONS | INCREMENTS)
            .updates(KeySpec::FIRST)
    })
    .into()
}

fn decrby(cx: &mut Context, args: &mut Args) -> Result {
    let (name, decrement) = (args.next_key()?, args.next_integer()?);
    add(cx, name, decrement.checked_neg().ok_or(Error::new("ERR decrement would overflow"))?)
}

fn add(cx: &mut Context, key: &[u8], increment: i64) -> Result {
    let sum = cx.store.increment_counter(Counter { key, field: None }, increment)?;
    cx.reply.integer(sum);
    Ok(())
}
