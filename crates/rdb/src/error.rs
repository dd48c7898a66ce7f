//! The error of every read operation.

/// Why a value or a file cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the data is truncated, or a length in it is too large")]
    Truncated,
    #[error("{0}")]
    Corrupt(&'static str),
    #[error("the checksum does not match the data")]
    Checksum,
    #[error("RDB version {0} is not one that Redis up to 8.8 or Valkey up to 9.1 writes")]
    UnknownVersion(u16),
    #[error("the type code {0} is unknown, or older than Redis 6")]
    UnknownType(u8),
    #[error("the compressed strings would take more than proto-max-bulk-len")]
    TooLarge,
    /// Recoverable: the reader is positioned after the value.
    #[error("a collection has no elements")]
    Empty,
    /// Recoverable: the reader is positioned after the value.
    #[error("latchdb cannot hold {0}")]
    Unsupported(String),
    #[error("reading failed: {0}")]
    Io(String),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

pub fn ensure(is_valid: bool, message: &'static str) -> Result {
    if is_valid { Ok(()) } else { Err(Error::Corrupt(message)) }
}
