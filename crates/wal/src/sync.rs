//! Synchronization primitives.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A position that only advances.
pub struct Watermark(AtomicU64);

impl Watermark {
    pub fn new(position: u64) -> Self {
        Self(AtomicU64::new(position))
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    pub fn advance(&self, position: u64) {
        self.0.fetch_max(position, Ordering::Release);
    }
}

/// A condition variable that makes no system call when no thread is waiting.
#[derive(Default)]
pub struct Signal {
    condvar: Condvar,
    /// Incremented under the mutex, so a thread that later modifies the state observes it.
    waiter_count: AtomicU64,
}

impl Signal {
    pub fn wait<'a, T>(&self, state: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.waiter_count.fetch_add(1, Ordering::Relaxed);
        let state = self.condvar.wait(state).unwrap_or_else(PoisonError::into_inner);
        self.waiter_count.fetch_sub(1, Ordering::Relaxed);
        state
    }

    /// Returns the guard, and whether the wait timed out.
    pub fn wait_timeout<'a, T>(
        &self,
        state: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> (MutexGuard<'a, T>, bool) {
        self.waiter_count.fetch_add(1, Ordering::Relaxed);
        let (state, result) =
            self.condvar.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner);
        self.waiter_count.fetch_sub(1, Ordering::Relaxed);
        (state, result.timed_out())
    }

    /// Call this after unlocking: on one core, the waiter would wake up only to block on the mutex.
    pub fn notify(&self) {
        if self.waiter_count.load(Ordering::Relaxed) > 0 {
            self.condvar.notify_all();
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
