//! Latency recording.

use std::time::{Duration, Instant};

/// Run-length encoded latencies: pipelined units often share their start and end times.
#[derive(Default)]
pub struct Latencies {
    runs: Vec<(Duration, u32)>,
    last: Option<(Instant, Instant)>,
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, start: Instant, end: Instant) {
        let is_same = self.last.replace((start, end)) == Some((start, end));
        match self.runs.last_mut() {
            Some((_, count)) if is_same => *count += 1,
            _ => self.runs.push((end - start, 1)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.runs.extend(other.runs);
    }

    pub fn p99(mut self) -> Duration {
        self.runs.sort_unstable();
        let mut tail_count = self.runs.iter().map(|run| u64::from(run.1)).sum::<u64>() / 100;
        for &(latency, count) in self.runs.iter().rev() {
            let Some(remaining) = tail_count.checked_sub(count.into()) else { return latency };
            tail_count = remaining;
        }
        Duration::ZERO
    }
}

#[test]
fn p99_counts_every_unit_of_a_run() {
    let start = Instant::now();
    let mut latencies = Latencies::default();
    for (latency_ms, units) in [(50, 10), (1, 989), (7, 1)] {
        (0..units).for_each(|_| latencies.record(start, start + Duration::from_millis(latency_ms)));
    }
    assert_eq!(latencies.p99(), Duration::from_millis(7));
}
