//! `TX.ATOMIC` and `TX.ASSERT`.

use super::prelude::*;
use crate::execution::{call_atomic_step, with_call_stats};
use crate::transaction::{Assertion, ReplyValue};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("TX.ATOMIC", 1, tx_atomic)
            .flags(ATOMIC | ATOMIC_SCRIPT | FAST)
            .summary("Makes the enclosing transaction roll back at its first error, or the script if it fails."),
        CommandSpec::new(
            "TX.ASSERT <EQ value|NE value|LT value|LE value|GT value|GE value|NIL|NOTNIL> command [arg [arg ...]]",
            -3,
            tx_assert,
        )
        .flags(ATOMIC)
        .wraps(parse_asserted_command)
        .summary("Runs a command, and rolls the transaction back unless its reply passes a test."),
    ]
}

fn parse_asserted_command<'a>(argv: &'a [&'a [u8]]) -> Result<Wrapped<'a>> {
    let commands = InnerCommands::Single(Assertion::parse(argv)?.1);
    Ok(Wrapped { commands, added_flags: Flags::empty(), contained_flags: Flags::empty() })
}

fn tx_atomic(cx: &mut Context, _: &mut Args) -> Result {
    if !cx.is_nested {
        return Err(Error::new("ERR TX.ATOMIC without MULTI"));
    }
    cx.reply.ok();
    Ok(())
}

fn tx_assert(cx: &mut Context, args: &mut Args) -> Result {
    let (assertion, argv) = Assertion::parse(args.call().argv)?;
    let (inner, start) = (Call::new(argv)?, cx.reply.len());
    let was_nested = std::mem::replace(&mut cx.is_nested, true);
    let result = with_call_stats(cx, inner, |cx| call_atomic_step(cx, inner));
    cx.is_nested = was_nested;
    result?;
    let reply = ReplyValue::parse(&cx.reply.as_bytes()[start..]);
    if assertion.is_satisfied_by(reply) {
        return Ok(());
    }
    let error = format!("ASSERT {} replied {reply}, which is not {assertion}", inner.command.name);
    cx.state.stats.failed_assertions += 1;
    Err(error.into())
}
