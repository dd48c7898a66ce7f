//! Backups of a running server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use latchdb_testkit::group::Group;
use latchdb_testkit::{Request, Server, ServerBuilder};

use crate::{LATCHDB, RunLatchdb, TestDirectory, assert_contains, read_contents, run_all, sample};

fn format_backup_arguments(server: &Server, file: &str) -> String {
    format!("backup --url redis://127.0.0.1:{} {file}", server.port())
}

fn acquire_token(server: &Server, name: &str) -> i64 {
    server.connect().call(&format!("LOCK.ACQUIRE {name} ann 600000")).items()[0].integer()
}

#[test]
fn backup_restores_keys_libraries_and_locks() {
    for appendonly in ["yes", "no"] {
        let directory = TestDirectory::new();
        let server = ServerBuilder::latchdb(LATCHDB).set("appendonly", appendonly).start();
        run_all(&server, &sample::list_commands_for_every_type());
        run_all(&server, &[sample::LIBRARY, "SETRANGE several-chunks 1000000 x"]);
        let held = acquire_token(&server, "report");
        directory.assert_succeeds(&format_backup_arguments(&server, "backup"));
        let expected = read_contents(&server);

        assert_contains(
            &directory.assert_succeeds("import --dir data backup"),
            &["Kept 1 held lock"],
        );
        let restored = directory.start_server("data");
        let mut actual = read_contents(&restored);
        actual.locks = expected.locks.clone();
        actual.assert_same(&expected, "restored");
        restored.connect().assert_reply("LOCK.ACQUIRE report bob 1000", "nil");
        restored.connect().assert_reply(&format!("LOCK.RELEASE report {held}"), "1");
    }
}

#[test]
fn fencing_tokens_rise_across_repeated_restores() {
    const HOUR_OF_TOKENS: i64 = 4 * 3600 * 1_000_000;
    let directory = TestDirectory::new();
    let server = directory.start_server("original");
    directory.assert_succeeds(&format_backup_arguments(&server, "backup"));
    // Equivalent to a clock that was one hour ahead on the original server.
    let mut highest = acquire_token(&server, "later") + HOUR_OF_TOKENS;
    let mut assert_token_rises = |dir: &str, minimum: i64| {
        let token = acquire_token(&directory.start_server(dir), "later");
        assert!(token > highest.max(minimum), "{token} follows {highest} and {minimum}");
        highest = token;
    };
    for dir in ["first", "second"] {
        directory.assert_succeeds(&format!("import --dir {dir} backup"));
        assert_token_rises(dir, 0);
    }
    directory.assert_succeeds(&format!("import --dir third --tokens-above {} backup", 6i64 << 50));
    assert_token_rises("third", 6 << 50);
    directory.assert_succeeds("import --dir third --replace backup");
    assert_token_rises("third", 0);
}

#[test]
fn backup_is_consistent_and_has_every_acknowledged_write() {
    const ACCOUNTS: usize = 20_000;
    let directory = TestDirectory::new();
    let server = directory.start_server("original");
    run_all(&server, &Vec::from_iter((0..ACCOUNTS).map(|n| format!("SET account:{n:040} 100"))));
    let is_done = AtomicBool::new(false);
    let mut writer = server.connect();
    let acknowledged = thread::scope(|scope| {
        scope.spawn(|| {
            let mut rng = fastrand::Rng::with_seed(0);
            while !is_done.load(Ordering::Relaxed) {
                let [from, to] = ["DECR", "INCR"]
                    .map(|command| format!("{command} account:{:040}", rng.usize(..ACCOUNTS)));
                writer.call_pipeline(&Request::transaction(
                    [&from, &to, "INCR transfers"].map(Request::parse),
                ));
            }
        });
        // A snapshot that is already running when a backup begins is too old for that backup.
        let replies = server.connect().call_pipeline(&[Request::parse("BGSAVE")]);
        let acknowledged = server.connect().call("INCR transfers").integer();
        let output = directory.run(&format_backup_arguments(&server, "backup"));
        is_done.store(true, Ordering::Relaxed);
        assert!(output.exit_code == Some(0) && !replies[0].is_error());
        acknowledged
    });
    directory.assert_succeeds("import --dir data backup");
    let restored = directory.start_server("data");
    let sum = "local sum = 0 for _, key in ipairs(redis.call('KEYS', 'account:*')) do \
        sum = sum + redis.call('GET', key) end return sum";
    assert_eq!(restored.connect().call_args(&["EVAL", sum, "0"]).integer(), 100 * ACCOUNTS as i64);
    assert!(restored.connect().call("INCRBY transfers 0").integer() >= acknowledged);
}

