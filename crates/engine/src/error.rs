//! Error replies. Clients match on their text, so it is identical to Redis's.

use std::borrow::Cow;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The text of an error reply, starting with its code.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(Cow<'static, str>);

impl Error {
    pub const SYNTAX: Self = Self::new("ERR syntax error");
    pub const WRONG_TYPE: Self =
        Self::new("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_INTEGER: Self = Self::new("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Self = Self::new("ERR value is not a valid float");
    pub const NOT_POSITIVE: Self = Self::new("ERR value is out of range, must be positive");
    pub const OVERFLOW: Self = Self::new("ERR increment or decrement would overflow");
    pub const NO_SUCH_KEY: Self = Self::new("ERR no such key");

    pub const fn new(text: &'static str) -> Self {
        Self(Cow::Borrowed(text))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// The error code, such as `ERR` or `WRONGTYPE`.
    pub fn code(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<latchdb_store::Error> for Error {
    #[cold]
    fn from(error: latchdb_store::Error) -> Self {
        Self(error.reply_text())
    }
}

impl From<latchdb_lua::ScriptError> for Error {
    #[cold]
    fn from(error: latchdb_lua::ScriptError) -> Self {
        error.to_string().into()
    }
}

impl From<latchdb_rdb::Error> for Error {
    fn from(cause: latchdb_rdb::Error) -> Self {
        format!("ERR Bad data format: {cause}").into()
    }
}

impl From<latchdb_rdb::PayloadError> for Error {
    fn from(cause: latchdb_rdb::PayloadError) -> Self {
        format!("ERR {cause}").into()
    }
}

/// Converts a client's argument to text for an error message, truncated to 128 bytes.
pub fn format_argument(bytes: &[u8]) -> Cow<'_, str> {
    const MAX_BYTES: usize = 128;
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_BYTES)])
}
