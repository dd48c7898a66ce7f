//! Engine time, in which all expiry times and leases are expressed.
//!
//! It advances with the machine's monotonic clock, so a wall-clock step changes no expiry. Unix times
//! are converted through an offset, which changes only when the wall clock steps.

mod history;

use std::fmt;

use history::ClockHistory;

/// The machine's clocks, sampled together.
#[derive(Debug, Clone, Copy)]
pub struct ClockSample {
    /// Identifies the boot. The monotonic clock restarts with each one.
    pub boot: u64,
    pub monotonic_us: u64,
    pub unix_us: i64,
}

/// The contents of a clock record: an engine time, and the machine's clocks at that time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ClockRecord {
    pub now_us: u64,
    /// Unix time minus engine time.
    pub wall_offset_ms: i64,
    pub boot: u64,
    pub monotonic_us: u64,
}

impl ClockRecord {
    #[inline]
    fn unix_us(self) -> i64 {
        self.now_us as i64 + self.wall_offset_ms * 1000
    }

    /// How far the wall clock has advanced from this record to `unix_us`, or 0 if it went back.
    fn measure_wall_time_us(self, unix_us: i64) -> u64 {
        unix_us.saturating_sub(self.unix_us()).max(0) as u64
    }
}

/// An engine time, in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn is_set(self) -> bool {
        self != Self::NEVER
    }

    #[inline]
    pub fn add_ms(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_set() { self.0.fmt(f) } else { f.write_str("never") }
    }
}

/// A smaller difference from the wall clock is treated as jitter, not as a step.
const STEP_US: u64 = 20_000;
/// Over 30,000 years. Sums of such times still fit in 64 bits.
const MAX_US: u64 = 1 << 60;

#[derive(Debug)]
pub struct Clock {
    sample: ClockSample,
    now_us: u64,
    now: Timestamp,
    /// The time against which expiry is checked: `now`, or 0 while expiry is suspended.
    expiry_time: Timestamp,
    is_expiry_suspended: bool,
    now_seconds: u64,
    /// Unix time minus engine time.
    wall_offset_ms: i64,
    /// The time since the last clock record that only the wall clock measured.
    uncertainty_us: u64,
    history: ClockHistory,
    /// Whether the last logged clock record is stale, so that the next batch must write one.
    pub needs_record: bool,
}

impl Clock {
    pub fn new(sample: ClockSample) -> Self {
        let mut clock = Self {
            sample,
            now_us: 0,
            now: Timestamp(0),
            expiry_time: Timestamp(0),
            is_expiry_suspended: false,
            now_seconds: 0,
            wall_offset_ms: 0,
            uncertainty_us: 0,
            history: ClockHistory::default(),
            needs_record: false,
        };
        clock.set_time(sample.unix_us.max(0) as u64);
        clock
    }

    #[inline]
    pub fn advance(&mut self, sample: ClockSample) {
        let elapsed_us = sample.monotonic_us.saturating_sub(self.sample.monotonic_us);
        self.sample = sample;
        self.set_time(self.now_us + elapsed_us);
    }

    /// Resumes from a clock record, adding the time elapsed since it was written. Returns `None` if
    /// the values are out of range.
    pub(crate) fn resume(&mut self, record: ClockRecord) -> Option<()> {
        let ClockRecord { now_us, wall_offset_ms, boot, monotonic_us } = record;
        (now_us <= MAX_US && wall_offset_ms.unsigned_abs() <= MAX_US / 1000).then_some(())?;
        self.history.push(record);
        let has_rebooted = boot != self.sample.boot;
        let elapsed_us = if has_rebooted {
            self.history.measure_downtime_us(self.sample.unix_us)
        } else {
            // Within one boot, the monotonic clock bounds the elapsed time despite a forward step.
            let monotonic_elapsed_us = self.sample.monotonic_us.saturating_sub(monotonic_us);
            record.measure_wall_time_us(self.sample.unix_us).min(monotonic_elapsed_us)
        };
        self.wall_offset_ms = wall_offset_ms;
        self.needs_record = has_rebooted;
        self.uncertainty_us = if has_rebooted { elapsed_us } else { 0 };
        self.set_time(now_us + elapsed_us);
        Some(())
    }

