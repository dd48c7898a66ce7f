//! The predicates of `TX.ASSERT`.

use std::cmp::Ordering;

use latchdb_resp::{Token, parse_integer};

use crate::command::parse_float;
use crate::error::{Error, Result, format_argument};

/// The view of a reply that assertions test. It is identical in RESP2 and RESP3.
#[derive(Clone, Copy)]
pub enum ReplyValue<'a> {
    Nil,
    /// A string, or a number in decimal.
    Text(&'a [u8]),
    Aggregate,
}

impl<'a> ReplyValue<'a> {
    pub fn parse(reply: &'a [u8]) -> Self {
        let Ok(Some((token, rest))) = Token::parse(reply) else { return Self::Aggregate };
        match token {
            Token::Nil | Token::NilArray | Token::Null => Self::Nil,
            Token::Array(_) | Token::Set(_) | Token::Push(_) | Token::Map { .. } => Self::Aggregate,
            Token::Bulk(text) | Token::Verbatim { text, .. } => Self::Text(text),
            Token::Boolean(value) => Self::Text(if value { b"1" } else { b"0" }),
            _ => Self::Text(&reply[1..reply.len() - rest.len() - 2]),
        }
    }
}

impl std::fmt::Display for ReplyValue<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Text(text) => write!(f, "'{}'", format_argument(text)),
            Self::Aggregate => f.write_str("an array"),
        }
    }
}

pub enum Assertion<'a> {
    Nil,
    NotNil,
    Equal(&'a [u8]),
    NotEqual(&'a [u8]),
    Compare { symbol: &'static str, predicate: fn(Ordering) -> bool, bound: &'a [u8] },
}

impl<'a> Assertion<'a> {
    /// Splits a `TX.ASSERT` request into its assertion and the `argv` of the wrapped command.
    #[inline(always)]
    pub fn parse<'w>(argv: &'w [&'a [u8]]) -> Result<(Self, &'w [&'a [u8]])> {
        let [_, operator, bound, inner_argv @ ..] = argv else { return Err(Error::SYNTAX) };
        let compare = |symbol, predicate| Self::Compare { symbol, predicate, bound };
        // Matched in place: the copy that `Keyword` makes is measurable on this path.
        let assertion = match *operator {
            [b'E' | b'e', b'Q' | b'q'] => Self::Equal(bound),
            [b'N' | b'n', b'E' | b'e'] => Self::NotEqual(bound),
            [b'L' | b'l', b'T' | b't'] => compare("<", Ordering::is_lt),
            [b'L' | b'l', b'E' | b'e'] => compare("<=", Ordering::is_le),
            [b'G' | b'g', b'T' | b't'] => compare(">", Ordering::is_gt),
            [b'G' | b'g', b'E' | b'e'] => compare(">=", Ordering::is_ge),
            _ if operator.eq_ignore_ascii_case(b"NIL") => return Ok((Self::Nil, &argv[2..])),
            _ if operator.eq_ignore_ascii_case(b"NOTNIL") => return Ok((Self::NotNil, &argv[2..])),
            _ => {
                return Err(Error::new(
                    "ERR the test must be EQ, NE, LT, LE, GT, GE, NIL or NOTNIL",
                ));
            }
        };
        if inner_argv.is_empty() {
            return Err(Error::new("ERR wrong number of arguments for 'tx.assert' command"));
        }
        Ok((assertion, inner_argv))
    }

    pub fn is_satisfied_by(&self, reply: ReplyValue) -> bool {
        match (self, reply) {
            (Self::Nil | Self::NotEqual(_), ReplyValue::Nil) => true,
            (Self::NotNil, ReplyValue::Text(_) | ReplyValue::Aggregate) => true,
            (Self::Equal(value), ReplyValue::Text(text)) => text == *value,
            (Self::NotEqual(value), ReplyValue::Text(text)) => text != *value,
            (Self::Compare { predicate, bound, .. }, ReplyValue::Text(text)) => {
                compare_numbers(text, bound).is_some_and(predicate)
            }
            _ => false,
        }
    }
}

impl std::fmt::Display for Assertion<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::NotNil => f.write_str("a non-nil value"),
            Self::Equal(value) => write!(f, "'{}'", format_argument(value)),
            Self::NotEqual(value) => {
                write!(f, "a single value other than '{}'", format_argument(value))
            }
            Self::Compare { symbol, bound, .. } => {
                write!(f, "a number {symbol} {}", format_argument(bound))
            }
        }
    }
}

/// Returns `None` if either operand is not a number.
fn compare_numbers(left: &[u8], right: &[u8]) -> Option<Ordering> {
    if let (Some(left), Some(right)) = (parse_integer(left), parse_integer(right)) {
        return Some(left.cmp(&right));
    }
    // Above 2^53 distinct integers round to the same double, so the integer breaks ties.
    let parse_number = |text| match parse_integer(text) {
        Some(integer) => Some((integer as f64, i128::from(integer))),
        None => parse_float(text).map(|float| (float, float as i128)),
    };
    parse_number(left)?.partial_cmp(&parse_number(right)?)
}
