//! Parsing and formatting of the general-purpose value types.

use std::path::PathBuf;

use crate::SettingError::{self, Invalid};
use crate::ValueKind;

/// The text form of a setting's type. `parse` accepts everything that `format` produces.
pub trait Syntax {
    type Value;
    fn parse(text: &str) -> Result<Self::Value, SettingError>;
    fn format(value: &Self::Value) -> String;

    const KIND: ValueKind = ValueKind::Scalar;
    const IS_SECRET: bool = false;

    /// Applies a parsed value to the setting's field. Repeatable settings append instead.
    fn store(slot: &mut Self::Value, value: Self::Value) {
        *slot = value;
    }
}

macro_rules! integer_syntax {
    ($($type:ty),*) => {$(
        impl Syntax for $type {
            type Value = Self;

            fn parse(text: &str) -> Result<Self, SettingError> {
                let wide: i128 = text.parse().or(Err(Invalid("argument couldn't be parsed into an integer")))?;
                wide.try_into().map_err(|_| SettingError::OutOfRange { min: Self::MIN.to_string(), max: Self::MAX.to_string() })
            }

            fn format(value: &Self) -> String {
                value.to_string()
            }
        }
    )*};
}

integer_syntax!(u16, u64, usize, i64);

/// Implements [`Syntax`] for a type whose values are case-insensitive keywords.
macro_rules! keyword_syntax {
    ($type:ty, $error:literal, $($keyword:literal => $value:expr),*) => {
        impl Syntax for $type {
            type Value = Self;

            fn parse(text: &str) -> Result<Self, SettingError> {
                match text.to_ascii_lowercase().as_str() {
                    $($keyword => Ok($value),)*
                    _ => Err(Invalid($error)),
                }
            }

            fn format(value: &Self) -> String {
                [$(($keyword, $value)),*].iter().filter(|(_, candidate)| candidate == value).map(|(keyword, _)| *keyword).collect()
            }
        }
    };
}

pub(crate) use keyword_syntax;

keyword_syntax!(bool, "argument must be 'yes' or 'no'", "yes" => true, "no" => false);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AppendFsync {
    Always,
    EverySecond,
    No,
}

keyword_syntax!(
    AppendFsync, "argument(s) must be one of the following: everysec, always, no",
    "always" => Self::Always, "everysec" => Self::EverySecond, "no" => Self::No
);

/// Which keys are evicted first: least recently used, least frequently used, least recently
/// modified, random, or nearest expiry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EvictionOrder {
    Lru,
    Lfu,
    Lrm,
    Random,
    Ttl,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MaxmemoryPolicy {
    order: Option<EvictionOrder>,
    is_volatile_only: bool,
}

impl MaxmemoryPolicy {
    fn new_volatile(order: EvictionOrder) -> Self {
        Self { order: Some(order), is_volatile_only: true }
    }

    fn all_keys(order: EvictionOrder) -> Self {
        Self { order: Some(order), is_volatile_only: false }
    }

    /// `None` if nothing is evicted.
    #[inline]
    pub fn order(self) -> Option<EvictionOrder> {
        self.order
    }

    /// Whether only keys with an expiry are evicted.
    #[inline]
    pub fn is_volatile_only(self) -> bool {
        self.is_volatile_only
    }
}

impl std::fmt::Display for MaxmemoryPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&Self::format(self))
    }
}

keyword_syntax!(
    MaxmemoryPolicy,
    "argument(s) must be one of the following: volatile-lru, volatile-lfu, volatile-random, \
     volatile-ttl, volatile-lrm, allkeys-lru, allkeys-lfu, allkeys-random, allkeys-lrm, noeviction",
    "volatile-lru" => Self::new_volatile(EvictionOrder::Lru),
    "volatile-lfu" => Self::new_volatile(EvictionOrder::Lfu),
    "volatile-random" => Self::new_volatile(EvictionOrder::Random),
    "volatile-ttl" => Self::new_volatile(EvictionOrder::Ttl),
    "volatile-lrm" => Self::new_volatile(EvictionOrder::Lrm),
    "allkeys-lru" => Self::all_keys(EvictionOrder::Lru),
    "allkeys-lfu" => Self::all_keys(EvictionOrder::Lfu),
    "allkeys-random" => Self::all_keys(EvictionOrder::Random),
    "allkeys-lrm" => Self::all_keys(EvictionOrder::Lrm),
    "noeviction" => Self { order: None, is_volatile_only: false }
);

impl Syntax for PathBuf {
    type Value = Self;

    const KIND: ValueKind = ValueKind::Path;

