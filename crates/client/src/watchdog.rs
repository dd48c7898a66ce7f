//! The task that renews a grant and finally releases it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use crate::backoff::Backoff;
use crate::boot_time::BootTime;
use crate::owner::{OwnerState, PendingRelease};
use crate::release::Release;
use crate::timeout::REQUEST_TIMEOUT;
use crate::{Lease, Lock, Loss, Result};

pub struct Watchdog {
    pub owner_state: Arc<OwnerState>,
    pub lock: Arc<Lock>,
    pub token: u64,
    pub lease: watch::Sender<Lease>,
}

/// Sent to the watchdog when the last guard of its grant is dropped.
pub struct ReleaseRequest {
    /// Whether a caller waits to learn if the grant was still valid.
    pub is_awaited: bool,
    pub _pending: PendingRelease,
}

impl Watchdog {
    /// Renews until the guard is dropped. A lost lock is not released earlier, since the work may
    /// still be stopping.
    pub async fn run(self, mut stopped: oneshot::Receiver<ReleaseRequest>) -> Result<()> {
        let request = tokio::select! {
            biased;
            request = &mut stopped => request,
            () = self.renew_until_lost() => stopped.await,
        };
        let Self { owner_state, lock, token, lease } = self;
        let (release, lease) = (Release { owner_state, lock, token }, *lease.borrow());
        if request.as_ref().is_ok_and(|request| request.is_awaited) {
            release.run_verified(lease).await
        } else {
            release.run().await
        }
    }

    async fn renew_until_lost(&self) {
        let max_delay = (self.lock.lease / 20).min(Duration::from_millis(500));
        let mut backoff = Backoff::new(max_delay);
        let loss = loop {
            let lease = *self.lease.borrow();
            tokio::time::sleep_until(lease.renew_at().into()).await;
            if self.lease.borrow().loss().is_some() {
                return;
            }
            // Leaves time to retry on a new connection if this one is unresponsive.
            let timeout = (lease.validity() / 4).min(REQUEST_TIMEOUT);
            let (command, sent_at) = (self.lock.build_renew_command(self.token), BootTime::now());
            match Box::pin(self.owner_state.client.pool.send(&command, timeout)).await {
                Ok(valid_ms) => {
                    let renewed = Lease::from_grant(&self.lock, sent_at, valid_ms);
                    self.lease.send_modify(|lease| lease.extend(renewed));
                    backoff = Backoff::new(max_delay);
                }
                Err(error) if error.code() == Some("LOCKCAP") => break Loss::Capped,
                Err(error) if error.code() == Some("LOCKLOST") => break Loss::Ended,
                Err(_) => backoff.sleep().await,
            }
        };
        self.lease.send_modify(|lease| lease.mark_rejected(loss));
    }
}
