//! The commands for Lua scripts and function libraries.

mod eval;
mod function;

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    eval::commands().into_iter().chain(function::commands()).collect()
}

/// The specification of a command that runs a script which may write.
fn create_write_spec(usage: &'static str, handler: Handler) -> CommandSpec {
    CommandSpec::new(usage, -3, handler)
        .flags(NOSCRIPT | BULK_WRITE)
        .updates(KeySpec::from_numkeys_at(2))
}

fn create_read_only_spec(usage: &'static str, handler: Handler) -> CommandSpec {
    CommandSpec::new(usage, -3, handler)
        .flags(NOSCRIPT | READONLY)
        .reads(KeySpec::from_numkeys_at(2))
}

/// The specification of `SCRIPT KILL` or `FUNCTION KILL`.
fn create_kill_spec(usage: &'static str) -> CommandSpec {
    CommandSpec::new(usage, 2, |_, _| Err(Error::new("NOTBUSY No scripts in execution right now.")))
        .flags(NOSCRIPT | KILLS_SCRIPT)
        .summary("Stops the running script or function, and rolls back its writes.")
}

/// Consumes an optional `ASYNC` or `SYNC`. Returns whether no argument remains.
fn consume_flush_mode(args: &mut Args) -> bool {
    _ = args.accept_keyword("ASYNC") || args.accept_keyword("SYNC");
    args.is_empty()
}

/// Splits `arguments` into a script's keys and its other arguments.
#[inline]
fn split_keys<'a>(key_count: i64, arguments: &'a [&'a [u8]]) -> Result<[&'a [&'a [u8]]; 2]> {
    match usize::try_from(key_count).map(|count| arguments.split_at_checked(count)) {
        Ok(Some(parts)) => Ok(parts.into()),
        Ok(None) => Err(Error::new("ERR Number of keys can't be greater than number of args")),
        Err(_) => Err(Error::new("ERR Number of keys can't be negative")),
    }
}