    fn parse(text: &str) -> Result<Self, SettingError> {
        if text.is_empty() { Err(Invalid("argument must be a path")) } else { Ok(text.into()) }
    }

    fn format(value: &Self) -> String {
        value.display().to_string()
    }
}

/// An optional path. The empty string is `None`.
impl Syntax for Option<PathBuf> {
    type Value = Self;

    const KIND: ValueKind = ValueKind::Path;

    fn parse(text: &str) -> Result<Self, SettingError> {
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn format(value: &Self) -> String {
        value.as_ref().map(PathBuf::format).unwrap_or_default()
    }
}

/// A size in bytes. As in Redis, `1k` is 1000 and `1kb` is 1024.
pub struct Bytes;

impl Syntax for Bytes {
    type Value = usize;

    fn parse(text: &str) -> Result<usize, SettingError> {
        const INVALID: SettingError = Invalid("argument must be a memory value");
        let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
            "" | "b" => 1,
            "k" => 1_000,
            "m" => 1_000_000,
            "g" => 1_000_000_000,
            "kb" => 1 << 10,
            "mb" => 1 << 20,
            "gb" => 1 << 30,
            _ => return Err(INVALID),
        };
        digits.parse().ok().and_then(|count: usize| count.checked_mul(unit)).ok_or(INVALID)
    }

    fn format(value: &usize) -> String {
        value.to_string()
    }
}

/// An arbitrary string.
pub struct Text;

impl Syntax for Text {
    type Value = String;

    fn parse(text: &str) -> Result<String, SettingError> {
        Ok(text.to_owned())
    }

    fn format(value: &String) -> String {
        value.clone()
    }
}

/// A list of strings, separated by spaces.
pub struct StringList;

impl Syntax for StringList {
    type Value = Vec<String>;

    const KIND: ValueKind = ValueKind::List;

    fn parse(text: &str) -> Result<Vec<String>, SettingError> {
        Ok(text.split_ascii_whitespace().map(String::from).collect())
    }

    fn format(value: &Vec<String>) -> String {
        value.join(" ")
    }
}

/// Snapshot thresholds: pairs of elapsed seconds and change count.
pub struct SavePoints;

impl Syntax for SavePoints {
    type Value = Vec<[u64; 2]>;

    const KIND: ValueKind = ValueKind::List;

    fn parse(text: &str) -> Result<Self::Value, SettingError> {
        let numbers: Result<Vec<u64>, _> = text.split_whitespace().map(str::parse).collect();
        match numbers.as_ref().map(|numbers| numbers.as_chunks()) {
            Ok((pairs, [])) => Ok(pairs.to_vec()),
            _ => Err(Invalid("Invalid save parameters")),
        }
    }

    fn format(value: &Self::Value) -> String {
        value.as_flattened().iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use crate::{Setting, Settings};

    fn set_and_get(name: &str, text: &str) -> Result<String, String> {
        let (setting, mut settings) = (Setting::find(name).unwrap(), Settings::default());
        (setting.set)(&mut settings, text).map_err(|error| error.to_string())?;
        Ok((setting.get)(&settings))
    }

    #[test]
    fn every_default_round_trips() {
        for setting in Settings::ALL {
            let formatted = (setting.get)(&Settings::default());
            assert_eq!(set_and_get(&setting.name(), &formatted), Ok(formatted));
        }
    }

    #[test]
    fn values_are_parsed_as_in_redis() {
        for (name, text, formatted) in [
            ("APPENDONLY", "No", "no"),
            ("hash-max-ziplist-value", "2KB", "2048"),
            ("auto-aof-rewrite-min-size", "3m", "3000000"),
            ("save", " 60  5 ", "60 5"),
            ("bind", "localhost ::1", "127.0.0.1 ::1"),
            ("bind", "* -::*", "0.0.0.0 -::"),
            ("unixsocketperm", "0770", "770"),
            ("tls-protocols", "tlsv1.3", "TLSv1.3"),
            ("notify-keyspace-events", "KA", "AK"),
        ] {
            assert_eq!(set_and_get(name, text).as_deref(), Ok(formatted));
        }
    }

    #[test]
    fn invalid_value_error_names_the_expected_form() {
        for (name, text, error) in [
            ("port", "70000", "argument must be between 0 and 65535 inclusive"),
            ("maxclients", "0", "argument must be between 1 and 1000000 inclusive"),
            ("proto-max-bulk-len", "99999999999gb", "argument must be a memory value"),
            ("save", "60", "Invalid save parameters"),
        ] {
            assert_eq!(set_and_get(name, text), Err(error.into()));
        }
    }
}
