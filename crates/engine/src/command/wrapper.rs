//! Commands that run other commands, such as `TX.ASSERT` and `TX.EXEC`.

use latchdb_resp::parse_integer;

use super::Flags;
use crate::error::{Error, Result, format_argument};

/// The `argv` of each command that a wrapper runs. Each is a non-empty part of the wrapper's `argv`.
#[derive(Clone, Copy)]
pub enum InnerCommands<'a> {
    /// One command, or none if the slice is empty.
    Single(&'a [&'a [u8]]),
    /// Any number of commands, each preceded by its argument count.
    Counted(&'a [&'a [u8]]),
}

/// What a wrapper's request runs.
pub struct Wrapped<'a> {
    pub commands: InnerCommands<'a>,
    /// The flags that the wrapper's own options add.
    pub added_flags: Flags,
    /// The flags of the commands that the wrapper does not inherit.
    pub contained_flags: Flags,
}

impl<'a> Iterator for InnerCommands<'a> {
    type Item = Result<&'a [&'a [u8]]>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Single(argv) => (!argv.is_empty()).then(|| Ok(std::mem::take(argv))),
            Self::Counted(rest) => {
                let text = *rest.split_off_first()?;
                let argc = parse_integer(text).and_then(|argc| usize::try_from(argc).ok());
                let argv = argc.filter(|&argc| argc > 0).and_then(|argc| rest.split_off(..argc));
                Some(argv.ok_or_else(|| invalid_argc_error(text, std::mem::take(rest).len())))
            }
        }
    }
}

#[cold]
fn invalid_argc_error(argc: &[u8], remaining_count: usize) -> Error {
    let argc = format_argument(argc);
    format!("ERR argc is '{argc}', expected 1 to the {remaining_count} arguments that follow it")
        .into()
}
