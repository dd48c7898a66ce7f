//! `XREAD` and `XREADGROUP`.

use std::ops::Range;

use latchdb_collections::stream::{Delivery, Id, Stream};
use latchdb_resp::{Reply, parse_integer};
use latchdb_store::{Collection, Store, StreamMetadataEditor};

use super::groups::{GroupConsumer, no_key_or_group_error};
use super::replies::StreamReply;
use super::{count_or_all, ids, now_unix_ms};
use crate::client::WakeCondition;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "XREAD [COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            -4,
            xread,
        )
        .flags(READONLY | BLOCKING)
        .reads(KeySpec::Found(find_keys))
        .summary("Returns the entries after an id in each stream, or waits for some."),
        CommandSpec::new(
            "XREADGROUP GROUP group consumer [COUNT count] [BLOCK milliseconds] [NOACK] STREAMS key [key ...] id [id ...]",
            -7,
            xreadgroup,
        )
        .flags(WRITE | BLOCKING | BULK_WRITE)
        .reads(KeySpec::Found(find_keys))
        .summary("Delivers new entries to a consumer or blocks for some, or redelivers its pending ones."),
    ]
}

/// The keys are the first half of the arguments after `STREAMS`.
fn find_keys(argv: &[&[u8]]) -> Range<usize> {
    let mut index = 1;
    while let Some(argument) = argv.get(index) {
        index += match &*Keyword::new(argument) {
            b"STREAMS" => return index + 1..index + 1 + (argv.len() - index - 1) / 2,
            b"GROUP" => 3,
            b"COUNT" | b"BLOCK" => 2,
            _ => 1,
        };
    }
    0..0
}

struct Request<'a> {
    count: usize,
    deadline: Option<Timestamp>,
    reader: Option<GroupConsumer<'a>>,
    requires_ack: bool,
    keys: &'a [&'a [u8]],
    ids: &'a [&'a [u8]],
}

impl<'a> Request<'a> {
    fn parse(cx: &Context, args: &mut Args<'a>, in_group: bool) -> Result<Self> {
        let (mut count, mut deadline, mut reader) = (usize::MAX, None, None);
        let mut requires_ack = true;
        let group_only_error = |option| -> Result<Self> {
            let reason = "is only supported by XREADGROUP. You called XREAD instead.";
            Err(format!("ERR The {option} option {reason}").into())
        };
        loop {
            match (&*args.next_keyword().ok_or(Error::SYNTAX)?, args.len()) {
                (b"STREAMS", 1..) => break,
                (b"COUNT", _) => count = count_or_all(args.next_integer()?),
                (b"BLOCK", _) => {
                    let malformed = Error::new("ERR timeout is not an integer or out of range");
                    deadline = Some(timeout_to_deadline(
                        &cx.store.clock,
                        parse_integer(args.next_bytes()?).ok_or(malformed)?,
                    )?);
                }
                (b"GROUP", 2..) if !in_group => return group_only_error("GROUP"),
                (b"GROUP", _) => reader = Some(GroupConsumer::parse(args, now_unix_ms(cx))?),
                (b"NOACK", _) if !in_group => return group_only_error("NOACK"),
                (b"NOACK", _) => requires_ack = false,
                _ => return Err(Error::SYNTAX),
            }
        }
        let rest = args.take_rest();
        let (keys, ids) = rest.split_at(rest.len() / 2);
        if keys.len() != ids.len() {
            let name = &args.command().name;
            let expected = if in_group { "an ID or '>'" } else { "an ID, '+', or '$'" };
            let rule = format!("for each stream key {expected} must be specified.");
            return Err(format!("ERR Unbalanced '{name}' list of streams: {rule}").into());
        }
        Ok(Self { count, deadline, reader, requires_ack, keys, ids })
    }

    /// Calls `serve` for each stream index. Returns whether it wrote a reply for any stream.
    fn serve(
        &self,
        cx: &mut Context,
        mut serve: impl FnMut(&mut Store, &mut Reply, usize) -> bool,
    ) -> bool {
        let start = cx.reply.len();
        let mut served = 0;
        cx.reply.with_deferred_len(Reply::streams, |reply| {
            for index in 0..self.keys.len() {
                if served == 0 || !reply.has_overflowed() {
                    served += usize::from(serve(cx.store, reply, index));
                }
            }
            served
        });
        if served == 0 {
            cx.reply.truncate(start);
        }
        served > 0
    }
}

fn xread(cx: &mut Context, args: &mut Args) -> Result {
    let request = Request::parse(cx, args, false)?;
    let Request { keys, ids, count, .. } = request;
    let starts = keys
        .iter()
        .zip(ids)
        .map(|(key, id)| parse_read_start(cx.store.get_collection::<Stream>(key)?, id));
    let starts: Vec<Id> = starts.collect::<Result<_>>()?;
    let served = request.serve(cx, |store, reply, index| {
        let stream =
            store.peek_key(keys[index]).and_then(|entry| entry.collection::<Stream>().ok());
        let Some(stream) = stream else { return false };
        let mut entries = stream.entries.iter_after(starts[index]).peekable();
        let found = entries.peek().is_some();
        if found {
            reply.stream(keys[index]);
            reply.entries(entries.take(count));
        }
        found
    });
    match request.deadline {
        _ if served => {}
        None => cx.reply.nil_array(),
        Some(deadline) => {
            // Resolve `$` before blocking: it means the last id at this time, not when the command reruns.
            let resolved: Vec<String> = starts.iter().map(Id::to_string).collect();
            let mut argv = args.call().argv.to_vec();
            for (argument, id) in argv.iter_mut().rev().zip(resolved.iter().rev()) {
                if *argument == b"$" {
                    *argument = id.as_bytes();
                }
            }
            let call = Call { argv: &argv, ..args.call() };
            execution::block_on_keys(
                cx,
                call,
                keys,
                WakeCondition::HasType(Stream::NAME),
                deadline,
            );
        }
    }
    Ok(())
}

