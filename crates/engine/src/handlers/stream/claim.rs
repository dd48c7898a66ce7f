//! Listing, acknowledging and claiming pending entries.

use std::collections::BTreeMap;

use latchdb_collections::stream::{Cursor, Delivery, Group, Id, Stream};
use latchdb_resp::{Reply, parse_integer};
use latchdb_store::{Store, StreamMetadataEditor};

use super::groups::{GroupConsumer, no_key_or_group_error};
use super::replies::StreamReply;
use super::{ids, now_unix_ms};
use crate::error::format_argument;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("XACK key group id [id ...]", -4, xack)
            .flags(WRITE | FAST)
            .writes(KeySpec::FIRST)
            .summary("Acknowledges pending entries, and counts them."),
        CommandSpec::new(
            "XPENDING key group [[IDLE min-idle-time] start end count [consumer]]",
            -3,
            xpending,
        )
        .flags(READONLY)
        .reads(KeySpec::FIRST)
        .summary("Summarizes or lists the entries that a group has not acknowledged."),
        CommandSpec::new(
            "XCLAIM key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
            -6,
            xclaim,
        )
        .flags(WRITE | FAST | BULK_WRITE)
        .updates(KeySpec::FIRST)
        .summary("Transfers pending entries to a consumer, if they have been idle long enough."),
        CommandSpec::new(
            "XAUTOCLAIM key group consumer min-idle-time start [COUNT count] [JUSTID]",
            -6,
            xautoclaim,
        )
        .flags(WRITE | FAST | BULK_WRITE)
        .updates(KeySpec::FIRST)
        .summary("Finds pending entries that have been idle long enough, and claims them."),
    ]
}

fn xack(cx: &mut Context, args: &mut Args) -> Result {
    let (key, group) = (args.next_key()?, args.next_bytes()?);
    cx.reply.count(match cx.store.edit_stream_metadata(key)? {
        Some(mut stream) if stream.groups.contains_key(group) => {
            stream.release(group, ids::parse_ids(args.take_rest())?)
        }
        _ => 0,
    });
    Ok(())
}

fn xpending(cx: &mut Context, args: &mut Args) -> Result {
    let (key, name, now_ms) = (args.next_key()?, args.next_bytes()?, now_unix_ms(cx));
    let query = match args.len() {
        0 => None,
        3..=6 => {
            let min_idle_ms = if args.accept_keyword("IDLE") { args.next_integer()? } else { 0 };
            let (from, to, count) = (args.next_bytes()?, args.next_bytes()?, args.next_integer()?);
            Some((
                min_idle_ms,
                ids::parse_range(from, to)?,
                count.max(0) as usize,
                args.next_optional(),
            ))
        }
        _ => return Err(Error::SYNTAX),
    };
    let group = cx.store.get_collection::<Stream>(key)?.and_then(|stream| stream.groups.get(name));
    let group = group.ok_or_else(|| no_key_or_group_error(key, name, ""))?;
    let Some((min_idle_ms, ids, count, owner)) = query else {
        write_pending_summary(cx.reply, group);
        return Ok(());
    };
    let idle = group
        .iter_pending(ids, owner)
        .filter(|pending| pending.delivery.idle_ms(now_ms) >= min_idle_ms);
    cx.reply.list(idle.take(count), |reply, pending| {
        reply.array(4);
        reply.id(pending.delivery.id);
        reply.bulk(&pending.owner);
        reply.integer(pending.delivery.idle_ms(now_ms));
        reply.integer(pending.delivery.count as i64);
    });
    Ok(())
}

/// Writes the number of pending entries, the lowest and highest id, and the count per consumer.
fn write_pending_summary(reply: &mut Reply, group: &Group) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    for end in [pending.first_key_value(), pending.last_key_value()] {
        match end {
            Some((&id, _)) => reply.id(id),
            None => reply.nil(),
        }
    }
    if pending.is_empty() {
        return reply.nil_array();
    }
    let counts =
        group.consumers().iter().map(|(name, consumer)| (name, consumer.pending_ids().len()));
    reply.list(counts.filter(|&(_, count)| count > 0), |reply, (name, count)| {
        reply.array(2);
        reply.bulk(name);
        reply.display(count);
    });
}

/// The options of `XCLAIM` and `XAUTOCLAIM`.
struct ClaimOptions<'a> {
    reader: GroupConsumer<'a>,
    min_idle_ms: i64,
    delivered_ms: i64,
    delivery_count: Option<u64>,
    just_ids: bool,
}

impl<'a> ClaimOptions<'a> {
    fn parse(args: &mut Args, reader: GroupConsumer<'a>) -> Result<Self> {
        let min_idle_ms = parse_named_integer(args, "min-idle-time")?;
        let delivered_ms = reader.now_ms;
        Ok(Self { reader, min_idle_ms, delivered_ms, delivery_count: None, just_ids: false })
    }

    fn is_claimable(&self, old: Delivery) -> bool {
        old.idle_ms(self.reader.now_ms) >= self.min_idle_ms
    }

    /// Builds the delivery that follows `count` earlier ones. `JUSTID` does not increment the count.
    fn next_delivery(&self, id: Id, count: u64) -> Delivery {
        let count = self.delivery_count.unwrap_or(count.wrapping_add((!self.just_ids).into()));
        Delivery { id, unix_ms: self.delivered_ms, count }
    }

