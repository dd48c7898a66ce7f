//! The crate's error types.

use std::io;
use std::path::{Path, PathBuf};

use crate::quote::quote_path;
use crate::redis::{LoadError, LoadReport, TruncatedTail};
use crate::summary::KeyspaceSummary;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {operation} {}: {cause}", path.display())]
    Io { operation: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} does not end in a UTF-8 file name", .0.display())]
    InvalidFileName(PathBuf),
    #[error("{} is not a regular file: name the file to write", .0.display())]
    InvalidOutputFile(PathBuf),

    #[error("{} is neither a regular file nor a directory", .0.display())]
    InvalidSourceType(PathBuf),
    #[error("{} is empty", .0.display())]
    EmptySource(PathBuf),
    #[error("{} has no .rdb, .aof or .manifest file", .0.display())]
    NoSourceFile(PathBuf),
    #[error("name the one to import: {}", Vec::from_iter(.0.iter().map(|file| quote_path(file))).join(", "))]
    AmbiguousSource(Vec<PathBuf>),
    #[error(
        "{} and {} may hold different data: name the one to import",
        quote_path(selected),
        quote_path(other)
    )]
    ConflictingSources { selected: PathBuf, other: PathBuf },
    #[error("{} is only one part of the data: import {}", file.display(), manifest.display())]
    PartialSource { file: PathBuf, manifest: PathBuf },
    #[error("{} is one part of an append-only file that has no manifest", .0.display())]
    MissingManifest(PathBuf),
    #[error("{}, line {line}: {cause}", path.display())]
    InvalidManifest { path: PathBuf, line: usize, cause: ManifestError },
    #[error("{} lists no files", .0.display())]
    EmptyManifest(PathBuf),

    #[error("cannot import {}: {cause}", path.display())]
    Load { path: PathBuf, cause: LoadError },
    /// Only the last part of an append-only file can be truncated by a crash.
    #[error(
        "cannot import {}: at offset {}: a {} is truncated, and other files follow",
        path.display(), tail.offset, tail.unit_name()
    )]
    TruncatedPart { path: PathBuf, tail: TruncatedTail },
    /// The report lists the keys, commands and libraries that latchdb cannot import.
    #[error("nothing was imported, because the source contains unsupported data")]
    UnsupportedData(Box<LoadReport>),
    /// A server's data directory holds only Redis's files. `import_source` is the path to import.
    #[error("{} is data of Redis or Valkey, which must be imported first", file.display())]
    UnimportedRedisData { file: PathBuf, directory: PathBuf, import_source: PathBuf },

    /// The data directory that is being read is missing, locked or corrupt.
    #[error("{cause}")]
    SourceDirectory { directory: PathBuf, cause: Box<latchdb_wal::Error> },
    #[error("the backup {} is corrupt at offset {offset}: {reason}", file.display())]
    CorruptBackup { file: PathBuf, offset: u64, reason: latchdb_wal::Corruption },

    #[error(
        "{} belongs to a node of a group: import into a new directory, and bootstrap a new group from that",
        .0.display()
    )]
    TargetInGroup(PathBuf),
    #[error("{} already contains data", directory.display())]
    TargetNotEmpty { directory: PathBuf, summary: KeyspaceSummary },
    #[error("{0}: stop it first")]
    TargetLocked(Box<latchdb_wal::Error>),
    #[error("corrupt data is never replaced, so move {} away first: {cause}", directory.display())]
    CorruptTarget { directory: PathBuf, cause: Box<latchdb_wal::Error> },

    /// An RDB file would keep their debits, and could neither confirm nor cancel them.
    #[error("{} has pending reservations, which an RDB file cannot hold", directory.display())]
    PendingReservations { directory: PathBuf, count: u64 },

    #[error(transparent)]
    Wal(#[from] latchdb_wal::Error),
}

impl Error {
    /// Returns a `map_err` callback that adds `operation` and `path` to an I/O error.
    pub(crate) fn wrap_io(operation: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { operation, path: path.into(), cause }
    }

    /// Returns a `map_err` callback for errors from reading the data directory `directory`.
    pub(crate) fn wrap_source_directory(directory: &Path) -> impl Fn(latchdb_wal::Error) -> Self {
        |cause| Self::SourceDirectory { directory: directory.into(), cause: Box::new(cause) }
    }
}

/// Why a line of an AOF manifest is invalid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error("the quotes are unbalanced")]
    UnbalancedQuotes,
    #[error("it names no file in this directory")]
    InvalidFileName,
    #[error("the file is listed twice")]
    DuplicateFile,
    #[error("there is a second base file")]
    DuplicateBase,
    #[error("the type is not b, i or h")]
    InvalidType,
}