/// Parses the id after which `XREAD` reads. `$` means new entries only, and `+` the last entry.
fn parse_read_start(stream: Option<&Stream>, id: &[u8]) -> Result<Id> {
    let entries = stream.map(|stream| &stream.entries);
    match id {
        b"$" => Ok(entries.map_or(Id::ZERO, |entries| entries.history.last_id)),
        b"+" => Ok(entries.and_then(|entries| entries.last()?.id.previous()).unwrap_or_default()),
        b">" => Err(Error::new(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
        )),
        _ => ids::parse_id(id),
    }
}

fn xreadgroup(cx: &mut Context, args: &mut Args) -> Result {
    let request = Request::parse(cx, args, true)?;
    let reader = request.reader.ok_or(Error::new("ERR Missing GROUP option for XREADGROUP"))?;
    let Request { keys, ids, count, .. } = request;
    let mut starts = Vec::with_capacity(keys.len());
    for (key, id) in keys.iter().zip(ids) {
        if cx
            .store
            .get_collection::<Stream>(key)?
            .is_none_or(|stream| !stream.groups.contains_key(reader.group))
        {
            return Err(no_key_or_group_error(
                key,
                reader.group,
                " in XREADGROUP with GROUP option",
            ));
        }
        starts.push(parse_pending_start(id)?);
    }

    let was_blocked = cx.session.blocked.is_some();
    let served = request.serve(cx, |store, reply, index| {
        let Ok(Some(mut stream)) = store.edit_stream_metadata(keys[index]) else { return false };
        if let Some(start) = starts[index] {
            reply.stream(keys[index]);
            redeliver_pending(reply, &mut stream, reader, start, count);
            return true;
        }
        let found = deliver_new(reply, &mut stream, keys[index], reader, &request);
        // A blocked consumer that lost the entry to another consumer logs nothing.
        if !found && !was_blocked {
            reader.record_activity(&mut stream, false);
        }
        found
    });
    match request.deadline {
        _ if served => {}
        None => cx.reply.nil_array(),
        Some(deadline) => {
            let condition = WakeCondition::ChangedForGroup(reader.group.into());
            execution::block_on_keys(cx, args.call(), keys, condition, deadline)
        }
    }
    Ok(())
}

/// Parses the id after which `XREADGROUP` redelivers pending entries. `None` means new entries.
fn parse_pending_start(id: &[u8]) -> Result<Option<Id>> {
    match id {
        b">" => Ok(None),
        &[sign @ (b'$' | b'+')] => Err(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an empty result set.",
            char::from(sign)
        )
        .into()),
        // Redis treats the maximum id as `>`.
        _ => Ok(Some(ids::parse_id(id)?).filter(|&id| id != Id::MAX)),
    }
}

/// Delivers the entries after the group's cursor. Returns whether there were any.
fn deliver_new(
    reply: &mut Reply,
    stream: &mut StreamMetadataEditor,
    key: &[u8],
    reader: GroupConsumer,
    request: &Request,
) -> bool {
    let cursor = stream.groups[reader.group].cursor;
    let mut entries = stream.entries.iter_after(cursor.last_id).take(request.count).peekable();
    if entries.peek().is_none() {
        return false;
    }
    let mut deliveries = Vec::new();
    reply.stream(key);
    reply.entries(entries.inspect(|entry| {
        deliveries.push(Delivery { id: entry.id, unix_ms: reader.now_ms, count: 1 });
    }));
    let cursor = stream.entries.advance(cursor, deliveries.iter().map(|delivery| delivery.id));
    stream.put_group(reader.group, cursor);
    reader.assign_deliveries(stream, if request.requires_ack { &deliveries } else { &[] });
    true
}

/// Redelivers a consumer's pending entries. A deleted entry has nil in place of its fields.
fn redeliver_pending(
    reply: &mut Reply,
    stream: &mut StreamMetadataEditor,
    reader: GroupConsumer,
    after: Id,
    count: usize,
) {
    reader.record_activity(stream, false);
    let pending = stream.groups[reader.group].iter_pending(after..=Id::MAX, Some(reader.consumer));
    let pending = pending.map(|pending| pending.delivery).filter(|old| old.id > after);
    let mut deliveries = Vec::new();
    reply.list(pending.take(count), |reply, old| match stream.entries.get(old.id) {
        Some(entry) => {
            reply.entry(&entry);
            let count = old.count.wrapping_add(1);
            deliveries.push(Delivery { id: old.id, unix_ms: reader.now_ms, count });
        }
        None => {
            reply.array(2);
            reply.id(old.id);
            reply.nil_array();
        }
    });
    stream.assign(reader.group, reader.consumer, &deliveries);
}
