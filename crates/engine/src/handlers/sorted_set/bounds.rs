//! Range bounds by rank, score or member. Each resolves to a range of ranks.

use std::ops::Range;

use latchdb_collections::{Order, SortedSet};

use crate::command::{parse_integer_argument, resolve_index_range};
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    /// Lexicographic order of members, which is meaningful only if all scores are equal.
    Lex,
}

pub enum Bounds<'a> {
    Ranks { start: i64, stop: i64, order: Order },
    Scores { min: Boundary<f64>, max: Boundary<f64> },
    Members { min: Boundary<&'a [u8]>, max: Boundary<&'a [u8]> },
}

/// A position between two adjacent members of a sorted set.
#[derive(Clone, Copy)]
pub enum Boundary<T> {
    Start,
    Before(T),
    After(T),
    End,
}

#[derive(Clone, Copy)]
enum Side {
    Min,
    Max,
}

impl<'a> Bounds<'a> {
    /// `from` is the bound that comes first in `order`.
    pub fn parse(by: By, order: Order, from: &'a [u8], to: &'a [u8]) -> Result<Self> {
        let (min, max) = if order == Order::Ascending { (from, to) } else { (to, from) };
        Ok(match by {
            By::Rank => Self::Ranks {
                start: parse_integer_argument(from)?,
                stop: parse_integer_argument(to)?,
                order,
            },
            By::Score => Self::Scores {
                min: parse_score_bound(min, Side::Min)?,
                max: parse_score_bound(max, Side::Max)?,
            },
            By::Lex => Self::Members {
                min: parse_member_bound(min, Side::Min)?,
                max: parse_member_bound(max, Side::Max)?,
            },
        })
    }

    /// The ranks of the members that lie within the bounds.
    pub fn resolve_ranks(&self, set: &SortedSet) -> Range<usize> {
        let (start, end) = match *self {
            Self::Ranks { start, stop, order } => {
                return slice_ranks(
                    0..set.len(),
                    order,
                    resolve_index_range(start, stop, set.len()),
                );
            }
            Self::Scores { min, max } => [min, max]
                .map(|boundary| set.partition_point(|scored| boundary.is_after(scored.score)))
                .into(),
            Self::Members { min, max } => [min, max]
                .map(|boundary| set.partition_point(|scored| boundary.is_after(scored.member)))
                .into(),
        };
        start..usize::max(start, end)
    }
}

/// Returns the ranks at `positions` within `ranks`, counting in `order`.
pub fn slice_ranks(ranks: Range<usize>, order: Order, positions: Range<usize>) -> Range<usize> {
    let (start, end) = (positions.start.min(ranks.len()), positions.end.min(ranks.len()));
    match order {
        Order::Ascending => ranks.start + start..ranks.start + end,
        Order::Descending => ranks.end - end..ranks.end - start,
    }
}

impl<T: PartialOrd + Copy> Boundary<T> {
    fn new(value: T, side: Side, inclusive: bool) -> Self {
        match (side, inclusive) {
            (Side::Min, true) | (Side::Max, false) => Self::Before(value),
            (Side::Min, false) | (Side::Max, true) => Self::After(value),
        }
    }

    fn is_after(&self, value: T) -> bool {
        match *self {
            Self::Start => false,
            Self::Before(bound) => value < bound,
            Self::After(bound) => value <= bound,
            Self::End => true,
        }
    }
}

/// Parses `1.5`, or `(1.5` for an exclusive bound. Redis is more lenient here than with a score: a
/// bound may overflow to infinity, start with spaces, or be empty, which is 0.
fn parse_score_bound(text: &[u8], side: Side) -> Result<Boundary<f64>> {
    let exclusive = text.strip_prefix(b"(");
    let score = match exclusive.unwrap_or(text) {
        b"" => Some(0.0),
        number => str::from_utf8(number.trim_ascii_start()).ok().and_then(|text| text.parse().ok()),
    };
    let score = score.filter(|score: &f64| !score.is_nan());
    let score = score.ok_or(Error::new("ERR min or max is not a float"))?;
    Ok(Boundary::new(score, side, exclusive.is_none()))
}

/// Parses `[a` (inclusive), `(a` (exclusive), or `-` and `+` for the two ends.
fn parse_member_bound(text: &[u8], side: Side) -> Result<Boundary<&[u8]>> {
    match text {
        b"-" => Ok(Boundary::Start),
        b"+" => Ok(Boundary::End),
        [b'[', member @ ..] => Ok(Boundary::new(member, side, true)),
        [b'(', member @ ..] => Ok(Boundary::new(member, side, false)),
        _ => Err(Error::new("ERR min or max not valid string range item")),
    }
}
