//! A command's arguments, consumed from left to right.

use std::ops::Deref;

use latchdb_resp::parse_integer;
use latchdb_store::{Clock, Timestamp};

use super::{Call, CommandSpec};
use crate::error::{Error, Result};

pub struct Args<'a> {
    call: Call<'a>,
    rest: &'a [&'a [u8]],
}

/// An argument in upper case, to match against option names.
pub struct Keyword {
    buffer: [u8; 24],
    len: usize,
}

impl Keyword {
    /// An argument that is too long to be an option name becomes the empty keyword.
    #[inline]
    pub fn new(argument: &[u8]) -> Self {
        let mut buffer = [0; _];
        let len = if argument.len() <= buffer.len() { argument.len() } else { 0 };
        buffer
            .iter_mut()
            .zip(argument)
            .for_each(|(output, byte)| *output = byte.to_ascii_uppercase());
        Self { buffer, len }
    }
}

impl Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(call: Call<'a>) -> Self {
        Self { call, rest: &call.argv[call.command.name_argc..] }
    }

    /// The complete request, including the arguments that have been consumed.
    pub fn call(&self) -> Call<'a> {
        self.call
    }

    pub fn command(&self) -> &'static CommandSpec {
        self.call.command
    }

    /// The number of remaining arguments.
    #[inline]
    pub fn len(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.rest.first().copied()
    }

    #[inline]
    pub fn next_optional(&mut self) -> Option<&'a [u8]> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    pub fn next_bytes(&mut self) -> Result<&'a [u8]> {
        match self.next_optional() {
            Some(argument) => Ok(argument),
            None => Err(Error::SYNTAX),
        }
    }

    #[inline]
    pub fn next_key(&mut self) -> Result<&'a [u8]> {
        self.next_bytes()
    }

    #[inline]
    pub fn next_integer(&mut self) -> Result<i64> {
        parse_integer_argument(self.next_bytes()?)
    }

    /// An integer whose negation must not overflow, because its sign selects a direction.
    pub fn next_negatable_integer(&mut self) -> Result<i64> {
        match self.next_integer()? {
            i64::MIN => {
                Err(format!("ERR value is out of range, value must between -{0} and {0}", i64::MAX)
                    .into())
            }
            number => Ok(number),
        }
    }

    /// An integer of at least `min`. Any other argument returns `error`.
    pub fn next_at_least(&mut self, min: usize, error: Error) -> Result<usize> {
        let number =
            parse_integer(self.next_bytes()?).and_then(|number| usize::try_from(number).ok());
        number.filter(|&number| number >= min).ok_or(error)
    }

    /// The next argument as an option name.
    #[inline]
    pub fn next_keyword(&mut self) -> Option<Keyword> {
        self.next_optional().map(Keyword::new)
    }

    /// Consumes the next argument if it equals `keyword`, ignoring case.
    pub fn accept_keyword(&mut self, keyword: &str) -> bool {
        self.peek().is_some_and(|argument| argument.eq_ignore_ascii_case(keyword.as_bytes()))
            && self.next_optional().is_some()
    }

    pub fn take(&mut self, count: usize) -> Option<&'a [&'a [u8]]> {
        self.rest.split_off(..count)
    }

    #[inline]
    pub fn take_rest(&mut self) -> &'a [&'a [u8]] {
        std::mem::take(&mut self.rest)
    }

    /// The remaining arguments as pairs. An odd count is an arity error.
    #[inline]
    pub fn take_pairs(&mut self) -> Result<&'a [[&'a [u8]; 2]]> {
        match self.take_rest().as_chunks() {
            (pairs, []) => Ok(pairs),
            _ => Err(self.command().arity_error()),
        }
    }

    /// Returns a syntax error if any argument remains.
    pub fn expect_end(&self) -> Result {
        if self.is_empty() { Ok(()) } else { Err(Error::SYNTAX) }
    }
}

#[inline]
pub fn parse_integer_argument(text: &[u8]) -> Result<i64> {
    match parse_integer(text) {
        Some(number) => Ok(number),
        None => Err(Error::NOT_INTEGER),
    }
}

/// Parses a double. Rejects NaN, overflow and underflow; a literal infinity is valid.
pub fn parse_float(text: &[u8]) -> Option<f64> {
    if let Some(integer) = parse_integer(text) {
        return Some(integer as f64);
    }
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let mut mantissa = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    let out_of_range =
        (number == 0.0 || number.is_infinite()) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    (!number.is_nan() && !out_of_range).then_some(number)
}

/// The subrange of `0..len` from `start` to `stop` inclusive, where -1 is the last index.
pub fn resolve_index_range(start: i64, stop: i64, len: usize) -> std::ops::Range<usize> {
    let len = len as i64;
    let to_absolute = |index: i64| if index < 0 { index + len } else { index };
    let start = to_absolute(start).clamp(0, len);
    start as usize..to_absolute(stop).saturating_add(1).clamp(start, len) as usize
}

/// Converts a blocking command's timeout to a deadline. A `timeout_ms` of 0 means no timeout.
pub fn timeout_to_deadline(clock: &Clock, timeout_ms: i64) -> Result<Timestamp> {
    match timeout_ms {
        ..0 => Err(Error::new("ERR timeout is negative")),
        0 => Ok(Timestamp::NEVER),
        _ => clock.timestamp_after_ms(timeout_ms).ok_or(Error::new("ERR timeout is out of range")),
    }
}
