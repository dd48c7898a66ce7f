//! Limits on client input, and the behaviour when a client exceeds them.

mod amplification;
mod boundaries;
mod invalid_records;

use std::net::Shutdown;

use latchdb_testkit::{Server, ServerBuilder, wait_until};

fn start_server_with(setting: &str, value: &str) -> Server {
    ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb")).set(setting, value).start()
}

fn start_server() -> Server {
    Server::latchdb(env!("CARGO_BIN_EXE_latchdb"))
}

#[test]
fn inline_and_framed_requests_mix_in_one_pipeline() {
    let server = start_server();
    let mut client = server.connect();
    client.send_raw(b"\r\nset k 'a b'\n*0\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\nPING\r\n");
    ["OK", "\"a b\"", "PONG"].into_iter().for_each(|reply| client.assert_next_reply(reply));
}

#[test]
fn transaction_gives_the_same_replies_when_split_at_any_byte() {
    let server = start_server();
    let mut client = server.connect();
    let wire = b"*1\r\n$5\r\nMULTI\r\n*2\r\n$4\r\nINCR\r\n$1\r\nn\r\n*1\r\n$4\r\nEXEC\r\n";
    for split_offset in 1..=wire.len() {
        client.send_raw(&wire[..split_offset]);
        server.connect().assert_reply("PING", "PONG");
        client.send_raw(&wire[split_offset..]);
        ["OK", "QUEUED", &format!("[{split_offset}]")]
            .into_iter()
            .for_each(|reply| client.assert_next_reply(reply));
    }
}

#[test]
fn client_may_half_close_after_a_long_pipeline() {
    let server = start_server();
    let mut client = server.connect();
    client.call_args(&["SET", "k", &"x".repeat(1000)]);
    client.send_raw(&b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n".repeat(20_000));
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert!((0..20_000).all(|_| client.read().bytes().len() == 1000));
    assert!(client.is_closed());
}

#[test]
fn oversized_request_is_rejected_after_earlier_requests_are_answered() {
    let server = start_server_with("proto-max-bulk-len", "1mb");
    for (request, error) in [
        ("*2\r\n$3\r\nGET\r\n$1048577\r\n", "invalid bulk length"),
        ("*16777217\r\n", "invalid multibulk length"),
        (&"a".repeat(64 << 10), "too big inline request"),
    ] {
        let mut client = server.connect();
        client.send_raw(format!("SET k v\r\n{request}").as_bytes());
        client.assert_next_reply("OK");
        client.assert_next_reply(&format!("-ERR Protocol error: {error}"));
        assert!(client.is_closed());
    }
}

#[test]
fn declared_length_allocates_no_memory() {
    let server = start_server();
    let mut clients: Vec<_> = (0..100).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send_raw(b"*16000000\r\n$500000000\r\nabc"));
    let used_bytes = server.connect().get_info("memory").get_number("used_memory").unwrap();
    assert!(used_bytes < 200 << 20, "{used_bytes}");
}

#[test]
fn query_buffer_is_limited() {
    let server = start_server_with("client-query-buffer-limit", "1mb");
    let mut client = server.connect();
    client.send_raw(b"*1\r\n$2000000\r\n");
    client.send_raw(&[0; (1 << 20) - 10]);
    client.assert_next_reply(
        "-ERR Protocol error: waiting requests exceed client-query-buffer-limit",
    );
    assert!(client.is_closed());
}

#[test]
fn transaction_above_the_query_buffer_limit_is_discarded() {
    let server = start_server_with("client-query-buffer-limit", "1mb");
    let mut client = server.connect();
    let set = ["SET", "k", &"x".repeat(600_000)];
    client.assert_reply("MULTI", "OK");
    assert_eq!(client.call_args(&set).to_string(), "QUEUED");
    client.send_args(&set);
    client.assert_next_reply("-ERR the transaction is larger than client-query-buffer-limit");
    client.assert_reply("EXEC", "-EXECABORT ...");
    client.assert_reply("EXISTS k", "0");
}

#[test]
fn client_above_the_reply_buffer_limit_is_closed_with_an_error() {
    let server = start_server_with("client-reply-buffer-limit", "1mb");
    let mut client = server.connect();
    client.assert_reply("SETRANGE k 399999 x", "400000");
    client.send_raw(&b"GET k\r\n".repeat(200));
    server.connect().assert_reply("PING", "PONG");
    let last = std::iter::repeat_with(|| client.read()).find(|reply| reply.is_error()).unwrap();
    assert!(last.to_string().contains("client-reply-buffer-limit"), "{last}");
    assert!(client.is_closed());
}

#[test]
fn transaction_with_an_oversized_reply_completes_and_reports_it() {
    let server = start_server_with("client-reply-buffer-limit", "1mb");
    server.connect().assert_reply("SETRANGE k 1999999 x", "2000000");
    for second_command in ["LPOP k", "EVAL \"redis.call('INCR', 'n') redis.call('INCR', 'n')\" 0"] {
        let mut client = server.connect();
        client.assert_reply("MULTI", "OK");
        client.assert_reply("GET k", "QUEUED");
        client.assert_reply(second_command, "QUEUED");
        client.assert_reply("EXEC", "-ERR the command ran, but unread replies would exceed...");
        assert!(client.is_closed());
    }
    server.connect().assert_reply("GET n", "\"2\"");
}

#[test]
fn connection_above_maxclients_gets_an_error() {
    let server = start_server_with("maxclients", "2");
    let mut accepted = [server.connect(), server.connect()];
    accepted.iter_mut().for_each(|client| client.assert_reply("PING", "PONG"));
    server.connect().assert_next_reply("-ERR max number of clients reached");
    accepted[0].assert_reply("QUIT", "OK");
    assert!(accepted[0].is_closed());
    server.connect().assert_reply("PING", "PONG");
}

#[test]
fn pipeline_of_slow_commands_yields_to_other_clients() {
    const ROUNDS: i64 = 1000;
    let server = start_server_with("appendonly", "no");
    let (mut busy_client, mut other) = (server.connect(), server.connect());
    busy_client.assert_reply("SETRANGE k 8000000 x", "8000001");
    other.assert_reply("PING", "PONG");
    busy_client.send_raw(&b"INCR done\r\nBITCOUNT k\r\n".repeat(ROUNDS as usize));
    busy_client.assert_next_reply("1");
    assert!(other.call("INCRBY done 0").integer() < ROUNDS);
}

#[test]
fn blocked_client_checks_a_key_once_per_transaction() {
    let server = start_server();
    let (mut writer, mut waiter) = (server.connect(), server.connect());
    writer.assert_reply("XADD s 1-0 a b", "\"1-0\"");
    waiter.send("XREAD BLOCK 0 STREAMS s 1000-0");
    wait_until("the reader is blocked", || {
        writer.get_info("clients").get_text("blocked_clients") == Some("1")
    });
    let mut count_lookups = |entries: &str| {
        writer.assert_reply("CONFIG RESETSTAT", "OK");
        let script =
            format!("for _ = 1, {entries} do redis.call('XADD', 's', '2-*', 'a', 'b') end");
        writer.call_args(&["EVAL", &script, "0"]);
        writer.get_info("stats").get_number("keyspace_hits").unwrap()
    };
    assert_eq!(count_lookups("100"), count_lookups("1"));
}

#[test]
fn http_from_a_browser_runs_nothing() {
    let server = start_server();
    let mut client = server.connect();
    client.send_raw(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n");
    assert!(client.is_closed());
    server.connect().assert_reply("EXISTS k", "0");
}
