//! A reply as a tree, and its transcript notation.

use std::fmt::{self, Display, Formatter, Write};

use latchdb_resp::{MalformedReply, Token};

/// One reply. It displays as `OK`, `"text"`, `7`, `nil`, `nil-array`, `-ERR text` or `[a, b]`, and
/// in RESP3 as `null`, `true`, `double(1.5)`, `{k: v}`, `set[a]` or `push[a]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    Nil,
    NilArray,
    Null,
    Boolean(bool),
    /// The server's exact formatting, which clients can observe.
    Double(String),
    BigNumber(String),
    Verbatim {
        format: String,
        text: Vec<u8>,
    },
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// Parses `bytes`, and panics unless it is exactly one reply.
    #[track_caller]
    pub fn parse(bytes: &[u8]) -> Self {
        match Self::parse_first(bytes) {
            Ok(Some((value, []))) => value,
            _ => panic!("not exactly one reply: {}", bytes.escape_ascii()),
        }
    }

    /// Returns the first reply of `input` and the remaining bytes, or `None` if it is incomplete.
    pub fn parse_first(input: &[u8]) -> Result<Option<(Self, &[u8])>, MalformedReply> {
        let Some((token, mut rest)) = Token::parse(input)? else { return Ok(None) };
        let len = match token {
            Token::Array(len) | Token::Set(len) | Token::Push(len) => len,
            Token::Map { pairs } => pairs.saturating_mul(2),
            _ => 0,
        };
        let mut items = Vec::new();
        for _ in 0..len {
            let Some((item, after)) = Self::parse_first(rest)? else { return Ok(None) };
            items.push(item);
            rest = after;
        }
        let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let value = match token {
            Token::Status(text) => Self::Status(to_text(text)),
            Token::Error(text) => Self::Error(to_text(text)),
            Token::Integer(number) => Self::Integer(number),
            Token::Bulk(bytes) => Self::Bulk(bytes.to_vec()),
            Token::Nil => Self::Nil,
            Token::NilArray => Self::NilArray,
            Token::Null => Self::Null,
            Token::Boolean(boolean) => Self::Boolean(boolean),
            Token::Double(_) => Self::Double(to_text(&input[1..input.len() - rest.len() - 2])),
            Token::BigNumber(digits) => Self::BigNumber(to_text(digits)),
            Token::Verbatim { format, text } => {
                Self::Verbatim { format: to_text(format), text: text.to_vec() }
            }
            Token::Array(_) => Self::Array(items),
            Token::Set(_) => Self::Set(items),
            Token::Push(_) => Self::Push(items),
            Token::Map { .. } => {
                let mut items = items.into_iter();
                Self::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect())
            }
        };
        Ok(Some((value, rest)))
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// Whether this is any of the three nils.
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil | Self::NilArray | Self::Null)
    }

    /// An integer reply, or a bulk string parsed as an integer.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        match self {
            Self::Integer(number) => *number,
            Self::Bulk(text) if let Some(number) = latchdb_resp::parse_integer(text) => number,
            _ => panic!("expected an integer, got {self}"),
        }
    }

    /// The bytes of a string.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(text) | Self::Verbatim { text, .. } => text,
            Self::Status(text) => text.as_bytes(),
            _ => panic!("expected a string, got {self}"),
        }
    }

    /// The text of a string.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the string is UTF-8")
    }

    /// The items of an array, set or push.
    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            _ => panic!("expected an array, got {self}"),
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let format_items = |items: &[Value]| join_items(items.iter().map(Value::to_string));
        match self {
            Self::Status(text) | Self::BigNumber(text) => f.write_str(text),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Bulk(bytes) => write_quoted(f, bytes),
            Self::Nil => f.write_str("nil"),
            Self::NilArray => f.write_str("nil-array"),
            Self::Null => f.write_str("null"),
            Self::Boolean(boolean) => write!(f, "{boolean}"),
            Self::Double(text) => write!(f, "double({text})"),
            Self::Verbatim { format, text } => {
                write_quoted(f, &[format.as_bytes(), b":", text].concat())
            }
            Self::Array(items) => write!(f, "[{}]", format_items(items)),
            Self::Set(items) => write!(f, "set[{}]", format_items(items)),
            Self::Push(items) => write!(f, "push[{}]", format_items(items)),
            Self::Map(pairs) => {
                write!(
                    f,
                    "{{{}}}",
                    join_items(pairs.iter().map(|(key, item)| format!("{key}: {item}")))
                )
            }
        }
    }
}

fn join_items(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// Writes a JSON string. A byte that is not valid UTF-8 is written as the text `\xff`.
fn write_quoted(f: &mut Formatter, bytes: &[u8]) -> fmt::Result {
    f.write_char('"')?;
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", character.escape_default()),
                '\x08' => f.write_str("\\b"),
                '\x0c' => f.write_str("\\f"),
                ..' ' => write!(f, "\\u{:04x}", u32::from(character)),
                _ => f.write_char(character),
            }?;
        }
        chunk.invalid().iter().try_for_each(|byte| write!(f, "\\\\x{byte:02x}"))?;
    }
    f.write_char('"')
}
