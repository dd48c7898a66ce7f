//! The arguments that `LMPOP`, `ZMPOP` and their blocking forms share.

use crate::handlers::prelude::*;

/// `numkeys key [key ...] end [COUNT count]`
pub struct MultiPop<'a, End> {
    pub keys: &'a [&'a [u8]],
    pub end: End,
    pub count: usize,
}

impl<'a, End> MultiPop<'a, End> {
    /// `parse_end` parses the keyword that selects the end to pop from.
    pub fn parse(
        args: &mut Args<'a>,
        parse_end: impl FnOnce(&mut Args) -> Result<End>,
    ) -> Result<Self> {
        let key_count =
            args.next_at_least(1, Error::new("ERR numkeys should be greater than 0"))?;
        let keys = args.take(key_count).ok_or(Error::SYNTAX)?;
        let end = parse_end(args)?;
        let count = if args.accept_keyword("COUNT") {
            args.next_at_least(1, Error::new("ERR count should be greater than 0"))?
        } else {
            1
        };
        args.expect_end()?;
        Ok(Self { keys, end, count })
    }
}
