//! Following the newest holder of a lock.

use std::time::{Duration, Instant};

use crate::backoff::retry_transient;
use crate::nodes::ping;
use crate::pool::query;
use crate::request::to_millis;
use crate::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::{Client, Result};

/// The longest wait of one request, so that a connection that has failed silently is detected.
const MAX_WAIT_PER_REQUEST: Duration = Duration::from_secs(10);

/// The reply to `LOCK.WATCH`: the fencing token and the owner, or nil.
type WatchReply = Option<(u64, Option<Vec<u8>>)>;

/// The state of a lock after a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HolderChange {
    /// The holder with the highest token.
    Held { token: u64, owner: Vec<u8> },
    /// The lock has no holder. It may still be in a minimum hold.
    Vacant,
}

/// Follows the newest holder of one lock. It uses a dedicated connection only while it waits.
pub struct LockWatcher {
    client: Client,
    name: Vec<u8>,
    /// The token of the last change that was returned: 0 for no holder, and -1 before the first.
    known_token: i64,
}

impl Client {
    /// Creates a watcher of the lock `name`, for example to follow a leader.
    pub fn watch_lock(&self, name: impl AsRef<[u8]>) -> LockWatcher {
        LockWatcher { client: self.clone(), name: name.as_ref().to_vec(), known_token: -1 }
    }
}

impl LockWatcher {
    /// Returns the lock's state once it differs from the one last returned, so the first call does
    /// not wait. Returns `None` after `timeout`, which may be [`Duration::MAX`].
    ///
    /// It reconnects and fails over until `timeout`, and for at least 5 seconds. After an error or a
    /// cancellation, the next call still reports the change. A holder that comes and goes between
    /// two calls is not reported.
    pub async fn wait_for_change(&mut self, timeout: Duration) -> Result<Option<HolderChange>> {
        let started_at = Instant::now();
        let get_remaining = || timeout.saturating_sub(started_at.elapsed());
        loop {
            let attempt = || self.send_watch(get_remaining().min(MAX_WAIT_PER_REQUEST));
            match retry_transient(get_remaining().max(REQUEST_TIMEOUT), attempt).await? {
                Some((token, owner)) => {
                    self.known_token = token as i64;
                    let to_held = |owner| HolderChange::Held { token, owner };
                    return Ok(Some(owner.map_or(HolderChange::Vacant, to_held)));
                }
                None if get_remaining().is_zero() => return Ok(None),
                None => {}
            }
        }
    }

    async fn send_watch(&self, wait: Duration) -> Result<WatchReply> {
        let pool = &self.client.pool;
        let mut command = redis::cmd("LOCK.WATCH");
        command.arg(self.name.as_slice()).arg(self.known_token).arg("WAIT").arg(to_millis(wait));
        let dedicated = pool.take_dedicated(ping).await?;
        let reply = query(dedicated.connection.clone(), &command);
        let reply = pool.await_unless_failover(dedicated.node, reply);
        let reply = with_timeout(wait + REQUEST_TIMEOUT, reply).await?;
        pool.return_dedicated(dedicated);
        Ok(reply)
    }
}
