//! Converts the server's counters to rates, and keeps them for the graphs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use latchdb_engine::stats::StatsSnapshot;
use latchdb_histogram::Histogram;

use super::sample::{Conflict, Sample};

/// The number of sampling intervals that a graph spans.
const INTERVAL_COUNT: u32 = 60;

pub struct History {
    pub latest: Sample,
    /// The previous sample, if it is from the same server process.
    previous: Option<Sample>,
    pub points: VecDeque<Point>,
    pub span: Duration,
    /// Why `latest` is stale, if it is.
    pub error: Option<String>,
}

pub struct Point {
    pub at: Instant,
    /// Whether a line connects it to the previous point.
    pub is_connected: bool,
    pub commands: Option<f64>,
    pub commits: Option<f64>,
    pub median_us: Option<f64>,
    pub p99_us: Option<f64>,
}

impl History {
    pub fn new(first: Sample, interval: Duration) -> Self {
        let (points, span) = (VecDeque::new(), interval * INTERVAL_COUNT);
        Self { latest: first, previous: None, points, span, error: None }
    }

    pub fn add(&mut self, sample: Sample) {
        let is_connected = self.error.take().is_none() && self.previous.is_some();
        let previous = std::mem::replace(&mut self.latest, sample);
        // Counters are not comparable across a restart or a leader change.
        let is_same_run = previous.stats.process.run_id == self.latest.stats.process.run_id;
        self.previous = is_same_run.then_some(previous);
        self.points.push_back(Point {
            at: self.latest.taken_at,
            is_connected,
            commands: self.get_rate(|snapshot| snapshot.stats.total_commands_processed),
            commits: self.get_rate(|snapshot| snapshot.stats.tx_commits),
            median_us: self.get_quantile_us(|snapshot| &snapshot.latency.histogram_reply, 0.5),
            p99_us: self.get_quantile_us(|snapshot| &snapshot.latency.histogram_reply, 0.99),
        });
        self.points.retain(|point| point.at.elapsed() <= self.span);
    }

    /// Returns the increase per second of `counter` during the last interval.
    pub fn get_rate(&self, counter: impl Fn(&StatsSnapshot) -> u64) -> Option<f64> {
        self.compute_rate(|sample| Some(counter(&sample.stats)))
    }

    pub fn get_call_rate(&self, command: &str) -> Option<f64> {
        self.get_rate(|snapshot| {
            find_by_name(&snapshot.commands, command).map_or(0, |info| info.calls)
        })
    }

    pub fn get_conflict_rate(&self, conflict: &Conflict) -> Option<f64> {
        self.compute_rate(|sample| {
            let mut rows = sample.conflicts.as_ref().ok()?.iter();
            let row = rows.find(|row| (row.db, &row.key) == (conflict.db, &conflict.key));
            Some(row.map_or(0, |row| row.count))
        })
    }

    /// Returns `None` if there is no previous sample, or if the counter was reset.
    fn compute_rate(&self, counter: impl Fn(&Sample) -> Option<u64>) -> Option<f64> {
        let previous = self.previous.as_ref()?;
        let increase = counter(&self.latest)?.checked_sub(counter(previous)?)?;
        Some(increase as f64 / (self.latest.taken_at - previous.taken_at).as_secs_f64())
    }

    /// Returns a quantile of the durations that `histogram` recorded during the last interval.
    pub fn get_quantile_us(
        &self,
        histogram: fn(&StatsSnapshot) -> &Histogram,
        quantile: f64,
    ) -> Option<f64> {
        let previous = histogram(&self.previous.as_ref()?.stats);
        histogram(&self.latest.stats).delta_since(previous)?.estimate_quantile_us(quantile)
    }

    /// Returns the mean duration of `command` during the last interval.
    pub fn get_mean_duration_us(&self, command: &str) -> Option<f64> {
        let previous = find_by_name(&self.previous.as_ref()?.stats.command_durations, command);
        let latest = find_by_name(&self.latest.stats.command_durations, command)?;
        let delta = latest.delta_since(previous.unwrap_or(&Histogram::default()))?;
        (delta.count() > 0).then(|| delta.sum_us() as f64 / delta.count() as f64)
    }
}

fn find_by_name<'a, T>(entries: &'a [(impl AsRef<str>, T)], name: &str) -> Option<&'a T> {
    entries.iter().find(|(key, _)| key.as_ref() == name).map(|(_, value)| value)
}
