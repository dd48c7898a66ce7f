//! Constructed append-only files, each of which tests one special case.

use crate::{RunLatchdb, TestDirectory, assert_contains, encode_commands};

#[test]
fn expired_key_exists_until_the_end_of_the_file() {
    let directory = TestDirectory::new();
    let lines = [
        "SET gone 1 PXAT 1000",
        "INCR gone",
        "COPY gone kept",
        "PERSIST kept",
        "RPUSH renewed a",
        "PEXPIREAT renewed 1000",
        "RPUSH renewed b",
        "PEXPIREAT renewed 4102444800000 GT",
        "SETEX relative 5000 x",
    ];
    directory.write_file("old.aof", [b"#TS:1\r\n".to_vec(), encode_commands(&lines)].concat());
    let summary = directory.assert_succeeds("import --dir data old.aof");
    assert_contains(&summary, &["replayed 9 commands", "Left out 1 key that had expired"]);
    let server = directory.start_server("data");
    let mut client = server.connect();
    client.assert_reply("MGET gone kept relative", r#"[nil, "2", "x"]"#);
    client.assert_reply("LRANGE renewed 0 -1", r#"["a", "b"]"#);
    assert!((4000..=5000).contains(&client.call("TTL relative").integer()));
}

#[test]
fn torn_transaction_is_dropped_entirely_at_any_truncation_offset() {
    let complete = encode_commands(&["MULTI", "SET a 10", "SET b 0", "EXEC"]);
    let torn = [
        encode_commands(&["MULTI", "DECR a"]),
        b"#TS:2\r\n".to_vec(),
        encode_commands(&["INCR b", "EXEC"]),
    ];
    let torn = torn.concat();
    for len in (1..torn.len()).step_by(9).chain([torn.len() - 14, torn.len() - 1]) {
        let directory = TestDirectory::new();
        directory.write_file("torn.aof", [&complete, &torn[..len]].concat());
        let summary = directory.assert_succeeds("import --dir data torn.aof");
        let unit = if len < encode_commands(&["MULTI"]).len() { "command" } else { "transaction" };
        let offset = complete.len();
        let report =
            format!("a torn {unit} of {len} bytes at the end of torn.aof, from offset {offset}");
        assert_contains(&summary, &[&report]);
        directory.start_server("data").connect().assert_reply("MGET a b", r#"["10", "0"]"#);
    }
}

#[test]
fn transaction_and_value_may_exceed_the_read_buffer() {
    let directory = TestDirectory::new();
    let set = format!("SET large {}", "x".repeat(1_000_000));
    let lines = [&["MULTI"][..], &["INCR n"; 40_000], &["EXEC", &set]].concat();
    directory.write_file("large.aof", encode_commands(&lines));
    directory.assert_succeeds("import --dir data large.aof");
    let server = directory.start_server("data");
    server.connect().assert_reply("GET n", r#""40000""#);
    server.connect().assert_reply("STRLEN large", "1000000");
}

#[test]
fn corruption_and_unsupported_commands_are_rejected_with_their_offset() {
    let directory = TestDirectory::new();
    let (first, trailing) =
        (encode_commands(&["SET a 1"]), encode_commands(&["SET b 2", "SET c 3"]));
    for (middle, cause) in [
        (b"\0\0\0\0".to_vec(), "at offset 27: \"\\x00\\x00"),
        (b"SET inline 1\r\n".to_vec(), "is neither a command nor the start of an RDB file"),
        (b"*1\r\n$3\r\nPING\r\n".to_vec(), "at offset 27: a command is malformed"),
        (
            b"*2\r\n$3\r\nDEL\r\n$9999\r\nb\r\n".to_vec(),
            "at offset 27: a command's length runs past",
        ),
        (encode_commands(&["EXEC"]), "MULTI and EXEC do not alternate"),
        (encode_commands(&["MULTI", "MULTI"]), "MULTI and EXEC do not alternate"),
        (encode_commands(&["SELECT 16"]), "SELECT \"16\": ERR DB index is out of range"),
        (
            encode_commands(&["LPUSH a x"]),
            "key \"a\" in database 0: \"LPUSH\" fails in latchdb: WRONGTYPE",
        ),
        (
            encode_commands(&["pfadd \"\\x1b[2J\" x"]),
            "key \"\\x1b[2J\" in database 0: \"PFADD\" is not",
        ),
        (encode_commands(&["CONFIG SET appendonly yes"]), "\"CONFIG\" is not supported"),
    ] {
        directory.write_file("bad.aof", [&first[..], &middle, &trailing].concat());
        directory.assert_fails("import --dir new/data bad.aof", &[cause]);
    }
}

#[test]
fn manifest_gives_the_parts_and_their_order() {
    const MANIFEST: &str = "redis/log/my.aof.manifest";
    let directory = TestDirectory::new();
    directory.write_file("redis/dump.rdb", "not read");
    directory.write_file(
        "redis/log/my base",
        encode_commands(&["SELECT 3", "SET a 1", "SELECT 0", "SET a base", "SELECT 3"]),
    );
    directory.write_file("redis/log/9.incr.aof", encode_commands(&["APPEND a -9"]));
    directory.write_file("redis/log/10.incr.aof", encode_commands(&["APPEND a -10"]));
    let increments = "file 9.incr.aof seq 9 type i\r\nseq 10 type i file 10.incr.aof startoffset 0";
    let head = "# note\r\nfile gone seq 1 type h\r\n\r\nfile \"my base\" seq 2 type b\r\n";
    directory.write_file(MANIFEST, format!("{head}{increments}"));
    for source in ["redis", "redis/log", MANIFEST] {
        let summary = directory.assert_succeeds(&format!("import --dir data --replace {source}"));
        assert_eq!(summary.contains("redis/dump.rdb was not read"), source == "redis");
        directory.start_server("data").connect().assert_reply("GET a", r#""base-9-10""#);
    }

    directory.assert_fails("import --dir new redis/log/10.incr.aof", &["only one part", MANIFEST]);
    directory.write_file("redis/log/9.incr.aof", encode_commands(&["MULTI", "APPEND a -9"]));
    directory.assert_fails(
        "import --dir new redis",
        &["9.incr.aof: at offset 0: a transaction is truncated"],
    );
    for (manifest, cause) in [
        ("file lost seq 1 type i", "cannot read redis/log/lost"),
        ("\nfile ../dump.rdb seq 1 type b", "line 2: it names no file in this directory"),
        ("file 9.incr.aof seq 1 type x", "line 1: the type is not b, i or h"),
        ("", "lists no files"),
    ] {
        directory.write_file(MANIFEST, manifest);
        directory.assert_fails("import --dir new redis", &[cause]);
    }
}
