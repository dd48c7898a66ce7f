//! The system's monotonic and wall clocks.

use std::cell::Cell;
use std::time::{SystemTime, UNIX_EPOCH};

use latchdb_store::ClockSample;
use rustix::time::{ClockId, clock_gettime};

use super::resources::generate_random_u64;

/// A monotonic clock that includes time spent suspended, and is shared by all processes.
#[cfg(target_os = "linux")]
const MONOTONIC_CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const MONOTONIC_CLOCK: ClockId = ClockId::Monotonic;

/// Samples the monotonic and wall clocks together.
#[derive(Clone)]
pub struct SystemClock {
    boot_id: u64,
    /// The wall clock minus the monotonic clock, at the last sample.
    offset_us: Cell<i64>,
}

impl Default for SystemClock {
    fn default() -> Self {
        let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let id = u128::from_str_radix(&id.trim().replace('-', ""), 16);
        // If the system has no boot id, each start of the process counts as a new boot.
        Self {
            boot_id: id.map_or_else(|_| generate_random_u64(), |id| id as u64),
            offset_us: Cell::new(0),
        }
    }
}

impl SystemClock {
    pub fn monotonic_us(&self) -> u64 {
        let now = clock_gettime(MONOTONIC_CLOCK);
        now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
    }

    pub fn sample(&self) -> ClockSample {
        const MAX_JITTER_US: u64 = 1000;
        loop {
            let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let (unix_us, monotonic_us) = (since_epoch.as_micros() as i64, self.monotonic_us());
            // Preemption between the two reads looks like a clock step, so a new offset must be
            // observed twice.
            let offset_us = unix_us - monotonic_us as i64;
            if self.offset_us.replace(offset_us).abs_diff(offset_us) < MAX_JITTER_US {
                return ClockSample { boot: self.boot_id, monotonic_us, unix_us };
            }
        }
    }
}
