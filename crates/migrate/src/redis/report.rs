//! The results and errors of loading Redis's files.

use std::collections::BTreeSet;
use std::fmt::Display;

use latchdb_resp::ProtocolError;

use crate::quote::Quoted;

const MAX_LISTED_REJECTIONS: usize = 50;

/// What the files contained besides the data. The strings are safe to print.
#[derive(Debug, Default)]
pub struct LoadReport {
    /// The server that wrote the files, such as `Redis 8.8.0`, if one of them records it.
    pub writer: Option<String>,
    pub command_count: u64,
    /// The first items that latchdb cannot import. If there are any, the data is incomplete.
    pub rejections: BTreeSet<String>,
    /// The number of further rejections, beyond those listed.
    pub unlisted_rejection_count: u64,
    /// The module types that had auxiliary data, which belongs to no key.
    pub module_types: BTreeSet<String>,
    /// The number of empty collections, which Redis also skips.
    pub empty_key_count: u64,
}

impl LoadReport {
    pub(super) fn add_rejection(&mut self, subject: impl Display, reason: impl Display) {
        if self.rejections.len() < MAX_LISTED_REJECTIONS {
            self.rejections.insert(format!("{subject}: {reason}"));
        } else {
            self.unlisted_rejection_count += 1;
        }
    }
}

/// An incomplete command or transaction at the end of an append-only file. None of it was executed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TruncatedTail {
    pub offset: u64,
    pub byte_count: u64,
    pub is_transaction: bool,
}

impl TruncatedTail {
    pub fn unit_name(&self) -> &'static str {
        if self.is_transaction { "transaction" } else { "command" }
    }
}

/// An error after which the rest of a file cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}: {kind}")]
pub struct LoadError {
    offset: u64,
    /// Boxed to keep the results of the per-command functions small.
    kind: Box<LoadErrorKind>,
}

impl LoadError {
    #[cold]
    pub(super) fn new(offset: u64, kind: impl Into<LoadErrorKind>) -> Self {
        Self { offset, kind: Box::new(kind.into()) }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LoadErrorKind {
    #[error(transparent)]
    Rdb(#[from] latchdb_rdb::Error),
    #[error("{key_description}: {cause}")]
    InvalidKey { key_description: String, cause: latchdb_rdb::Error },
    #[error("{} is neither a command nor the start of an RDB file", Quoted(.0))]
    UnknownFormat(Vec<u8>),
    #[error("a command is malformed: {0}")]
    MalformedCommand(#[from] ProtocolError),
    #[error("a command's length runs past the end of the file, over other commands")]
    CorruptLength,
    #[error("MULTI and EXEC do not alternate")]
    UnbalancedTransaction,
    #[error("SELECT {}: {message}", Quoted(.database))]
    SelectFailed { database: Vec<u8>, message: String },
}
