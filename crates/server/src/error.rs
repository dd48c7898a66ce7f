//! The server's error types.

use std::io;
use std::path::PathBuf;

use latchdb_engine::UserConfigError;

/// Why the server could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Wal(#[from] latchdb_wal::Error),
    #[error(transparent)]
    Net(#[from] latchdb_net::Error),
    #[error(transparent)]
    Raft(latchdb_raft::Error),
    #[error("cannot load the users: {0}")]
    Users(#[from] UserConfigError),
    #[error("cannot load the users: {0}")]
    AclFile(#[from] AclFileError),
    #[error("the data directory belongs to a node of a group: set that node's group and node-id")]
    GroupDataDirectory,
    #[error("sentinel-name must be one word of ASCII without commas, but is {name:?}")]
    InvalidSentinelName { name: String },
    #[error("the snapshot failed: see the server's log for the cause")]
    LastSnapshotFailed,
    #[error("the event loop failed: {0}")]
    EventLoop(#[from] io::Error),
}

/// A write-ahead log error is [`Error::Wal`] with either backend.
impl From<latchdb_raft::Error> for Error {
    fn from(error: latchdb_raft::Error) -> Self {
        match error {
            latchdb_raft::Error::Wal(error) => Self::Wal(error),
            error => Self::Raft(error),
        }
    }
}

impl From<latchdb_raft::ConfigError> for Error {
    fn from(error: latchdb_raft::ConfigError) -> Self {
        Self::Raft(error.into())
    }
}

/// An I/O error on the file that the `aclfile` setting names.
#[derive(Debug, thiserror::Error)]
pub enum AclFileError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}
