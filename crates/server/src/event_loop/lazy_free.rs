//! Frees large deleted values incrementally, between iterations of the event loop.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use latchdb_store::Garbage;

const MIN_TIME_BUDGET: Duration = Duration::from_micros(250);
const STEPS_PER_CLOCK_READ: usize = 64;

#[derive(Default)]
pub struct LazyFree {
    queue: VecDeque<Garbage>,
    /// When the last step ended with garbage remaining.
    paused_at: Option<Instant>,
}

impl LazyFree {
    /// Queues `new_garbage`, and frees part of the queue. Returns whether any garbage remains.
    pub fn run_step(&mut self, new_garbage: Vec<Garbage>) -> bool {
        let is_growing = !new_garbage.is_empty();
        self.queue.extend(new_garbage);
        if self.queue.is_empty() {
            return false;
        }
        // Freeing is no slower than allocating, so matching the duration of an iteration that adds
        // to the backlog keeps the backlog from growing.
        let iteration_time =
            self.paused_at.filter(|_| is_growing).map(|paused_at| paused_at.elapsed());
        let deadline = Instant::now() + iteration_time.unwrap_or_default().max(MIN_TIME_BUDGET);
        while let Some(garbage) = self.queue.front_mut()
            && Instant::now() < deadline
        {
            if garbage.nth(STEPS_PER_CLOCK_READ).is_none() {
                self.queue.pop_front();
            }
        }
        self.paused_at = (!self.queue.is_empty()).then(Instant::now);
        self.paused_at.is_some()
    }
}
