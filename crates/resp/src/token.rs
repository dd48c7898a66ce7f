//! Zero-copy reply parsing.

use crate::parse_integer;

/// The input is not valid RESP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not valid RESP")]
pub struct MalformedReply;

/// A single value, or the header of an aggregate whose items follow.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Status(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    Bulk(&'a [u8]),
    /// RESP2's nil bulk string.
    Nil,
    /// RESP2's nil array.
    NilArray,
    /// RESP3's null.
    Null,
    Boolean(bool),
    Double(f64),
    BigNumber(&'a [u8]),
    Verbatim {
        format: &'a [u8],
        text: &'a [u8],
    },
    Array(usize),
    Set(usize),
    Push(usize),
    Map {
        pairs: usize,
    },
}

impl<'a> Token<'a> {
    /// Returns the first token of `input` and the remaining bytes, or `None` if it is incomplete.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, MalformedReply> {
        // Lines are a few bytes long, too short to benefit from a SIMD search.
        let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let [type_byte, line @ .., b'\r'] = &input[..end] else { return Err(MalformedReply) };
        let mut rest = &input[end + 1..];
        let integer = || parse_integer(line).ok_or(MalformedReply);
        let len = || usize::try_from(integer()?).map_err(|_| MalformedReply);
        let token = match type_byte {
            b'+' => Self::Status(line),
            b'-' => Self::Error(line),
            b':' => Self::Integer(integer()?),
            b'$' if line == b"-1" => Self::Nil,
            b'*' if line == b"-1" => Self::NilArray,
            b'$' | b'=' => {
                let Some((framed, after)) = rest.split_at_checked(len()? + 2) else {
                    return Ok(None);
                };
                rest = after;
                let text = framed.strip_suffix(b"\r\n").ok_or(MalformedReply)?;
                if *type_byte == b'$' { Self::Bulk(text) } else { Self::parse_verbatim(text)? }
            }
            b'_' => Self::Null,
            b'#' => Self::Boolean(line == b"t"),
            b',' => {
                let number = str::from_utf8(line).ok().and_then(|text| text.parse().ok());
                Self::Double(number.ok_or(MalformedReply)?)
            }
            b'(' => Self::BigNumber(line),
            b'*' => Self::Array(len()?),
            b'~' => Self::Set(len()?),
            b'>' => Self::Push(len()?),
            b'%' => Self::Map { pairs: len()? },
            _ => return Err(MalformedReply),
        };
        Ok(Some((token, rest)))
    }

    fn parse_verbatim(body: &'a [u8]) -> Result<Self, MalformedReply> {
        let (prefix, text) = body.split_at_checked("txt:".len()).ok_or(MalformedReply)?;
        Ok(Self::Verbatim { format: &prefix[..3], text })
    }

    /// The number of nested replies that follow this token.
    #[inline]
    pub fn item_count(&self) -> usize {
        match *self {
            Self::Array(len) | Self::Set(len) | Self::Push(len) => len,
            Self::Map { pairs } => pairs * 2,
            _ => 0,
        }
    }
}

/// The length of the first reply in `input`, or `None` if it is incomplete.
pub fn reply_len(input: &[u8]) -> Result<Option<usize>, MalformedReply> {
    let (mut rest, mut tokens_left) = (input, 1usize);
    while tokens_left > 0 {
        let Some((token, after)) = Token::parse(rest)? else { return Ok(None) };
        tokens_left = (tokens_left - 1).checked_add(token.item_count()).ok_or(MalformedReply)?;
        rest = after;
    }
    Ok(Some(input.len() - rest.len()))
}
