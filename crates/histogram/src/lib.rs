//! A fixed-bucket histogram of durations. The server records them, `INFO` prints them, and the
//! metrics endpoint and `latchdb top` parse that text.

use std::fmt;

/// The inclusive upper bound of each bucket except the last, which is unbounded.
pub const BOUNDS_US: [u64; 22] = [
    10,
    25,
    50,
    100,
    250,
    500,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Histogram {
    buckets: [u64; BOUNDS_US.len() + 1],
    sum_us: u64,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, duration_us: u64) {
        self.record_many(duration_us, 1);
    }

    #[inline]
    pub fn record_many(&mut self, duration_us: u64, count: u64) {
        self.buckets[BOUNDS_US.iter().take_while(|&&bound| bound < duration_us).count()] += count;
        self.sum_us = self.sum_us.saturating_add(duration_us.saturating_mul(count));
    }

    pub fn merge(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(count, added)| *count += added);
        self.sum_us = self.sum_us.saturating_add(other.sum_us);
    }

    /// The samples recorded since `earlier`, or `None` if the histogram was reset in between.
    pub fn delta_since(&self, earlier: &Self) -> Option<Self> {
        let mut buckets = self.buckets;
        for (count, earlier_count) in buckets.iter_mut().zip(earlier.buckets) {
            *count = count.checked_sub(earlier_count)?;
        }
        Some(Self { buckets, sum_us: self.sum_us.checked_sub(earlier.sum_us)? })
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn sum_us(&self) -> u64 {
        self.sum_us
    }

    /// Each bucket's upper bound, and the number of samples at or below it.
    pub fn iter_cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        BOUNDS_US.into_iter().zip(self.buckets).scan(0, |total, (bound_us, count)| {
            *total += count;
            Some((bound_us, *total))
        })
    }

    /// Interpolates linearly within a bucket, as Prometheus does. `None` if there are no samples.
    pub fn estimate_quantile_us(&self, quantile: f64) -> Option<f64> {
        let rank = Some(self.count()).filter(|&count| count > 0)? as f64 * quantile;
        let (mut low_us, mut count_below) = (0, 0);
        for (high_us, cumulative_count) in self.iter_cumulative() {
            if cumulative_count > count_below && cumulative_count as f64 >= rank {
                let fraction =
                    (rank - count_below as f64) / (cumulative_count - count_below) as f64;
                return Some(low_us as f64 + (high_us - low_us) as f64 * fraction);
            }
            (low_us, count_below) = (high_us, cumulative_count);
        }
        Some(low_us as f64)
    }

    /// Parses the output of [`fmt::Display`].
    pub fn parse(text: &str) -> Option<Self> {
        let mut histogram = Self::default();
        for field in text.split(',') {
            let (name, number) = field.split_once('=')?;
            let counter = match name {
                "usec" => &mut histogram.sum_us,
                "inf" => &mut histogram.buckets[BOUNDS_US.len()],
                _ => &mut histogram.buckets[BOUNDS_US.binary_search(&name.parse().ok()?).ok()?],
            };
            *counter = number.parse().ok()?;
        }
        Some(histogram)
    }
}

/// The sum, then the bound and count of each non-empty bucket: `usec=130,10=4,100=1`.
impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "usec={}", self.sum_us)?;
        for (index, count) in self.buckets.iter().enumerate().filter(|(_, count)| **count > 0) {
            match BOUNDS_US.get(index) {
                Some(bound_us) => write!(f, ",{bound_us}={count}")?,
                None => write!(f, ",inf={count}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Histogram;

    fn build_histogram(durations_us: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        durations_us.iter().for_each(|&duration_us| histogram.record(duration_us));
        histogram
    }

    #[test]
    fn bounds_are_inclusive_and_text_round_trips() {
        let histogram = build_histogram(&[0, 10, 11, 400_000_000]);
        assert_eq!(histogram.to_string(), "usec=400000021,10=2,25=1,inf=1");
        assert_eq!(Histogram::parse(&histogram.to_string()), Some(histogram));
        assert_eq!(Histogram::parse("usec=1,11=1"), None);
    }

    #[test]
    fn quantiles_are_interpolated() {
        let histogram = build_histogram(&[60, 70, 80, 900]);
        assert_eq!(histogram.estimate_quantile_us(0.375), Some(75.0));
        assert_eq!(histogram.estimate_quantile_us(1.0), Some(1000.0));
        assert_eq!(build_histogram(&[u64::MAX]).estimate_quantile_us(0.5), Some(300e6));
        assert_eq!(build_histogram(&[]).estimate_quantile_us(0.5), None);
    }

    #[test]
    fn delta_is_none_after_reset() {
        assert_eq!(
            build_histogram(&[5, 70]).delta_since(&build_histogram(&[5])),
            Some(build_histogram(&[70]))
        );
        assert_eq!(build_histogram(&[70]).delta_since(&build_histogram(&[5])), None);
    }
}
