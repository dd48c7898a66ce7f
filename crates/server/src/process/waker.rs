//! Wakes the event loop from other threads, with a system call only if the loop is sleeping.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use mio::Waker;

const RUNNING: u8 = 0;
const NOTIFIED: u8 = 1;
const SLEEPING: u8 = 2;

pub struct LoopWaker {
    state: AtomicU8,
    waker: Waker,
}

impl LoopWaker {
    pub fn new(waker: Waker) -> Self {
        Self { state: AtomicU8::new(RUNNING), waker }
    }

    pub fn wake(&self) {
        if self.state.swap(NOTIFIED, SeqCst) == SLEEPING {
            // If this fails, the loop still sees the notification when its poll times out.
            let _ = self.waker.wake();
        }
    }

    /// Records that the loop is about to sleep. Returns false if it must not, because it has been
    /// notified since the last [`Self::clear_notification`].
    pub fn prepare_to_sleep(&self) -> bool {
        self.state.swap(SLEEPING, SeqCst) != NOTIFIED
    }

    pub fn is_notified(&self) -> bool {
        self.state.load(SeqCst) == NOTIFIED
    }

    /// Call it before reading the state that other threads change, so that no notification is lost.
    pub fn clear_notification(&self) {
        self.state.swap(RUNNING, SeqCst);
    }
}
