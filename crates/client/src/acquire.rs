//! Lock acquisition, and cleanup when the caller cancels it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::backoff::Backoff;
use crate::boot_time::BootTime;
use crate::nodes::ping;
use crate::owner::OwnerState;
use crate::pool::query;
use crate::release::{Release, confirm_releases};
use crate::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::{Error, Guard, Lease, Lock, Result};

/// How long the connection to an unresponsive node stays open for the reply to a request.
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(600);

/// The reply to `LOCK.ACQUIRE`: the fencing token and `valid-ms`, or nil.
type AcquireReply = Option<(u64, u64)>;

/// One lock request. It runs as a separate task, so that it can clean up after cancellation.
pub struct Acquisition {
    pub owner_state: Arc<OwnerState>,
    pub lock: Arc<Lock>,
    pub caller: oneshot::Sender<Result<Guard>>,
    pub started_at: Instant,
}

impl Acquisition {
    pub async fn run(mut self) {
        let mut backoff = Backoff::new(Duration::from_millis(250));
        // Whether the server may have granted a request whose reply was lost.
        let mut is_in_doubt = false;
        let error = loop {
            match self.try_acquire().await {
                Ok((token, lease)) => {
                    let guard = Guard::new(self.owner_state, self.lock, token, lease);
                    // If the caller is gone, the guard is dropped, which releases the lock.
                    _ = self.caller.send(lease.loss().map_or(Ok(guard), |loss| Err(loss.into())));
                    return;
                }
                Err(error) => {
                    is_in_doubt |= matches!(error, Error::Unreachable(_));
                    let should_retry = !self.caller.is_closed()
                        && self.started_at.elapsed() < self.lock.wait.max(REQUEST_TIMEOUT);
                    if !(error.is_transient() && should_retry) {
                        break error;
                    }
                    backoff.sleep().await;
                }
            }
        };
        _ = self.caller.send(Err(error));
        if is_in_doubt {
            Box::pin(withdraw_request(&self.owner_state, &self.lock)).await;
        }
    }

    async fn try_acquire(&mut self) -> Result<(u64, Lease)> {
        let Self { owner_state, lock, caller, started_at } = self;
        confirm_releases(owner_state, lock).await?;
        // Try without waiting first: a free lock needs no dedicated connection.
        let sent_at = BootTime::now();
        let reply = request_without_waiting(owner_state, lock).await?;
        if reply.is_some() || started_at.elapsed() >= lock.wait || caller.is_closed() {
            return parse_grant(lock, reply, sent_at);
        }
        // This future is boxed: it is most of the task's size, which the fast path would copy.
        Box::pin(self.wait_in_queue()).await
    }

    async fn wait_in_queue(&mut self) -> Result<(u64, Lease)> {
        let Self { owner_state, lock, caller, started_at } = self;
        let pool = &owner_state.client.pool;
        let dedicated = pool.take_dedicated(ping).await?;
        let wait = lock.wait.saturating_sub(started_at.elapsed());
        let (command, sent_at) =
            (lock.build_acquire_command(&owner_state.name, wait), BootTime::now());
        let reply = {
            let reply = pool.await_unless_failover(
                dedicated.node,
                query(dedicated.connection.clone(), &command),
            );
            let reply = with_timeout(wait.saturating_add(REQUEST_TIMEOUT), reply);
            // A request that is still in flight could be granted after `withdraw_request`.
            let cancelled = async {
                caller.closed().await;
                wait_until_queued(owner_state, lock).await;
            };
            tokio::select! {
                reply = reply => Some(reply?),
                () = cancelled => None,
            }
        };
        match reply {
            Some(reply) => {
                pool.return_dedicated(dedicated);
                parse_grant(lock, reply, sent_at)
            }
            None => {
                drop(dedicated);
                withdraw_request(owner_state, lock).await;
                Err(Error::NotGranted)
            }
        }
    }
}

