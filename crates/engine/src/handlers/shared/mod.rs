//! Parsing and reply helpers that several command families use.

pub mod members;
pub mod multi_pop;
pub mod sample;

use latchdb_store::Clock;

use super::float::Extended;
use super::prelude::*;
use crate::error::format_argument;

/// The error for a subcommand with more arguments than any of its forms accepts.
pub fn too_many_arguments(args: &Args) -> Error {
    let argv = args.call().argv;
    let (parent, name) = (format_argument(argv[0]).to_ascii_uppercase(), format_argument(argv[1]));
    format!("ERR unknown subcommand or wrong number of arguments for '{name}'. Try {parent} HELP.")
        .into()
}

/// Yields the names of the flags that are set.
pub fn filter_enabled<T>(flags: impl IntoIterator<Item = (T, bool)>) -> impl Iterator<Item = T> {
    flags.into_iter().filter_map(|(name, is_set)| is_set.then_some(name))
}

/// Parses a timeout in fractional seconds, where 0 means no timeout, and returns its deadline.
pub fn parse_timeout_seconds(clock: &Clock, text: &[u8]) -> Result<Timestamp> {
    let seconds =
        Extended::parse(text).ok_or(Error::new("ERR timeout is not a float or out of range"))?;
    timeout_to_deadline(clock, seconds.to_thousandths())
}
