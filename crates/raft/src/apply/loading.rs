//! Whether the store is far behind the committed log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A follower that keeps up with its leader has less than this to apply.
const MAX_BACKLOG_BYTES: u64 = 8 << 20;

/// Whether the store has so much to load or apply that the node could not take over promptly.
///
/// It is set by a start, a snapshot or a large backlog, and cleared only once no backlog remains.
pub struct LoadingFlag(AtomicBool);

impl LoadingFlag {
    pub fn new() -> Self {
        Self(AtomicBool::new(true))
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// `backlog_bytes` is the size of the committed entries that the store has not applied, or
    /// `None` if it needs the snapshot.
    pub fn update(&self, backlog_bytes: Option<u64>) {
        match backlog_bytes {
            Some(0) => self.0.store(false, Relaxed),
            Some(1..=MAX_BACKLOG_BYTES) => {}
            _ => self.0.store(true, Relaxed),
        }
    }
}
