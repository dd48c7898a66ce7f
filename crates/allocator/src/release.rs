//! Returns free memory to the operating system.
//!
//! mimalloc does so only as a side effect of later allocations, and each thread's heap only on that
//! thread. Without these calls, a thread that has become idle keeps its free pages resident.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

// Links the C library.
use mimalloc as _;

// SAFETY: The signature is that of `mimalloc.h`. The function has no preconditions, may be called
// on any thread, and leaves allocated blocks untouched.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

static REQUEST_COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The value of [`REQUEST_COUNT`] at this thread's last release.
    static HANDLED_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// Releases the free pages of this thread's heap, and those that belong to no thread. The time is
/// proportional to the size of the heap plus the bytes released.
pub fn release_thread_memory() {
    mi_collect(true);
}

/// Makes the blocks that this thread allocated, and other threads have freed, available for reuse.
/// mimalloc itself does so only once in a hundred allocations of large blocks.
pub fn reclaim_remote_frees() {
    mi_collect(false);
}

/// Makes the next [`release_if_requested`] on each thread release its memory.
pub fn request_release() {
    REQUEST_COUNT.fetch_add(1, Relaxed);
}

/// A long-lived thread calls this before it sleeps.
pub fn release_if_requested() {
    let request_count = REQUEST_COUNT.load(Relaxed);
    if HANDLED_COUNT.replace(request_count) != request_count {
        release_thread_memory();
    }
}
