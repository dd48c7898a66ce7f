//! Monotonic timestamps that can be sent between processes.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// A monotonic clock that keeps running while the machine is suspended, as the lease does.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// A reading of a clock that all processes share. An `Instant` cannot be serialized.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MonotonicTime {
    pub micros: u64,
}

impl MonotonicTime {
    pub const NEVER: Self = Self { micros: u64::MAX };

    pub fn now() -> Self {
        let now = clock_gettime(CLOCK);
        Self { micros: now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000 }
    }

    /// Reads the clocks in the order in which a delay between them makes the result earlier.
    pub fn from_instant(instant: Instant) -> Self {
        Self::now().saturating_add(instant.saturating_duration_since(Instant::now()))
    }

    pub fn saturating_add(self, duration: Duration) -> Self {
        let micros = duration.as_micros().try_into().unwrap_or(u64::MAX);
        Self { micros: self.micros.saturating_add(micros) }
    }

    pub fn remaining(self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(Self::now().micros))
    }
}
