//! A source directory that holds several copies of the data.

use crate::{RunLatchdb, TestDirectory, assert_contains, encode_commands, run_all};

/// Writes an RDB file with the data that `commands` produce.
fn write_rdb(directory: &TestDirectory, file: &str, commands: &[&str]) {
    directory.write_file("scratch.aof", encode_commands(commands));
    directory.write_file(file, "");
    directory.assert_succeeds("import --dir scratch --replace scratch.aof");
    directory.assert_succeeds(&format!("export --dir scratch {file}"));
}

#[test]
fn data_directory_is_never_superseded_by_the_files_of_redis() {
    let directory = TestDirectory::new();
    write_rdb(&directory, "db/dump.rdb", &["SET a old"]);
    directory.assert_succeeds("import --dir db db");
    let summary = directory.assert_succeeds("import --dir copy db");
    assert_contains(&summary, &["Fencing tokens continue", "db/dump.rdb holds the same data"]);

    let mut server = directory.start_server("db");
    run_all(&server, &["SET a new"]);
    server.stop();
    directory.set_mtime_ahead("db/dump.rdb");
    for target in ["restored", "db --replace", "./db/ --replace"] {
        let arguments = format!("import --dir {target} db");
        directory.assert_fails(&arguments, &["db/snapshot.latchdb and db/dump.rdb"]);
    }
    directory.assert_fails("import --dir db db", &["db already holds 1 key"]);

    // The last write is only in the log.
    for (source, expected) in [("db/snapshot.latchdb", "\"new\""), ("db/dump.rdb", "\"old\"")] {
        directory.assert_succeeds(&format!("import --dir restored --replace {source}"));
        directory.start_server("restored").connect().assert_reply("GET a", expected);
    }
}

#[test]
fn files_of_redis_are_imported_in_place_into_an_empty_data_directory() {
    let directory = TestDirectory::new();
    directory.start_server("db").stop();
    write_rdb(&directory, "db/dump.rdb", &["SET a 1"]);
    directory.assert_succeeds("import --dir db db");
    directory.start_server("db").connect().assert_reply("GET a", "\"1\"");
}

#[test]
fn newer_rdb_file_must_hold_the_same_data_as_the_append_only_file() {
    let commands = [
        "SET string 1 PXAT 4102444800000",
        "HSET hash a 1 b 2",
        "RPUSH list a b",
        "SADD set a b",
        "ZADD zset 1 a",
        "XADD stream 1-1 a 1",
        "XGROUP CREATE stream group 0",
    ];
    let directory = TestDirectory::new();
    directory.write_file("redis/appendonly.aof", encode_commands(&commands));
    let write_newer_rdb = |changes: &[&str]| {
        write_rdb(&directory, "redis/dump.rdb", &[&commands, changes].concat());
        directory.set_mtime_ahead("redis/dump.rdb");
    };
    for change in [
        "SET other 1",
        "SET string 2 KEEPTTL",
        "PEXPIREAT string 4102444801000",
        "MOVE string 1",
        "HSET hash a 2 b 1",
        "LMOVE list list LEFT RIGHT",
        "SREM set a",
        "ZADD zset 2 a",
        "XDEL stream 1-1",
        "XGROUP SETID stream group 1-1",
        crate::sample::LIBRARY,
    ] {
        write_newer_rdb(&[change]);
        let both = "redis/appendonly.aof and redis/dump.rdb";
        directory.assert_fails("import --dir data redis", &[both]);
    }

    write_newer_rdb(&["SREM set a", "SADD set a", "HDEL hash a", "HSET hash a 1"]);
    let summary = directory.assert_succeeds("import --dir data redis");
    assert_contains(&summary, &["replayed", "redis/dump.rdb holds the same data"]);
}

#[test]
fn newer_file_conflicts_with_a_manifest_even_if_it_is_corrupt() {
    for (file, contents) in [
        ("redis/appendonly.aof", encode_commands(&["SET a new"])),
        ("redis/dump.rdb", b"REDIS0011".to_vec()),
    ] {
        const MANIFEST: &str = "redis/appendonlydir/appendonly.aof.manifest";
        let directory = TestDirectory::new();
        directory.write_file(MANIFEST, "file 1.incr.aof seq 1 type i");
        directory.write_file("redis/appendonlydir/1.incr.aof", encode_commands(&["SET a old"]));
        directory.write_file(file, contents);
        directory.set_mtime_ahead(file);
        directory.assert_fails("import --dir data redis", &[MANIFEST, file]);
    }
}
