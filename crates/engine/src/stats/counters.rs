//! The counters that the engine updates as it runs.

use std::collections::BTreeMap;

use latchdb_histogram::Histogram;
use latchdb_store::{Store, Watch};

use super::conflicts::Conflicts;

/// At least one call in this many is timed. A prime avoids aliasing with pipeline lengths.
const SAMPLE_INTERVAL: u64 = 127;
/// After a call that takes this long, the next call is also timed.
const RESAMPLE_THRESHOLD_US: u64 = 20;
/// Bounds memory, because scripts can return arbitrary error codes.
const MAX_ERROR_CODES: usize = 128;

#[derive(Debug, Clone, Default)]
pub struct CommandStats {
    pub calls: u64,
    /// Calls that were rejected before they ran.
    pub rejected_calls: u64,
    pub failed_calls: u64,
    /// The number of calls after which the next sample is taken.
    next_sample_at: u64,
    /// An estimate: each sample also represents the untimed calls before it.
    pub durations: Histogram,
    pub slow: SlowCalls,
}

impl CommandStats {
    #[inline]
    pub fn is_sample_due(&self) -> bool {
        self.calls >= self.next_sample_at
    }

    /// Records the duration of the call that just ended, and for the untimed calls before it.
    pub fn add_sample(&mut self, duration_us: u64) {
        self.durations.record_many(duration_us, self.calls.saturating_sub(self.durations.count()));
        self.next_sample_at =
            self.calls + if duration_us >= RESAMPLE_THRESHOLD_US { 0 } else { SAMPLE_INTERVAL - 1 };
    }

    /// Records a call that is longer than the timer's period. Such calls are always timed, so it
    /// represents only itself.
    pub fn add_long_call(&mut self, duration_us: u64) {
        self.durations.record(duration_us);
        self.next_sample_at = self.calls;
    }
}

/// Totals for the calls that entered the slow log.
#[derive(Debug, Clone, Copy, Default)]
pub struct SlowCalls {
    pub count: u64,
    pub total_us: u64,
    pub max_us: u64,
}

impl SlowCalls {
    pub fn add(&mut self, duration_us: u64) {
        *self = self.merge(Self { count: 1, total_us: duration_us, max_us: duration_us });
    }

    pub fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            total_us: self.total_us + other.total_us,
            max_us: self.max_us.max(other.max_us),
        }
    }
}

#[derive(Debug, Default)]
pub struct Stats {
    /// Indexed by command id.
    pub commands: Vec<CommandStats>,
    pub error_replies: u64,
    pub errors_by_code: BTreeMap<String, u64>,
    pub connections_received: u64,
    /// Indexed by denial reason: authentication, command, key, channel.
    pub acl_denials: [u64; 4],
    /// Clients that were disconnected because their unread messages exceeded the buffer limit.
    pub output_limit_disconnections: u64,
    /// Clients that were disconnected because all buffers together exceeded `maxmemory-clients`.
    pub evicted_clients: u64,
    /// Successful `EXEC`s, atomic or not.
    pub commits: u64,
    pub rollbacks: u64,
    pub lock_acquisitions: u64,
    /// Requests without `WAIT` that found the lock unavailable.
    pub lock_rejections: u64,
    pub lock_timeouts: u64,
    /// The time in the queue, for requests that were then granted.
    pub lock_waits: Histogram,
    /// Renewals rejected with `LOCKCAP`.
    pub lock_caps_reached: u64,
    pub lock_expiries: u64,
    pub lock_deadlocks: u64,
    pub failed_assertions: u64,
    /// Requests whose transaction id showed that they had run already.
    pub transaction_repeats: u64,
    pub reservations: u64,
    pub reservations_confirmed: u64,
    pub reservations_cancelled: u64,
    pub reservations_expired: u64,
    pub watch_conflicts: u64,
    pub conflicts: Conflicts,
}

impl Stats {
    pub fn new(command_count: usize) -> Self {
        Self { commands: vec![CommandStats::default(); command_count], ..Self::default() }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.commands.len());
    }

    /// Counts an `EXEC` that failed because at least one of `watches` was invalidated.
    #[cold]
    pub fn count_watch_conflict(&mut self, store: &Store, watches: &[Watch]) {
        self.watch_conflicts += 1;
        let invalidated = watches.iter().filter(|watch| !store.is_watch_valid(watch));
        self.conflicts.count_keys(invalidated.map(|watch| (watch.db, &*watch.key)));
    }

    pub fn count_error(&mut self, code: &str) {
        self.error_replies += 1;
        if let Some(count) = self.errors_by_code.get_mut(code) {
            *count += 1;
        } else if self.errors_by_code.len() < MAX_ERROR_CODES {
            self.errors_by_code.insert(code.into(), 1);
        }
    }
}
