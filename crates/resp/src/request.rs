//! Zero-copy request parsing: arguments are slices of the input.

use crate::{Protocol, Reply, parse_integer, split_arguments};

/// The maximum number of arguments in one request.
pub const MAX_ARGUMENTS: usize = 16 << 20;
/// The maximum length of an inline request.
pub const MAX_LINE_BYTES: usize = 64 << 10;

/// A framing error. It is fatal to the connection: the next request cannot be located.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    ArgumentLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    ArgumentPrefix(u8),
    #[error("expected CRLF after an argument of the declared length")]
    ArgumentEnd,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedArgumentCount,
    #[error("unauthenticated bulk length")]
    UnauthenticatedArgumentLength,
}

/// The result of parsing one request. A request without arguments is a valid no-op.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A request of `len` bytes, whose arguments were appended to the caller's list.
    Request {
        len: usize,
    },
    /// An inline request. Unquoting changes the bytes, so `argv` holds copies.
    Inline {
        len: usize,
        argv: Vec<Vec<u8>>,
    },
    Incomplete,
}

/// One connection's parser. It remembers how much of an incomplete request has been validated, so
/// a fragmented request takes linear time and no memory beyond its own bytes.
#[derive(Debug, Default)]
pub struct RequestParser {
    validated: Option<Cursor>,
}

#[derive(Debug, Clone, Copy)]
struct Cursor {
    offset: usize,
    arguments_left: usize,
}

impl RequestParser {
    /// Parses the first request of `input`. After [`Parsed::Incomplete`] the next call must pass
    /// the same bytes with more appended, unless [`Self::reset`] is called first.
    #[inline]
    pub fn parse<'a>(
        &mut self,
        input: &'a [u8],
        max_argument_bytes: usize,
        arguments: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        if let Some(cursor) = &mut self.validated {
            if !cursor.advance(input, max_argument_bytes, |_| {})? {
                return Ok(Parsed::Incomplete);
            }
            self.reset();
        }
        match input.first() {
            None => return Ok(Parsed::Incomplete),
            Some(b'*') => {}
            Some(_) => return parse_inline(input),
        }
        let Some((count, offset)) = parse_length(input, 1, ProtocolError::ArgumentCount)? else {
            return Ok(Parsed::Incomplete);
        };
        if count > MAX_ARGUMENTS as i64 {
            return Err(ProtocolError::ArgumentCount);
        }
        let mut cursor = Cursor { offset, arguments_left: count.max(0) as usize };
        let initial_len = arguments.len();
        if cursor.advance(input, max_argument_bytes, |argument| arguments.push(argument))? {
            return Ok(Parsed::Request { len: cursor.offset });
        }
        arguments.truncate(initial_len);
        self.validated = Some(cursor);
        Ok(Parsed::Incomplete)
    }

    /// Discards the state of the incomplete request, so that parsing can start at another one.
    pub fn reset(&mut self) {
        self.validated = None;
    }
}

impl Cursor {
    /// Visits each fully received argument. Returns whether the request is complete.
    #[inline(always)]
    fn advance<'a>(
        &mut self,
        input: &'a [u8],
        max_argument_bytes: usize,
        mut visit: impl FnMut(&'a [u8]),
    ) -> Result<bool, ProtocolError> {
        while self.arguments_left > 0 {
            match input.get(self.offset) {
                Some(b'$') => {}
                Some(&other) => return Err(ProtocolError::ArgumentPrefix(other)),
                None => return Ok(false),
            }
            let error = ProtocolError::ArgumentLength;
            let Some((len, start)) = parse_length(input, self.offset + 1, error)? else {
                return Ok(false);
            };
            if len as u64 > max_argument_bytes as u64 {
                return Err(error);
            }
            let end = start + len as usize + 2;
            let Some(framed) = input.get(start..end) else { return Ok(false) };
            visit(framed.strip_suffix(b"\r\n").ok_or(ProtocolError::ArgumentEnd)?);
            self.offset = end;
            self.arguments_left -= 1;
        }
        Ok(true)
    }
}

/// Rejects a first request whose declared sizes exceed the limits for unauthenticated clients.
/// Other protocol errors are left to the parser.
pub fn validate_unauthenticated_request(input: &[u8]) -> Result<(), ProtocolError> {
    const MAX_ARGUMENTS: i64 = 10;
    const MAX_ARGUMENT_BYTES: i64 = 16 << 10;
    let parse_header = |prefix: u8, offset: usize| {
        input.get(offset).filter(|&&byte| byte == prefix)?;
        parse_length(input, offset + 1, ProtocolError::ArgumentLength).ok()?
    };
    let Some((count, mut offset)) = parse_header(b'*', 0) else { return Ok(()) };
    if count > MAX_ARGUMENTS {
        return Err(ProtocolError::UnauthenticatedArgumentCount);
    }
    for _ in 0..count {
        match parse_header(b'$', offset) {
            Some((len @ 0..=MAX_ARGUMENT_BYTES, start)) => offset = start + len as usize + 2,
            Some((0.., _)) => return Err(ProtocolError::UnauthenticatedArgumentLength),
            _ => break,
        }
    }
    Ok(())
}

/// Parses the number at `offset`. Also returns the offset of the next line.
#[inline(always)]
fn parse_length(
    input: &[u8],
    offset: usize,
    error: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let digit = |byte: u8| i64::from(byte - b'0');
    match input[offset..] {
        [ones @ b'0'..=b'9', b'\r', b'\n', ..] => Ok(Some((digit(ones), offset + 3))),
        [tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Ok(Some((digit(tens) * 10 + digit(ones), offset + 4)))
        }
        _ => parse_long_length(input, offset, error),
    }
}

fn parse_long_length(
    input: &[u8],
    offset: usize,
    error: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    const MAX_LEN: usize = "-9223372036854775808\r\n".len();
    let text = &input[offset..input.len().min(offset + MAX_LEN)];
    match text.iter().position(|&byte| byte == b'\n') {
        Some(end) => {
            let number = text[..end].strip_suffix(b"\r").and_then(parse_integer).ok_or(error)?;
            Ok(Some((number, offset + end + 1)))
        }
        None if text.len() == MAX_LEN => Err(error),
        None => Ok(None),
    }
}

#[cold]
fn parse_inline(input: &[u8]) -> Result<Parsed, ProtocolError> {
    match memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) {
        Some(end) => {
            let argv = split_arguments(&input[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
            Ok(Parsed::Inline { len: end + 1, argv })
        }
        None if input.len() >= MAX_LINE_BYTES => Err(ProtocolError::InlineTooLong),
        None => Ok(Parsed::Incomplete),
    }
}

/// Appends an encoded request to `output`.
pub fn write_request(output: &mut Vec<u8>, arguments: &[impl AsRef<[u8]>]) {
    let mut writer = Reply::from_bytes(std::mem::take(output), Protocol::Resp2);
    writer.bulks(arguments.len(), arguments);
    *output = writer.into_bytes();
}
