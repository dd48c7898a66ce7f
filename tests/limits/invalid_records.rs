//! Invalid data that has valid checksums.

use crc_fast::CrcAlgorithm::Crc64Redis;
use latchdb_store::RecordError;
use latchdb_testkit::Request;
use latchdb_testkit::simulation::Simulation;

/// `u64::MAX` as a varint.
const MAX_VARINT: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";

#[test]
fn record_that_would_overflow_or_leave_a_value_malformed_is_rejected() {
    let stream = "XADD k 5-5 a b";
    let cases: &[(&str, &[&[u8]], &str)] = &[
        ("PING", &[b"\x02", MAX_VARINT, b"\0\0\0"], "Clock"),
        ("PING", &[b"\x02\0", MAX_VARINT, b"\0\0"], "Clock"),
        ("PING", &[b"\x94", MAX_VARINT], "LockTokens"),
        ("SET k v", &[b"\x21", MAX_VARINT, b"\x01x"], "Write"),
        ("SET k v", &[b"\x21\x80\x80\x80\x80\x10\x01x"], "Write"),
        ("SETRANGE k 300 v", &[b"\x22", MAX_VARINT], "Truncate"),
        ("HSET k a b", &[b"\x32\x09\x01a\x01b"], "HashRestore"),
        ("SADD k 1", &[b"\x52\x00\x01a"], "SetRestore"),
        ("ZADD k 1 a", &[b"\x62\x01\x00"], "SortedSetRemoveRange"),
        (stream, &[b"\x76\x05\x04\x01\0\0"], "StreamHistory"),
        (stream, &[b"\x76\x05\x05\x00\0\0"], "StreamHistory"),
    ];
    for &(request, record, name) in cases {
        let mut sim = Simulation::new(0, &[]);
        sim.call("a", request);
        let records = [b"\x10\0\x01k", &record.concat()[..]].concat();
        assert_eq!(sim.engine.store().replay(&records), Err(RecordError::Inapplicable(name)));
    }
}

#[test]
fn restored_stream_with_the_highest_count_of_entries_still_loads_after_one_more() {
    let mut payload = b"\x15\0\0\0\0\0\0\0\0\x81\xff\xff\xff\xff\xff\xff\xff\xff\0\x0b\0".to_vec();
    payload.extend(crc_fast::checksum(Crc64Redis, &payload).to_le_bytes());
    let mut sim = Simulation::new(0, &[]);
    assert_eq!(sim.send("a", &[Request::parse("RESTORE k 0").with(payload)])[0].to_string(), "OK");
    sim.assert_reply("a", "XADD k 1-1 a b", "\"1-1\"");
    sim.assert_reply("a", "SAVE", "OK");
    sim.restart_copy().assert_reply("a", "XLEN k", "1");
}
