//! Connection behaviour that a transcript cannot test: disconnection and pipelining.

use latchdb_testkit::{Server, ServerBuilder};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

#[test]
fn slow_subscriber_gets_complete_messages_and_is_then_disconnected() {
    let server = ServerBuilder::latchdb(LATCHDB).set("subscriber-buffer-limit", "1mb").start();
    let (mut subscriber, mut publisher) = (server.connect(), server.connect());
    subscriber.assert_reply("SUBSCRIBE news", r#"["subscribe", "news", 1]"#);
    let payload = "x".repeat(200_000);
    let mut publish = || publisher.call_args(&["PUBLISH", "news", &payload]).integer();
    let published = (0..1000).take_while(|_| publish() == 1).count();
    assert!(published < 1000, "200 MB were queued for one subscriber");

    // The last message is the one that exceeded the limit.
    for _ in 1..published {
        assert_eq!(subscriber.read().items()[2].text(), payload);
    }
    assert!(subscriber.is_closed());
    publisher.assert_reply("INFO stats", "...client_output_buffer_limit_disconnections:1...");
}

#[test]
fn nothing_runs_after_quit() {
    let server = Server::latchdb(LATCHDB);
    let mut client = server.connect();
    client.send_raw(b"QUIT\r\nSET k v\r\n");
    client.assert_next_reply("OK");
    assert!(client.is_closed());
    server.connect().assert_reply("GET k", "nil");
}

#[test]
fn kill_closes_others_and_the_caller_only_when_asked() {
    let server = Server::latchdb(LATCHDB);
    let (mut admin, mut target) = (server.connect(), server.connect());
    target.assert_reply("PING", "PONG");
    admin.assert_reply("CLIENT KILL TYPE normal", "1");
    assert!(target.is_closed());
    admin.assert_reply("CLIENT KILL SKIPME no", "1");
    assert!(admin.is_closed());
}

#[test]
fn pipelined_transaction_is_monitored_and_validated_like_any_other() {
    let server = Server::latchdb(LATCHDB);
    let (mut monitor, mut client) = (server.connect(), server.connect());
    let transaction = b"*1\r\n$5\r\nMULTI\r\n*1\r\n$4\r\nTIME\r\n*1\r\n$4\r\nEXEC\r\n";
    client.assert_reply("SUBSCRIBE news", "...");
    client.send_raw(transaction);
    (0..3).for_each(|_| client.assert_next_reply("-...Can't execute..."));

    monitor.assert_reply("MONITOR", "OK");
    server.connect().send_raw(transaction);
    ["MULTI", "TIME", "EXEC"]
        .iter()
        .for_each(|name| monitor.assert_next_reply(&format!("...\"{name}\"")));
}

#[test]
fn tracking_entries_of_disconnected_clients_do_not_accumulate() {
    let server = Server::latchdb(LATCHDB);
    let mut observer = server.connect();
    observer.assert_reply("CLIENT TRACKING ON", "OK");
    for _ in 0..100 {
        let mut temporary_client = server.connect();
        temporary_client.send_raw(b"CLIENT TRACKING ON\r\nGET k\r\nQUIT\r\n");
        ["OK", "nil", "OK"].iter().for_each(|reply| temporary_client.assert_next_reply(reply));
        assert!(temporary_client.is_closed());
    }
    let item_count = observer.get_info("stats").get_number("tracking_total_items").unwrap();
    assert!(item_count < 10, "{item_count}");
}

#[test]
fn save_and_shutdown_keep_the_data_of_a_server_without_a_log() {
    let mut server = ServerBuilder::latchdb(LATCHDB).set("appendonly", "no").start();
    let mut client = server.connect();
    client.assert_reply("SET saved 1", "OK");
    client.assert_reply("SAVE", "OK");
    client.assert_reply("SET dropped 1", "OK");
    client.send("SHUTDOWN NOSAVE");
    assert!(client.is_closed());
    server.wait();
    server.restart();

    let mut client = server.connect();
    client.assert_reply("SET last 1", "OK");
    client.send("SHUTDOWN SAVE");
    server.wait();
    server.restart();
    server.connect().assert_reply("MGET saved dropped last", r#"["1", nil, "1"]"#);
}
