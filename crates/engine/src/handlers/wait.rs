//! `WAIT` and `WAITAOF`. The replicas are the group's followers, which sync every entry they store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use latchdb_resp::{Reply, parse_integer};

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("WAIT numreplicas timeout", 3, wait)
            .flags(BLOCKING)
            .summary("Counts the replicas that have this connection's writes."),
        CommandSpec::new("WAITAOF numlocal numreplicas timeout", 4, waitaof)
            .flags(BLOCKING)
            .summary("Syncs the log, and counts the logs that have this connection's writes."),
    ]
}

fn wait(cx: &mut Context, args: &mut Args) -> Result {
    let replica_count = args.next_integer()?.max(0) as usize;
    reply_after_replicas(cx, args, replica_count, Reply::count)
}

fn waitaof(cx: &mut Context, args: &mut Args) -> Result {
    let local_count = args.next_integer()?;
    if !matches!(local_count, 0 | 1) {
        return Err(Error::new("ERR value is out of range, value must between 0 and 1"));
    }
    let replica_count = args.next_at_least(0, Error::NOT_POSITIVE)?;
    if cx.store.settings.appendonly {
        cx.host.require_sync();
        reply_after_replicas(cx, args, replica_count, |reply, count| {
            write_synced_counts(reply, true, count)
        })
    } else if local_count == 0 {
        reply_after_replicas(cx, args, replica_count, |reply, count| {
            write_synced_counts(reply, false, count)
        })
    } else {
        Err(Error::new(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ))
    }
}

fn write_synced_counts(reply: &mut Reply, is_local_synced: bool, replica_count: usize) {
    reply.array(2);
    reply.flag(is_local_synced);
    reply.count(replica_count);
}

fn reply_after_replicas(
    cx: &mut Context,
    args: &mut Args,
    required_count: usize,
    write_reply: fn(&mut Reply, usize),
) -> Result {
    let timeout_ms = parse_integer(args.next_bytes()?);
    let deadline = timeout_to_deadline(
        &cx.store.clock,
        timeout_ms.ok_or(Error::new("ERR timeout is not an integer or out of range"))?,
    )?;
    let guaranteed_count = cx.host.majority_follower_count();
    if required_count <= guaranteed_count || cx.is_nested {
        write_reply(cx.reply, guaranteed_count);
    } else {
        let count = Arc::new(AtomicUsize::new(guaranteed_count));
        cx.host.watch_followers(cx.session.key, required_count, Arc::clone(&count));
        execution::block_until(cx, args, deadline, move |reply| {
            write_reply(reply, count.load(Relaxed))
        });
    }
    Ok(())
}
