//! Client-side tracking of a grant's expiry.

use std::time::{Duration, Instant};

use crate::boot_time::BootTime;
use crate::{Lock, Loss};

/// A grant's lease, measured by the local clock.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    ends_at: Instant,
    /// The same moment as `ends_at`, unless the machine has been suspended.
    ends_at_boot_time: BootTime,
    renew_at: Instant,
    /// When the reply to the grant or to its latest renewal arrived.
    confirmed_at: BootTime,
    /// The longest validity that the server has granted, which a cap may keep below the request.
    validity: Duration,
    notice: Option<Duration>,
    /// Why the lease cannot be extended, once the server has rejected a renewal or a commit.
    rejection: Option<Loss>,
}

impl Lease {
    /// Creates a lease from a reply that has just arrived, to a request sent at `sent_at`.
    pub(crate) fn from_grant(lock: &Lock, sent_at: BootTime, valid_ms: u64) -> Self {
        let (now, confirmed_at) = (Instant::now(), BootTime::now());
        // The upper bound excludes clock drift accumulated during a long wait.
        let validity = Duration::from_millis(valid_ms)
            .saturating_sub(confirmed_at.0 - sent_at.0)
            .min(lock.lease);
        Self {
            ends_at: now + validity,
            ends_at_boot_time: BootTime(confirmed_at.0 + validity),
            renew_at: now + validity / 3,
            confirmed_at,
            validity,
            notice: lock.notice,
            rejection: None,
        }
    }

    /// The earliest time at which the grant can expire on the server.
    pub fn ends_at(&self) -> Instant {
        self.ends_at
    }

    /// When the lock counts as lost, unless it is renewed first.
    pub fn lost_at(&self) -> Instant {
        self.ends_at - self.get_notice_period()
    }

    fn get_notice_period(&self) -> Duration {
        let default = (self.validity / 5).min(Duration::from_secs(10));
        self.notice.unwrap_or(default).min(self.validity / 2)
    }

    /// Why the lock is lost, if it is. Reads the clock, so it is correct even if the watchdog has
    /// not been scheduled, or the machine has been suspended.
    pub fn loss(&self) -> Option<Loss> {
        let is_lost = self.rejection == Some(Loss::Ended)
            || Instant::now() >= self.lost_at()
            || BootTime::now().0 + self.get_notice_period() >= self.ends_at_boot_time.0;
        is_lost.then(|| self.rejection.unwrap_or(Loss::NotRenewed))
    }

    /// Whether the server reported the grant as valid at most `max_age` ago.
    pub(crate) fn is_confirmed_within(&self, max_age: Duration) -> bool {
        self.confirmed_at.elapsed() <= max_age && self.loss().is_none()
    }

    pub(crate) fn renew_at(&self) -> Instant {
        self.renew_at
    }

    pub(crate) fn validity(&self) -> Duration {
        self.validity
    }

    /// Applies a renewal. A lock that already counts as lost stays lost, even after a late reply.
    pub(crate) fn extend(&mut self, renewed: Self) {
        if self.loss().is_none() {
            (self.renew_at, self.confirmed_at) = (renewed.renew_at, renewed.confirmed_at);
            self.ends_at = self.ends_at.max(renewed.ends_at);
            self.ends_at_boot_time = self.ends_at_boot_time.max(renewed.ends_at_boot_time);
            self.validity = self.validity.max(renewed.validity);
        }
    }

    pub(crate) fn mark_rejected(&mut self, reason: Loss) {
        if self.loss().is_none() {
            self.rejection = Some(reason);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lease_that_ended_during_a_suspend_is_lost() {
        let lock = Lock::new("x").lease(Duration::from_secs(3600));
        let mut lease = Lease::from_grant(&lock, BootTime::now(), 3_600_000);
        assert_eq!(lease.loss(), None);
        // A suspend advances only the boot time.
        lease.ends_at_boot_time.0 -= lock.lease;
        assert_eq!(lease.loss(), Some(Loss::NotRenewed));
    }
}
