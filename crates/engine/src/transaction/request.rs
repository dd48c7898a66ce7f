//! The grammar of `TX.EXEC` and `TX.RESERVE`, for their handlers and for ACL checks.

use latchdb_store::transactions::{Counter, ReservationEntry};

use crate::command::{
    ATOMIC, Call, DENYOOM, Flags, InnerCommands, Keyword, WRITE, Wrapped, parse_integer_argument,
};
use crate::error::{Error, Result, format_argument};

const MAX_ID_BYTES: usize = 1024;
const MAX_ENTRY_COUNT: usize = 10_000;
const MAX_DURATION_MS: i64 = 365 * 24 * 3_600_000;

pub fn validate_id(id: &[u8]) -> Result<&[u8]> {
    match id.len() {
        1..=MAX_ID_BYTES => Ok(id),
        len => Err(format!("ERR the id has {len} bytes, expected 1 to {MAX_ID_BYTES}").into()),
    }
}

pub fn parse_duration_ms(parameter: &str, text: &[u8]) -> Result<u64> {
    match parse_integer_argument(text)? {
        ms @ 1..=MAX_DURATION_MS => Ok(ms as u64),
        ms => Err(format!("ERR {parameter} is {ms}, expected 1 to {MAX_DURATION_MS} ms").into()),
    }
}

/// Consumes `keyword` and its value from the start of `rest`, if they are there.
#[inline]
fn take_option<'a>(rest: &mut &'a [&'a [u8]], keyword: &str) -> Option<&'a [u8]> {
    let [name, value, tail @ ..] = *rest else { return None };
    name.eq_ignore_ascii_case(keyword.as_bytes()).then(|| {
        *rest = tail;
        *value
    })
}

pub struct ExecRequest<'a> {
    pub id: Option<&'a [u8]>,
    pub keep_ms: Option<u64>,
    pub commands: InnerCommands<'a>,
}

impl<'a> ExecRequest<'a> {
    #[inline]
    pub fn parse(argv: &'a [&'a [u8]]) -> Result<Self> {
        let mut rest = &argv[1..];
        let id = take_option(&mut rest, "ID").map(validate_id).transpose()?;
        let keep = id.and_then(|_| take_option(&mut rest, "KEEP"));
        let keep_ms = keep.map(|text| parse_duration_ms("KEEP", text)).transpose()?;
        if rest.is_empty() {
            return Err(Error::new("ERR wrong number of arguments for 'tx.exec' command"));
        }
        Ok(Self { id, keep_ms, commands: InnerCommands::Counted(rest) })
    }

    pub fn find_id(argv: &'a [&'a [u8]]) -> Option<&'a [u8]> {
        take_option(&mut &argv[1..], "ID")
    }

    /// An id is itself a write. An assertion inside does not make an enclosing `MULTI` atomic.
    pub fn to_wrapped(&self) -> Wrapped<'a> {
        let added_flags = if self.id.is_some() { WRITE | DENYOOM } else { Flags::empty() };
        Wrapped { commands: self.commands, added_flags, contained_flags: ATOMIC }
    }
}

/// Identifies a sequence of commands, to detect the reuse of an id. The function is part of the
/// stored format.
pub fn compute_digest(calls: &[Call]) -> u64 {
    let hash = |seed, bytes: &&[u8]| xxhash_rust::xxh3::xxh3_64_with_seed(bytes, seed);
    calls.iter().fold(0, |digest: u64, Call { command, argv }| {
        let digest = hash(digest.wrapping_add(argv.len() as u64), &command.name.as_bytes());
        argv[command.name_argc..].iter().fold(digest, hash)
    })
}

pub struct ReserveRequest<'a> {
    pub id: &'a [u8],
    pub timeout_ms: Option<u64>,
    pub keep_ms: Option<u64>,
    entry_arguments: &'a [&'a [u8]],
}

impl<'a> ReserveRequest<'a> {
    pub fn parse(argv: &'a [&'a [u8]]) -> Result<Self> {
        let (id, mut rest) = (validate_id(argv[1])?, &argv[2..]);
        let (mut timeout_ms, mut keep_ms) = (None, None);
        loop {
            if let Some(text) = take_option(&mut rest, "TIMEOUT") {
                timeout_ms = Some(parse_duration_ms("TIMEOUT", text)?);
            } else if let Some(text) = take_option(&mut rest, "KEEP") {
                keep_ms = Some(parse_duration_ms("KEEP", text)?);
            } else if rest.is_empty() {
                return Err(Error::new("ERR a reservation needs at least one entry"));
            } else {
                return Ok(Self { id, timeout_ms, keep_ms, entry_arguments: rest });
            }
        }
    }

    /// Ends after the first error.
    pub fn iter_entries(&self) -> impl Iterator<Item = Result<ReservationEntry<'a>>> + use<'a> {
        let mut rest = self.entry_arguments;
        (0..).map_while(move |index| {
            let kind = *rest.split_off_first()?;
            let entry = if index < MAX_ENTRY_COUNT {
                parse_entry(kind, &mut rest)
            } else {
                Err(format!("ERR a reservation may have {MAX_ENTRY_COUNT} entries").into())
            };
            Some(entry.inspect_err(|_| rest = &[]))
        })
    }

    /// The keys of the entries that precede any error.
    pub fn find_keys(argv: &'a [&'a [u8]]) -> Vec<&'a [u8]> {
        let entries = Self::parse(argv).into_iter().flat_map(|request| request.iter_entries());
        entries.flatten().map(|entry| entry.counter.key).collect()
    }
}

fn parse_entry<'a>(kind: &[u8], rest: &mut &'a [&'a [u8]]) -> Result<ReservationEntry<'a>> {
    let (is_credit, has_field) = match &*Keyword::new(kind) {
        b"DEBIT" => (false, false),
        b"CREDIT" => (true, false),
        b"HDEBIT" => (false, true),
        b"HCREDIT" => (true, true),
        _ => {
            let kind = format_argument(kind);
            return Err(format!(
                "ERR the entry is '{kind}', expected DEBIT, CREDIT, HDEBIT or HCREDIT"
            )
            .into());
        }
    };
    let mut next_argument = || rest.split_off_first().copied().ok_or(Error::SYNTAX);
    let key = next_argument()?;
    let field = has_field.then(&mut next_argument).transpose()?;
    match parse_integer_argument(next_argument()?)? {
        amount @ 1.. => Ok(ReservationEntry { is_credit, counter: Counter { key, field }, amount }),
        amount => Err(format!("ERR the amount is {amount}, expected a positive integer").into()),
    }
}

/// The keyword of `entry` in a request.
pub fn format_entry_kind(entry: &ReservationEntry) -> &'static str {
    match (entry.is_credit, entry.counter.field) {
        (false, None) => "DEBIT",
        (true, None) => "CREDIT",
        (false, Some(_)) => "HDEBIT",
        (true, Some(_)) => "HCREDIT",
    }
}
