//! The grammar of `LOCK.ACQUIRE` and `LOCK.WATCH`, for their handlers and for ACL checks.

use std::ops::RangeInclusive;

use latchdb_collections::varint;
use latchdb_store::locks::{self, LeaseOptions, LockRequest, Mode};
use latchdb_store::{Clock, Timestamp};

use crate::command::{Args, Keyword, parse_integer_argument, timeout_to_deadline};
use crate::error::{Error, Result};

/// 365 days.
const MAX_LEASE_MS: i64 = 365 * 24 * 3600 * 1000;
const MAX_NAME_BYTES: usize = 4096;
const MAX_LOCKS_PER_REQUEST: usize = 256;
/// The options follow the command's name, the lock's name, the owner and the lease.
const FIRST_OPTION_INDEX: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum AcquireOption {
    Wait,
    Shared,
    Limit,
    MinHold,
    MaxHold,
    MaxRenewals,
    Resume,
    Also,
}

impl AcquireOption {
    #[inline]
    fn parse(argument: &[u8]) -> Option<Self> {
        Some(match &*Keyword::new(argument) {
            b"WAIT" => Self::Wait,
            b"SHARED" => Self::Shared,
            b"LIMIT" => Self::Limit,
            b"MINHOLD" => Self::MinHold,
            b"MAXHOLD" => Self::MaxHold,
            b"MAXRENEWALS" => Self::MaxRenewals,
            b"RESUME" => Self::Resume,
            b"ALSO" => Self::Also,
            _ => return None,
        })
    }

    fn has_value(self) -> bool {
        !matches!(self, Self::Shared | Self::Resume)
    }
}

/// An option with its value, or an argument that is not an option's keyword.
enum Token<'a> {
    /// The value is `None` if the option takes none, or if the request ends before it.
    Option(AcquireOption, Option<&'a [u8]>),
    Other(&'a [u8]),
}

/// Splits the arguments that follow the lease. Parsing and ACL checks share it, so they cannot
/// disagree about which arguments are lock names.
#[inline]
fn tokenize_options<'a>(arguments: &[&'a [u8]]) -> impl Iterator<Item = Token<'a>> {
    let mut arguments = arguments.iter().copied();
    std::iter::from_fn(move || {
        let argument = arguments.next()?;
        Some(match AcquireOption::parse(argument) {
            Some(option) if option.has_value() => Token::Option(option, arguments.next()),
            Some(option) => Token::Option(option, None),
            None => Token::Other(argument),
        })
    })
}

pub struct AcquireRequest<'a> {
    name: &'a [u8],
    owner: &'a [u8],
    /// Encoded as in [`LockRequest::other_names`].
    other_names: Vec<u8>,
    mode: Mode,
    pub lease_options: LeaseOptions,
    /// When the wait times out. `None` if the request does not wait.
    pub deadline: Option<Timestamp>,
    pub is_resume: bool,
}

impl<'a> AcquireRequest<'a> {
    #[inline]
    pub fn parse(clock: &Clock, args: &mut Args<'a>) -> Result<Self> {
        let mut request = Self {
            name: validate_name(args.next_bytes()?)?,
            owner: validate_name(args.next_bytes()?)?,
            other_names: Vec::new(),
            mode: Mode::Exclusive,
            lease_options: LeaseOptions {
                lease_ms: parse_lease_ms(args)?,
                min_hold_ms: 0,
                max_hold_ms: None,
                max_renewals: None,
            },
            deadline: None,
            is_resume: false,
        };
        let mut is_in_name_list = false;
        for token in tokenize_options(args.take_rest()) {
            match token {
                Token::Option(option, value) => {
                    request.apply_option(clock, option, value)?;
                    is_in_name_list = option == AcquireOption::Also;
                }
                Token::Other(name) if is_in_name_list => request.add_name(name)?,
                Token::Other(_) => return Err(Error::SYNTAX),
            }
        }
        Ok(request)
    }

