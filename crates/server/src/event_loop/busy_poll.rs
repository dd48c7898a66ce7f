//! Decides when an idle event loop busy-polls instead of sleeping.
//!
//! Waking a sleeping CPU takes a large share of a fast client's round trip. So after a short wait,
//! the next wait starts with a busy-poll, unless another thread has recently competed for the CPU.

const SHORT_WAIT_US: u64 = 80;
/// A busy-poll longer than this means that the thread was preempted. A sleeping thread would have
/// been rescheduled sooner.
const PREEMPTION_THRESHOLD_US: u64 = 500;
/// Busy-polling is then suspended for this multiple of the lost time, which bounds the loss to 1%.
const BACKOFF_FACTOR: u64 = 100;

#[derive(Default)]
pub struct BusyPollPolicy {
    last_wait_was_short: bool,
    suspended_until_us: u64,
}

impl BusyPollPolicy {
    pub fn should_poll(&self, start_us: u64, now_us: u64) -> bool {
        self.last_wait_was_short
            && now_us >= self.suspended_until_us
            && now_us - start_us < SHORT_WAIT_US
    }

    pub fn record_poll(&mut self, start_us: u64, end_us: u64) {
        const MAX_BACKOFF_US: u64 = 1_000_000;
        let elapsed_us = end_us - start_us;
        if elapsed_us >= PREEMPTION_THRESHOLD_US {
            self.suspended_until_us = end_us + (elapsed_us * BACKOFF_FACTOR).min(MAX_BACKOFF_US);
        }
    }

    pub fn record_sleep(&mut self, start_us: u64, end_us: u64) {
        self.last_wait_was_short = end_us - start_us < SHORT_WAIT_US;
    }
}

#[cfg(test)]
mod tests {
    use super::BusyPollPolicy;

    #[test]
    fn busy_polls_briefly_and_only_after_a_short_wait() {
        let mut policy = BusyPollPolicy::default();
        policy.record_sleep(0, 5000);
        assert!(!policy.should_poll(6000, 6000));
        policy.record_sleep(6000, 6030);
        assert!(policy.should_poll(7000, 7079) && !policy.should_poll(7000, 7080));
    }

    #[test]
    fn backs_off_after_preemption() {
        let mut policy = BusyPollPolicy::default();
        policy.record_sleep(0, 30);
        policy.record_poll(1000, 4000);
        assert!(!policy.should_poll(300_000, 300_000) && policy.should_poll(304_000, 304_000));
    }
}
