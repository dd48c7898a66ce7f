//! The encoding of streams. Each successive type code adds fields to the previous one.

use std::collections::BTreeMap;

use latchdb_collections::stream::{
    Activity, Chunk, Cursor, Delivery, Entries, Group, History, Id, Stream,
};

use crate::code;
use crate::error::{Error, Result, ensure};
use crate::reader::Reader;
use crate::writer::{write_length, write_string};

/// The encoding of a group's `entries_read` when it is unknown.
const UNKNOWN_COUNT: u64 = u64::MAX;

/// `code` is at most [`code::STREAM_WITH_ACTIVITY`].
pub fn write_stream(stream: &Stream, code: u8, output: &mut Vec<u8>) {
    let Stream { entries, groups } = stream;
    write_length(output, entries.chunks().len() as u64);
    for chunk in entries.chunks() {
        write_string(output, &encode_raw_id(chunk.base()));
        write_length(output, chunk.listpack_bytes() as u64);
        chunk.write_listpack(output);
    }
    write_length(output, entries.len() as u64);
    write_id(output, entries.history.last_id);
    if code >= code::STREAM_WITH_COUNTERS {
        write_id(output, entries.first_id());
        write_id(output, entries.history.max_deleted_id);
        write_length(output, entries.history.entries_added);
    }
    write_length(output, groups.len() as u64);
    for (name, group) in groups {
        write_string(output, name);
        write_group(output, group, code);
    }
}

fn write_group(output: &mut Vec<u8>, group: &Group, code: u8) {
    write_id(output, group.cursor.last_id);
    if code >= code::STREAM_WITH_COUNTERS {
        write_length(output, group.cursor.entries_read.unwrap_or(UNKNOWN_COUNT));
    }
    write_length(output, group.pending().len() as u64);
    for (&id, pending) in group.pending() {
        output.extend(encode_raw_id(id));
        output.extend(pending.delivery.unix_ms.to_le_bytes());
        write_length(output, pending.delivery.count);
    }
    write_length(output, group.consumers().len() as u64);
    for (name, consumer) in group.consumers() {
        write_string(output, name);
        output.extend(consumer.activity.seen_ms.to_le_bytes());
        if code >= code::STREAM_WITH_ACTIVITY {
            output.extend(consumer.activity.active_ms.to_le_bytes());
        }
        write_length(output, consumer.pending_ids().len() as u64);
        output.extend(consumer.pending_ids().iter().flat_map(|&id| encode_raw_id(id)));
    }
}

pub fn read_stream(input: &mut Reader, code: u8) -> Result<Stream> {
    let mut stream = Stream::default();
    read_entries(input, code, &mut stream.entries)?;
    let mut unsupported = None;
    for _ in 0..input.read_length()? {
        let name = input.read_string()?.into();
        let (group, has_nacks) = read_group(input, code, &stream.entries)?;
        ensure(stream.groups.insert(name, group).is_none(), "a stream has the same group twice")?;
        if has_nacks {
            unsupported = Some("a stream with entries that XNACK has released");
        }
    }
    if code >= code::REDIS_STREAM_WITH_PRODUCERS && skip_producers(input)? > 0 {
        unsupported = Some("a stream with idempotent producers");
    }
    unsupported.map_or(Ok(stream), |feature| Err(Error::Unsupported(feature.into())))
}

fn read_entries(input: &mut Reader, code: u8, entries: &mut Entries) -> Result {
    const MALFORMED: Error = Error::Corrupt("a node of a stream is malformed");
    for _ in 0..input.read_length()? {
        let base = u128::from_be_bytes(input.read_string()?.try_into().or(Err(MALFORMED))?).into();
        let chunk = Chunk::from_listpack(base, input.read_string()?).ok_or(MALFORMED)?;
        ensure(entries.insert_chunk(chunk).is_some(), "two nodes of a stream overlap")?;
    }
    let (len, last_id) = (input.read_length()?, read_id(input)?);
    entries.history = History { last_id, entries_added: len, max_deleted_id: Id::ZERO };
    if code >= code::STREAM_WITH_COUNTERS {
        let _first_id = read_id(input)?;
        entries.history.max_deleted_id = read_id(input)?;
        entries.history.entries_added = input.read_length()?;
    }
    ensure(len == entries.len() as u64, "a stream's length is not the number of its entries")?;
    ensure(len <= entries.history.entries_added, "a stream has more entries than were added")?;
    let is_in_order = entries.last().is_none_or(|last| last.id <= last_id);
    ensure(is_in_order, "a stream has an entry above its last id")
}

