//! A lock owner, and the locks that it holds.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Instant, SystemTime};

use tokio::sync::{OwnedMutexGuard, oneshot, watch};

use crate::acquire::Acquisition;
use crate::guard::Grant;
use crate::{Client, Error, Guard, Lock, Result};

/// An identity under which locks are held. It may re-enter a lock that it holds, and the server
/// rejects a wait that would deadlock.
pub struct Owner(Arc<OwnerState>);

pub(crate) struct OwnerState {
    pub client: Client,
    pub name: String,
    /// The grants that have a guard, by lock name.
    pub held: Mutex<HashMap<Vec<u8>, HeldGrant>>,
    /// The grants whose release has had no reply and may still be in flight, by token.
    pub unconfirmed_releases: Mutex<HashMap<u64, Arc<Lock>>>,
    /// Held by the task that acquires a lock, or that cleans up after an abandoned request.
    acquisition_mutex: Arc<tokio::sync::Mutex<()>>,
    /// Has one receiver for each release in progress.
    pending_releases: watch::Sender<()>,
}

pub(crate) struct HeldGrant {
    pub token: u64,
    pub grant: Weak<Grant>,
}

/// Blocks the owner's next acquisition until it is dropped.
pub(crate) type PendingRelease = watch::Receiver<()>;

impl OwnerState {
    pub fn begin_release(&self) -> PendingRelease {
        self.pending_releases.subscribe()
    }

    /// Waits until no other acquisition is in progress, and excludes any until the result is dropped.
    pub async fn exclude_acquisitions(&self) -> OwnedMutexGuard<()> {
        self.acquisition_mutex.clone().lock_owned().await
    }

    pub async fn wait_for_releases(&self) {
        self.pending_releases.closed().await;
    }

    pub fn has_guard(&self, name: &[u8], token: u64) -> bool {
        self.held.lock().unwrap().get(name).is_some_and(|held| held.token == token)
    }
}

impl Owner {
    pub(crate) fn new(client: Client, label: &str) -> Self {
        // Randomly seeded by the OS. Two owners with the same name would resume each other's grants.
        let suffix = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        Self(Arc::new(OwnerState {
            client,
            name: format!("{label}#{suffix:016x}"),
            held: Mutex::default(),
            unconfirmed_releases: Mutex::default(),
            acquisition_mutex: Arc::default(),
            pending_releases: watch::Sender::new(()),
        }))
    }

    /// The name that the server shows: the label, and a suffix that makes it unique.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Waits for a lock, through lost connections and restarts of the server. Dropping the future
    /// leaves the queue, and releases a grant whose reply was in flight.
    ///
    /// If this owner already holds the lock, the result is another guard for the same grant, with
    /// the options of the first. Dropping the last guard releases it.
    pub async fn lock(&mut self, lock: impl Into<Lock>) -> Result<Guard> {
        let (lock, started_at) = (lock.into(), Instant::now());
        if let Some(guard) = self.reenter(&lock)? {
            return Ok(guard);
        }
        let exclusion = self.0.exclude_acquisitions().await;
        // Otherwise `RESUME` could find a grant that is about to be released, or the server could
        // report a deadlock through a lock whose release is in flight.
        self.0.wait_for_releases().await;

        let (caller, result) = oneshot::channel();
        let (owner_state, lock) = (self.0.clone(), Arc::new(lock));
        let acquisition = Acquisition { owner_state, lock, caller, started_at };
        tokio::spawn(async move {
            acquisition.run().await;
            drop(exclusion);
        });
        result.await.unwrap_or(Err(Error::NotGranted))
    }

    /// Waits for the background work that follows a failed or cancelled [`lock`](Self::lock), or a
    /// dropped guard. Call it before the runtime shuts down, or a grant may be left to expire.
    pub async fn wait_for_cleanup(&mut self) {
        drop(self.0.exclude_acquisitions().await);
        self.0.wait_for_releases().await;
    }

    fn reenter(&self, lock: &Lock) -> Result<Option<Guard>> {
        let grant = loop {
            let held = self.0.held.lock().unwrap();
            let Some(HeldGrant { grant, .. }) = lock.names.iter().find_map(|name| held.get(name))
            else {
                return Ok(None);
            };
            // If this fails, another thread is dropping the last guard and is about to remove it.
            if let Some(grant) = grant.upgrade() {
                break grant;
            }
            drop(held);
            std::thread::yield_now();
        };
        let guard = Guard(grant);
        if !guard.covers(lock) {
            return Err(Error::Reentry);
        }
        guard.lease().loss().map_or(Ok(Some(guard)), |loss| Err(loss.into()))
    }
}