#[test]
fn failed_snapshot_is_an_error_and_not_an_older_backup() {
    let (directory, server_directory) = (TestDirectory::new(), TestDirectory::new());
    // Limits files to 256 KiB, in blocks of 512 bytes.
    let limited = ["sh", "-c", "ulimit -f 512 && exec \"$0\" \"$@\""];
    let mut builder = ServerBuilder::latchdb(LATCHDB);
    let server =
        builder.wrapper(limited).set("appendonly", "no").dir(server_directory.path()).start();
    server.connect().assert_reply("BACKUP READ", "-ERR BACKUP READ without BEGIN");
    directory.assert_succeeds(&format_backup_arguments(&server, "backup"));
    run_all(&server, &["SETRANGE large 1000000 x"]);
    directory.assert_fails(&format_backup_arguments(&server, "backup"), &["the snapshot failed"]);
}

#[test]
fn corrupt_backup_is_rejected() {
    let directory = TestDirectory::new();
    let server = Server::latchdb(LATCHDB);
    run_all(&server, &["SET a 1"]);
    directory.assert_succeeds(&format_backup_arguments(&server, "backup"));
    let mut bytes = std::fs::read(directory.join("backup")).unwrap();
    directory.write_file("short", &bytes[..bytes.len() - 1]);
    directory.assert_fails(
        "import --dir data short",
        &["the backup ./short is corrupt", "before its end mark"],
    );
    bytes[70] ^= 1;
    directory.write_file("changed", bytes);
    directory
        .assert_fails("import --dir data changed", &["at offset 32: a chunk fails its checksum"]);
}

#[test]
fn backup_through_a_follower_bootstraps_a_new_group() {
    let directory = TestDirectory::new();
    let group = Group::builder(LATCHDB)
        .with_stable_leader()
        .first_node_dir(&directory.join("node"))
        .start();
    group.assert_reply("SET stock 7", "OK");
    let held = group.call("LOCK.ACQUIRE report ann 600000").items()[0].integer();
    let follower_port = group.port(group.wait_for_follower());
    directory.assert_succeeds(&format!("backup --url redis://127.0.0.1:{follower_port} backup"));
    let later = group.call("LOCK.ACQUIRE later ann 600000").items()[0].integer();
    group.assert_reply("SET after 1", "OK");
    group.wait_for_convergence();
    drop(group);

    assert_contains(
        &directory.assert_succeeds("check-aof --dump node"),
        &["Key db=0 name=\"after\"", "is whole"],
    );
    assert_contains(&directory.assert_succeeds("export --dir node node.rdb"), &["Exported 2 keys"]);
    directory.assert_fails("import --dir node --replace backup", &["belongs to a node of a group"]);
    directory.assert_succeeds("import --dir restored backup");
    let group = Group::builder(LATCHDB).first_node_dir(&directory.join("restored")).start();
    group.assert_reply("MGET stock after", r#"["7", nil]"#);
    assert!(group.call("LOCK.ACQUIRE later bob 600000").items()[0].integer() > later);
    group.assert_reply(&format!("LOCK.RELEASE report {held}"), "1");
}
