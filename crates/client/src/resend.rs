//! Resending a request that its transaction id makes idempotent.

use std::sync::atomic::{AtomicBool, Ordering};

use redis::{Cmd, Value};

use crate::backoff::retry_transient;
use crate::pool::{ConnectionPool, query_raw};
use crate::timeout::REQUEST_TIMEOUT;
use crate::{Error, Result};

/// The result of the last copy of a request.
pub struct Delivery {
    pub result: Result<Value>,
    /// Whether some copy was sent and got no reply. It may have run, or may still be in flight.
    pub has_unanswered_copy: bool,
}

/// Sends copies of a request until one is answered or [`REQUEST_TIMEOUT`] has elapsed.
/// `build_copy` is told whether an earlier copy is unanswered, and returns `None` to give up.
pub async fn send_until_answered(
    pool: &ConnectionPool,
    build_copy: impl Fn(bool) -> Option<Cmd>,
) -> Delivery {
    let has_unanswered_copy = AtomicBool::new(false);
    let attempt = || async {
        pool.check_health_if_idle().await?;
        let mut is_sent = false;
        let exchange = |shared| {
            let copy = build_copy(has_unanswered_copy.load(Ordering::Relaxed));
            is_sent = copy.is_some();
            async move { query_raw(shared, &copy.ok_or_else(Error::timed_out)?).await }
        };
        let result = pool.run_on_shared(REQUEST_TIMEOUT, exchange).await;
        if is_sent && matches!(result, Err(Error::Unreachable(_))) {
            has_unanswered_copy.store(true, Ordering::Relaxed);
        }
        result
    };
    let result = retry_transient(REQUEST_TIMEOUT, attempt).await;
    Delivery { result, has_unanswered_copy: has_unanswered_copy.into_inner() }
}
