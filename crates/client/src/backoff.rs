//! Exponential backoff and retries.

use std::time::{Duration, Instant};

use crate::{Error, Result};

/// Exponential backoff with full jitter, so that clients that fail together do not retry together.
pub struct Backoff {
    current_max_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    pub fn new(max_delay: Duration) -> Self {
        Self { current_max_delay: Duration::from_millis(2), max_delay }
    }

    pub async fn sleep(&mut self) {
        tokio::time::sleep(self.current_max_delay.mul_f64(fastrand::f64())).await;
        self.current_max_delay = (self.current_max_delay * 2).min(self.max_delay);
    }
}

/// Retries an idempotent request on transient errors until `timeout` has elapsed.
pub async fn retry_transient<T, F>(timeout: Duration, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    retry_if(Error::is_transient, timeout, attempt).await
}

pub async fn retry_if<T, F>(
    is_retryable: fn(&Error) -> bool,
    timeout: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let (started_at, mut backoff) = (Instant::now(), Backoff::new(Duration::from_millis(250)));
    loop {
        match attempt().await {
            Err(error) if is_retryable(&error) && started_at.elapsed() < timeout => {
                backoff.sleep().await
            }
            result => return result,
        }
    }
}
