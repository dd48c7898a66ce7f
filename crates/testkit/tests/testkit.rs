//! Tests of the test kit itself.

use latchdb_testkit::{ReferenceServer, Value, transcript};

#[test]
fn replies_display_in_transcript_notation() {
    let examples: [(&[u8], &str); 6] = [
        (b"*4\r\n+OK\r\n:-7\r\n$-1\r\n*-1\r\n", "[OK, -7, nil, nil-array]"),
        (b"-ERR no\r\n", "-ERR no"),
        (b"$8\r\n\"\\\n'\x01\xc3\xa9\xff\r\n", r#""\"\\\n'\u0001é\\xff""#),
        (b"%2\r\n+a\r\n_\r\n+b\r\n#t\r\n", "{a: null, b: true}"),
        (b">2\r\n~1\r\n,1e+30\r\n(12\r\n", "push[set[double(1e+30)], 12]"),
        (b"=6\r\ntxt:hi\r\n", "\"txt:hi\""),
    ];
    for (encoded, notation) in examples {
        assert_eq!(Value::parse(encoded).to_string(), notation);
        assert!(
            (0..encoded.len()).all(|len| matches!(Value::parse_first(&encoded[..len]), Ok(None)))
        );
    }
}

#[test]
fn transcript_reports_the_first_failing_line_of_each_case() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let text = r#"=== passes
        a> INCRBY n 12 => $n
        a> ECHO k$n$run => "k12..."
        b>> BLPOP q 0
        b silent 20
        a> RPUSH q $n => 1
        b< => [..., "$n"]
=== bound-name-differs
        a> INCR n => $n
        a> INCR n => $n
=== only-a-prefix-matches
        a> PING => PON
=== is-not-silent
        a>> PING
        a silent 5000
=== expects-nothing
        a> PING
        === polls-until-the-reply-matches
        a>? INCR n => 3
        a> GET n => "3"
        === close-waits-for-the-server
        a>> BLPOP q 0
        b> INFO clients => ...blocked_clients:1...
        a close
        b> INFO clients => ...blocked_clients:0..."#;
    let failures = transcript::run_cases(&redis.builder(), &transcript::parse_cases("file", text));
    assert_eq!(failures.iter().map(|failure| failure.line).collect::<Vec<_>>(), [10, 12, 15, 17]);
}

#[test]
fn restart_keeps_the_data_directory_and_drop_removes_it() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let mut server = redis.builder().set("appendonly", "yes").set("appendfsync", "always").start();
    let mut client = server.connect();
    client.assert_reply("SET k \"two words\"", "OK");
    server.restart();
    assert!(client.is_closed());
    server.connect().assert_reply("GET k", "\"two ...\"");
    assert!(server.stop().status.success());

    server.builder_mut().set("no-such-setting", 1);
    let exit = server.try_restart().unwrap_err();
    assert!(!exit.status.success() && exit.log.contains("no-such-setting"), "{exit}");
    let dir = server.dir().to_owned();
    drop(server);
    assert!(!dir.exists());
}
