//! The error of a host operation.

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// Handlers include the message in their error replies.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("there is no snapshot file")]
    NoSnapshot,
    #[error("this server is not a node of a group")]
    NotInGroup,
    /// The host does not implement the operation.
    #[error("no server is running")]
    Unsupported,
    /// An error from a layer that the engine does not depend on, such as the log or Raft.
    #[error(transparent)]
    Failed(BoxedError),
}

impl HostError {
    pub fn from_cause(cause: impl Into<BoxedError>) -> Self {
        Self::Failed(cause.into())
    }
}
