//! Admission control under `maxmemory`.
//!
//! Keys are evicted between transactions. When none can be evicted, a request that could allocate
//! is rejected before any part of it runs.
//!
//! Eviction has a time budget in each iteration. While it has a backlog, each connection is charged
//! for its own allocations, so that a heavy writer is throttled without delaying a light one.

use super::Context;
use super::dispatch::commit;
use super::request::Request;
use super::reservations::is_repeat;
use crate::command::{
    BULK_WRITE, Call, CommandGroup, DENYOOM, EXECUTES_TRANSACTION, NO_NESTING, STARTS_TRANSACTION,
};
use crate::error::{Error, Result};
use crate::memory::{EvictionResult, OUT_OF_MEMORY, is_eviction_enabled};
use crate::transaction::TransactionQueue;

/// How much a connection may allocate, net of what it has evicted, while eviction has a backlog.
const MAX_DEBT_BYTES: usize = 16 << 10;

pub enum Admission {
    /// The request proceeds to dispatch, which may still reject it.
    Immediate,
    /// The request proceeds, and the connection is charged for any growth beyond `used_bytes`.
    Throttled { used_bytes: usize },
    /// The request must wait for a later iteration.
    Deferred,
}

/// Fails if `request` must not run while memory is exhausted. A top-level script is checked as it
/// runs, but a script in a transaction is rejected here, so that the transaction cannot fail
/// halfway.
#[cold]
pub fn check_out_of_memory(cx: &Context, request: &Request, call: Call) -> Result {
    let denied_flags = if call.command.has_flag(EXECUTES_TRANSACTION | NO_NESTING) {
        DENYOOM | BULK_WRITE
    } else {
        DENYOOM
    };
    if request.get_effective_flags(cx.session).intersects(denied_flags)
        && !is_repeat(cx.store, call)
    {
        return Err(Error::new(OUT_OF_MEMORY));
    }
    Ok(())
}

/// Evicts keys if `request` may allocate, and decides when it may run.
#[inline(always)]
pub fn admit_request(cx: &mut Context, request: &Request) -> Admission {
    if cx.store.settings.maxmemory == 0 {
        Admission::Immediate
    } else {
        admit_under_limit(cx, request)
    }
}

#[inline(never)]
fn admit_under_limit(cx: &mut Context, request: &Request) -> Admission {
    // A transaction that is executed in place is admitted together with its `MULTI`.
    let may_allocate = request.get_effective_flags(cx.session).intersects(DENYOOM | BULK_WRITE)
        || request.command.is_some_and(|command| {
            command.group == CommandGroup::Scripting || command.has_flag(STARTS_TRANSACTION)
        });
    // A direct connection cannot run these, and its node may be a follower, which must not evict.
    if !may_allocate || cx.session.endpoints.is_direct {
        return Admission::Immediate;
    }
    let bytes_before = cx.host.used_memory();
    cx.record_buffers(cx.session.key);
    let queued_bytes = cx.session.transaction.as_ref().map_or(0, TransactionQueue::bytes);
    let is_pending = evict_and_commit(cx, request.bytes + queued_bytes) == EvictionResult::Pending;
    let used_bytes = cx.host.used_memory();
    let debt_bytes = &mut cx.session.memory_debt_bytes;
    if cx.state.memory.fragmentation.is_critical() {
        // Eviction only adds fragmentation at this point, so it does not reduce the debt.
    } else if is_pending {
        *debt_bytes = debt_bytes.saturating_sub(bytes_before.saturating_sub(used_bytes));
    } else {
        *debt_bytes = 0;
        return Admission::Immediate;
    }
    if *debt_bytes > MAX_DEBT_BYTES || is_pending && !is_eviction_enabled(&cx.store.settings) {
        return Admission::Deferred;
    }
    Admission::Throttled { used_bytes }
}

/// Charges the current client for a request that was admitted as [`Admission::Throttled`].
#[cold]
pub fn charge_memory_growth(cx: &mut Context, used_bytes_before: usize) {
    cx.session.memory_debt_bytes += cx.host.used_memory().saturating_sub(used_bytes_before);
}

/// At the end of an iteration, evicts any remaining excess if `is_leader`, and defragments.
pub fn maintain_memory(cx: &mut Context, is_leader: bool) {
    cx.state.memory.warn_if_locks_are_evictable(&cx.store.settings);
    let is_pending = is_leader
        && cx.store.settings.maxmemory != 0
        && evict_and_commit(cx, 0) == EvictionResult::Pending;
    cx.state.memory.end_iteration(cx.store, cx.host, &cx.state.clients.buffers, is_pending);
}

fn evict_and_commit(cx: &mut Context, request_bytes: usize) -> EvictionResult {
    let (clients, is_paused) = (&cx.state.clients.buffers, cx.state.pause.is_some());
    let result = cx.state.memory.evict_keys(cx.store, cx.host, clients, request_bytes, is_paused);
    commit(cx);
    result
}
