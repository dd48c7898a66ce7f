//! Measures the downtime across a reboot, so that no interval of the wall clock is counted twice.
//!
//! Suppose that a machine boots with its clock an hour slow, and then with a correct one. The wall
//! clock gains an hour, but engine time has already advanced through that hour. Downtime is
//! therefore measured with the highest offset that the wall clock has had, not with the latest.

use super::{ClockRecord, STEP_US};

/// What the past clock records say about the wall clock. Replaying [`Self::records`] rebuilds it.
#[derive(Debug, Default)]
pub struct ClockHistory {
    last: Option<ClockRecord>,
    /// The record with the highest offset among those that preceded a reboot or a backward step.
    /// No other qualifies, because a follower's offset is too high while it catches up.
    peak: Option<ClockRecord>,
}

impl ClockHistory {
    /// Adds the next record that is written or replayed.
    #[inline]
    pub fn push(&mut self, record: ClockRecord) {
        let Some(last) = self.last.replace(record) else { return };
        let has_rebooted = record.boot != last.boot;
        if has_rebooted {
            // The reboot has either undone a step of the last boot, or confirmed it as a correction.
            self.peak.take_if(|peak| peak.boot == last.boot);
        }
        if (has_rebooted || has_stepped_back(last, record))
            && self.peak.is_none_or(|peak| peak.wall_offset_ms < last.wall_offset_ms)
        {
            self.peak = Some(last);
        }
    }

    /// The time from the last record until `unix_us`, which is a reading of a later boot.
    pub fn measure_downtime_us(&self, unix_us: i64) -> u64 {
        let Some(last) = self.last else { return 0 };
        let elapsed_us = last.measure_wall_time_us(unix_us);
        let Some(peak) = self.find_leading_peak() else { return elapsed_us };
        let step_us = peak.wall_offset_ms.abs_diff(last.wall_offset_ms) * 1000;
        // A step of a running machine usually corrects its clock, and the next boot then continues
        // from the new time instead of returning to the old one.
        let is_correction = peak.boot == last.boot && elapsed_us < step_us / 2;
        if is_correction { elapsed_us } else { elapsed_us.saturating_sub(step_us) }
    }

    /// The records that still affect the downtime, oldest first.
    pub fn records(&self) -> impl Iterator<Item = ClockRecord> + use<> {
        self.find_leading_peak().into_iter().chain(self.last)
    }

    /// The peak, unless the wall clock has caught up with it.
    fn find_leading_peak(&self) -> Option<ClockRecord> {
        let last = self.last?;
        self.peak.filter(|peak| peak.wall_offset_ms > last.wall_offset_ms)
    }
}

/// Whether the wall clock fell behind the monotonic clock between two records of one boot.
#[inline]
fn has_stepped_back(earlier: ClockRecord, later: ClockRecord) -> bool {
    let get_boot_time_us =
        |record: ClockRecord| record.unix_us().saturating_sub_unsigned(record.monotonic_us);
    get_boot_time_us(later) < get_boot_time_us(earlier).saturating_sub_unsigned(STEP_US)
}
