//! Releasing a grant, through lost replies and outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::backoff::{retry_if, retry_transient};
use crate::owner::OwnerState;
use crate::pool::query;
use crate::timeout::REQUEST_TIMEOUT;
use crate::{Error, Lease, Lock, Loss, Result};

/// A confirmation this recent is about as current as the reply to another request would be.
const MAX_CONFIRMATION_AGE: Duration = Duration::from_millis(1);

/// The release of one grant.
#[derive(Clone)]
pub struct Release {
    pub owner_state: Arc<OwnerState>,
    pub lock: Arc<Lock>,
    pub token: u64,
}

/// What the reply to `LOCK.RELEASE` shows.
enum ReleaseReply {
    Released,
    AlreadyEnded,
    /// The grant had ended, possibly by an earlier attempt whose reply was lost.
    Ambiguous,
}

impl Release {
    /// Releases the grant, for a caller that does not need to know whether it was still valid.
    pub async fn run(&self) -> Result<()> {
        self.send_with_retry(REQUEST_TIMEOUT).await.map(drop)
    }

    /// Releases the grant, and fails with [`Loss::Ended`] unless it was valid until now.
    ///
    /// A resent release cannot distinguish a lost lock from its own first attempt, so the grant is
    /// confirmed first, by a request that is safe to repeat.
    pub async fn run_verified(&self, lease: Lease) -> Result<()> {
        let started_at = Instant::now();
        let confirmation = if lease.is_confirmed_within(MAX_CONFIRMATION_AGE) {
            Ok(())
        } else {
            let command = self.lock.build_grant_command("LOCK.GUARD", self.token);
            Box::pin(self.owner_state.client.pool.send_with_retry(&command)).await
        };
        if confirmation.as_ref().is_err_and(|error| error.code() == Some("LOCKLOST")) {
            return Err(Loss::Ended.into());
        }
        match self.send_with_retry(REQUEST_TIMEOUT.saturating_sub(started_at.elapsed())).await? {
            ReleaseReply::Released => Ok(()),
            ReleaseReply::Ambiguous if confirmation.is_ok() => Ok(()),
            ReleaseReply::Ambiguous | ReleaseReply::AlreadyEnded => Err(Loss::Ended.into()),
        }
    }

    /// Retries for `timeout`, and after that in the background.
    async fn send_with_retry(&self, timeout: Duration) -> Result<ReleaseReply> {
        let (pool, send_count) = (&self.owner_state.client.pool, AtomicU32::new(0));
        let command = self.lock.build_grant_command("LOCK.RELEASE", self.token);
        let send = |shared| {
            send_count.fetch_add(1, Ordering::Relaxed);
            query(shared, &command)
        };
        let was_held = retry_transient(timeout, || pool.run_on_shared(REQUEST_TIMEOUT, send)).await;
        if was_held.as_ref().is_err_and(may_succeed_later) {
            self.continue_in_background();
        }
        Ok(match was_held? {
            true => ReleaseReply::Released,
            false if send_count.into_inner() > 1 => ReleaseReply::Ambiguous,
            false => ReleaseReply::AlreadyEnded,
        })
    }

    /// Records the release as unconfirmed, and retries it for the length of a lease.
    fn continue_in_background(&self) {
        self.owner_state.unconfirmed_releases.lock().unwrap().insert(self.token, self.lock.clone());
        let release = self.clone();
        tokio::spawn(async move {
            retry_if(may_succeed_later, release.lock.lease, || release.resend()).await
        });
    }

    /// Makes one attempt at an unconfirmed release.
    async fn resend(&self) -> Result<()> {
        let command = self.lock.build_grant_command("LOCK.RELEASE", self.token);
        self.owner_state.client.pool.send::<()>(&command, REQUEST_TIMEOUT).await?;
        self.owner_state.unconfirmed_releases.lock().unwrap().remove(&self.token);
        Ok(())
    }
}

/// Completes the owner's unconfirmed releases of any name in `lock`. Otherwise `RESUME` could
/// return such a grant, and a release that is still in flight would end it under its new guard.
pub async fn confirm_releases(owner_state: &Arc<OwnerState>, lock: &Lock) -> Result<()> {
    let unconfirmed = owner_state.unconfirmed_releases.lock().unwrap().clone();
    for (token, released) in unconfirmed {
        if released.names.iter().any(|name| lock.names.contains(name)) {
            let release = Release { owner_state: owner_state.clone(), lock: released, token };
            Box::pin(release.resend()).await?;
        }
    }
    Ok(())
}

fn may_succeed_later(error: &Error) -> bool {
    error.is_transient() || error.code() == Some("MISCONF")
}
