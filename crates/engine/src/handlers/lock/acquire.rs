//! `LOCK.ACQUIRE`: grants the lock, rejects the request or queues it.

use latchdb_resp::Reply;
use latchdb_store::Version;
use latchdb_store::locks::OwnedLockRequest;

use crate::handlers::prelude::*;
use crate::lock::{AcquireRequest, Waiter};

pub fn acquire(cx: &mut Context, args: &mut Args) -> Result {
    let parsed = AcquireRequest::parse(&cx.store.clock, args)?;
    let AcquireRequest { lease_options, deadline, is_resume, .. } = parsed;
    if lease_options.min_hold_ms > 0 {
        cx.store.journal.require_version(Version::V2)?;
    }
    let (request, since) = (parsed.lock_request(), cx.store.clock.now());
    if is_resume && let Some((token, grant)) = cx.store.locks().find_covering_grant(request) {
        execution::reply_grant(cx, (token, grant.lease.end), since);
    } else if cx.state.lock_waiters.is_first(request, None) && cx.store.locks().can_grant(request) {
        let granted = execution::grant_lock(cx, request, lease_options);
        execution::reply_grant(cx, granted, since);
    } else if let Some(deadline) = deadline.filter(|_| !cx.is_nested) {
        cx.state
            .deadlock_detector
            .check_request(cx.store, &cx.state.lock_waiters, request, &cx.session.identity)
            .inspect_err(|_| cx.state.stats.lock_deadlocks += 1)?;
        let (client, owner_hash) =
            (cx.session.key, cx.store.locks().table().hash_owner(request.owner));
        let request = OwnedLockRequest::new(request);
        let waiter = Waiter { client, request, lease_options, is_resume, since, owner_hash };
        cx.state.lock_waiters.enqueue(waiter, || cx.store.rng.u64(..));
        execution::block_until(cx, args, deadline, Reply::nil);
    } else {
        cx.state.stats.lock_rejections += 1;
        cx.reply.nil();
    }
    Ok(())
}
