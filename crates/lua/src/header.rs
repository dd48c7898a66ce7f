//! The `#!lua` line at the top of a script or a library.

use latchdb_resp::split_arguments;

use crate::error::ScriptError;

/// The flags that a script or a function declares.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    pub const NO_WRITES: Self = Self(1);
    pub const ALLOW_OOM: Self = Self(2);

    /// In bit order.
    const NAMES: [&str; 5] =
        ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

    pub fn contains(self, flags: Self) -> bool {
        self.0 & flags.0 == flags.0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::NAMES
            .into_iter()
            .zip(0..)
            .filter(move |(_, bit)| self.0 >> bit & 1 == 1)
            .map(|(name, _)| name)
    }

    pub(crate) fn with(self, name: &[u8]) -> Option<Self> {
        let bit = Self::NAMES.iter().position(|known| known.as_bytes() == name)?;
        Some(Self(self.0 | 1 << bit))
    }
}

#[derive(Debug)]
pub struct ScriptSource<'a> {
    /// `None` if there is no `#!` line.
    pub flags: Option<Flags>,
    pub code: &'a [u8],
}

impl<'a> ScriptSource<'a> {
    pub fn parse(source: &'a [u8]) -> Result<Self, ScriptError> {
        if !source.starts_with(b"#!") {
            return Ok(Self { flags: None, code: source });
        }
        let (argv, code) =
            split_header(source).ok_or_else(|| header_error("Invalid script shebang"))?;
        if argv[0] != b"#!lua" {
            return Err(header_error(format!(
                "Unexpected engine in script shebang: {}",
                escape_for_error(&argv[0])
            )));
        }
        let mut flags = Flags::default();
        for option in &argv[1..] {
            let names = option.strip_prefix(b"flags=");
            let names = names.ok_or_else(|| {
                header_error(format!("Unknown lua shebang option: {}", escape_for_error(option)))
            })?;
            for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
                let unexpected = || {
                    header_error(format!(
                        "Unexpected flag in script shebang: {}",
                        escape_for_error(name)
                    ))
                };
                flags = flags.with(name).ok_or_else(unexpected)?;
            }
        }
        Ok(Self { flags: Some(flags), code })
    }
}

#[derive(Debug)]
pub struct LibrarySource<'a> {
    pub name: String,
    pub code: &'a [u8],
}

impl<'a> LibrarySource<'a> {
    pub fn parse(source: &'a [u8]) -> Result<Self, ScriptError> {
        if !source.starts_with(b"#!") {
            return Err(header_error("Missing library metadata"));
        }
        let (argv, code) =
            split_header(source).ok_or_else(|| header_error("Invalid library metadata"))?;
        let mut name = None;
        for option in &argv[1..] {
            let named =
                option.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
            let (_, value) = named.ok_or_else(|| {
                header_error(format!("Invalid metadata value given: {}", escape_for_error(option)))
            })?;
            if name.replace(value).is_some() {
                return Err(header_error(
                    "Invalid metadata value, name argument was given multiple times",
                ));
            }
        }
        let name = validate_name(name.ok_or_else(|| header_error("Library name was not given"))?)?;
        let engine = &argv[0][2..];
        if !engine.eq_ignore_ascii_case(b"lua") {
            return Err(header_error(format!("Engine '{}' not found", escape_for_error(engine))));
        }
        Ok(Self { name, code })
    }
}

/// Splits the first line into arguments. The code keeps that line's newline, so that line numbers
/// in errors match the source.
fn split_header(source: &[u8]) -> Option<(Vec<Vec<u8>>, &[u8])> {
    let (line, code) = source.split_at(memchr::memchr(b'\n', source)?);
    Some((split_arguments(line)?, code))
}

/// Validates the name of a library or a function.
pub(crate) fn validate_name(name: &[u8]) -> Result<String, ScriptError> {
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(ScriptError::InvalidName);
    }
    Ok(String::from_utf8_lossy(name).into())
}

fn header_error(message: impl Into<String>) -> ScriptError {
    ScriptError::Header(message.into())
}

fn escape_for_error(bytes: &[u8]) -> impl std::fmt::Display {
    const MAX_BYTES: usize = 128;
    bytes[..bytes.len().min(MAX_BYTES)].escape_ascii()
}
