//! `LOCK.INFO` and `LOCK.LIST`.

use latchdb_resp::Reply;
use latchdb_store::locks::{KeyHold, Token};
use latchdb_store::{glob, iter_key_owners};

use crate::handlers::prelude::*;
use crate::handlers::scan::{self, Options};
use crate::handlers::shared::members::Detail;

struct Holder<'a> {
    owner: &'a [u8],
    token: Token,
    acquired_at: Timestamp,
    end: Timestamp,
    renewals: u64,
}

pub fn info(cx: &mut Context, args: &mut Args) -> Result {
    let (name, now) = (args.next_bytes()?, cx.store.clock.now());
    let Some((_, first_grant)) = cx.store.locks().iter_occupants(name).next() else {
        match cx.store.get_key_hold(name) {
            Some((entry, KeyHold { acquired_at, renewals, .. })) => {
                let holder =
                    |owner| Holder { owner, token: 0, acquired_at, end: entry.expiry(), renewals };
                let mut holders: Vec<_> = iter_key_owners(entry).map(holder).collect();
                holders.sort_unstable_by_key(|holder| holder.owner);
                write_lock_info(cx.reply, now, "key", &holders, &[], None);
            }
            None => cx.reply.nil(),
        }
        return Ok(());
    };
    let holders = cx.store.locks().iter_holders(name).map(|(token, grant)| Holder {
        owner: grant.request().owner,
        token,
        acquired_at: grant.acquired_at,
        end: grant.lease.end,
        renewals: grant.lease.renewals,
    });
    let mut holders: Vec<_> = holders.collect();
    holders.sort_by_key(|holder| holder.token);
    let queues = &cx.state.lock_waiters;
    let arrivals = queues.find_queue(name).into_iter().flat_map(|queue| queue.waiters.keys());
    let waiters = arrivals.map(|&arrival| queues.get_waiter(arrival));
    let waiters: Vec<_> =
        waiters.map(|waiter| (waiter.request.get().owner, waiter.since)).collect();
    let locks = cx.store.locks();
    let min_holds = locks.iter_occupants(name).filter(|(_, grant)| locks.is_in_min_hold(grant));
    let min_hold_end = min_holds.map(|(_, grant)| grant.min_hold_end).max();
    write_lock_info(cx.reply, now, first_grant.request().mode, &holders, &waiters, min_hold_end);
    Ok(())
}

fn write_lock_info(
    reply: &mut Reply,
    now: Timestamp,
    mode: impl std::fmt::Display,
    holders: &[Holder],
    waiters: &[(&[u8], Timestamp)],
    min_hold_end: Option<Timestamp>,
) {
    let ms_since = |start: Timestamp| now.0.saturating_sub(start.0) as i64;
    reply.map(3 + usize::from(min_hold_end.is_some()));
    reply.bulk("mode");
    reply.display(mode);
    reply.bulk("holders");
    reply.array(holders.len());
    for &Holder { owner, token, acquired_at, end, renewals } in holders {
        let remaining_ms = if end.is_set() { end.0.saturating_sub(now.0) as i64 } else { -1 };
        let (token, held, renewals) = (token as i64, ms_since(acquired_at), renewals as i64);
        let numbers =
            [("token", token), ("held", held), ("left", remaining_ms), ("renewals", renewals)];
        write_owner(reply, owner, &numbers);
    }
    reply.bulk("waiters");
    reply.array(waiters.len());
    for &(owner, queued_at) in waiters {
        write_owner(reply, owner, &[("waited", ms_since(queued_at))]);
    }
    if let Some(end) = min_hold_end {
        reply.bulk("minhold");
        reply.integer(end.0.saturating_sub(now.0) as i64);
    }
}

fn write_owner(reply: &mut Reply, owner: &[u8], numbers: &[(&str, i64)]) {
    reply.map(1 + numbers.len());
    reply.bulk("owner");
    reply.bulk(owner);
    for &(field, number) in numbers {
        reply.bulk(field);
        reply.integer(number);
    }
}

/// Scans native locks, then the lock keys of the selected database. The cursor's lowest bit selects
/// the phase.
pub fn list(cx: &mut Context, args: &mut Args) -> Result {
    let (mut cursor, options) = (scan::parse_cursor(args)?, Options::parse(args, Some("lock"))?);
    let is_native = |name| cx.store.locks().iter_occupants(name).next().is_some();
    let (mut found, mut count) = (Vec::new(), options.count);
    if cursor & 1 == 0 {
        let next = cx.store.locks().table().by_name().scan(cursor >> 1, count, |(name, _)| {
            count = count.saturating_sub(1).max(1);
            found.extend(is_native(name).then_some((&**name, Detail::None)));
        });
        cursor = next << 1 | u64::from(next == 0);
    }
    if cursor & 1 == 1 {
        let next =
            cx.store.key_holds(cx.store.selected_db()).scan(cursor >> 1, count, |(name, _)| {
                if cx.store.get_key_hold(name).is_some() && !is_native(name) {
                    found.push((name, Detail::None));
                }
            });
        cursor = next << 1 | u64::from(next != 0);
    }
    found.retain(|(name, _)| {
        glob::matches(options.pattern, name) && cx.session.identity.can_read_key(name)
    });
    scan::reply_page(cx.reply, cursor, &found);
    Ok(())
}
