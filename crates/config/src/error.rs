//! Configuration errors and their source locations.

use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use latchdb_settings::SettingError;

/// An invalid configuration. Its message never contains a password.
#[derive(Debug, thiserror::Error)]
#[error("{}{kind}", location.as_ref().map(|location| format!("{location}: ")).unwrap_or_default())]
pub struct ConfigError {
    location: Option<Location>,
    kind: ErrorKind,
}

/// An error that no line of a file is responsible for.
impl From<ErrorKind> for ConfigError {
    fn from(kind: ErrorKind) -> Self {
        Self { location: None, kind }
    }
}

/// A line of a configuration file.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    pub file: Rc<Path>,
    pub line: usize,
}

impl Location {
    pub fn to_error(&self, kind: ErrorKind) -> ConfigError {
        ConfigError { location: Some(self.clone()), kind }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.to_string_lossy().escape_debug(), self.line)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ErrorKind {
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: ReadError },
    #[error("{0:?} includes itself")]
    IncludeCycle(PathBuf),
    #[error("{pattern:?} is not a pattern: {reason}")]
    InvalidPattern { pattern: String, reason: &'static str },
    #[error(transparent)]
    Glob(#[from] glob::GlobError),

    #[error("a quote is left open, or is not followed by a space")]
    UnbalancedQuote,
    #[error("the line is not UTF-8 text")]
    InvalidUtf8,
    #[error("expected a name, a space and a value, as in `port 6379`")]
    InvalidName,
    #[error("a comment needs a line of its own")]
    TrailingComment,
    #[error("{0} has no value; an empty one is written \"\"")]
    MissingValue(String),
    #[error("{0} takes no `=`")]
    UnexpectedEquals(String),
    #[error("{0} takes one value; quote one that has spaces")]
    TooManyValues(String),
    #[error(
        "an argument of {name} cannot contain a space{}",
        if *is_secret { "; give such a password as # and its SHA-256" } else { "" }
    )]
    SpaceInListItem { name: String, is_secret: bool },

    #[error(
        "unknown directive {name}{}",
        suggestion.as_ref().map(|name| format!("; did you mean {name}?")).unwrap_or_default()
    )]
    UnknownDirective { name: String, suggestion: Option<String> },
    #[error("{name} is not supported: {advice}")]
    UnsupportedDirective { name: String, advice: &'static str },
    /// `value` is `None` if the setting is secret.
    #[error(
        "invalid value{} for {name}: {cause}",
        value.as_ref().map(|value| format!(" {value:?}")).unwrap_or_default()
    )]
    InvalidValue { name: String, value: Option<String>, cause: SettingError },
    #[error("databases must be from 1 to {max}")]
    InvalidDatabaseCount { max: usize },
    #[error("client-output-buffer-limit takes a class, two sizes and seconds")]
    MalformedOutputLimit,
    #[error("client-output-buffer-limit has no class {0:?}")]
    UnknownClientClass(String),

    #[error("port 0 turns TCP off, and there is no tls-port or unixsocket")]
    NoListener,
    #[error(
        "{0:?} in the working directory is Redis's data: import it with `latchdb import`, \
         or set dir to start without it"
    )]
    UnimportedRedisData(String),
    #[error("cannot resolve {name} {path:?}: {cause}")]
    UnresolvablePath { name: String, path: String, cause: io::Error },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("includes are limited to {max_files} files, {max_depth} deep")]
    TooManyIncludes { max_files: usize, max_depth: usize },
    #[error("a configuration is limited to {} MiB", max_bytes >> 20)]
    TooLarge { max_bytes: u64 },
    #[error("it is not UTF-8 text")]
    Binary,
}
