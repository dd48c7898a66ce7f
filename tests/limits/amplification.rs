//! Small requests that would cause a large amount of work or memory use.

use crate::{start_server, start_server_with};

#[test]
fn sample_with_repeats_is_limited() {
    let server = start_server_with("client-reply-buffer-limit", "1mb");
    for (fill, sample) in [
        ("SADD s a", "SRANDMEMBER s"),
        ("HSET h a 1", "HRANDFIELD h"),
        ("ZADD z 1 a", "ZRANDMEMBER z"),
    ] {
        let mut client = server.connect();
        client.assert_reply(fill, "1");
        client.assert_reply(&format!("{sample} 10000001"), "[\"a\"]");
        client.assert_reply(&format!("{sample} -10000001"), "-ERR ...must be at least -10000000");
        client.assert_reply(&format!("{sample} -10000000"), "-ERR ...client-reply-buffer-limit...");
    }
}

#[test]
fn pattern_is_limited_between_its_stars_and_nowhere_else() {
    let server = start_server();
    let commands = [
        "KEYS",
        "SCAN 0 MATCH",
        "SSCAN s 0 MATCH",
        "LOCK.LIST 0 MATCH",
        "PUBSUB CHANNELS",
        "FUNCTION LIST LIBRARYNAME",
        "PSUBSCRIBE",
    ];
    server.connect().assert_reply("SADD s a", "1");
    let part = "a".repeat(4096);
    for (pattern, is_rejected) in [
        (format!("{part}a*{part}*{part}"), false),
        (format!("*{part}a"), true),
        (format!("*{part}?*"), true),
        (format!("*{part}\\*"), true),
        (format!("*[{}]", "*".repeat(4095)), true),
    ] {
        for command in commands {
            let argv: Vec<_> = command.split(' ').chain([&*pattern]).collect();
            let reply = server.connect().call_args(&argv).to_string();
            assert_eq!(
                reply.starts_with("-ERR the pattern"),
                is_rejected,
                "{command}: {reply:.80}"
            );
        }
    }
}

#[test]
fn sort_get_result_size_is_limited() {
    let server = start_server_with("proto-max-bulk-len", "1mb");
    let (mut client, limit_error) = (server.connect(), "-ERR the result of SORT's GET exceeds...");
    // With an overhead of 16 bytes per value, two of these values reach the limit exactly.
    client.assert_reply("SETRANGE value:1 524271 x", "524272");
    client.assert_reply("RPUSH two 1 1", "2");
    client.assert_reply("SORT two GET value:* STORE kept", "2");
    client.assert_reply("APPEND value:1 x", "524273");
    client.assert_reply("SORT two GET value:* STORE kept", limit_error);
    assert_eq!(client.call("LINDEX kept 1").bytes().len(), 524272);

    client.assert_reply(&format!("RPUSH many{}", " 1".repeat(256)), "256");
    client.assert_reply(&format!("SORT many{}", " GET none".repeat(256)), "[nil, ...]");
    client.assert_reply(&format!("SORT many{}", " GET none".repeat(257)), limit_error);
}

#[test]
fn message_is_not_copied_for_each_pattern_of_a_subscriber_that_it_has_closed() {
    const PATTERNS: usize = 100_000;
    let server = start_server_with("subscriber-buffer-limit", "16mb");
    let mut subscriber = server.connect();
    let patterns = (0..PATTERNS).map(|number| format!("[c{number}]"));
    subscriber.send_args(&Vec::from_iter(["PSUBSCRIBE".into()].into_iter().chain(patterns)));
    (0..PATTERNS).for_each(|_| _ = subscriber.read());
    // The copies would total 2 TB.
    let reply = server.connect().call_args(&["PUBLISH", "c", &"x".repeat(20 << 20)]);
    assert_eq!(reply.integer(), PATTERNS as i64);
    assert!(subscriber.is_closed());
}
