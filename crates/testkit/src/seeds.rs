//! Seeded tests: how many seeds run, and what a failure prints.
//!
//! `TEST_SCALE=100` multiplies the number of seeds by 100. `TEST_SEED=7` runs only that seed, and
//! prints its complete history if it fails.

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{iter, thread};

const MAX_FAILURES: u64 = 3;
const DEFAULT_HISTORY_CAPACITY: usize = 25;

fn read_env_number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, expected an integer")))
}

/// Multiplies `count` by `TEST_SCALE`.
pub fn scale_count(count: u64) -> u64 {
    count * read_env_number("TEST_SCALE").unwrap_or(1)
}

/// Runs `test` for [`scale_count`]`(count)` seeds, and panics with the seeds that failed.
#[track_caller]
pub fn for_each_seed(count: u64, test: impl FnMut(u64)) {
    assert_no_failures(&collect_failures(select_seeds(count), test));
}

/// Like [`for_each_seed`], on `thread_count` threads, for a test that spends its time waiting.
#[track_caller]
pub fn for_each_seed_concurrently(count: u64, thread_count: usize, test: impl Fn(u64) + Sync) {
    let seeds = Mutex::new(select_seeds(count));
    let run_seeds = || collect_failures(iter::from_fn(|| seeds.lock().unwrap().next()), &test);
    let failures = thread::scope(|scope| {
        let threads = Vec::from_iter((0..thread_count).map(|_| scope.spawn(run_seeds)));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    assert_no_failures(&failures);
}

fn select_seeds(count: u64) -> Range<u64> {
    read_env_number("TEST_SEED").map_or(0..scale_count(count), |seed| seed..seed + 1)
}

fn collect_failures(seeds: impl Iterator<Item = u64>, mut test: impl FnMut(u64)) -> Vec<u64> {
    seeds
        .filter(|&seed| catch_unwind(AssertUnwindSafe(|| test(seed))).is_err())
        .inspect(|seed| eprintln!("to repeat the failure above, set TEST_SEED={seed}\n"))
        .take(scale_count(MAX_FAILURES) as usize)
        .collect()
}

#[track_caller]
fn assert_no_failures(failures: &[u64]) {
    assert!(failures.is_empty(), "seeds {failures:?} failed");
}

/// The most recent events of a test, printed if the test panics.
pub struct History {
    events: VecDeque<Box<dyn Display>>,
    capacity: usize,
}

impl Default for History {
    fn default() -> Self {
        let capacity = if read_env_number("TEST_SEED").is_some() {
            usize::MAX
        } else {
            DEFAULT_HISTORY_CAPACITY
        };
        Self { events: VecDeque::new(), capacity }
    }
}

impl History {
    pub fn record(&mut self, event: impl Display + 'static) {
        if self.events.len() == self.capacity {
            self.events.pop_front();
        }
        self.events.push_back(Box::new(event));
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if thread::panicking() {
            self.events.iter().for_each(|event| eprintln!("  | {event}"));
        }
    }
}
