//! Timeouts on requests.

use std::time::Duration;

use crate::{Error, Result};

/// The timeout for a reply, for a new connection, and for retries during an outage.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn with_timeout<T, E: Into<Error>>(
    timeout: Duration,
    reply: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, reply).await {
        Ok(reply) => reply.map_err(Into::into),
        Err(_) => Err(Error::timed_out()),
    }
}

/// Awaits `reply`, but fails with a timeout error if `cancellation` completes first.
pub async fn with_cancellation<T>(
    cancellation: impl Future<Output = ()>,
    reply: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        reply = reply => reply,
        () = cancellation => Err(Error::timed_out()),
    }
}
