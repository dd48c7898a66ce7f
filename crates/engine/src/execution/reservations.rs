//! Settling reservations, timing them out, and protecting their counters from other commands.

use latchdb_store::transactions::{IdState, TransactionResult};
use latchdb_store::{ReservedKeyGuard, Store, Timestamp};

use super::Context;
use super::blocking::cancel_blocking;
use super::dispatch::commit;
use super::log_space::ensure_log_space;
use crate::command::{Call, KeyAccess, RESPECTS_RESERVATIONS, WRITE};
use crate::error::Result;
use crate::host::ClockHost;

/// Limits the work of one tick, so that a mass timeout does not stall clients.
const MAX_TIMEOUTS_PER_TICK: usize = 256;
/// The time budget of one sweep of finished ids.
const SWEEP_BUDGET_US: u64 = 1000;

/// Finishes the pending reservation `id` with `result`. It fails only if the disk is full.
pub fn settle_reservation(
    cx: &mut Context,
    id: &[u8],
    result: TransactionResult,
    keep_ms: Option<u64>,
) -> Result {
    reserve_log_space_for(cx, id)?;
    cx.store.transactions_mut().settle(id, result, keep_ms);
    let stats = &mut cx.state.stats;
    *match result {
        TransactionResult::Cancelled => &mut stats.reservations_cancelled,
        TransactionResult::Expired => &mut stats.reservations_expired,
        _ => &mut stats.reservations_confirmed,
    } += 1;
    cx.host.require_sync();
    Ok(())
}

/// The records of a change to a reservation grow with its entries, not with the request.
pub fn reserve_log_space_for(cx: &mut Context, id: &[u8]) -> Result {
    /// The shortest entry takes 3 bytes, and logs at most this many times as much.
    const LOG_BYTES_PER_ENTRY_BYTE: usize = 16;
    let IdState::Pending(reservation) = cx.store.get_id_state(id) else { return Ok(()) };
    ensure_log_space(
        cx,
        reservation.entries.0.len() * LOG_BYTES_PER_ENTRY_BYTE + 2 * id.len() + 128,
    )
}

/// Whether `call` names a transaction id that is in use, so that it changes no data. Such a repeat is
/// never rejected for lack of memory, which would wrongly report that the first attempt failed.
pub fn is_repeat(store: &Store, call: Call) -> bool {
    call.find_transaction_id().is_some_and(|id| !matches!(store.get_id_state(id), IdState::Unknown))
}

/// Times out the reservation `id` now if that is due, without waiting for the next tick.
#[inline]
pub fn time_out_if_due(cx: &mut Context, id: &[u8]) -> Result {
    if cx.store.clock.has_passed(find_next_timeout(cx.store))
        && let IdState::Pending(reservation) = cx.store.get_id_state(id)
        && reservation.timeout_at < cx.store.transactions().now(&cx.store.clock)
    {
        return settle_reservation(cx, id, TransactionResult::Expired, None);
    }
    Ok(())
}

#[inline]
pub fn find_next_timeout(store: &Store) -> Timestamp {
    store
        .transactions()
        .get_earliest_timeout()
        .map_or(Timestamp::NEVER, |(timeout_at, _)| timeout_at)
}

/// Times out a bounded number of reservations. It fails only if the disk is full.
pub fn time_out_reservations(cx: &mut Context) -> Result {
    cx.store.is_read_only_command = false;
    for _ in 0..MAX_TIMEOUTS_PER_TICK {
        let Some((timeout_at, id)) = cx.store.transactions().get_earliest_timeout() else { break };
        if !cx.store.clock.has_passed(timeout_at) {
            break;
        }
        settle_reservation(cx, &Box::<[u8]>::from(id), TransactionResult::Expired, None)?;
        commit(cx);
    }
    Ok(())
}

/// Frees the ids whose retention has ended. Returns whether it stopped early.
pub fn sweep_finished_ids(store: &mut Store, clock: &dyn ClockHost) -> bool {
    // After a reboot the clock includes estimated downtime, which only a new leader excludes.
    let is_clock_estimated = store.is_in_group() && store.clock.uncertainty_ms() > 0;
    if is_clock_estimated || store.transactions().finished_count() == 0 {
        return false;
    }
    let end_us = clock.monotonic_us() + SWEEP_BUDGET_US;
    while store.transactions_mut().sweep_finished() {
        if clock.monotonic_us() >= end_us {
            return true;
        }
    }
    false
}

/// Whether `call` needs [`with_reserved_key_guard`]. A write without keys affects a whole database.
#[inline]
pub fn may_change_reserved_key(store: &Store, Call { command, argv }: Call) -> bool {
    let counters = store.transactions().counters();
    let is_reserved_write = |(key, access): (&[u8], KeyAccess)| {
        access.includes(KeyAccess::Write) && counters.find_databases(key).next().is_some()
    };
    !counters.is_empty()
        && command.flags & (WRITE | RESPECTS_RESERVATIONS) == WRITE
        && (command.keys.is_empty() && command.resources.is_none()
            || command.find_keys(argv).any(is_reserved_write))
}

/// Runs `body`, and rolls it back if it changes a reserved counter.
pub fn with_reserved_key_guard(
    cx: &mut Context,
    body: impl FnOnce(&mut Context) -> Result,
) -> Result {
    let pending_count = cx.store.transactions().pending_count();
    let guard = ReservedKeyGuard::new(cx.store);
    let result = body(cx);
    guard.end(cx.store).inspect_err(|_| cancel_blocking(cx))?;
    // A flush cancels reservations.
    let cancelled_count = pending_count - cx.store.transactions().pending_count();
    if cancelled_count > 0 {
        cx.state.stats.reservations_cancelled += cancelled_count as u64;
        cx.host.require_sync();
    }
    result
}
