//! Times commands without reading the clock for each, which would cost as much as a fast command.
//!
//! A call is timed if it is one of its command's samples, or if the [`SlowCommandTimer`] has fired.
//! The timer's period is a fraction of the slow log's threshold, so it fires during any slow call
//! that was not sampled. That call is then measured from the last clock reading, which is never
//! more than one period before its start.
//!
//! The timer is rearmed only after a series of timed calls. A lightly loaded server therefore times
//! nearly every call, and an idle one never arms the timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MAX_TIMER_PERIOD_US: u64 = 5000;
/// A timer that fired more often would cost more than timing every call.
pub const MIN_TIMER_PERIOD_US: u64 = 100;
const TIMED_CALLS_BEFORE_REARM: u32 = 32;

/// Returns the timer's period for a slow log threshold, which is `None` if the log is disabled.
pub fn get_timer_period_us(threshold_us: Option<u64>) -> u64 {
    (threshold_us.unwrap_or(u64::MAX) / 2).min(MAX_TIMER_PERIOD_US)
}

/// A flag that another thread sets when the timer's period has elapsed.
#[derive(Clone)]
pub struct SlowCommandTimer(Arc<AtomicBool>);

impl SlowCommandTimer {
    pub fn fire(&self) {
        self.0.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.0.load(Relaxed)
    }
}

pub struct CommandClock {
    pub timer: SlowCommandTimer,
    timed_calls_since_fired: u32,
    last_reading_us: u64,
    /// The last reading outside any script or transaction.
    last_outer_reading_us: u64,
}

impl Default for CommandClock {
    fn default() -> Self {
        let timer = SlowCommandTimer(Arc::new(AtomicBool::new(true)));
        Self { timer, timed_calls_since_fired: 0, last_reading_us: 0, last_outer_reading_us: 0 }
    }
}

impl CommandClock {
    pub fn record_reading(&mut self, now_us: u64, is_outermost: bool) {
        self.last_reading_us = now_us;
        if is_outermost {
            self.last_outer_reading_us = now_us;
        }
    }

    /// Returns the last reading before the current call started. Readings taken by its inner calls,
    /// as in a script or a transaction, are too late.
    pub fn get_reading_before_call(&self, has_inner_calls: bool) -> u64 {
        if has_inner_calls { self.last_outer_reading_us } else { self.last_reading_us }
    }

    /// Counts a timed call. After enough of them, clears the timer and returns it for the host to
    /// arm.
    pub fn count_timed_call(&mut self) -> Option<SlowCommandTimer> {
        self.timed_calls_since_fired += u32::from(self.timer.has_fired());
        if self.timed_calls_since_fired < TIMED_CALLS_BEFORE_REARM {
            return None;
        }
        self.timed_calls_since_fired = 0;
        self.timer.0.store(false, Relaxed);
        Some(self.timer.clone())
    }
}
