//! Replays the commands of an append-only file.

use std::ops::Range;

use latchdb_engine::OfflineEngine;
use latchdb_engine::command::{
    ALLOW_IMPORT, BULK_WRITE, Call, CommandGroup, CommandSpec, PUBLISHES, READONLY, WRITE,
};
use latchdb_rdb::Reader;
use latchdb_resp::{Parsed, RequestParser};

use super::dialect;
use super::report::{LoadError, LoadErrorKind, LoadReport, TruncatedTail};
use crate::quote::{Quoted, describe_key, sanitize_error};

/// Executes commands until the end of the file.
pub fn replay_commands(
    engine: &mut OfflineEngine,
    input: &mut Reader,
    report: &mut LoadReport,
) -> Result<Option<TruncatedTail>, LoadError> {
    loop {
        let mut unit = AtomicUnit::default();
        let (mut offset, mut rest) = (input.offset(), input.buffered());
        while let Some(len) = unit.parse(rest, offset)? {
            for (offset, range) in &unit.commands {
                replay_command(engine, &unit.arguments[range.clone()], *offset, report)?;
            }
            (offset, rest) = (offset + len as u64, &rest[len..]);
        }
        let (is_transaction, parsed_len) = (unit.is_transaction, unit.parsed_len);
        let (byte_count, spans_commands) =
            (rest.len() as u64, contains_commands(&rest[parsed_len..]));
        input.take((offset - input.offset()) as usize).expect("these bytes are buffered");
        if input.read_more().map_err(|cause| LoadError::new(offset, cause))? {
            continue;
        } else if spans_commands {
            return Err(LoadError::new(offset + parsed_len as u64, LoadErrorKind::CorruptLength));
        }
        return Ok((byte_count > 0).then_some(TruncatedTail {
            offset,
            byte_count,
            is_transaction,
        }));
    }
}

/// Distinguishes a corrupt length, which spans later commands, from a write truncated by a crash.
fn contains_commands(tail: &[u8]) -> bool {
    let starts_command = |line: &[u8]| matches!(line, [b'*', b'1'..=b'9', .., b'\r']);
    let lines = || tail.split(|&byte| byte == b'\n').skip(1);
    tail.ends_with(b"\r\n")
        && lines()
            .zip(lines().skip(1))
            .any(|(line, next)| starts_command(line) && next.starts_with(b"$"))
}

/// The unit of atomicity: one command, or the commands between `MULTI` and `EXEC`.
#[derive(Default)]
struct AtomicUnit<'a> {
    /// The arguments of all commands, concatenated.
    arguments: Vec<&'a [u8]>,
    /// Each command's file offset, and its range in `arguments`.
    commands: Vec<(u64, Range<usize>)>,
    is_transaction: bool,
    /// The length of the complete commands at the start of an incomplete unit.
    parsed_len: usize,
}

impl<'a> AtomicUnit<'a> {
    /// Parses the unit at the start of `input`, which is at file offset `offset`, into `self`.
    /// Returns its length, or `None` if it is incomplete.
    fn parse(&mut self, input: &'a [u8], offset: u64) -> Result<Option<usize>, LoadError> {
        self.arguments.clear();
        self.commands.clear();
        (self.is_transaction, self.parsed_len) = (false, 0);
        loop {
            let (first_index, offset) = (self.arguments.len(), offset + self.parsed_len as u64);
            let Some(len) = parse_line(&input[self.parsed_len..], offset, &mut self.arguments)?
            else {
                return Ok(None);
            };
            self.parsed_len += len;
            let is_command = |name: &str| matches!(self.arguments[first_index..], [argument] if argument.eq_ignore_ascii_case(name.as_bytes()));
            if is_command("multi") && !self.is_transaction {
                self.is_transaction = true;
            } else if is_command("exec") && self.is_transaction {
                self.is_transaction = false;
            } else if is_command("multi") || is_command("exec") {
                return Err(LoadError::new(offset, LoadErrorKind::UnbalancedTransaction));
            } else if self.arguments.len() > first_index {
                self.commands.push((offset, first_index..self.arguments.len()));
            }
            if !self.is_transaction {
                return Ok(Some(self.parsed_len));
            }
        }
    }
}

/// Parses a command and appends it to `arguments`, or skips an annotation such as a timestamp.
/// Returns its length, or `None` if it is incomplete.
#[inline]
fn parse_line<'a>(
    input: &'a [u8],
    offset: u64,
    arguments: &mut Vec<&'a [u8]>,
) -> Result<Option<usize>, LoadError> {
    match input.first() {
        None => Ok(None),
        Some(b'#') => Ok(input.iter().position(|&byte| byte == b'\n').map(|end| end + 1)),
        Some(b'*') => match RequestParser::default().parse(input, u32::MAX as usize, arguments) {
            Ok(Parsed::Request { len }) => Ok(Some(len)),
            Ok(_) => Ok(None),
            Err(cause) => Err(LoadError::new(offset, cause)),
        },
        Some(_) => {
            let prefix = input[..input.len().min(16)].to_vec();
            Err(LoadError::new(offset, LoadErrorKind::UnknownFormat(prefix)))
        }
    }
}

#[inline]
fn replay_command(
    engine: &mut OfflineEngine,
    argv: &[&[u8]],
    offset: u64,
    report: &mut LoadReport,
) -> Result<(), LoadError> {
    report.command_count += 1;
    let translated = dialect::translate_command(argv);
    let reason = match Call::new(translated.as_deref().unwrap_or(argv)) {
        Ok(call) if is_importable(call.command) => match engine.execute(call) {
            Ok(()) => return Ok(()),
            Err(error) if argv[0].eq_ignore_ascii_case(b"select") => {
                // Every later command would run in the wrong database.
                let (database, message) = (argv[1].to_vec(), sanitize_error(&error));
                return Err(LoadError::new(
                    offset,
                    LoadErrorKind::SelectFailed { database, message },
                ));
            }
            // Redis logs only successful commands, so an earlier rejection may have caused this.
            Err(_) if !report.rejections.is_empty() => return Ok(()),
            Err(error) => format!("fails in latchdb: {}", sanitize_error(&error)),
        },
        _ => format!("is not supported{}", dialect::describe_feature(argv[0])),
    };
    let db = engine.store().selected_db();
    let subject = match argv.get(1) {
        Some(key) => describe_key(db, key),
        None => format!("database {db}"),
    };
    report.add_rejection(subject, format!("{} {reason}", Quoted(&argv[0].to_ascii_uppercase())));
    Ok(())
}

/// An imported file must not affect settings, users or other clients.
#[inline]
fn is_importable(command: &CommandSpec) -> bool {
    command.has_flag(WRITE | BULK_WRITE | READONLY | PUBLISHES | ALLOW_IMPORT)
        || command.group == CommandGroup::Scripting
}
