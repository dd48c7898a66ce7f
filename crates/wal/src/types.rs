//! Public value types: positions, entries and the summary of a recovery.

use std::fmt;
use std::path::{Path, PathBuf};

use latchdb_version::Version;

/// An offset in the log: the number of bytes appended since the data directory was created.
/// The position of a batch is the end of its frame, so positions are positive and increasing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Chunk,
    Batch,
}

/// A snapshot chunk or a batch that passed its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub kind: EntryKind,
    /// The version of the data directory.
    pub version: Version,
    /// The file in which the frame starts. A batch may continue in the next segment.
    pub file: &'a Path,
    pub offset: u64,
    /// The position of the previous batch. For a chunk, the snapshot's checkpoint position.
    pub start: Position,
    /// The position that `append` returned. For a chunk, the snapshot's checkpoint position.
    pub position: Position,
    pub payload: &'a [u8],
}

/// The error with which a replay callback rejects a payload. Payloads are opaque to this crate, so
/// the concrete type is the caller's. It is returned in [`crate::Corruption::Rejected`], unless its
/// chain of sources has a [`latchdb_version::NewerVersionError`].
pub type ReplayError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Visitor<'a> = dyn FnMut(Entry) -> Result<(), ReplayError> + 'a;

/// A summary of the valid contents of a data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The directory contained no data, and was initialized.
    pub created: bool,
    pub chunk_count: u64,
    pub snapshot_bytes: u64,
    pub batch_count: u64,
    pub log_bytes: u64,
    /// The position of the last valid batch.
    pub position: Position,
    pub torn_tail: Option<TornTail>,
}

/// An incomplete end of the log, which no frame header records as durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    pub file: PathBuf,
    pub offset: u64,
    /// The size of the partial frames after the last valid frame.
    pub bytes: u64,
}

impl fmt::Display for TornTail {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { file, offset, bytes } = self;
        let file = file.display();
        write!(formatter, "the log {file} has a torn tail of {bytes} bytes at offset {offset}")
    }
}