    #[inline]
    pub fn lock_request(&self) -> LockRequest<'_> {
        let Self { name, owner, mode, ref other_names, .. } = *self;
        LockRequest { owner, mode, name, other_names }
    }

    #[inline]
    fn apply_option(
        &mut self,
        clock: &Clock,
        option: AcquireOption,
        value: Option<&[u8]>,
    ) -> Result {
        let require_value = || value.ok_or(Error::SYNTAX);
        let parse_number = |parameter, range| {
            validate_range(parse_integer_argument(require_value()?)?, parameter, range)
        };
        match option {
            AcquireOption::Wait => self.deadline = parse_wait(clock, require_value()?)?,
            AcquireOption::Shared | AcquireOption::Limit if self.mode != Mode::Exclusive => {
                return Err(Error::new("ERR only one of SHARED and LIMIT may be given"));
            }
            AcquireOption::Shared => self.mode = Mode::Shared,
            AcquireOption::Limit => {
                self.mode = Mode::Limit(parse_number("LIMIT", 1..=u32::MAX.into())? as u32);
            }
            AcquireOption::MinHold => {
                self.lease_options.min_hold_ms = parse_number("MINHOLD", 0..=MAX_LEASE_MS)?;
            }
            AcquireOption::MaxHold => {
                self.lease_options.max_hold_ms = Some(parse_number("MAXHOLD", 1..=i64::MAX)?);
            }
            AcquireOption::MaxRenewals => {
                self.lease_options.max_renewals = Some(parse_number("MAXRENEWALS", 0..=i64::MAX)?);
            }
            AcquireOption::Resume => self.is_resume = true,
            AcquireOption::Also => self.add_name(require_value()?)?,
        }
        Ok(())
    }

    fn add_name(&mut self, name: &[u8]) -> Result {
        if self.lock_request().includes(validate_name(name)?) {
            return Ok(());
        }
        if self.lock_request().names().count() == MAX_LOCKS_PER_REQUEST {
            return Err(
                format!("ERR one request may take at most {MAX_LOCKS_PER_REQUEST} locks").into()
            );
        }
        varint::write_bytes(&mut self.other_names, name);
        Ok(())
    }
}

pub struct WatchRequest<'a> {
    pub name: &'a [u8],
    /// A negative token wraps to a value that is never issued.
    pub known_token: locks::Token,
    /// When the wait times out. `None` if the request does not wait.
    pub deadline: Option<Timestamp>,
}

impl<'a> WatchRequest<'a> {
    pub fn parse(clock: &Clock, args: &mut Args<'a>) -> Result<Self> {
        let name = validate_name(args.next_bytes()?)?;
        let known_token = args.next_integer()? as locks::Token;
        let deadline = match args.take_rest() {
            [] => None,
            [option, value] if option.eq_ignore_ascii_case(b"WAIT") => parse_wait(clock, value)?,
            _ => return Err(Error::SYNTAX),
        };
        Ok(Self { name, known_token, deadline })
    }
}

/// The lock names after the first. `argv` may be malformed, so any argument that is not part of
/// another option counts as a name.
pub fn find_additional_names<'a>(argv: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let names = tokenize_options(&argv[FIRST_OPTION_INDEX..]).filter_map(|token| match token {
        Token::Option(AcquireOption::Also, name) => name,
        Token::Option(..) => None,
        Token::Other(name) => Some(name),
    });
    names.collect()
}

/// An `argv` that needs the same permissions as `request`.
pub fn build_acquire_argv(request: LockRequest<'_>) -> Vec<&[u8]> {
    let options = request.names().flat_map(|name| [b"ALSO", name]);
    [b"LOCK.ACQUIRE", request.name, request.owner, b"1"].into_iter().chain(options).collect()
}

#[inline]
pub fn parse_lease_ms(args: &mut Args) -> Result<u64> {
    parse_in_range(args, "the lease in milliseconds", 1..=MAX_LEASE_MS)
}

/// Consumes an integer within `range`. The error message names it as `parameter`.
#[inline]
pub fn parse_in_range(args: &mut Args, parameter: &str, range: RangeInclusive<i64>) -> Result<u64> {
    validate_range(args.next_integer()?, parameter, range)
}

#[inline]
fn validate_range(number: i64, parameter: &str, range: RangeInclusive<i64>) -> Result<u64> {
    if range.contains(&number) {
        return Ok(number as u64);
    }
    Err(format!("ERR {parameter} must be from {} to {}", range.start(), range.end()).into())
}

#[inline]
fn validate_name(name: &[u8]) -> Result<&[u8]> {
    if name.len() > MAX_NAME_BYTES {
        return Err(
            format!("ERR a lock's name or owner may be at most {MAX_NAME_BYTES} bytes").into()
        );
    }
    Ok(name)
}

/// Parses the value of `WAIT`. Unlike the timeout of a blocking command, 0 means no wait.
fn parse_wait(clock: &Clock, value: &[u8]) -> Result<Option<Timestamp>> {
    if value.eq_ignore_ascii_case(b"FOREVER") {
        return Ok(Some(Timestamp::NEVER));
    }
    let timeout_ms = parse_integer_argument(value)?;
    (timeout_ms != 0).then(|| timeout_to_deadline(clock, timeout_ms)).transpose()
}
