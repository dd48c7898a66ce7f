//! Memory that is resident but not allocated: the allocator's size-class rounding, and free space
//! within its pages.
//!
//! Near `maxmemory`, growing fragmentation starts a defragmentation pass. What remains after the
//! pass, beyond a tolerance, counts against the limit, so that the limit bounds the whole process.

use latchdb_store::{Defragmenter, Store};

use super::{ClientBuffers, count_uncounted_client_bytes, sum_uncounted_bytes};
use crate::host::Host;

/// The interval between two samples of the resident set size.
const SAMPLE_INTERVAL_US: u64 = 2_000;
/// The time budget for defragmentation in each iteration.
const TIME_BUDGET_US: u64 = 500;
/// How long the allocator may take to return empty pages to the operating system.
const PAGE_RELEASE_DELAY_US: u64 = 200_000;
/// The code, stacks and the allocator's cached pages need this much under any limit.
const MIN_TOLERANCE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Fragmentation {
    pass: Option<Box<Defragmenter>>,
    is_critical: bool,
    next_sample_us: u64,
    /// The minimum fragmentation observed since the last pass ended.
    min_bytes: usize,
    /// The time from which [`Self::min_bytes`] is reliable.
    stable_at_us: u64,
    counted_bytes: usize,
    /// Whether client buffers are large. The holes that they leave are temporary, so they must not
    /// evict keys.
    has_large_buffers: bool,
}

impl Fragmentation {
    pub fn counted_bytes(&self) -> usize {
        self.counted_bytes
    }

    pub fn is_defragmenting(&self) -> bool {
        self.pass.is_some()
    }

    /// Whether writes have outpaced the pass, which frees nothing until it is almost complete.
    pub fn is_critical(&self) -> bool {
        self.is_critical
    }

    /// Samples memory use and advances the running pass. Returns whether the pass is unfinished.
    pub fn run_step(
        &mut self,
        store: &mut Store,
        host: &dyn Host,
        clients: &ClientBuffers,
    ) -> bool {
        let (limit, now_us) = (store.settings.maxmemory, host.monotonic_us());
        if limit == 0 {
            *self = Self::default();
        } else if now_us >= self.next_sample_us {
            self.next_sample_us = now_us + SAMPLE_INTERVAL_US;
            self.record_client_bytes(host, count_uncounted_client_bytes(clients), limit, now_us);
            let uncounted_bytes = sum_uncounted_bytes(host, clients);
            let [resident_bytes, used_bytes] = [host.resident_memory(), host.used_memory()]
                .map(|bytes| bytes.saturating_sub(uncounted_bytes));
            self.record_sample(resident_bytes, used_bytes, limit, now_us);
        }
        while let Some(pass) = &mut self.pass
            && host.monotonic_us() < now_us + TIME_BUDGET_US
        {
            if pass.run_step(store) {
                // Free pages that the allocator still holds must not be counted as fragmentation.
                if host.resident_memory().saturating_sub(host.used_memory())
                    > compute_tolerance(limit)
                {
                    host.release_free_memory();
                }
                (self.pass, self.is_critical) = (None, false);
                (self.min_bytes, self.stable_at_us) = (usize::MAX, now_us + PAGE_RELEASE_DELAY_US);
            }
        }
        self.pass.is_some()
    }

    fn record_client_bytes(&mut self, host: &dyn Host, bytes: usize, limit: usize, now_us: u64) {
        if bytes > compute_tolerance(limit) / 4 {
            (self.has_large_buffers, self.stable_at_us) = (true, now_us + PAGE_RELEASE_DELAY_US);
        } else if self.has_large_buffers && now_us >= self.stable_at_us {
            self.has_large_buffers = false;
            host.release_free_memory();
        }
    }

    fn record_sample(
        &mut self,
        resident_bytes: usize,
        used_bytes: usize,
        limit: usize,
        now_us: u64,
    ) {
        let tolerance = compute_tolerance(limit);
        let (fragmented, excess) =
            (resident_bytes.saturating_sub(used_bytes), resident_bytes.saturating_sub(limit));
        self.min_bytes = self.min_bytes.min(fragmented);
        let is_due = self.pass.is_none()
            && excess > tolerance / 2
            && fragmented - self.min_bytes > tolerance / 4
            // While a large eviction backlog remains, it would fragment memory behind the pass.
            && used_bytes < limit.saturating_add(tolerance);

        // Permanent fragmentation must not evict every key, especially under a small limit.
        let max_counted = limit.saturating_sub(MIN_TOLERANCE_BYTES) / 4;
        let persistent = self.min_bytes.saturating_sub(tolerance).min(max_counted);
        let is_reliable = !self.has_large_buffers && (is_due || now_us >= self.stable_at_us);
        if is_reliable || persistent < self.counted_bytes {
            self.counted_bytes = persistent;
        }
        if is_due {
            self.pass = Some(Box::default());
        }
        self.is_critical = self.pass.is_some() && excess > tolerance + tolerance / 4;
    }
}

/// The fragmentation that does not count against `limit`.
fn compute_tolerance(limit: usize) -> usize {
    MIN_TOLERANCE_BYTES.max(limit / 8)
}
