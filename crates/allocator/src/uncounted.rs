//! Allocations that must not count against `maxmemory`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The size of a buffer whose use must neither evict keys nor reject writes. The buffer's owner
/// keeps it up to date, and must bound the buffer itself.
#[derive(Debug, Default)]
pub struct UncountedBytes(usize);

impl UncountedBytes {
    pub fn new(bytes: usize) -> Self {
        TOTAL_BYTES.fetch_add(bytes, Relaxed);
        Self(bytes)
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.0 {
            TOTAL_BYTES.fetch_add(bytes.wrapping_sub(self.0), Relaxed);
            self.0 = bytes;
        }
    }

    /// The sum over all instances in the process.
    #[inline]
    pub fn get_total_bytes() -> usize {
        TOTAL_BYTES.load(Relaxed)
    }
}

impl Drop for UncountedBytes {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[test]
fn total_follows_growth_shrinking_and_drops() {
    let (mut first, second) = (UncountedBytes::new(100), UncountedBytes::new(20));
    first.set(300);
    assert_eq!(UncountedBytes::get_total_bytes(), 320);
    first.set(1);
    drop(second);
    assert_eq!(UncountedBytes::get_total_bytes(), 1);
}
