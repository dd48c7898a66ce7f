//! Locks across a crash of the server, with real processes.

use std::thread::sleep;
use std::time::Duration;

use latchdb_testkit::{Client, Server, ServerBuilder};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

/// Acquires a lock and returns its fencing token.
#[track_caller]
fn acquire(client: &mut Client, arguments: &str) -> i64 {
    client.call(&format!("LOCK.ACQUIRE {arguments}")).items()[0].integer()
}

#[test]
fn grants_tokens_and_caps_survive_a_kill_in_the_log_and_in_a_snapshot() {
    for last_command in ["PING", "SAVE"] {
        let mut server = ServerBuilder::latchdb(LATCHDB).set("appendfsync", "no").start();
        let mut client = server.connect();
        let counted = acquire(&mut client, "counted a 60000 MAXRENEWALS 2 ALSO second");
        let timed = acquire(&mut client, "timed a 60000 MAXHOLD 60000");
        let released = acquire(&mut client, "released a 60000");
        client.assert_reply(&format!("LOCK.RENEW counted {counted} 70000"), "70000");
        client.assert_reply(&format!("LOCK.RELEASE released {released}"), "1");
        assert!(!client.call(last_command).is_error());
        server.restart();

        let mut client = server.connect();
        client.assert_reply("LOCK.ACQUIRE second b 1000", "nil");
        assert_eq!(acquire(&mut client, "counted a 1000 RESUME"), counted);
        client.assert_reply(&format!("LOCK.RENEW second {counted} 80000"), "80000");
        client.assert_reply(&format!("LOCK.RENEW second {counted} 90000"), "-LOCKCAP ...");
        client.assert_reply(&format!("LOCK.RENEW timed {timed} 90000"), "-LOCKCAP ...");
        assert!(acquire(&mut client, "released b 1000") > released);
    }
}

#[test]
fn lease_restarts_after_a_crash_and_the_lock_then_goes_to_a_waiter() {
    let mut server = Server::latchdb(LATCHDB);
    let token = acquire(&mut server.connect(), "job a 1500");
    server.kill();
    sleep(Duration::from_millis(1600));
    server.restart();
    let mut client = server.connect();
    client.assert_reply(&format!("LOCK.GUARD job {token}"), "OK");
    assert!(acquire(&mut client, "job b 1000 WAIT 5000") > token);
}

#[test]
fn tokens_rise_across_restarts_without_a_log() {
    let mut server = ServerBuilder::latchdb(LATCHDB).set("appendonly", "no").start();
    let mut last = 0;
    for _ in 0..3 {
        let mut client = server.connect();
        (0..500).for_each(|name| client.send(&format!("LOCK.ACQUIRE {name} a 60000")));
        for _ in 0..500 {
            let token = client.read().items()[0].integer();
            assert!(token > std::mem::replace(&mut last, token));
        }
        server.restart();
    }
}

#[test]
fn renewals_of_a_lock_key_are_counted_across_a_kill() {
    let mut server = ServerBuilder::latchdb(LATCHDB)
        .set("lock-keys", "lock:*")
        .set("lock-max-renewals", 2)
        .start();
    server.connect().assert_reply("SET lock:job a NX PX 60000", "OK");
    for (ms, reply) in [(70_000, "1"), (80_000, "1"), (90_000, "-LOCKCAP ...")] {
        server.restart();
        server.connect().assert_reply(&format!("PEXPIRE lock:job {ms}"), reply);
    }
}
