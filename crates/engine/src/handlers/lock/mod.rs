//! Native locks: leases with fencing tokens, in a namespace of their own.

mod acquire;
mod inspect;
mod top;
mod watch;

use latchdb_store::Version;
use latchdb_store::locks::{Grant, Token};

use super::prelude::*;
use crate::error::format_argument;
use crate::lock::{find_additional_names, parse_lease_ms};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "LOCK.ACQUIRE name owner lease [WAIT <ms|FOREVER>] [SHARED|LIMIT n] [MINHOLD ms] [MAXHOLD ms] [MAXRENEWALS n] [RESUME] [ALSO name [name ...]]",
            -4,
            acquire::acquire,
        )
        .flags(WRITE | DENYOOM | FAST | BLOCKING)
        .resources(ResourceSpec::Locks(KeyAccess::Write, find_additional_names))
        .summary("Acquires a lock for a lease, and returns its fencing token."),
        CommandSpec::new("LOCK.RENEW name token lease", 4, renew)
            .flags(WRITE | FAST)
            .resources(ResourceSpec::Lock(KeyAccess::Write))
            .summary("Extends a lease, within its caps."),
        CommandSpec::new("LOCK.RELEASE name token", 3, release)
            .flags(WRITE | FAST)
            .resources(ResourceSpec::Lock(KeyAccess::Write))
            .summary("Releases a grant, and passes its locks to the next waiters."),
        CommandSpec::new("LOCK.GUARD name token", 3, guard)
            .flags(READONLY | ATOMIC | FAST)
            .resources(ResourceSpec::Lock(KeyAccess::Inspect))
            .summary("Fails, and rolls the transaction back, unless the token still holds the lock."),
        CommandSpec::new("LOCK.WATCH name token [WAIT <ms|FOREVER>]", -3, watch::watch)
            .flags(READONLY | FAST | BLOCKING)
            .resources(ResourceSpec::Lock(KeyAccess::Read))
            .since(Version::V2)
            .summary("Returns a lock's newest holder, as soon as its token differs from the given one."),
        CommandSpec::new("LOCK.INFO name", 2, inspect::info)
            .flags(READONLY)
            .resources(ResourceSpec::Lock(KeyAccess::Read))
            .summary("Describes a lock's holders and waiters."),
        CommandSpec::new("LOCK.LIST cursor [MATCH pattern] [COUNT count]", -2, inspect::list)
            .flags(READONLY)
            .summary("Returns the names of some held locks, and the next cursor."),
        CommandSpec::new("LOCK.TOP [COUNT count]", -1, top::top)
            .flags(ADMIN)
            .summary("Describes the locks with the longest queues, and then those held longest."),
        CommandSpec::new("LOCK.BREAK name", 2, break_lock)
            .flags(WRITE | DANGEROUS)
            .resources(ResourceSpec::Lock(KeyAccess::Write))
            .with_categories(&["lock", "admin"])
            .summary("Revokes every grant on a lock, and passes it to the next waiter."),
    ]
}

/// A negative token wraps to a value that is never issued.
#[inline]
fn parse_name_and_token<'a>(args: &mut Args<'a>) -> Result<(&'a [u8], Token)> {
    Ok((args.next_bytes()?, args.next_integer()? as Token))
}

#[inline]
fn check_held(cx: &Context, name: &[u8], token: Token) -> Result {
    match cx.store.locks().get_grant(name, token) {
        Some(_) => Ok(()),
        None => Err(format!(
            "LOCKLOST token {} does not hold '{}'",
            token as i64,
            format_argument(name)
        )
        .into()),
    }
}

fn renew(cx: &mut Context, args: &mut Args) -> Result {
    let ((name, token), lease_ms) = (parse_name_and_token(args)?, parse_lease_ms(args)?);
    execution::authorize_grant(cx, args.call(), name, token)?;
    check_held(cx, name, token)?;
    let renewed = cx.store.locks_mut().renew_grant(token, lease_ms);
    let end = renewed.inspect_err(|_| cx.state.stats.lock_caps_reached += 1)?;
    execution::reply_lease_duration(cx, end, cx.store.clock.now());
    Ok(())
}

fn release(cx: &mut Context, args: &mut Args) -> Result {
    let (name, token) = parse_name_and_token(args)?;
    execution::authorize_grant(cx, args.call(), name, token)?;
    let locks = cx.store.locks();
    let is_in_min_hold = locks.get_grant(name, token).map(|grant| locks.is_in_min_hold(grant));
    let on_end = |grant: &Grant| mark_ended(cx.state, grant);
    match is_in_min_hold {
        Some(false) => cx.store.locks_mut().end_grant(token, on_end),
        Some(true) => cx.store.locks_mut().end_lease(token, on_end),
        None => {}
    }
    cx.reply.flag(is_in_min_hold.is_some());
    Ok(())
}

/// Marks the waiters and watchers of `grant`, to be examined after the commit.
#[inline]
fn mark_ended(state: &mut execution::ServerState, grant: &Grant) {
    state.lock_waiters.mark_released(grant.request());
    state.lock_watchers.mark_changed(grant.request());
}

fn guard(cx: &mut Context, args: &mut Args) -> Result {
    let (name, token) = parse_name_and_token(args)?;
    check_held(cx, name, token)?;
    cx.reply.ok();
    Ok(())
}

fn break_lock(cx: &mut Context, args: &mut Args) -> Result {
    let name = args.next_bytes()?;
    let tokens: Vec<_> = cx.store.locks().iter_occupants(name).map(|(token, _)| token).collect();
    tokens
        .iter()
        .try_for_each(|&token| execution::authorize_grant(cx, args.call(), name, token))?;
    cx.reply.count(tokens.len());
    cx.store.locks_mut().clear_lock(name, |grant| mark_ended(cx.state, grant));
    Ok(())
}
