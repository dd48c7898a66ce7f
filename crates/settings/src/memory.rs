//! The value type of `maxmemory-clients`.

use crate::SettingError::{self, Invalid};
use crate::values::{Bytes, Syntax};

/// The limit on the buffers of all clients together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientMemoryLimit {
    /// Derived from `maxmemory` and the memory that is available to the process.
    Auto,
    Unlimited,
    Bytes(usize),
    /// A percentage of `maxmemory`, from 1 to 100.
    Percent(u8),
}

impl Syntax for ClientMemoryLimit {
    type Value = Self;

    fn parse(text: &str) -> Result<Self, SettingError> {
        const INVALID: SettingError = Invalid("argument must be a memory or percent value");
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        match text.strip_suffix('%').map(str::parse::<u64>) {
            Some(Ok(0)) => Ok(Self::Unlimited),
            Some(Ok(percent @ 1..=100)) => Ok(Self::Percent(percent as u8)),
            Some(Ok(_)) => Err(Invalid("percentage argument must be less or equal to 100")),
            Some(Err(_)) => Err(INVALID),
            None => match Bytes::parse(text).or(Err(INVALID))? {
                0 => Ok(Self::Unlimited),
                bytes => Ok(Self::Bytes(bytes)),
            },
        }
    }

    fn format(value: &Self) -> String {
        match value {
            Self::Auto => "auto".into(),
            Self::Unlimited => "0".into(),
            Self::Bytes(bytes) => bytes.to_string(),
            Self::Percent(percent) => format!("{percent}%"),
        }
    }
}
