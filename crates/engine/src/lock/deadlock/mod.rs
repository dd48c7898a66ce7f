//! Deadlock detection: whether a new wait would close a cycle of owners in the wait-for graph.
//!
//! Either direction of search can rule a cycle out: forward, through everything that the request
//! would wait for, or backward, through everything that waits for its owner. One of the two is nearly
//! always short: a reader may queue behind thousands of holders, but few wait for that reader. So they
//! alternate with a growing limit, and a wait costs a constant multiple of the shorter one.
//!
//! For graphs that are large in both directions, all searches share a budget of steps.

mod backward;
mod forward;

use latchdb_store::locks::LockRequest;
use latchdb_store::{Store, Timestamp};

use super::waiters::LockWaiters;
use crate::acl::Identity;
use crate::error::Result;

/// The step limit of each round. A step visits one lock, grant or waiter. If the last round is
/// inconclusive, the request waits.
const ROUND_STEP_LIMITS: [usize; 5] = [32, 128, 512, 2048, 16_384];
/// The rounds with up to this limit are not charged to the budget, and so always run.
const FREE_STEP_LIMIT: usize = 128;
/// The capacity of the shared budget, which is a token bucket.
const BUDGET_STEPS: usize = 200_000;
/// The refill rate of the budget: several percent of the engine's time.
const REFILL_STEPS_PER_MS: usize = 500;

/// A search has reached its step limit.
struct StepLimitError;

/// The steps that a search may still take.
struct StepCounter(usize);

impl StepCounter {
    fn consume_step(&mut self) -> Result<(), StepLimitError> {
        self.0 = self.0.checked_sub(1).ok_or(StepLimitError)?;
        Ok(())
    }
}

#[derive(Default)]
pub struct DeadlockDetector {
    /// The part of [`BUDGET_STEPS`] that had been spent at `updated_at_ms`.
    spent_steps: usize,
    updated_at_ms: u64,
}

impl DeadlockDetector {
    /// Returns a `DEADLOCK` error that describes the cycle, if waiting for `request` would create one.
    /// The message omits the names and owners of locks that `reader` has no permission to read.
    pub fn check_request(
        &mut self,
        store: &mut Store,
        waiters: &LockWaiters,
        request: LockRequest,
        reader: &Identity,
    ) -> Result {
        for step_limit in ROUND_STEP_LIMITS {
            if step_limit > FREE_STEP_LIMIT && !self.try_spend(2 * step_limit, store.clock.now()) {
                break;
            }
            match forward::find_cycle(store.locks(), waiters, request, StepCounter(step_limit)) {
                Ok(Some(cycle)) => {
                    let message = cycle.describe(reader);
                    debug_assert!(
                        backward::may_close_cycle(store, waiters, request, StepCounter(usize::MAX)),
                        "the backward search rules out the cycle: {message}"
                    );
                    return Err(message.into());
                }
                Ok(None) => break,
                Err(StepLimitError) => {}
            }
            if !backward::may_close_cycle(store, waiters, request, StepCounter(step_limit)) {
                break;
            }
        }
        Ok(())
    }

    /// Takes `steps` from the budget. Returns `false` if it has too few.
    fn try_spend(&mut self, steps: usize, Timestamp(now_ms): Timestamp) -> bool {
        let elapsed_ms = now_ms.saturating_sub(std::mem::replace(&mut self.updated_at_ms, now_ms));
        let refilled_steps = (elapsed_ms as usize).saturating_mul(REFILL_STEPS_PER_MS);
        self.spent_steps = self.spent_steps.saturating_sub(refilled_steps);
        let is_available = self.spent_steps + steps <= BUDGET_STEPS;
        if is_available {
            self.spent_steps += steps;
        }
        is_available
    }
}
