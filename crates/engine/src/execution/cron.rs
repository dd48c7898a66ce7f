//! Periodic work: client timeouts, lease expiry, reservation timeouts, and active expiry of keys.

use latchdb_store::{DATABASE_COUNT, Store, Timestamp, expiry};

use super::blocking::time_out_blocked_clients;
use super::dispatch::commit;
use super::locks::{expire_leases, find_next_lock_deadline, serve_lock_watchers};
use super::reservations::{find_next_timeout, sweep_finished_ids, time_out_reservations};
use super::{Context, ServerState};
use crate::host::ClockHost;

/// The time budget of one expiry sweep.
const SWEEP_BUDGET_US: u64 = 1000;
/// The normal interval between sweeps, which limits their cost to 2% of the CPU.
const SWEEP_INTERVAL_MS: u64 = 50;
/// The interval between sweeps while there is a backlog of expired keys.
const BACKLOG_SWEEP_INTERVAL_MS: u64 = 1;

#[derive(Default)]
pub struct Cron {
    next_sweep_ms: u64,
    /// Set while the disk is too full to time out a reservation. The next sweep retries.
    is_timeout_stalled: bool,
    /// Databases are swept round-robin, so that a large one cannot starve the others.
    next_db: usize,
}

impl Cron {
    /// The time at which [`Self::run`] next has work to do.
    pub fn find_next_deadline(&self, store: &Store, state: &ServerState) -> Timestamp {
        let expiry =
            Timestamp(self.next_sweep_ms).min(find_next_lock_deadline(store, &state.lock_waiters));
        let expiry =
            if self.is_timeout_stalled { expiry } else { expiry.min(find_next_timeout(store)) };
        let deadline = state.pause.map_or(expiry, |pause| pause.until);
        let deadline = deadline.min(state.lock_watchers.next_timer());
        state.blocked.first_deadline().map_or(deadline, |(timeout, _)| deadline.min(timeout))
    }

    pub fn run(&mut self, cx: &mut Context) {
        time_out_blocked_clients(cx);
        if cx.state.pause.is_some_and(|pause| cx.store.clock.has_passed(pause.until)) {
            cx.state.end_pause();
        }
        if cx.state.pause.is_none() {
            expire_leases(cx);
            self.is_timeout_stalled = time_out_reservations(cx).is_err();
        }
        cx.state.lock_watchers.mark_expired(cx.store.clock.now());
        serve_lock_watchers(cx);
        if cx.state.pause.is_none() && cx.store.clock.has_passed(Timestamp(self.next_sweep_ms)) {
            let has_backlog =
                self.sweep_expired_keys(cx.store, cx.host) | sweep_finished_ids(cx.store, cx.host);
            self.schedule_sweep(cx.store, has_backlog);
            commit(cx);
        }
    }

    /// A follower's only periodic work: forgetting a finished id is not logged.
    pub fn run_on_follower(&mut self, store: &mut Store, clock: &dyn ClockHost) {
        if store.clock.has_passed(Timestamp(self.next_sweep_ms)) {
            let has_backlog = sweep_finished_ids(store, clock);
            self.schedule_sweep(store, has_backlog);
        }
    }

    fn schedule_sweep(&mut self, store: &Store, has_backlog: bool) {
        let interval_ms = if has_backlog { BACKLOG_SWEEP_INTERVAL_MS } else { SWEEP_INTERVAL_MS };
        self.next_sweep_ms = store.clock.now().0 + interval_ms;
    }

    /// Returns whether it stopped early while at least a tenth of the visited keys had expired.
    fn sweep_expired_keys(&mut self, store: &mut Store, clock: &dyn ClockHost) -> bool {
        let end_us = clock.monotonic_us() + SWEEP_BUDGET_US;
        let (mut visited, mut expired, mut consecutive_clean_dbs) = (0, 0, 0);
        while consecutive_clean_dbs < DATABASE_COUNT {
            self.next_db = (self.next_db + 1) % DATABASE_COUNT;
            let Some(stats) = expiry::sweep_segment(store, self.next_db) else {
                consecutive_clean_dbs += 1;
                continue;
            };
            visited += stats.visited;
            expired += stats.expired;
            consecutive_clean_dbs = 0;
            if !store.journal.has_log_space(0) || clock.monotonic_us() >= end_us {
                return expired * 10 >= visited;
            }
        }
        false
    }
}