/// Makes one attempt on the shared connection. A request that times out stays in the node's socket
/// buffer, and may be granted when the node resumes, so its reply is awaited in the background.
async fn request_without_waiting(
    owner_state: &Arc<OwnerState>,
    lock: &Arc<Lock>,
) -> Result<AcquireReply> {
    let command = lock.build_acquire_command(&owner_state.name, Duration::ZERO);
    let mut pending_reply = None;
    let slot = &mut pending_reply;
    let exchange = |shared| async move {
        let reply = slot.insert(Box::pin(async move { query(shared, &command).await })).await;
        *slot = None;
        reply
    };
    let result = owner_state.client.pool.run_on_shared(REQUEST_TIMEOUT, exchange).await;
    if let Some(reply) = pending_reply {
        tokio::spawn(release_late_grant(owner_state.clone(), lock.clone(), reply));
    }
    result
}

/// Releases the grant in an abandoned request's `reply`, unless another request has resumed it.
async fn release_late_grant(
    owner_state: Arc<OwnerState>,
    lock: Arc<Lock>,
    reply: impl Future<Output = Result<AcquireReply>>,
) {
    let Ok(Some((token, _))) = with_timeout(LATE_REPLY_TIMEOUT, reply).await else { return };
    let _exclusion = owner_state.exclude_acquisitions().await;
    if !owner_state.has_guard(lock.name(), token) {
        // If a guard has just been dropped, its own release must be the one that finds the grant.
        owner_state.wait_for_releases().await;
        _ = Release { owner_state, lock, token }.run().await;
    }
}

fn parse_grant(lock: &Lock, reply: AcquireReply, sent_at: BootTime) -> Result<(u64, Lease)> {
    let (token, valid_ms) = reply.ok_or(Error::NotGranted)?;
    Ok((token, Lease::from_grant(lock, sent_at, valid_ms)))
}

async fn wait_until_queued(owner_state: &OwnerState, lock: &Lock) {
    _ = poll_request_state(owner_state, lock, |state| state.is_waiting || state.token.is_some())
        .await;
}

/// Called after a request's connection has closed. Waits until the request has left the queue, and
/// releases a grant made in the meantime. If the server stays unreachable, the lease expires.
async fn withdraw_request(owner_state: &Arc<OwnerState>, lock: &Arc<Lock>) {
    let token = match poll_request_state(owner_state, lock, |state| !state.is_waiting).await {
        Ok(state) => state.token,
        // A user who may not run `LOCK.INFO` can still find its own grant with `RESUME`.
        Err(error) if error.code() == Some("NOPERM") => {
            request_without_waiting(owner_state, lock).await.ok().flatten().map(|(token, _)| token)
        }
        Err(_) => None,
    };
    if let Some(token) = token {
        _ = Release { owner_state: owner_state.clone(), lock: lock.clone(), token }.run().await;
    }
}

/// The server's view of one owner's request for one lock.
#[derive(Default)]
struct RequestState {
    is_waiting: bool,
    token: Option<u64>,
}

async fn poll_request_state(
    owner_state: &OwnerState,
    lock: &Lock,
    is_done: fn(&RequestState) -> bool,
) -> Result<RequestState> {
    let owner = owner_state.name.as_bytes();
    let polling = async {
        let mut backoff = Backoff::new(Duration::from_millis(100));
        loop {
            // A free lock reports no waiters, so query each name until one is held.
            let mut info = None;
            for name in &lock.names {
                info = owner_state.client.lock_info(name).await?;
                if info.is_some() {
                    break;
                }
            }
            let state = info.map_or_else(RequestState::default, |info| RequestState {
                is_waiting: info.waiters.iter().any(|waiter| waiter.owner == owner),
                token: info
                    .holders
                    .iter()
                    .find(|holder| holder.owner == owner)
                    .and_then(|holder| holder.token),
            });
            if is_done(&state) {
                return Ok::<_, Error>(state);
            }
            backoff.sleep().await;
        }
    };
    with_timeout(REQUEST_TIMEOUT, polling).await
}