/// Reads a consumer group. The flag is whether it has pending entries that `XNACK` released, which
/// have no owner.
fn read_group(input: &mut Reader, code: u8, entries: &Entries) -> Result<(Group, bool)> {
    const NOT_ONE_OWNER: &str = "a pending entry of a stream does not have exactly one owner";
    let mut group = Group::default();
    let last_id = read_id(input)?;
    let entries_read = match code {
        code::STREAM => infer_entries_read(last_id, entries),
        _ => Some(input.read_length()?).filter(|&count| count != UNKNOWN_COUNT),
    };
    group.cursor = Cursor { last_id, entries_read };
    let mut unowned = BTreeMap::new();
    for _ in 0..input.read_length()? {
        let (id, unix_ms, count) =
            (read_raw_id(input)?, input.read_unix_ms()?, input.read_length()?);
        let is_new = unowned.insert(id, Delivery { id, unix_ms, count }).is_none();
        ensure(is_new, "an entry of a stream is pending twice")?;
    }
    let mut read_deliveries = |input: &mut Reader| -> Result<Vec<_>> {
        (0..input.read_length()?)
            .map(|_| unowned.remove(&read_raw_id(input)?).ok_or(Error::Corrupt(NOT_ONE_OWNER)))
            .collect()
    };
    for _ in 0..input.read_length()? {
        let (name, seen_ms) = (input.read_string()?.to_vec(), input.read_unix_ms()?);
        let active_ms =
            if code >= code::STREAM_WITH_ACTIVITY { input.read_unix_ms()? } else { seen_ms };
        let is_new = group.put_consumer(&name, Activity { seen_ms, active_ms }).is_none();
        ensure(is_new, "a group of a stream has the same consumer twice")?;
        group.assign(&name, &read_deliveries(input)?, |_, _| {}).expect("the consumer was added");
    }
    let has_nacks = code >= code::REDIS_STREAM_WITH_NACKS && !read_deliveries(input)?.is_empty();
    ensure(unowned.is_empty(), NOT_ONE_OWNER)?;
    Ok((group, has_nacks))
}

/// Redis 6 does not store a group's `entries_read`. It can be inferred at either end of the stream.
fn infer_entries_read(id: Id, entries: &Entries) -> Option<u64> {
    if entries.is_empty() || id == entries.history.last_id {
        Some(entries.len() as u64)
    } else {
        (id <= entries.first_id()).then(|| (id == entries.first_id()).into())
    }
}

/// Returns the number of message ids that `XADD IDMP` still deduplicates.
fn skip_producers(input: &mut Reader) -> Result<u64> {
    let mut message_count = 0;
    let (_duration, _max_size) = (input.read_length()?, input.read_length()?);
    for _ in 0..input.read_length()? {
        input.skip_string()?;
        for _ in 0..input.read_length()? {
            input.skip_string()?;
            read_id(input)?;
            message_count += 1;
        }
    }
    let (_added, _repeated) = (input.read_length()?, input.read_length()?);
    Ok(message_count)
}

fn write_id(output: &mut Vec<u8>, id: Id) {
    write_length(output, id.ms);
    write_length(output, id.sequence);
}

fn read_id(input: &mut Reader) -> Result<Id> {
    Ok(Id { ms: input.read_length()?, sequence: input.read_length()? })
}

fn encode_raw_id(id: Id) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}

