//! Enforcement of `maxmemory`, by eviction and defragmentation, and of `maxmemory-clients`.

mod client_buffers;
mod fragmentation;

use latchdb_settings::Settings;
use latchdb_store::{Evictor, REMOVAL_RECORD_BYTES, Store, VictimSearch};

use crate::host::{Host, reserve_log_space};
pub use client_buffers::{BufferSize, ClientBuffers, EngineBuffers};
use fragmentation::Fragmentation;

pub const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

/// The time budget for eviction in each iteration.
const EVICTION_BUDGET_US: u64 = 500;
/// The number of eviction steps between two clock reads. Every request gets at least this many.
const STEPS_PER_CLOCK_READ: u32 = 8;
/// This much of the clients' buffers counts against `maxmemory`, so that `used_memory` stays within
/// the limit under ordinary traffic.
const COUNTED_CLIENT_BYTES: usize = 256 << 10;

#[derive(PartialEq, Eq)]
pub enum EvictionResult {
    /// Memory usage is within the limit.
    WithinLimit,
    /// The time budget is spent, clients are paused, or a lazy free is about to release memory.
    Pending,
    /// Memory usage exceeds the limit, and no key can be evicted.
    Exhausted,
}

#[derive(Default)]
pub struct MemoryState {
    evictor: Evictor,
    /// Whether the last eviction ended as [`EvictionResult::Exhausted`].
    is_exhausted: bool,
    /// The part of this iteration's time budget that has been used.
    spent_us: u64,
    has_backlog: bool,
    pub fragmentation: Fragmentation,
    peak_bytes: usize,
    has_warned_of_locks: bool,
}

impl MemoryState {
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Whether eviction or defragmentation is unfinished, so that the host must not sleep.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    /// The highest usage passed to [`Self::record_usage`].
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    #[inline]
    pub fn record_usage(&mut self, used_bytes: usize) {
        self.peak_bytes = self.peak_bytes.max(used_bytes);
    }

    /// Whether a limit is set, or state from an earlier limit remains to be cleared.
    #[inline]
    pub fn needs_maintenance(&self, maxmemory: usize) -> bool {
        maxmemory != 0 || self.has_backlog || self.has_warned_of_locks
    }

    /// Advances defragmentation, and renews the time budget for eviction.
    pub fn end_iteration(
        &mut self,
        store: &mut Store,
        host: &dyn Host,
        clients: &ClientBuffers,
        is_eviction_pending: bool,
    ) {
        let is_defragmenting = self.fragmentation.run_step(store, host, clients);
        (self.has_backlog, self.spent_us) = (is_eviction_pending || is_defragmenting, 0);
    }

    /// Evicts keys until usage is within `maxmemory`. The caller must commit the deletions.
    /// `request_bytes` of the client buffers are about to become data, and so are counted.
    pub fn evict_keys(
        &mut self,
        store: &mut Store,
        host: &mut dyn Host,
        clients: &ClientBuffers,
        request_bytes: usize,
        is_paused: bool,
    ) -> EvictionResult {
        let fragmentation_bytes = self.fragmentation.counted_bytes();
        // Evaluated after each eviction, which detaches the value if a reply shares it.
        let count_bytes = |host: &dyn Host| {
            let uncounted_bytes = host.replication_memory()
                + count_uncounted_client_bytes(clients).saturating_sub(request_bytes);
            host.used_memory().saturating_sub(uncounted_bytes) + fragmentation_bytes
        };
        let result = self.run_eviction_steps(store, host, count_bytes, is_paused);
        self.is_exhausted = result == EvictionResult::Exhausted;
        result
    }

    fn run_eviction_steps(
        &mut self,
        store: &mut Store,
        host: &mut dyn Host,
        count_bytes: impl Fn(&dyn Host) -> usize,
        is_paused: bool,
    ) -> EvictionResult {
        let (mut step_count, mut last_read_us) = (0, None);
        while count_bytes(host) > store.settings.maxmemory {
            if store.has_pending_frees() {
                return EvictionResult::Pending;
            }
            // `CLIENT PAUSE` guarantees that the data does not change.
            if is_paused && is_eviction_enabled(&store.settings) {
                return EvictionResult::Pending;
            }
            if step_count > 0 && step_count % STEPS_PER_CLOCK_READ == 0 {
                let now_us = host.monotonic_us();
                self.spent_us += now_us - last_read_us.replace(now_us).unwrap_or(now_us);
                if self.spent_us >= EVICTION_BUDGET_US {
                    return EvictionResult::Pending;
                }
            }
            step_count += 1;
            match self.evictor.find_victim(store) {
                VictimSearch::Found(victim)
                    if reserve_log_space(store, host, victim.name.len() + REMOVAL_RECORD_BYTES) =>
                {
                    victim.evict(store)
                }
                VictimSearch::Found(_) | VictimSearch::Exhausted => {
                    return EvictionResult::Exhausted;
                }
                VictimSearch::Unfinished => {}
            }
        }
        EvictionResult::WithinLimit
    }

    /// Logs one warning each time that `settings` start to allow the eviction of a held lock key.
    pub fn warn_if_locks_are_evictable(&mut self, settings: &Settings) {
        let are_evictable = settings.maxmemory != 0
            && is_eviction_enabled(settings)
            && settings.lock_keys.is_empty();
        if are_evictable && !self.has_warned_of_locks {
            let affected_keys = if settings.evict_key_locks {
                "any key that is used as a lock"
            } else {
                "a key that is used as a lock, unless SET NX gave it its expiry,"
            };
            tracing::warn!(
                "under maxmemory-policy {}, {affected_keys} can be evicted while it is held: name such keys in lock-keys",
                settings.maxmemory_policy
            );
        }
        self.has_warned_of_locks = are_evictable;
    }
}

pub fn is_eviction_enabled(settings: &Settings) -> bool {
    settings.maxmemory_policy.order().is_some()
}

/// The part of the allocated memory that does not count against `maxmemory`.
pub fn sum_uncounted_bytes(host: &dyn Host, clients: &ClientBuffers) -> usize {
    host.replication_memory() + count_uncounted_client_bytes(clients)
}

fn count_uncounted_client_bytes(clients: &ClientBuffers) -> usize {
    clients.allocated_bytes().saturating_sub(COUNTED_CLIENT_BYTES)
}
