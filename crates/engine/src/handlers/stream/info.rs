//! `XINFO`: the state of a stream, its groups and their consumers.

use latchdb_collections::stream::{Activity, Cursor, Entries, Group, Id, Pending, Stream};
use latchdb_resp::Reply;

use super::groups::no_group_error;
use super::replies::StreamReply;
use super::{count_or_all, now_unix_ms};
use crate::handlers::prelude::*;
use crate::handlers::shared::too_many_arguments;

pub fn commands() -> Vec<CommandSpec> {
    let subcommands = [
        CommandSpec::new("XINFO STREAM key [FULL [COUNT count]]", -3, stream)
            .summary("Describes a stream; with FULL, its entries, groups and consumers too."),
        CommandSpec::new("XINFO GROUPS key", 3, groups).summary("Describes a stream's groups."),
        CommandSpec::new("XINFO CONSUMERS key group", 4, consumers)
            .summary("Describes a group's consumers."),
    ];
    vec![
        CommandSpec::container("XINFO")
            .summary("Describes streams.")
            .subcommands(subcommands.map(|spec| spec.flags(READONLY).reads(KeySpec::SECOND))),
    ]
}

/// Writes a map key. The caller writes the value to the returned reply.
fn write_field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name);
    reply
}

fn stream(cx: &mut Context, args: &mut Args) -> Result {
    const DEFAULT_COUNT: i64 = 10;
    let Stream { entries, groups } =
        cx.store.get_collection::<Stream>(args.next_key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let is_full = args.accept_keyword("FULL");
    let count = match args.len() {
        0 => DEFAULT_COUNT,
        2 if is_full && args.accept_keyword("COUNT") => args.next_integer()?,
        _ => return Err(too_many_arguments(args)),
    };
    let count = count_or_all(if count < 0 { DEFAULT_COUNT } else { count });

    let reply = &mut *cx.reply;
    reply.map(if is_full { 9 } else { 10 });
    write_field(reply, "length").count(entries.len());
    // Clients expect these two fields. There is no radix tree, so both report the number of chunks.
    write_field(reply, "radix-tree-keys").count(entries.chunks().len());
    write_field(reply, "radix-tree-nodes").count(entries.chunks().len());
    write_field(reply, "last-generated-id").id(entries.history.last_id);
    write_field(reply, "max-deleted-entry-id").id(entries.history.max_deleted_id);
    write_field(reply, "entries-added").integer(entries.history.entries_added as i64);
    write_field(reply, "recorded-first-entry-id").id(entries.first_id());
    if is_full {
        write_field(reply, "entries").entries(entries.range(Id::ZERO..=Id::MAX).take(count));
        write_field(reply, "groups").list(groups.iter(), |reply, (name, group)| {
            write_full_group(reply, entries, name, group, count);
        });
        return Ok(());
    }
    write_field(reply, "groups").count(groups.len());
    for (name, entry) in [("first-entry", entries.first()), ("last-entry", entries.last())] {
        match entry {
            Some(entry) => write_field(reply, name).entry(&entry),
            None => write_field(reply, name).nil(),
        }
    }
    Ok(())
}

/// Writes a group, with up to `count` items in each list of pending entries.
fn write_full_group(
    reply: &mut Reply,
    entries: &Entries,
    name: &[u8],
    group: &Group,
    count: usize,
) {
    let list_pending = |reply: &mut Reply, owner: Option<&[u8]>| {
        let pending = group.iter_pending(Id::ZERO..=Id::MAX, owner).take(count);
        write_field(reply, "pending").list(pending, |reply, Pending { owner: name, delivery }| {
            reply.array(if owner.is_none() { 4 } else { 3 });
            reply.id(delivery.id);
            if owner.is_none() {
                reply.bulk(name);
            }
            reply.integer(delivery.unix_ms);
            reply.integer(delivery.count as i64);
        });
    };
    reply.map(7);
    write_field(reply, "name").bulk(name);
    write_progress(reply, entries, group.cursor);
    write_field(reply, "pel-count").count(group.pending().len());
    list_pending(reply, None);
    write_field(reply, "consumers").list(group.consumers().iter(), |reply, (name, consumer)| {
        reply.map(5);
        write_field(reply, "name").bulk(name);
        write_field(reply, "seen-time").integer(consumer.activity.seen_ms);
        write_field(reply, "active-time").integer(consumer.activity.active_ms);
        write_field(reply, "pel-count").count(consumer.pending_ids().len());
        list_pending(reply, Some(name));
    });
}

/// Writes the three fields that describe a group's read position.
fn write_progress(reply: &mut Reply, entries: &Entries, cursor: Cursor) {
    write_field(reply, "last-delivered-id").id(cursor.last_id);
    for (name, count) in
        [("entries-read", cursor.entries_read), ("lag", entries.compute_lag(cursor))]
    {
        match count {
            Some(count) => write_field(reply, name).integer(count as i64),
            None => write_field(reply, name).nil(),
        }
    }
}

fn groups(cx: &mut Context, args: &mut Args) -> Result {
    let stream = cx.store.get_collection::<Stream>(args.next_key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    cx.reply.list(stream.groups.iter(), |reply, (name, group)| {
        reply.map(6);
        write_field(reply, "name").bulk(name);
        write_field(reply, "consumers").count(group.consumers().len());
        write_field(reply, "pending").count(group.pending().len());
        write_progress(reply, &stream.entries, group.cursor);
    });
    Ok(())
}

fn consumers(cx: &mut Context, args: &mut Args) -> Result {
    let (key, name, now_ms) = (args.next_key()?, args.next_bytes()?, now_unix_ms(cx));
    let stream = cx.store.get_collection::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let group = stream.groups.get(name).ok_or_else(|| no_group_error(key, name))?;
    let elapsed_ms = |start_ms| match start_ms {
        Activity::NEVER => -1,
        _ => now_ms.saturating_sub(start_ms).max(0),
    };
    cx.reply.list(group.consumers().iter(), |reply, (name, consumer)| {
        reply.map(4);
        write_field(reply, "name").bulk(name);
        write_field(reply, "pending").count(consumer.pending_ids().len());
        write_field(reply, "idle").integer(elapsed_ms(consumer.activity.seen_ms));
        write_field(reply, "inactive").integer(elapsed_ms(consumer.activity.active_ms));
    });
    Ok(())
}
