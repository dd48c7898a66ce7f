//! The result of one target in one row.

use std::time::Duration;

pub enum Measurement {
    Throughput { sample_rates: Vec<f64>, cpu_per_unit: Option<Duration>, p99: Duration },
    Memory { bytes_per_key: f64 },
}

impl Measurement {
    /// One value per sample.
    fn samples(&self) -> &[f64] {
        match self {
            Self::Throughput { sample_rates, .. } => sample_rates,
            Self::Memory { bytes_per_key } => std::slice::from_ref(bytes_per_key),
        }
    }

    /// The median rate, or the negated memory per key: higher is better.
    pub fn compute_score(&self) -> f64 {
        match self {
            Self::Throughput { sample_rates, .. } => compute_median(sample_rates.clone()),
            Self::Memory { bytes_per_key } => -bytes_per_key,
        }
    }

    /// The median of the per-sample ratios to `baseline`, which cancels drift in the machine's speed.
    pub fn compute_ratio(&self, baseline: &Self) -> f64 {
        compute_median(self.samples().iter().zip(baseline.samples()).map(|(a, b)| a / b).collect())
    }

    pub fn cpu_per_unit(&self) -> Option<Duration> {
        if let Self::Throughput { cpu_per_unit, .. } = self { *cpu_per_unit } else { None }
    }

    pub fn p99(&self) -> Option<Duration> {
        if let Self::Throughput { p99, .. } = self { Some(*p99) } else { None }
    }
}

pub fn compute_median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
