//! Clocks and timers.

use std::time::Duration;

use latchdb_store::ClockSample;

use crate::stats::SlowCommandTimer;

pub trait ClockHost {
    /// Reads the monotonic clock and the wall clock.
    fn read_clocks(&self) -> ClockSample;

    /// Reads only the monotonic clock, for measuring durations.
    fn monotonic_us(&self) -> u64;

    /// Has another thread fire `timer` within `period`, even if a command is running at that time.
    fn arm_slow_command_timer(&mut self, timer: SlowCommandTimer, period: Duration);
}
