//! Polling for a condition, with a timeout.

use std::time::{Duration, Instant};

/// The timeout for anything that must happen. It is long, because tests run on loaded machines.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

const MIN_POLL_INTERVAL: Duration = Duration::from_micros(100);
pub(crate) const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The result of one poll. `true` and `Some` end the wait.
pub trait PollResult {
    type Output;

    fn into_output(self) -> Option<Self::Output>;
}

impl PollResult for bool {
    type Output = ();

    fn into_output(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> PollResult for Option<T> {
    type Output = T;

    fn into_output(self) -> Option<T> {
        self
    }
}

/// Calls `poll` until it returns `true` or `Some`, and returns the value.
///
/// Panics after [`WAIT_TIMEOUT`] with `condition`, a clause such as "the lock is free".
#[track_caller]
pub fn wait_until<R: PollResult>(condition: &str, mut poll: impl FnMut() -> R) -> R::Output {
    expect_output(condition, poll_until(MAX_POLL_INTERVAL, || poll().into_output()))
}

/// Like [`wait_until`], but yields to the runtime's other tasks between polls.
#[cfg(feature = "tokio")]
pub async fn wait_until_async<R: PollResult>(
    condition: &str,
    mut poll: impl FnMut() -> R,
) -> R::Output {
    for interval in iter_poll_intervals(MAX_POLL_INTERVAL) {
        if let Some(output) = poll().into_output() {
            return output;
        }
        tokio::time::sleep(interval).await;
    }
    expect_output(condition, None)
}

/// Awaits `future`, and panics after [`WAIT_TIMEOUT`] with `condition`.
#[cfg(feature = "tokio")]
pub async fn with_timeout<T>(condition: &str, future: impl Future<Output = T>) -> T {
    expect_output(condition, tokio::time::timeout(WAIT_TIMEOUT, future).await.ok())
}

/// Returns `None` on timeout, for callers that report it themselves.
pub(crate) fn poll_until<T>(
    max_interval: Duration,
    mut poll: impl FnMut() -> Option<T>,
) -> Option<T> {
    for interval in iter_poll_intervals(max_interval) {
        if let Some(output) = poll() {
            return Some(output);
        }
        std::thread::sleep(interval);
    }
    None
}

/// Exponential backoff up to `max_interval`. The iterator ends after [`WAIT_TIMEOUT`].
fn iter_poll_intervals(max_interval: Duration) -> impl Iterator<Item = Duration> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    std::iter::successors(Some(MIN_POLL_INTERVAL), move |&last| Some(max_interval.min(last * 2)))
        .take_while(move |_| Instant::now() < deadline)
}

#[track_caller]
pub(crate) fn expect_output<T>(condition: &str, output: Option<T>) -> T {
    match output {
        Some(output) => output,
        None => panic!("timed out after {WAIT_TIMEOUT:?} waiting until {condition}"),
    }
}
