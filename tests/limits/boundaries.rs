//! Each documented limit, tested at the limit and one above it.

use latchdb_testkit::{Client, ServerBuilder, Value};

use crate::{start_server, start_server_with};

/// Asserts that `attempt(limit)` succeeds, and that `attempt(limit + 1)` fails with `error`.
#[track_caller]
fn assert_boundary(limit: usize, error: &str, mut attempt: impl FnMut(usize) -> Value) {
    let (at_limit, above_limit) = (attempt(limit), attempt(limit + 1));
    assert!(!at_limit.is_error(), "at {limit}: {at_limit}");
    assert!(
        above_limit.is_error() && above_limit.to_string().contains(error),
        "past {limit}: {above_limit}"
    );
}

fn send_and_read(mut client: Client, bytes: String) -> Value {
    client.send_raw(bytes.as_bytes());
    client.read()
}

#[test]
fn request_limits() {
    let server = start_server_with("proto-max-bulk-len", "1mb");
    assert_boundary(64 << 10, "too big inline", |len| {
        send_and_read(server.connect(), format!("EXISTS {}\r\n", "k".repeat(len - 9)))
    });
    assert_boundary(1 << 20, "invalid bulk length", |len| {
        // The server may close the connection before the rest is sent.
        let mut client = server.connect();
        client.send_raw(format!("*2\r\n$6\r\nEXISTS\r\n${len}\r\n").as_bytes());
        send_and_read(client, if len == 1 << 20 { "k".repeat(len) + "\r\n" } else { String::new() })
    });
    assert_boundary(15, "out of range", |db| server.connect().call(&format!("SELECT {db}")));
    assert_boundary(16, "nested more than 16", |depth| {
        server.connect().call(&("TX.ASSERT NOTNIL ".repeat(depth) + "PING"))
    });
}

#[test]
fn string_limits() {
    let server = start_server_with("proto-max-bulk-len", "1mb");
    let mut client = server.connect();
    let mut call = |line: String| client.call(&line);
    let error = "proto-max-bulk-len";
    assert_boundary(1 << 20, error, |len| call(format!("SETRANGE k {} x", len - 1)));
    assert_boundary(0, error, |extra_bytes| {
        call(format!("APPEND k '{}'", "x".repeat(extra_bytes)))
    });
    assert_boundary((8 << 20) - 1, "out of range", |bit| call(format!("SETBIT k {bit} 1")));
    assert_boundary((8 << 20) - 8, error, |bit| call(format!("BITFIELD k SET u8 {bit} 1")));
    assert_boundary(511, error, |len| {
        call(format!("SETRANGE short {} x", len - 1));
        call("LCS short short LEN".into())
    });
}

#[test]
fn unauthenticated_request_limits() {
    let server =
        ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb")).set("requirepass", "p").start();
    assert_boundary(10, "unauthenticated multibulk", |argument_count| {
        server.connect().call_args(&vec!["QUIT"; argument_count])
    });
    assert_boundary(16 << 10, "unauthenticated bulk", |len| {
        server.connect().call_args(&["QUIT", &"x".repeat(len)])
    });
}

#[test]
fn lock_limits() {
    const YEAR_MS: usize = 365 * 24 * 3_600_000;
    let server = start_server();
    let mut client = server.connect();
    assert_boundary(YEAR_MS, "", |ms| client.call(&format!("LOCK.ACQUIRE long{ms} me {ms}")));
    assert!(!client.call("LOCK.ACQUIRE short me 1").is_error());
    assert!(client.call("LOCK.ACQUIRE none me 0").is_error());
    assert_boundary(1000, "COUNT", |count| client.call(&format!("LOCK.TOP COUNT {count}")));
}

#[test]
fn script_limits() {
    let server = start_server();
    let mut client = server.connect();
    let mut eval = |code: &str, n: usize| {
        let nested = "local t = {} for _ = 2, n do t = {t} end";
        client.call_args(&["EVAL", &format!("local n = {n} {nested} {code}"), "0"])
    };
    for (limit, error, code) in [
        (1000, "excessive nesting", "cjson.encode(t)"),
        (1000, "too many nested", "cjson.decode(('['):rep(n) .. (']'):rep(n))"),
        (1000, "Too many nested", r"cmsgpack.unpack(('\145'):rep(n) .. '\1')"),
        (16, "assert", r"assert(not cmsgpack.pack(t):find('\192'))"),
        (200, "too complex", "assert(('a'):rep(n):find(('a?'):rep(n)))"),
    ] {
        assert_boundary(limit, error, |n| eval(code, n));
    }
    assert!(!eval("return t", 1000).to_string().contains("stack limit"));
    assert!(eval("return t", 1001).to_string().contains("stack limit"));
    assert_eq!(eval("return select('#', ('a'):rep(n):byte(1, n))", 7900).integer(), 7900);
    assert!(eval("return select('#', ('a'):rep(n):byte(1, n))", 8100).is_error());
    assert!(eval("return #('a'):rep(2^30)", 0).to_string().contains("not enough memory"));
}
