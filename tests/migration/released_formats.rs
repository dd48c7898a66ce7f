//! Data written by released versions opens completely. The fixtures must never be regenerated.
//!
//! | Fixture | Contents |
//! |---|---|
//! | `release-0.1.0` | A server's data directory |
//! | `format-1/server`, `backup`, `group` | The result of `commands.txt`, without unused preallocated segments |
//! | `format-1/*.dump` | What the writer's `check-aof --dump` printed, without the summary line |
//!
//! Keys that start with `saved:` are in the snapshot, and the same keys under `logged:` are in the log.

use std::fs;
use std::path::Path;

use latchdb_testkit::{Dataset, ServerBuilder, Value, read_files, wait_until};

use crate::{LATCHDB, RunLatchdb, Server, TestDirectory, assert_contains, read_contents, run_all};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/migration/fixtures");
const KEY_PREFIXES: [&str; 2] = ["saved", "logged"];

fn copy_fixture(name: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    for (path, bytes) in read_files(&Path::new(FIXTURES).join(name)) {
        if Path::new(FIXTURES).join(name).join(&path).is_file() {
            directory.write_file(path.to_str().unwrap(), bytes);
        }
    }
    directory
}

/// Reads the keys and libraries, without what depends on when the commands ran.
fn read_dataset(server: &Server) -> Dataset {
    let mut dataset = read_contents(server);
    dataset.locks = Value::Nil;
    for key in dataset.keys.values_mut() {
        key.stream_metadata.remove_fields(&["seen-time", "active-time"]);
        // Each start samples the offset of the wall clock again.
        key.expires_at_ms = (key.expires_at_ms + 5_000).div_euclid(10_000);
    }
    dataset
}

#[track_caller]
fn assert_has_format_1_data(server: &Server) {
    let commands = fs::read_to_string(format!("{FIXTURES}/format-1/commands.txt")).unwrap();
    let reference = Server::latchdb(LATCHDB);
    for prefix in KEY_PREFIXES {
        run_all(&reference, &Vec::from_iter(commands.replace('@', prefix).lines()));
    }
    read_dataset(server).assert_same(&read_dataset(&reference), "in the fixture");

    let mut client = server.connect();
    for prefix in KEY_PREFIXES {
        for (command, expected) in [
            ("LOCK.INFO @:lock", r#"..."exclusive"..."ann"..."renewals", 1..."#),
            ("LOCK.ACQUIRE @:also bob 1000", "nil"),
            ("LOCK.INFO @:shared", r#"..."shared"..."ann"..."bob"..."#),
            ("LOCK.INFO @:broken", "nil"),
        ] {
            client.assert_reply(&command.replace('@', prefix), expected);
        }
    }
}

#[test]
fn format_1_server_directory_opens() {
    assert_has_format_1_data(&copy_fixture("format-1").start_server("server"));
}

#[test]
fn format_1_backup_restores() {
    let directory = copy_fixture("format-1");
    directory.assert_succeeds("import --dir restored backup");
    assert_has_format_1_data(&directory.start_server("restored"));
}

#[test]
fn format_1_group_directories_open() {
    // The ports are part of the stored membership.
    const GROUP: &str = "1=127.0.0.1:17301,2=127.0.0.1:17302,3=127.0.0.1:17303";
    let directory = copy_fixture("format-1");
    let nodes = [1, 2, 3].map(|node_id| {
        ServerBuilder::latchdb(LATCHDB)
            .port(17300 + node_id)
            .dir(directory.join(format!("group/node-{node_id}")))
            .set("node-id", node_id)
            .set("group", GROUP)
            .set("group-election-timeout", 3000)
            .start()
    });
    wait_until("the group has a leader", || {
        nodes[0].connect().try_call("PING").is_ok_and(|reply| !reply.is_error())
    });
    assert_has_format_1_data(&nodes[0]);
    let mut client = nodes[0].connect();
    client.assert_reply("CONFIG GET slowlog-max-len", r#"["slowlog-max-len", "77"]"#);
    client.assert_reply("ACL USERS", r#"["default", "logged", "saved"]"#);
    client.assert_reply("AUTH logged secret", "OK");
}

#[test]
fn dump_of_format_1_is_unchanged() {
    let directory = copy_fixture("format-1");
    for (data_directory, dump) in [("server", "server.dump"), ("group/node-1", "group.dump")] {
        let output = directory.assert_succeeds(&format!("check-aof --dump {data_directory}"));
        let (records, _summary) = output.trim_end().rsplit_once('\n').unwrap();
        assert_eq!(records, fs::read_to_string(directory.join(dump)).unwrap().trim_end());
    }
}

#[test]
fn directory_of_release_0_1_0_opens() {
    const SAVED_TOKEN: i64 = 884921963027452;
    const LOGGED_TOKEN: i64 = 884921963317836;
    let directory = copy_fixture("release-0.1.0");
    assert_contains(&directory.assert_succeeds("check-aof ."), &[". is whole"]);
    let mut server = directory.start_server(".");
    server.connect().assert_reply("CONFIG SET lock-keys *:guard", "OK");
    let mut client = server.connect();
    client.assert_reply("DBSIZE", "21");
    for (part, token) in [("saved", SAVED_TOKEN), ("logged", LOGGED_TOKEN)] {
        for (command, expected) in [
            ("GET @:string", r#""text""#),
            ("GETRANGE @:long 299 -1", r#""\u0000end""#),
            ("LRANGE @:list 0 -1", r#"["a", "2", ""]"#),
            ("HGETALL @:hash", r#"["f", "1", "e", "two"]"#),
            ("SMEMBERS @:integers", r#"["-1", "2", "30"]"#),
            ("SMEMBERS @:set", r#"["b", "a"]"#),
            ("ZRANGE @:zset 0 -1 WITHSCORES", r#"["low", "-inf", "mid", "1.5"]"#),
            ("XRANGE @:stream - +", r#"[["1-1", ["a", "1"]], ["3-0", ["b", "x"]]]"#),
            ("XPENDING @:stream g", r#"[1, "1-1", "1-1", [["ann", "1"]]]"#),
            ("XINFO STREAM @:stream", r#"..."max-deleted-entry-id", "2-0", "entries-added", 3..."#),
            ("SCARD @:stored", "5"),
            ("LOCK.INFO @:guard", r#"..."renewals", 1..."#),
            ("FCALL @ 0", "7"),
            ("LOCK.ACQUIRE @:lock bob 1000", "nil"),
            (&format!("LOCK.RELEASE @:lock {token}"), "1"),
        ] {
            client.assert_reply(&command.replace('@', part), expected);
        }
        assert!(client.call(&format!("TTL {part}:string")).integer() > 0);
    }
    assert!(client.call("LOCK.ACQUIRE new ann 1000").items()[0].integer() > LOGGED_TOKEN);
    client.assert_reply("GET changed", r#""before and after""#);
    client.assert_reply("SELECT 9", "OK");
    client.assert_reply("MGET saved:other logged:other", r#"["1", "1"]"#);
    assert!(server.stop().status.success());
}
