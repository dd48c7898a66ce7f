//! Granting locks, expiring leases, and serving lock waiters and watchers.

use latchdb_store::locks::{LeaseOptions, LockRequest, Token};
use latchdb_store::{Store, Timestamp};

use super::Context;
use super::blocking::unblock_with_reply;
use super::dispatch::commit;
use crate::host::reserve_log_space;
use crate::lock::{LockWaiters, NewestHolder, Waiter};

/// Limits the work of one tick, so that a mass expiry does not stall clients.
const MAX_EXPIRIES_PER_TICK: usize = 1024;
/// The delay before retrying when the disk is full.
const DISK_FULL_RETRY_MS: u64 = 50;
/// An upper bound on the record of an expiry, or on those of a grant without its owner and names.
const RECORD_OVERHEAD_BYTES: usize = 160;

/// The time at which [`expire_leases`] next has work to do.
pub fn find_next_lock_deadline(store: &Store, waiters: &LockWaiters) -> Timestamp {
    match waiters.stalled_until {
        Some(deadline) => deadline,
        None if waiters.has_candidates() => Timestamp(0),
        None => store.locks().table().earliest_expiry().map_or(Timestamp::NEVER, |(end, _)| end),
    }
}

/// Grants `request`, which must be grantable. Returns the token and the end of the lease.
#[inline]
pub fn grant_lock(
    cx: &mut Context,
    request: LockRequest,
    options: LeaseOptions,
) -> (Token, Timestamp) {
    cx.state.stats.lock_acquisitions += 1;
    cx.state.lock_watchers.mark_changed(request);
    let waiters = &mut cx.state.lock_waiters;
    cx.store
        .locks_mut()
        .grant_locks(request, options, |expired| waiters.mark_released(expired.request()))
}

/// Replies with a token and the duration of its lease, measured from `received_at`.
#[inline]
pub fn reply_grant(
    cx: &mut Context,
    (token, lease_end): (Token, Timestamp),
    received_at: Timestamp,
) {
    cx.reply.array(2);
    cx.reply.integer(token as i64);
    reply_lease_duration(cx, lease_end, received_at);
}

/// Replies with the milliseconds from `start` to `lease_end`. A lease must survive any crash, so
/// the reply waits for a sync regardless of `appendfsync`.
#[inline]
pub fn reply_lease_duration(cx: &mut Context, lease_end: Timestamp, start: Timestamp) {
    cx.reply.integer((lease_end.0 - start.0) as i64);
    cx.host.require_sync();
}

/// Ends the leases and minimum holds that have expired, and serves their waiters. No transaction
/// may be open.
pub fn expire_leases(cx: &mut Context) {
    if !cx.store.clock.has_passed(find_next_lock_deadline(cx.store, &cx.state.lock_waiters)) {
        return;
    }
    cx.state.lock_waiters.stalled_until = None;
    for _ in 0..MAX_EXPIRIES_PER_TICK {
        let Some((end, token)) = cx.store.locks().table().earliest_expiry() else { break };
        if !cx.store.clock.has_passed(end) || !reserve_or_stall(cx, RECORD_OVERHEAD_BYTES) {
            break;
        }
        let (locks, waiters) = (cx.store.locks(), &mut cx.state.lock_waiters);
        let grant = &locks.table().grants()[&token];
        cx.state.stats.lock_expiries += u64::from(!grant.lease.has_ended());
        if locks.is_in_min_hold(grant) {
            cx.store.locks_mut().end_lease(token, |_| {});
        } else {
            cx.store.locks_mut().end_grant(token, |grant| waiters.mark_released(grant.request()));
        }
    }
    commit(cx);
}

/// Serves every candidate that can be granted its locks, each in a transaction of its own.
pub fn serve_lock_waiters(cx: &mut Context) {
    if cx.state.pause.is_some() || cx.state.lock_waiters.stalled_until.is_some() {
        return;
    }
    while let Some(sequence) = cx.state.lock_waiters.candidates.pop_first() {
        let waiters = &cx.state.lock_waiters;
        let &Waiter { client, ref request, is_resume, since, .. } = waiters.get_waiter(sequence);
        let request = request.get();
        if is_resume && let Some((token, grant)) = cx.store.locks().find_covering_grant(request) {
            let granted = (token, grant.lease.end);
            unblock_with_reply(cx, client, |cx| reply_grant(cx, granted, since));
        } else if waiters.is_first(request, Some(sequence)) && cx.store.locks().can_grant(request) {
            // Each name can be in two records: the grant, and the removal of expired grants.
            let names_bytes: usize = request.names().map(|name| 2 * name.len() + 16).sum();
            if !reserve_or_stall(cx, RECORD_OVERHEAD_BYTES + request.owner.len() + names_bytes) {
                cx.state.lock_waiters.candidates.insert(sequence);
                return;
            }
            let waiter = cx.state.lock_waiters.remove(client).expect("the client is a waiter");
            let request = waiter.request.get();
            let granted = grant_lock(cx, request, waiter.lease_options);
            cx.store.commit();
            cx.state.stats.lock_waits.record((cx.store.clock.now().0 - since.0) * 1000);
            cx.state.lock_waiters.mark_resumable(request, waiter.owner_hash);
            unblock_with_reply(cx, client, |cx| reply_grant(cx, granted, since));
        }
    }
}

/// Replies to the watchers of each marked lock whose newest holder is not the one that they know.
pub fn serve_lock_watchers(cx: &mut Context) {
    while let Some(name) = cx.state.lock_watchers.pop_changed_name() {
        let NewestHolder { token, lease_end, .. } = NewestHolder::find(cx.store.locks(), &name);
        while let Some(client) = cx.state.lock_watchers.find_outdated(&name, token) {
            unblock_with_reply(cx, client, |cx| {
                NewestHolder::find(cx.store.locks(), &name).write_reply(cx.reply);
            });
        }
        cx.state.lock_watchers.set_timer(&name, lease_end);
    }
}

/// Reserves `bytes` of log space. If the disk is full, suspends lock processing and returns
/// `false`.
fn reserve_or_stall(cx: &mut Context, bytes: usize) -> bool {
    let is_reserved = reserve_log_space(cx.store, cx.host, bytes);
    if !is_reserved {
        cx.state.lock_waiters.stalled_until = Some(cx.store.clock.now().add_ms(DISK_FULL_RETRY_MS));
    }
    is_reserved
}
