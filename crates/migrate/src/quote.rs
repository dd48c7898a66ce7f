//! Quoting of paths and user data in messages.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

/// Quotes `path` for a shell command line.
pub fn quote_path(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// Displays user data truncated, and escaped in the syntax that `redis-cli` accepts.
pub struct Quoted<'a>(pub &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        const MAX_BYTES: usize = 256;
        let (prefix, rest) = self.0.split_at(self.0.len().min(MAX_BYTES));
        write!(f, "\"{}\"{}", prefix.escape_ascii(), if rest.is_empty() { "" } else { "..." })
    }
}

pub fn describe_key(db: impl Display, name: &[u8]) -> String {
    format!("key {} in database {db}", Quoted(name))
}

/// Formats an error reply, which may quote user data, without control characters.
pub fn sanitize_error(error: &impl Display) -> String {
    error.to_string().replace(char::is_control, " ")
}
