//! Constructed RDB files and `RESTORE` payloads: corrupt ones, and encodings that no tested peer writes.

use crc_fast::CrcAlgorithm::Crc64Redis;
use latchdb_testkit::{Client, ReferenceServer, Request, ServerBuilder, Value, for_each_seed};

use crate::{LATCHDB, RunLatchdb, TestDirectory, assert_contains, read_contents, run_all, sample};

fn append_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc_fast::checksum(Crc64Redis, &bytes).to_le_bytes());
    bytes
}

fn build_payload(value: &[u8], version: u16) -> Vec<u8> {
    append_checksum([value, &version.to_le_bytes()].concat())
}

fn build_rdb_file(header: &str, items: &[u8]) -> Vec<u8> {
    append_checksum([header.as_bytes(), items, b"\xff"].concat())
}

fn restore(client: &mut Client, payload: &[u8]) -> Value {
    client.call_args(&Request::parse("RESTORE k 0").with(payload).with("REPLACE").argv)
}

/// A stream with the entry `1-1`, up to but excluding its length.
const NODE: &[u8] = b"\x15\x01\x10\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\x1d\x1d\0\0\0\x0a\0\
    \x01\x01\0\x01\x01\x01\x81a\x02\0\x01\x02\x01\0\x01\0\x01\x81b\x02\x04\x01\xff";
/// Its length, its last, first and deleted ids, and the count of entries added.
const COUNTERS: &[u8] = b"\x01\x01\x01\x01\x01\0\0\x01";
/// One consumer group with one pending entry, up to but excluding its consumers.
const GROUP: &[u8] =
    b"\x01\x01g\x01\x01\x01\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\x01";

fn build_corrupt_values() -> Vec<(Vec<u8>, &'static str)> {
    let nan = f64::NAN.to_le_bytes();
    let values: [(&[&[u8]], _); _] = [
        (&[b"\x00\x80\x7f\xff\xff\xffabc"], "truncated, or a length in it is too large"),
        (&[b"\x01\x81\x7f\xff\xff\xff\xff\xff\xff\xff\x01a"], "length"),
        (&[b"\x00\xc3\x02\x80\x7f\xff\xff\xff\x00a"], "not of its declared length"),
        (&[b"\x00\xc3\x02\x05\x20\x09"], "a compressed string is corrupt"),
        (&[b"\x00\x82"], "a length has an unknown encoding"),
        (&[b"\x02\x02\x01a\x01a"], "a set has the same member twice"),
        (&[b"\x02\x02\x017\xc0\x07"], "a set has the same member twice"),
        (&[b"\x0b\x0c\x02\0\0\0\x02\0\0\0\x07\0\x07\0"], "a set has the same member twice"),
        (&[b"\x0b\x0a\x02\0\0\0\xff\xff\xff\x7f\x07\0"], "an intset is malformed"),
        (&[b"\x04\x02\x01f\x01a\x01f\x01b"], "a hash has the same field twice"),
        (&[b"\x10\x09\x09\0\0\0\x01\0\x01\x01\xff"], "a hash has a field without a value"),
        (&[b"\x10\x09\x09\0\0\0\x02\0\x01\x01\xff"], "a listpack is malformed"),
        (&[b"\x0a\x0d\x0d\0\0\0\x0a\0\0\0\x01\0\0\x05\xff"], "a ziplist is malformed"),
        (&[b"\x12\x01\x03\x01a"], "a list has a node of an unknown kind"),
        (&[b"\x05\x01\x01a", &nan], "a score that is NaN"),
        (&[b"\x03\x01\x01a\xfd"], "a score that is NaN"),
        (&[b"\x03\x01\x01a\x01x"], "a score that is not a number"),
        (&[b"\x03\x02\x01a\x011\x01a\x012"], "a sorted set has the same member twice"),
        (&[NODE, b"\x02\x01\x01\x01\x01\0\0\x02\0"], "length is not the number of its entries"),
        (&[NODE, b"\x01\x01\0\x01\x01\0\0\x01\0"], "an entry above its last id"),
        (&[NODE, b"\x01\x01\x01\x01\x01\0\0\0\0"], "more entries than were added"),
        (&[b"\x15\x02", &NODE[2..], &NODE[2..]], "two nodes of a stream overlap"),
        (&[NODE, COUNTERS, GROUP, b"\0"], "does not have exactly one owner"),
        (&[NODE, COUNTERS, b"\x02\x01g\0\0\0\0\0\x01g\0\0\0\0\0"], "the same group twice"),
        (&[b"\x63\x01a"], "the type code 99 is unknown"),
        (&[b"\x07\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03\x05\x02{}\0"], "module type ReJSON-RL"),
    ];
    values.map(|(parts, cause)| (parts.concat(), cause)).into()
}

