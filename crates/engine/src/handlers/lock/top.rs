//! `LOCK.TOP`: the most contended and longest-held locks, in time independent of their number.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use latchdb_resp::Reply;
use latchdb_store::locks::{Grant, KeyHold, Mode};
use latchdb_store::{Store, count_key_owners, iter_key_owners};

use crate::handlers::prelude::*;
use crate::lock::{LockWaiters, parse_in_range};

const MAX_COUNT: usize = 1000;
const MAX_OWNER_BYTES: usize = 256;
/// The maximum number of native lock names, and of lock keys, to examine.
const MAX_EXAMINED: usize = 2 * MAX_COUNT;

/// A lock, and one of its holders.
struct LockSummary<'a> {
    name: &'a [u8],
    /// `None` for a lock key.
    mode: Option<Mode>,
    owner: &'a [u8],
    acquired_at: Timestamp,
    end: Timestamp,
    renewals: u64,
    holders: usize,
    waiters: usize,
}

pub fn top(cx: &mut Context, args: &mut Args) -> Result {
    let count = if args.accept_keyword("COUNT") {
        parse_in_range(args, "COUNT", 1..=MAX_COUNT as i64)?
    } else {
        10
    };
    args.expect_end()?;
    let mut locks = list_native_locks(cx.store, &cx.state.lock_waiters, count as usize);
    locks.extend(list_lock_keys(cx.store));
    locks.retain(|lock| cx.session.identity.can_read_key(lock.name));
    locks.sort_by_key(|lock| (Reverse(lock.waiters), lock.acquired_at, lock.name));
    locks.truncate(count as usize);
    cx.reply.array(locks.len());
    locks.iter().for_each(|lock| lock.write(cx.reply, cx.store.clock.now()));
    Ok(())
}

/// Returns up to `count` locks with the longest queues, and up to `count` of the oldest.
fn list_native_locks<'a>(
    store: &'a Store,
    queues: &'a LockWaiters,
    count: usize,
) -> Vec<LockSummary<'a>> {
    let contended = (queues.iter_contended_names().take(count))
        .filter_map(|name| Some((name, store.locks().iter_occupants(name).next()?.1)));
    // Tokens increase monotonically, so token order is grant order.
    let oldest = (store.locks().table().grants().values())
        .flat_map(|grant| grant.request().names().map(move |name| (name, grant)))
        .take(MAX_EXAMINED)
        .filter(|(_, grant)| store.locks().is_occupying(grant));
    let summarize = |(name, grant): (&'a [u8], &'a Grant)| LockSummary {
        name,
        mode: Some(grant.request().mode),
        owner: grant.request().owner,
        acquired_at: grant.acquired_at,
        end: grant.occupied_until(),
        renewals: grant.lease.renewals,
        holders: store.locks().table().holders(name).map_or(0, |holders| holders.len()),
        waiters: queues.find_queue(name).map_or(0, |queue| queue.waiters.len()),
    };
    let mut listed = BTreeSet::new();
    let mut locks: Vec<_> =
        oldest.filter(|(name, _)| listed.insert(*name)).take(count).map(summarize).collect();
    locks.extend(contended.filter(|(name, _)| !listed.contains(name)).map(summarize));
    locks
}

/// Lists the selected database's lock keys. They are unordered, so beyond `MAX_EXAMINED` this is a
/// sample.
fn list_lock_keys(store: &Store) -> impl Iterator<Item = LockSummary<'_>> {
    store.key_holds(store.selected_db()).iter().take(MAX_EXAMINED).filter_map(|(name, _)| {
        let (entry, KeyHold { acquired_at, renewals, .. }) = store.get_key_hold(name)?;
        let (owner, end) = (iter_key_owners(entry).next()?, entry.expiry());
        let holders = count_key_owners(entry);
        Some(LockSummary {
            name,
            mode: None,
            owner,
            acquired_at,
            end,
            renewals,
            holders,
            waiters: 0,
        })
    })
}

impl LockSummary<'_> {
    fn write(&self, reply: &mut Reply, now: Timestamp) {
        let remaining_ms =
            if self.end.is_set() { self.end.0.saturating_sub(now.0) as i64 } else { -1 };
        let numbers = [
            ("held", now.0.saturating_sub(self.acquired_at.0) as i64),
            ("left", remaining_ms),
            ("renewals", self.renewals as i64),
            ("holders", self.holders as i64),
            ("waiters", self.waiters as i64),
        ];
        reply.map(3 + numbers.len());
        reply.bulk("name");
        reply.bulk(self.name);
        reply.bulk("mode");
        match self.mode {
            Some(mode) => reply.display(mode),
            None => reply.bulk("key"),
        }
        reply.bulk("owner");
        // A lock key's owner is its value, which may be of any size.
        reply.bulk(&self.owner[..self.owner.len().min(MAX_OWNER_BYTES)]);
        for (field, number) in numbers {
            reply.bulk(field);
            reply.integer(number);
        }
    }
}
