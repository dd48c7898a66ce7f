//! Errors of the write-ahead log and its data directory.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use latchdb_version::{NewerVersionError, Version};

use crate::types::{Position, ReplayError, TornTail};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is in use by another latchdb process", directory.display())]
    Locked { directory: PathBuf },
    #[error("the data directory {} does not exist", directory.display())]
    MissingDirectory { directory: PathBuf },
    #[error("{} contains no latchdb data", directory.display())]
    NoData { directory: PathBuf },
    #[error("{} already contains latchdb data", directory.display())]
    HasData { directory: PathBuf },
    #[error("the snapshot {} is missing, and the log is incomplete without it", file.display())]
    MissingSnapshot { file: PathBuf },
    #[error("the log segment {} is missing: no file contains position {position}", file.display())]
    MissingSegment {
        /// The known part of the file name, with `*` for the rest.
        file: PathBuf,
        position: Position,
    },
    #[error("cannot read {} (format version {version}) at offset {offset}: {cause}", file.display())]
    NewerVersion { file: PathBuf, offset: u64, version: Version, cause: NewerVersionError },
    #[error("the log {} is corrupt at offset {offset}: {reason}", file.display())]
    CorruptLog { file: PathBuf, offset: u64, reason: Corruption },
    #[error(
        "the snapshot {} is corrupt at offset {offset}: {reason}; \
         truncating the log cannot repair this, so restore the data directory from a backup",
        file.display()
    )]
    CorruptSnapshot { file: PathBuf, offset: u64, reason: Corruption },
    #[error("{0}")]
    TornTail(TornTail),
    #[error("the snapshot was abandoned before it was finished")]
    SnapshotAbandoned,
}

/// The validation that a segment or a snapshot failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Corruption {
    #[error("the file is shorter than its header")]
    TruncatedFileHeader,
    #[error("the segment is shorter than its preallocated size of {expected_bytes} bytes")]
    TruncatedSegment { expected_bytes: u64 },
    #[error("the file does not start with latchdb's magic number")]
    InvalidMagic,
    #[error("the file header fails its checksum")]
    FileHeaderChecksum,
    #[error("the file was renamed, or belongs to another data directory")]
    SegmentHeaderMismatch,
    #[error("the segment overlaps the previous segment")]
    OverlappingSegment,
    #[error("a frame's header fails its checksum")]
    FrameHeaderChecksum,
    #[error("a batch fails its checksum")]
    BatchChecksum,
    #[error("the log ends here, but later frames record a higher durable position")]
    LostWrite,
    #[error("a batch that was valid can no longer be read")]
    UnreadableBatch,
    #[error("a chunk's header fails its checksum")]
    ChunkHeaderChecksum,
    #[error("a chunk fails its checksum")]
    ChunkChecksum,
    #[error("the file ends before its end mark")]
    MissingEndMark,
    #[error("the file has trailing bytes after its end mark")]
    TrailingBytes,
    /// The payload passed its checksum, but the replay callback rejected it.
    #[error("{0}")]
    Rejected(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Whether [`repair`](crate::repair()) can make the directory usable by truncating the log.
    pub fn is_repairable(&self) -> bool {
        matches!(self, Self::CorruptLog { .. } | Self::MissingSegment { .. } | Self::TornTail(_))
    }

    /// Whether the cause is a full disk, a quota or a file size limit.
    pub fn is_disk_full(&self) -> bool {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
    }

    /// Returns [`Self::NewerVersion`] if that is why replay rejected the payload at `offset`.
    pub fn from_newer_payload(
        cause: &ReplayError,
        file: &Path,
        offset: u64,
        version: Version,
    ) -> Option<Self> {
        let cause = NewerVersionError::find_in(&**cause)?.clone();
        Some(Self::NewerVersion { file: file.into(), offset, version, cause })
    }

    pub(crate) fn io(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, path: path.into(), cause: Arc::new(cause) }
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
