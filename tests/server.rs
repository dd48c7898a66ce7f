//! Starting, stopping and saving, with real processes.

use latchdb_testkit::{Client, Server, ServerBuilder, Signal, SmallDisk, wait_until};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

/// Repeats a command until its reply contains `text`.
#[track_caller]
fn wait_for_reply(client: &mut Client, command: &str, text: &str) {
    let condition = format!("the reply to {command:.40} contains {text:?}");
    wait_until(&condition, || client.call(command).to_string().contains(text));
}

#[test]
fn defaults_are_loopback_and_a_synced_log() {
    let server = Server::latchdb(LATCHDB);
    let mut client = server.connect();
    client.assert_reply("CONFIG GET bind", r#"["bind", "127.0.0.1"]"#);
    client.assert_reply("CONFIG GET appendonly", r#"["appendonly", "yes"]"#);
    client.assert_reply("CONFIG GET appendfsync", r#"["appendfsync", "always"]"#);
}

#[test]
fn signals_and_shutdown_stop_it_cleanly_with_its_data() {
    let mut server = Server::latchdb(LATCHDB);
    for (round, signal) in [Some(Signal::TERM), Some(Signal::INT), None].into_iter().enumerate() {
        let mut client = server.connect();
        client.assert_reply("INCR rounds", &(round + 1).to_string());
        match signal {
            Some(signal) => server.signal(signal),
            None => client.send("SHUTDOWN"),
        }
        assert!(server.wait().status.success());
        server.restart();
    }
}

#[test]
fn kill_loses_nothing_under_any_sync_policy() {
    for policy in ["always", "everysec", "no"] {
        let mut server = ServerBuilder::latchdb(LATCHDB).set("appendfsync", policy).start();
        server.connect().assert_reply("SET k kept", "OK");
        server.restart();
        server.connect().assert_reply("GET k", "\"kept\"");
    }
}

#[test]
fn second_server_on_a_data_directory_is_rejected() {
    let server = Server::latchdb(LATCHDB);
    let exit = ServerBuilder::latchdb(LATCHDB).dir(server.dir()).try_start().err().unwrap();
    assert!(exit.log.contains("in use by another latchdb process"), "{}", exit.log);
    server.connect().assert_reply("SET k v", "OK");
}

#[test]
fn bad_flag_is_named() {
    let exit =
        ServerBuilder::latchdb(LATCHDB).set("appendfsync", "often").try_start().err().unwrap();
    assert!(exit.log.contains("\"often\" for --appendfsync"), "{}", exit.log);
}

#[test]
fn without_a_log_only_what_was_saved_survives() {
    let mut server = ServerBuilder::latchdb(LATCHDB).set("appendonly", "no").start();
    let mut client = server.connect();
    client.assert_reply("SET saved 1", "OK");
    client.assert_reply("SAVE", "OK");
    client.assert_reply("SET background 1", "OK");
    client.assert_reply("BGSAVE", "Background saving started");
    wait_for_reply(&mut client, "INFO persistence", "rdb_saves:2");
    client.assert_reply("SET unsaved 1", "OK");
    server.restart();
    server.connect().assert_reply("MGET saved background unsaved", r#"["1", "1", nil]"#);
}

#[test]
fn save_points_take_a_snapshot_at_shutdown() {
    let mut server =
        ServerBuilder::latchdb(LATCHDB).set("appendonly", "no").set("save", "3600 1").start();
    server.connect().assert_reply("SET k v", "OK");
    assert!(server.stop().status.success());
    server.restart();
    server.connect().assert_reply("GET k", "\"v\"");
}

#[test]
fn turning_the_log_on_keeps_what_came_before_and_after() {
    let mut server = ServerBuilder::latchdb(LATCHDB).set("appendonly", "no").start();
    let mut client = server.connect();
    client.assert_reply("RPUSH l before", "1");
    client.assert_reply("CONFIG SET appendonly yes", "OK");
    client.assert_reply("RPUSH l after", "2");
    server.restart();
    server.connect().assert_reply("LRANGE l 0 -1", r#"["before", "after"]"#);
}

#[test]
fn log_is_compacted_as_it_grows() {
    let mut server =
        ServerBuilder::latchdb(LATCHDB).set("auto-aof-rewrite-min-size", "100kb").start();
    let mut client = server.connect();
    (0..20).for_each(|_| _ = client.call_args(&["SET", "k", &"x".repeat(10_000)]));
    wait_for_reply(&mut client, "INFO persistence", "aof_base_size:10");
    server.restart();
    server.connect().assert_reply("STRLEN k", "10000");
}

#[test]
fn key_expires_without_being_accessed() {
    let server = Server::latchdb(LATCHDB);
    let mut client = server.connect();
    client.assert_reply("SET lock a NX PX 20", "OK");
    wait_for_reply(&mut client, "INFO stats", "expired_keys:1");
    client.assert_reply("DBSIZE", "0");
}

#[test]
fn waitaof_answers_for_the_local_log_alone() {
    let server = ServerBuilder::latchdb(LATCHDB).set("appendfsync", "no").start();
    let mut client = server.connect();
    client.assert_reply("SET k v", "OK");
    client.assert_reply("WAITAOF 1 0 0", "[1, 0]");
    client.assert_reply("WAITAOF 1 1 20", "[1, 0]");
    client.assert_reply("CONFIG SET appendonly no", "OK");
    client.assert_reply("WAITAOF 0 0 0", "[0, 0]");
    client.assert_reply("WAITAOF 1 0 0", "-ERR WAITAOF cannot be used when numlocal is set...");
}

#[test]
fn full_disk_rejects_writes_serves_reads_and_recovers() {
    let Some(disk) = SmallDisk::require() else { return };
    let server = disk.attach_to(&mut ServerBuilder::latchdb(LATCHDB)).start();
    let mut client = server.connect();
    let value = "x".repeat(100_000);
    let mut push = || client.call_args(&["RPUSH", "l", &value]);
    let pushed = (0..200).take_while(|_| !push().is_error()).count().to_string();
    assert!(push().to_string().starts_with("-MISCONF"));

    client.assert_reply("MULTI", "OK");
    client.assert_reply("LPOP l", "QUEUED");
    client.call_args(&["SET", "k", &value]);
    client.assert_reply("EXEC", "-EXECABORT ...MISCONF...");
    client.assert_reply("LLEN l", &pushed);

    disk.free_space(&server);
    wait_for_reply(&mut client, &format!("SET k {value}"), "OK");
    client.assert_reply("LLEN l", &pushed);
}

#[test]
fn paused_client_is_not_idle() {
    let server = ServerBuilder::latchdb(LATCHDB).set("timeout", 1).start();
    let mut client = server.connect();
    client.assert_reply("CLIENT PAUSE 3500 WRITE", "OK");
    client.assert_reply("SET k v", "OK");
}
