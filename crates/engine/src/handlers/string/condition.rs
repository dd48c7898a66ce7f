//! Conditions on a key's current value, and conditional deletes.

use latchdb_store::Key;
use xxhash_rust::xxh3::xxh3_64;

use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("DELEX key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]", -2, delex)
            .flags(WRITE | FAST)
            .writes(KeySpec::FIRST)
            .summary("Deletes a key if its value meets a condition."),
        CommandSpec::new("DELIFEQ key value", 3, delifeq)
            .flags(WRITE | FAST)
            .updates(KeySpec::FIRST)
            .summary("Deletes a string if it has the given value."),
        CommandSpec::new("DIGEST key", 2, digest)
            .flags(READONLY | FAST)
            .reads(KeySpec::FIRST)
            .summary("Returns a string's XXH3 hash, for IFDEQ and IFDNE."),
    ]
}

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Missing,
    Exists,
    Equal(&'a [u8]),
    NotEqual(&'a [u8]),
    DigestEqual(&'a [u8]),
    DigestNotEqual(&'a [u8]),
}

impl<'a> Condition<'a> {
    /// Builds the comparison that `option` names.
    #[inline]
    pub fn from_comparison(option: &[u8], operand: &'a [u8]) -> Option<Self> {
        match option {
            b"IFEQ" => Some(Self::Equal(operand)),
            b"IFNE" => Some(Self::NotEqual(operand)),
            b"IFDEQ" => Some(Self::DigestEqual(operand)),
            b"IFDNE" => Some(Self::DigestNotEqual(operand)),
            _ => None,
        }
    }

    /// A missing key is unequal to every value.
    #[inline]
    pub fn evaluate(self, key: &Key) -> Result<bool> {
        Ok(match self {
            Self::Missing => !key.exists(),
            Self::Exists => key.exists(),
            Self::Equal(value) => key.string()? == Some(value),
            Self::NotEqual(value) => key.string()? != Some(value),
            Self::DigestEqual(digest) => has_digest(key, digest)?,
            Self::DigestNotEqual(digest) => !has_digest(key, digest)?,
        })
    }
}

fn compute_digest(text: &[u8]) -> [u8; 16] {
    let hash = xxh3_64(text);
    std::array::from_fn(|index| b"0123456789abcdef"[(hash >> (60 - 4 * index)) as usize & 0xf])
}

fn has_digest(key: &Key, expected: &[u8]) -> Result<bool> {
    let Some(digest) = key.string()?.map(compute_digest) else { return Ok(false) };
    if expected.len() != digest.len() {
        return Err(Error::new("ERR must be exactly 16 hexadecimal characters"));
    }
    Ok(digest.eq_ignore_ascii_case(expected))
}

fn digest(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.bulk_or_nil(cx.store.get_string(args.next_key()?)?.map(compute_digest));
    Ok(())
}

fn delex(cx: &mut Context, args: &mut Args) -> Result {
    const NOT_STRING: Error =
        Error::new("ERR Key should be of string type if conditions are specified");
    const UNKNOWN: Error = Error::new("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");

    let name = args.next_key()?;
    let comparison = match args.take_rest() {
        [] => None,
        [option, operand] => Some((Keyword::new(option), operand)),
        _ => return Err(args.command().arity_error()),
    };
    let mut key = cx.store.open_key(name);
    let is_met = match comparison {
        Some((option, operand)) if key.exists() => {
            key.string().map_err(|_| NOT_STRING)?;
            Condition::from_comparison(&option, operand).ok_or(UNKNOWN)?.evaluate(&key)?
        }
        _ => true,
    };
    cx.reply.flag(is_met && key.delete());
    Ok(())
}

fn delifeq(cx: &mut Context, args: &mut Args) -> Result {
    let mut key = cx.store.open_key(args.next_key()?);
    cx.reply.flag(Condition::Equal(args.next_bytes()?).evaluate(&key)? && key.delete());
    Ok(())
}