fn read_raw_id(input: &mut Reader) -> Result<Id> {
    input.read_array().map(|bytes| u128::from_be_bytes(bytes).into())
}

#[cfg(test)]
mod tests {
    use latchdb_collections::listpack::Element::{Integer, Text};

    use super::*;

    /// What Valkey 9.1 dumps after adding `1-1 a 1`, `2-0 a -5000` and `300-0 b text`, deleting the
    /// second, creating groups `g` and `h`, and claiming the last entry for consumer `c`.
    const VALKEY_DUMP: &[u8] = b"\x01\x10\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\
        >>\0\0\0\x16\0\x02\x01\x01\x01\x01\x01\x81a\x02\0\x01\
        \x02\x01\0\x01\0\x01\x01\x01\x04\x01\
        \x03\x01\x01\x01\xdf\xff\x02\xf1x\xec\x03\x04\x01\
        \0\x01\xc1+\x02\xdf\xff\x02\x01\x01\x81b\x02\x84text\x05\x06\x01\xff\
        \x02A,\0\x01\x01\x02\0\x03\x02\
        \x01g\0\0\x81\xff\xff\xff\xff\xff\xff\xff\xff\
        \x01\0\0\0\0\0\0\x01,\0\0\0\0\0\0\0\0\xe8\x03\0\0\0\0\0\0\x07\
        \x01\x01c:\xb2\x90\xd7\xa2\x01\0\0:\xb2\x90\xd7\xa2\x01\0\0\
        \x01\0\0\0\0\0\0\x01,\0\0\0\0\0\0\0\0\
        \x01hA,\0\x81\xff\xff\xff\xff\xff\xff\xff\xff\0\0";

    fn read_stream(bytes: &[u8]) -> Option<Stream> {
        super::read_stream(&mut Reader::from_bytes(bytes, 1 << 20), code::STREAM_WITH_ACTIVITY).ok()
    }

    #[test]
    fn encoding_matches_valkey() {
        let id = |ms, sequence| Id { ms, sequence };
        let mut stream = Stream::default();
        let Stream { entries, groups } = &mut stream;
        entries.append(id(1, 1), &[b"a", b"1"], true);
        entries.append(id(2, 0), &[b"a", b"-5000"], false);
        entries.append(id(300, 0), &[b"b", b"text"], false);
        entries.delete(id(2, 0));
        entries.history.max_deleted_id = id(2, 0);
        groups.entry(b"h"[..].into()).or_default().cursor.last_id = id(300, 0);
        let (group, now_ms) = (groups.entry(b"g"[..].into()).or_default(), 0x01a2_d790_b23a);
        group.put_consumer(b"c", Activity { seen_ms: now_ms, active_ms: now_ms });
        group.assign(b"c", &[Delivery { id: id(300, 0), unix_ms: 1000, count: 7 }], |_, _| {});

        let mut written = Vec::new();
        write_stream(&stream, code::STREAM_WITH_ACTIVITY, &mut written);
        assert_eq!(written, VALKEY_DUMP);
        let loaded = read_stream(VALKEY_DUMP).unwrap();
        assert_eq!(loaded, stream);
        let fields =
            loaded.entries.iter_after(Id::ZERO).flat_map(|entry| entry.fields_and_values());
        assert!(fields.eq([Text(b"a"), Integer(1), Text(b"b"), Text(b"text")]));
    }

    #[test]
    fn corrupt_stream_is_rejected_or_round_trips() {
        for index in 0..VALKEY_DUMP.len() {
            assert_eq!(read_stream(&VALKEY_DUMP[..index]), None);
            for bit in 0..8 {
                let mut bytes = VALKEY_DUMP.to_vec();
                bytes[index] ^= 1 << bit;
                let Some(stream) = read_stream(&bytes) else { continue };
                bytes.clear();
                write_stream(&stream, code::STREAM_WITH_ACTIVITY, &mut bytes);
                assert_eq!(read_stream(&bytes), Some(stream));
            }
        }
    }
}
