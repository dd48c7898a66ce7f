//! A request as an argument vector.

use std::fmt::{self, Display, Formatter};

use latchdb_resp::{split_arguments, write_request};

/// Displays in `redis-cli` syntax, with long arguments truncated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub argv: Vec<Vec<u8>>,
}

impl Request {
    /// Parses a line in `redis-cli` syntax.
    #[track_caller]
    pub fn parse(line: &str) -> Self {
        Self { argv: split_arguments(line.as_bytes()).expect("balanced quotes") }
    }

    /// Appends an argument.
    pub fn with(mut self, argument: impl AsRef<[u8]>) -> Self {
        self.argv.push(argument.as_ref().to_vec());
        self
    }

    /// Whether any argument equals `keyword`, ignoring case.
    pub fn has_argument(&self, keyword: &str) -> bool {
        self.argv.iter().any(|argument| argument.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    /// Wraps `requests` in `MULTI` and `EXEC`.
    pub fn transaction(requests: impl IntoIterator<Item = Self>) -> Vec<Self> {
        [Self::parse("MULTI")].into_iter().chain(requests).chain([Self::parse("EXEC")]).collect()
    }

    /// Encodes `requests` for a single write.
    pub fn encode_pipeline(requests: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        requests.iter().for_each(|request| write_request(&mut bytes, &request.argv));
        bytes
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        const MAX_DISPLAYED_BYTES: usize = 40;
        for (index, argument) in self.argv.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { " " })?;
            let escaped =
                argument[..argument.len().min(MAX_DISPLAYED_BYTES)].escape_ascii().to_string();
            if argument.len() > MAX_DISPLAYED_BYTES {
                write!(f, "\"{escaped}\"...({} bytes)", argument.len())?;
            } else if argument.is_empty() || escaped.contains([' ', '\\']) {
                write!(f, "\"{escaped}\"")?;
            } else {
                f.write_str(&escaped)?;
            }
        }
        Ok(())
    }
}