#[test]
fn restore_and_import_reject_a_corrupt_value_with_its_cause() {
    let (directory, server) = (TestDirectory::new(), ServerBuilder::latchdb(LATCHDB).start());
    let mut client = server.connect();
    client.assert_reply("SET k kept", "OK");
    for (value, cause) in build_corrupt_values() {
        let reply = restore(&mut client, &build_payload(&value, 11));
        assert_contains(&reply.to_string(), &["ERR Bad data format: ", cause]);
        directory.write_file(
            "bad.rdb",
            build_rdb_file("REDIS0011", &[&value[..1], b"\x03bad", &value[1..]].concat()),
        );
        directory.assert_fails("import --dir data bad.rdb", &["key \"bad\" in database 0", cause]);
    }
    for (payload, cause) in [
        (build_payload(b"\x02\0", 11), "a collection has no elements"),
        (build_payload(b"\0\x01ab", 11), "there are bytes after the value"),
        (build_payload(b"\x01\x01\x01ab", 11), "there are bytes after the value"),
        (build_payload(b"\x16\0", 12), "the type code 22 is unknown"),
        (build_payload(b"\x1b\0", 80), "the type code 27 is unknown"),
        (build_payload(b"\0\x01a", 15), "RDB version 15"),
        (b"\0\x01a\x0b\0\0\0\0\0\0\0\0\0".into(), "version or checksum are wrong"),
        (Vec::new(), "version or checksum are wrong"),
    ] {
        assert_contains(&restore(&mut client, &payload).to_string(), &[cause]);
    }
    client.assert_reply("GET k", r#""kept""#);
}

#[test]
fn total_decompressed_size_is_limited_by_proto_max_bulk_len() {
    let server = ServerBuilder::latchdb(LATCHDB).set("proto-max-bulk-len", "1mb").start();
    let string =
        [&b"\xc3\x4b\xba\x80\x00\x04\x07\x41\x00a"[..], &b"\xe0\xff\x00".repeat(1000)].concat();
    let list = |len: u8| build_payload(&[vec![1, len], string.repeat(len.into())].concat(), 11);
    assert_eq!(restore(&mut server.connect(), &list(3)).to_string(), "OK");
    assert_eq!(server.connect().call("LINDEX k 2").bytes(), [b'a'; 264_001]);
    assert_contains(&restore(&mut server.connect(), &list(4)).to_string(), &["proto-max-bulk-len"]);
}

#[test]
fn corrupt_file_is_rejected_with_its_cause() {
    let directory = TestDirectory::new();
    let valid = build_rdb_file("REDIS0011", b"\0\x01k\x05value");
    let changed = [&valid[..14], b"X", &valid[15..]].concat();
    for (bytes, cause) in [
        (changed, "at offset 18: the checksum does not match"),
        (valid[..15].into(), "at offset 9: key \"k\" in database 0: the data is truncated"),
        (valid[..18].into(), "at offset 18: the data is truncated"),
        ([&valid[..], b"junk"].concat(), "at offset 27: \"junk\" is neither"),
        (build_rdb_file("REDIS0015", b""), "RDB version 15 is not one"),
        (build_rdb_file("VALKEY081", b""), "RDB version 81 is not one"),
        (build_rdb_file("REDIS00x1", b""), "no version number"),
        (build_rdb_file("REDIS0011", b"\0\x01k\0\0\x01k\0"), "the file holds it twice"),
        (build_rdb_file("VALKEY080", b"\xf3\0"), "in the middle of a slot migration"),
        (
            build_rdb_file("REDIS0013", b"\xf3\x01meta\x02\x05\0\0\x01k\0"),
            "a key with a module's metadata",
        ),
        (
            build_rdb_file("REDIS0011", b"\xf5\x0c#!js name=x\n"),
            "library \"#!js name=x\": ERR Engine 'js'",
        ),
    ] {
        directory.write_file("bad.rdb", bytes);
        directory.assert_fails("import --dir data bad.rdb", &[cause]);
    }
}

#[test]
fn auxiliary_data_and_empty_keys_are_skipped_and_reported() {
    let directory = TestDirectory::new();
    let items: [&[u8]; _] = [
        b"\xf7\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03\x02\x02\x04\0\0\0\0\0\0\0\0\0",
        b"\xf4\x01\x02\0\x02\x05empty\0",
        b"\xfd\xff\xff\xff\x7f\x03\x01z\x02\x01a\xff\x01b\x032.5",
    ];
    directory.write_file("old.rdb", build_rdb_file("REDIS0012", &items.concat()));
    let summary = directory.assert_succeeds("import --dir data old.rdb");
    assert_contains(&summary, &["the module type ReJSON-RL", "1 key without elements"]);
    let server = directory.start_server("data");
    server.connect().assert_reply("ZRANGE z 0 -1 WITHSCORES", r#"["a", "-inf", "b", "2.5"]"#);
    server.connect().assert_reply("EXPIRETIME z", "2147483647");
}

/// Mutates the `DUMP` payloads of every available server at random, and recomputes their checksums.
#[test]
fn whatever_restore_accepts_can_be_read_changed_and_recovered() {
    let mut server = ServerBuilder::latchdb(LATCHDB).set("appendfsync", "no").start();
    let peers = [ReferenceServer::require_oracle(), ReferenceServer::require_old_redis(6)]
        .into_iter()
        .flatten();
    let peers: Vec<_> =
        peers.map(|peer| peer.builder().set("rdbcompression", "no").start()).collect();
    let mut payloads = Vec::new();
    for source in peers.iter().chain([&server]) {
        run_all(source, &sample::list_commands_for_every_type());
        run_all(source, &["XTRIM stream MINID 448", "XADD stream:unused 1-1 a b c 5"]);
        for key in [
            "list:small",
            "set:64",
            "set:small",
            "hash:small",
            "zset:small",
            "stream",
            "stream:unused",
        ] {
            payloads.push(source.connect().call(&format!("DUMP {key}")).bytes().to_vec());
        }
    }
    let follow_up_commands = [
        "XINFO STREAM k FULL",
        "XREVRANGE k + -",
        "XAUTOCLAIM k workers dan 0 0",
        "XREADGROUP GROUP workers dan STREAMS k >",
        "XADD k MAXLEN 2 * a b",
        "XGROUP DELCONSUMER k workers bob",
        "SORT k ALPHA",
        "SREM k 12",
        "ZPOPMAX k",
        "HDEL k a",
    ];
    let (mut client, mut result_counts) = (server.connect(), [0, 0]);
    client.assert_reply("FLUSHALL", "OK");
    for_each_seed(20, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..100 {
            let mut bytes = rng.choice(&payloads).unwrap().clone();
            bytes.truncate(bytes.len() - 8);
            for _ in 0..rng.u8(1..3) {
                let index = rng.usize(..bytes.len() - 2);
                bytes[index] =
                    if rng.bool() { bytes[index] ^ 1 << rng.u8(..8) } else { rng.u8(..) };
            }
            let is_rejected = restore(&mut client, &append_checksum(bytes)).is_error();
            result_counts[usize::from(is_rejected)] += 1;
            if !is_rejected {
                client.call_pipeline(&follow_up_commands.map(Request::parse));
            }
        }
    });
    assert!(result_counts[0] > 0 && result_counts[1] > 0, "{result_counts:?}");
    let before = read_contents(&server);
    server.restart();
    read_contents(&server).assert_same(&before, "after a restart");
}