    fn reply(&self, reply: &mut Reply, stream: &Stream, claimed: impl Iterator<Item = Id>) {
        match self.just_ids {
            true => reply.list(claimed, Reply::id),
            false => reply.entries(claimed.filter_map(|id| stream.entries.get(id))),
        }
    }
}

fn parse_named_integer(args: &mut Args, name: &str) -> Result<i64> {
    parse_integer(args.next_bytes()?).ok_or_else(|| {
        let command = args.command().name.to_ascii_uppercase();
        format!("ERR Invalid {name} argument for {command}").into()
    })
}

fn open_group<'a>(
    store: &'a mut Store,
    key: &'a [u8],
    group: &[u8],
) -> Result<StreamMetadataEditor<'a>> {
    let stream =
        store.edit_stream_metadata(key)?.filter(|stream| stream.groups.contains_key(group));
    stream.ok_or_else(|| no_key_or_group_error(key, group, ""))
}

fn xclaim(cx: &mut Context, args: &mut Args) -> Result {
    let (key, reader) = (args.next_key()?, GroupConsumer::parse(args, now_unix_ms(cx))?);
    let mut stream = open_group(cx.store, key, reader.group)?;
    let mut claim = ClaimOptions::parse(args, reader)?;
    let mut requested_ids = Vec::new();
    while let Some(Ok(id)) = args.peek().map(ids::parse_id) {
        requested_ids.push(id);
        args.next_optional();
    }
    let (mut forces, mut last_id) = (false, Id::ZERO);
    while let Some(option) = args.next_optional() {
        match (&*Keyword::new(option), args.len()) {
            (b"FORCE", _) => forces = true,
            (b"JUSTID", _) => claim.just_ids = true,
            (b"IDLE", 1..) => {
                claim.delivered_ms =
                    reader.now_ms.saturating_sub(parse_named_integer(args, "IDLE option")?);
            }
            (b"TIME", 1..) => claim.delivered_ms = parse_named_integer(args, "TIME option")?,
            (b"RETRYCOUNT", 1..) => {
                claim.delivery_count =
                    parse_named_integer(args, "RETRYCOUNT option")?.try_into().ok();
            }
            (b"LASTID", 1..) => last_id = ids::parse_id(args.next_bytes()?)?,
            _ => {
                return Err(format!(
                    "ERR Unrecognized XCLAIM option '{}'",
                    format_argument(option)
                )
                .into());
            }
        }
    }
    // The client's clock may differ from the server's, so an out-of-range time is not an error.
    if !(0..=reader.now_ms).contains(&claim.delivered_ms) {
        claim.delivered_ms = reader.now_ms;
    }

    let group = &stream.groups[reader.group];
    let (mut deliveries, mut claimed, mut deleted) = (BTreeMap::new(), Vec::new(), Vec::new());
    for id in requested_ids {
        let old = deliveries.get(&id).or(group.pending().get(&id).map(|old| &old.delivery));
        let count = match old {
            _ if stream.entries.get(id).is_none() => {
                deleted.push(id);
                continue;
            }
            Some(&old) if claim.is_claimable(old) => old.count,
            None if forces => 1,
            _ => continue,
        };
        deliveries.insert(id, claim.next_delivery(id, count));
        claimed.push(id);
    }
    if last_id > group.cursor.last_id {
        stream.put_group(reader.group, Cursor { last_id, ..group.cursor });
    }
    reader.assign_deliveries(&mut stream, &Vec::from_iter(deliveries.into_values()));
    stream.release(reader.group, deleted);
    claim.reply(cx.reply, &stream, claimed.into_iter());
    Ok(())
}

fn xautoclaim(cx: &mut Context, args: &mut Args) -> Result {
    /// The number of pending entries to examine per requested entry.
    const SCAN_FACTOR: usize = 10;
    const MAX_COUNT: usize = i64::MAX as usize / 16;
    const INVALID_COUNT: Error = Error::new("ERR COUNT must be > 0");

    let (key, reader) = (args.next_key()?, GroupConsumer::parse(args, now_unix_ms(cx))?);
    let mut claim = ClaimOptions::parse(args, reader)?;
    let (start, mut count) = (ids::parse_start(args.next_bytes()?)?, 100);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"COUNT" => count = args.next_at_least(1, INVALID_COUNT)?,
            b"JUSTID" => claim.just_ids = true,
            _ => return Err(Error::SYNTAX),
        }
        if count > MAX_COUNT {
            return Err(INVALID_COUNT);
        }
    }

    let mut stream = open_group(cx.store, key, reader.group)?;
    let (mut deliveries, mut deleted, mut next) = (Vec::new(), Vec::new(), Id::ZERO);
    for (seen, (&id, old)) in stream.groups[reader.group].pending().range(start..).enumerate() {
        if seen == count * SCAN_FACTOR || deliveries.len() + deleted.len() == count {
            next = id;
            break;
        } else if stream.entries.get(id).is_none() {
            deleted.push(id);
        } else if claim.is_claimable(old.delivery) {
            deliveries.push(claim.next_delivery(id, old.delivery.count));
        }
    }
    cx.reply.array(3);
    cx.reply.id(next);
    claim.reply(cx.reply, &stream, deliveries.iter().map(|delivery| delivery.id));
    cx.reply.list(deleted.iter().copied(), Reply::id);
    reader.assign_deliveries(&mut stream, &deliveries);
    stream.release(reader.group, deleted);
    Ok(())
}
