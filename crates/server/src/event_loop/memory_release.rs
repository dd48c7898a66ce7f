//! Decides when free memory is returned to the operating system.

use std::thread::{self, JoinHandle};

use crate::process::resources;

/// Less free memory than this, or than a fraction of the resident memory, is kept for reuse.
const MIN_RELEASE_BYTES: usize = 8 << 20;
const RESIDENT_DIVISOR: usize = 16;

#[derive(Default)]
pub struct MemoryRelease {
    /// The least memory that has been resident but unallocated since the last release, which is
    /// the part that a release cannot return.
    min_unused_bytes: usize,
    /// Releases the pages that belong to no thread. After a flush these are nearly all, and
    /// unmapping them would stall the event loop.
    background_thread: Option<JoinHandle<()>>,
}

impl MemoryRelease {
    pub fn is_running(&self) -> bool {
        self.background_thread.is_some()
    }

    /// Starts a release if unused memory has grown enough since the last one.
    pub fn start_if_due(&mut self, used_bytes: usize) {
        let resident_bytes = resources::get_resident_bytes();
        let unused_bytes = resident_bytes.saturating_sub(used_bytes);
        self.min_unused_bytes = self.min_unused_bytes.min(unused_bytes);
        let threshold_bytes = MIN_RELEASE_BYTES.max(resident_bytes / RESIDENT_DIVISOR);
        if unused_bytes - self.min_unused_bytes >= threshold_bytes && !self.is_running() {
            // If no thread can be started, the next call tries again.
            let builder = thread::Builder::new().name("memory-release".into());
            self.background_thread = builder.spawn(latchdb_allocator::release_thread_memory).ok();
        }
    }

    /// Once the background thread has finished, releases the pages that only their own threads can.
    #[inline]
    pub fn finish_if_ready(&mut self, get_used_bytes: impl Fn() -> usize) {
        if self.background_thread.take_if(|thread| thread.is_finished()).is_some() {
            release_all_threads();
            self.min_unused_bytes =
                resources::get_resident_bytes().saturating_sub(get_used_bytes());
        }
    }
}

/// Releases this thread's free memory now, and that of the others before they next sleep.
pub fn release_all_threads() {
    latchdb_allocator::request_release();
    latchdb_allocator::release_if_requested();
}
