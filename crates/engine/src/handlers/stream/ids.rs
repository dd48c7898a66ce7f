//! Parsing stream ids: `ms-sequence`, or just `ms`.

use std::ops::RangeInclusive;

use latchdb_collections::stream::Id;

use crate::error::{Error, Result};

const INVALID: Error = Error::new("ERR Invalid stream ID specified as stream command argument");
const MAX_ID_BYTES: usize = 127;

/// The id argument of `XADD`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewId {
    /// `*`
    Automatic,
    /// `ms-*`
    AutomaticSequence(u64),
    Explicit(Id),
}

impl NewId {
    pub fn parse(text: &[u8]) -> Result<Self> {
        match text {
            b"*" => Ok(Self::Automatic),
            [ms @ .., b'-', b'*'] => parse_number(ms).map(Self::AutomaticSequence),
            _ => parse_id(text).map(Self::Explicit),
        }
    }

    /// Resolves the id of the entry that follows `last`.
    pub fn resolve(self, last: Id, now_unix_ms: i64) -> Result<Id> {
        let next = last.next().ok_or(Error::new(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        let id = match self {
            Self::Automatic => next.max(Id { ms: now_unix_ms.max(0) as u64, sequence: 0 }),
            Self::AutomaticSequence(ms) if ms == next.ms => next,
            Self::AutomaticSequence(ms) => Id { ms, sequence: 0 },
            Self::Explicit(id) => id,
        };
        (id > last).then_some(id).ok_or(Error::new(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        ))
    }
}

pub fn parse_id(text: &[u8]) -> Result<Id> {
    parse_with_default_sequence(text, 0)
}

pub fn parse_ids(arguments: &[&[u8]]) -> Result<Vec<Id>> {
    arguments.iter().map(|argument| parse_id(argument)).collect()
}

/// Parses an id, or `-` or `+` for the minimum or maximum.
pub fn parse_id_or_extreme(text: &[u8], default_sequence: u64) -> Result<Id> {
    match text {
        b"-" => Ok(Id::ZERO),
        b"+" => Ok(Id::MAX),
        _ => parse_with_default_sequence(text, default_sequence),
    }
}

/// Parses the lower bound of a range. A leading `(` makes it exclusive.
pub fn parse_start(text: &[u8]) -> Result<Id> {
    let Some(text) = text.strip_prefix(b"(") else { return parse_id_or_extreme(text, 0) };
    parse_id(text)?.next().ok_or(Error::new("ERR invalid start ID for the interval"))
}

pub fn parse_range(from: &[u8], to: &[u8]) -> Result<RangeInclusive<Id>> {
    let start = parse_start(from)?;
    let end = match to.strip_prefix(b"(") {
        Some(text) => parse_with_default_sequence(text, u64::MAX)?.previous(),
        None => Some(parse_id_or_extreme(to, u64::MAX)?),
    };
    Ok(start..=end.ok_or(Error::new("ERR invalid end ID for the interval"))?)
}

fn parse_with_default_sequence(text: &[u8], default_sequence: u64) -> Result<Id> {
    if text.len() > MAX_ID_BYTES {
        return Err(INVALID);
    }
    let mut parts = text.splitn(2, |&byte| byte == b'-');
    let ms = parse_number(parts.next().unwrap_or_default())?;
    Ok(Id { ms, sequence: parts.next().map_or(Ok(default_sequence), parse_number)? })
}

/// Redis is more lenient here than with other integers: it allows leading spaces, `+` and zeros.
fn parse_number(text: &[u8]) -> Result<u64> {
    str::from_utf8(text.trim_ascii_start()).ok().and_then(|text| text.parse().ok()).ok_or(INVALID)
}