    /// Adds the current time to the history, and returns its record for the caller to write.
    #[inline]
    pub(crate) fn record_time(&mut self) -> ClockRecord {
        let Self { now_us, wall_offset_ms, sample, .. } = *self;
        let ClockSample { boot, monotonic_us, .. } = sample;
        let record = ClockRecord { now_us, wall_offset_ms, boot, monotonic_us };
        self.history.push(record);
        record
    }

    /// The past records from which [`Self::resume`] restores this clock, oldest first.
    pub(crate) fn list_records(&self) -> impl Iterator<Item = ClockRecord> + use<> {
        self.history.records()
    }

    /// While expiry is suspended, time advances but nothing expires.
    pub fn set_expiry_suspended(&mut self, is_suspended: bool) {
        self.is_expiry_suspended = is_suspended;
        self.set_time(self.now_us);
    }

    fn set_time(&mut self, now_us: u64) {
        (self.now_us, self.now, self.now_seconds) =
            (now_us, Timestamp(now_us / 1000), now_us / 1_000_000);
        self.expiry_time = if self.is_expiry_suspended { Timestamp(0) } else { self.now };
        if self.unix_us().abs_diff(self.sample.unix_us) > STEP_US {
            self.wall_offset_ms = (self.sample.unix_us - now_us as i64) / 1000;
            self.needs_record = true;
        }
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.now
    }

    #[inline]
    pub fn now_us(&self) -> u64 {
        self.now_us
    }

    /// The machine's monotonic clock at the last sample.
    #[inline]
    pub fn monotonic_us(&self) -> u64 {
        self.sample.monotonic_us
    }

    /// An upper bound on how far recovery may have advanced the clock in error.
    pub fn uncertainty_ms(&self) -> u64 {
        self.uncertainty_us.div_ceil(1000)
    }

    pub fn clear_uncertainty(&mut self) {
        self.uncertainty_us = 0;
    }

    #[inline]
    pub fn now_seconds(&self) -> u64 {
        self.now_seconds
    }

    /// A key stays live for the entire millisecond of its expiry, so that no lease ends early.
    #[inline]
    pub fn has_passed(&self, timestamp: Timestamp) -> bool {
        self.expiry_time > timestamp
    }

    /// Whether `timestamp` is now or in the past. A command deletes a key instead of setting such an expiry.
    #[inline]
    pub fn is_due(&self, timestamp: Timestamp) -> bool {
        self.expiry_time >= timestamp
    }

    /// The time `ms` from now. `None` if that overflows a 64-bit Unix time.
    #[inline]
    pub fn timestamp_after_ms(&self, ms: i64) -> Option<Timestamp> {
        Some(self.unix_ms_to_timestamp(self.to_unix_ms(self.now).checked_add(ms)?))
    }

    #[inline]
    pub fn unix_ms_to_timestamp(&self, unix_ms: i64) -> Timestamp {
        Timestamp((i128::from(unix_ms) - i128::from(self.wall_offset_ms)).max(0) as u64)
    }

    #[inline]
    pub fn to_unix_ms(&self, timestamp: Timestamp) -> i64 {
        self.wall_offset_ms.saturating_add_unsigned(timestamp.0)
    }

    /// Milliseconds from now until `timestamp`, or 0 if it is due.
    #[inline]
    pub fn ms_until(&self, timestamp: Timestamp) -> u64 {
        timestamp.0.saturating_sub(self.now.0)
    }

    #[inline]
    pub fn unix_us(&self) -> i64 {
        self.now_us as i64 + self.wall_offset_ms * 1000
    }
}
