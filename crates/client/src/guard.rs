//! A held lock.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{FromRedisValue, Pipeline};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::owner::{HeldGrant, OwnerState};
use crate::watchdog::{ReleaseRequest, Watchdog};
use crate::{Lease, Lock, Loss, Result};

/// Timers stop while the machine is suspended, so a wait rechecks the lease at this interval.
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A held lock. A watchdog renews it until the guard is dropped, which releases it in the
/// background. Before the runtime shuts down, call [`release`](Self::release) instead.
#[must_use = "dropping a guard releases its lock"]
pub struct Guard(pub(crate) Arc<Grant>);

/// One grant, shared by the guards that re-entered it.
pub(crate) struct Grant {
    owner_state: Arc<OwnerState>,
    lock: Arc<Lock>,
    token: u64,
    lease: watch::Sender<Lease>,
    stop: Option<oneshot::Sender<ReleaseRequest>>,
    /// Taken by a caller that awaits the release.
    watchdog: Option<JoinHandle<Result<()>>>,
}

impl Guard {
    pub(crate) fn new(
        owner_state: Arc<OwnerState>,
        lock: Arc<Lock>,
        token: u64,
        lease: Lease,
    ) -> Self {
        let lease = watch::Sender::new(lease);
        let (stop, stopped) = oneshot::channel();
        let watchdog = Watchdog {
            owner_state: owner_state.clone(),
            lock: lock.clone(),
            token,
            lease: lease.clone(),
        };
        let watchdog = Some(tokio::spawn(watchdog.run(stopped)));
        let grant = Arc::new(Grant { owner_state, lock, token, lease, stop: Some(stop), watchdog });
        let entries = grant
            .lock
            .names
            .iter()
            .map(|name| (name.clone(), HeldGrant { token, grant: Arc::downgrade(&grant) }));
        grant.owner_state.held.lock().unwrap().extend(entries);
        Self(grant)
    }

    pub(crate) fn covers(&self, lock: &Lock) -> bool {
        let held = &self.0.lock;
        held.mode == lock.mode && lock.names.iter().all(|name| held.names.contains(name))
    }

    /// The fencing token, which is greater than that of every earlier grant.
    pub fn token(&self) -> u64 {
        self.0.token
    }

    /// The current lease.
    pub fn lease(&self) -> Lease {
        *self.0.lease.borrow()
    }

    /// Subscribes to changes of the lease, for example to pass its expiry to another process.
    pub fn watch_lease(&self) -> watch::Receiver<Lease> {
        self.0.lease.subscribe()
    }

    /// Whether the work must stop. Sends no request. Once true, it stays true.
    pub fn is_lost(&self) -> bool {
        self.0.lease.borrow().loss().is_some()
    }

    /// Completes when the work must stop: [`Lock::notice`] before the lease can expire, even if the
    /// server is unreachable. A broken lock is detected at the next renewal.
    pub async fn lost(&self) -> Loss {
        let mut changes = self.watch_lease();
        loop {
            let lost_at = {
                let lease = changes.borrow_and_update();
                match lease.loss() {
                    Some(loss) => return loss,
                    None => lease.lost_at(),
                }
            };
            let wake_at = lost_at.min(Instant::now() + LEASE_CHECK_INTERVAL);
            _ = tokio::time::timeout_at(wake_at.into(), changes.changed()).await;
        }
    }

    /// Runs the commands as one atomic transaction, only if the server finds the lock still held.
    /// Otherwise nothing changes, and the error is [`Lost`](crate::Error::Lost).
    pub async fn commit<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        let mut commands = commands.clone();
        commands.add_command(self.0.lock.build_grant_command("LOCK.GUARD", self.0.token)).ignore();
        let guard_failure = format!("command {} (lock.guard) failed: LOCKLOST", commands.len());
        self.0.owner_state.client.commit(&commands).await.map_err(|error| {
            if !error.to_string().contains(&guard_failure) {
                return error;
            }
            self.0.lease.send_modify(|lease| lease.mark_rejected(Loss::Ended));
            Loss::Ended.into()
        })
    }

    /// Releases the lock, unless another guard has re-entered it, and waits for the server's
    /// reply. The error is [`Lost`](crate::Error::Lost) if the grant had already ended. After
    /// [`Unreachable`](crate::Error::Unreachable), the release is retried in the background.
    pub async fn release(self) -> Result<()> {
        match self.stop_watchdog() {
            Some(watchdog) => watchdog.await.unwrap_or(Err(Loss::NotRenewed.into())),
            None => Ok(()),
        }
    }

    /// Drops the guard. If it was the last one, returns the task that releases the lock.
    fn stop_watchdog(self) -> Option<JoinHandle<Result<()>>> {
        Arc::into_inner(self.0)?.watchdog.take()
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some(stop) = self.stop.take() {
            let is_awaited = self.watchdog.is_none();
            _ = stop
                .send(ReleaseRequest { is_awaited, _pending: self.owner_state.begin_release() });
        }
        let mut held = self.owner_state.held.lock().unwrap();
        for name in &self.lock.names {
            held.remove(name);
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "lock \"{}\" with token {}", self.0.lock.name().escape_ascii(), self.0.token)
    }
}
