//! Errors that prevent a node from starting, or that stop it.

use std::io;
use std::sync::Arc;

use latchdb_version::NewerVersionError;

use crate::config::ConfigError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Wal(#[from] latchdb_wal::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the data directory belongs to node {stored}, but node-id is {configured}")]
    NodeIdMismatch { stored: u64, configured: u64 },
    #[error(
        "the data directory contains a standalone server's data, which joining the group would \
         replace. To keep that data, start all the other nodes with empty data directories. \
         To join, start this node with an empty data directory"
    )]
    HasStandaloneData,
    #[error("entry {index} of the Raft log cannot be applied: {cause}")]
    InvalidEntry { index: u64, cause: Arc<dyn std::error::Error + Send + Sync> },
    #[error("the snapshot's header is invalid: {0}")]
    InvalidSnapshotHeader(FormatError),
    #[error("Raft has stopped: {0}")]
    Stopped(Arc<dyn std::error::Error + Send + Sync>),
    #[error("cannot start the node's threads: {0}")]
    Thread(Arc<io::Error>),
}

impl Error {
    pub(crate) fn from_raft(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Stopped(Arc::new(cause))
    }

    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Wal(error) if error.is_disk_full())
    }
}

/// Why a frame or a snapshot header that passed its checksum is not valid Raft state.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0}")]
    NewerVersion(#[from] NewerVersionError),
    #[error("the snapshot does not belong to a group")]
    NotGroupSnapshot,
    #[error("cannot decode the Raft metadata: {0}")]
    Decode(postcard::Error),
    #[error("entry {actual} is out of sequence: expected entry {expected}")]
    IndexOutOfSequence { actual: u64, expected: u64 },
    #[error("a truncation removes the committed entry {index}")]
    CommittedEntryTruncated { index: u64 },
    #[error("the entry's position in the log contains a different frame")]
    UnexpectedFrame,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;
