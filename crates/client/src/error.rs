//! The error types.

use std::io;

use redis::{ErrorKind, RedisError};

const OUTCOME_UNKNOWN: &str = "the request was sent, and its outcome is unknown";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the lock was not granted in time")]
    NotGranted,
    /// Waiting would have created a cycle of owners, which the text lists.
    #[error("deadlock: {0}")]
    Deadlock(String),
    #[error("the lock was lost: {0}")]
    Lost(#[from] Loss),
    #[error("this owner already holds that lock, in another mode or with other names")]
    Reentry,
    #[error("the watched keys changed during each of {0} attempts")]
    Contended(u32),
    #[error(transparent)]
    Reservation(#[from] ReservationError),
    /// No reply arrived. A transaction that fails this way may have committed: see
    /// [`is_outcome_unknown`](Self::is_outcome_unknown).
    #[error("cannot reach the server: {0}")]
    Unreachable(RedisError),
    /// An error reply, a reply of the wrong type, or an invalid URL.
    #[error(transparent)]
    Redis(RedisError),
}

/// Why a lock can no longer be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    /// The lease is about to expire, because a cap allows no more renewals.
    #[error("it reached its cap")]
    Capped,
    /// The lease is about to expire, because no renewal was confirmed.
    #[error("it could not be renewed in time")]
    NotRenewed,
    /// The grant has already ended, and another owner may hold the lock.
    #[error("it was broken or had expired")]
    Ended,
}

/// Why the server rejected a request about a reservation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReservationError {
    /// A debit exceeds its counter. The text names the key, the amount and what is available.
    #[error("{0}")]
    Insufficient(String),
    #[error("the transaction id was used for other commands or entries")]
    Mismatch,
    #[error("the transaction id is unknown")]
    Unknown,
    #[error("the transaction has committed")]
    Committed,
    #[error("the transaction was cancelled")]
    Cancelled,
    #[error("the reservation was cancelled at its timeout")]
    Expired,
}

impl ReservationError {
    pub(crate) fn from_reply(error: &Error) -> Option<Self> {
        let Error::Redis(reply) = error else { return None };
        let insufficient = Self::Insufficient(reply.detail().unwrap_or_default().to_owned());
        [
            insufficient,
            Self::Mismatch,
            Self::Unknown,
            Self::Committed,
            Self::Cancelled,
            Self::Expired,
        ]
        .into_iter()
        .find(|candidate| reply.code() == Some(candidate.code()))
    }

    fn code(&self) -> &'static str {
        match self {
            Self::Insufficient(_) => "INSUFFICIENT",
            Self::Mismatch => "TXMISMATCH",
            Self::Unknown => "TXUNKNOWN",
            Self::Committed => "TXCOMMITTED",
            Self::Cancelled => "TXCANCELLED",
            Self::Expired => "TXEXPIRED",
        }
    }
}

impl Error {
    /// The code of the server's error reply, such as `EXECABORT`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Redis(error) => error.code(),
            Self::Reservation(error) => Some(error.code()),
            _ => None,
        }
    }

    /// Whether a transaction, a change to a reservation or `LOCK.BREAK` was sent, and its result
    /// could not be learned. It may have taken effect atomically, or still may, which only the data
    /// can show. Any other `Unreachable` changed nothing.
    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::Unreachable(cause) if cause.to_string().ends_with(OUTCOME_UNKNOWN))
    }

    /// Marks a connection error as having occurred after a non-idempotent request was sent.
    pub(crate) fn into_outcome_unknown(self) -> Self {
        if matches!(self, Self::Unreachable(_)) { Self::outcome_unknown(&self) } else { self }
    }

    /// The error of a request that was sent, and whose result `cause` prevents learning.
    pub(crate) fn outcome_unknown(cause: &Self) -> Self {
        let (kind, cause) = match cause {
            _ if cause.is_outcome_unknown() => return cause.clone(),
            Self::Unreachable(cause) if cause.is_timeout() => {
                (io::ErrorKind::TimedOut, cause.to_string())
            }
            Self::Unreachable(cause) => (io::ErrorKind::BrokenPipe, cause.to_string()),
            _ => (io::ErrorKind::BrokenPipe, cause.to_string()),
        };
        Self::Unreachable(io::Error::new(kind, format!("{cause}; {OUTCOME_UNKNOWN}")).into())
    }

    pub(crate) fn timed_out() -> Self {
        Self::Unreachable(io::Error::from(io::ErrorKind::TimedOut).into())
    }

    /// Whether a retry of the same request is safe and may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_)) && !self.is_outcome_unknown()
            || matches!(self.code(), Some("LOADING" | "BUSY" | "TRYAGAIN" | "CLUSTERDOWN"))
    }

    pub(crate) fn requires_reconnect(&self) -> bool {
        matches!(self, Self::Unreachable(_)) || self.code() == Some("TRYAGAIN")
    }

    /// Whether a running node returns this error during an election.
    pub(crate) fn indicates_election(&self) -> bool {
        match self {
            Self::Unreachable(cause) => {
                cause.is_connection_dropped() && !cause.is_connection_refusal()
            }
            _ => self.code() == Some("TRYAGAIN"),
        }
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        if error.kind() == ErrorKind::Io {
            Self::Unreachable(error)
        } else if is_truncated_reply(&error) {
            let cause = "the connection closed in the middle of a reply";
            Self::Unreachable(io::Error::new(io::ErrorKind::UnexpectedEof, cause).into())
        } else if error.code() == Some("DEADLOCK") {
            Self::Deadlock(error.detail().unwrap_or_default().to_owned())
        } else {
            Self::Redis(error)
        }
    }
}

/// The `redis` crate gives this the same kind as a failed type conversion, so only the text of its
/// protocol parser identifies it.
fn is_truncated_reply(error: &RedisError) -> bool {
    let is_end_of_input =
        |text: &str| text.starts_with("Parse error") && text.contains("end of input");
    error.kind() == ErrorKind::Parse && error.detail().is_some_and(is_end_of_input)
}
