//! Random sampling, cursors, and collections above their packed size, which transcripts cannot test.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_testkit::{Client, Server, ServerBuilder, Value};

fn start_server() -> Server {
    ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb")).start()
}

/// Runs `command` with the arguments that `format_arguments` returns for each number below `count`.
fn fill(
    client: &mut Client,
    command: &str,
    count: usize,
    format_arguments: impl Fn(usize) -> String,
) {
    let arguments: Vec<_> = (0..count).map(format_arguments).collect();
    let request = format!("{command} {}", arguments.join(" "));
    assert!(!client.call_args(&request.split(' ').collect::<Vec<_>>()).is_error());
}

fn collect_strings(array: &Value) -> Vec<String> {
    array.items().iter().map(|item| item.text().to_owned()).collect()
}

#[test]
fn scan_returns_every_original_member_while_the_set_grows() {
    let server = start_server();
    let mut client = server.connect();
    fill(&mut client, "SADD s", 1000, |n| format!("old{n}"));
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for page in 1.. {
        let reply = client.call(&format!("SSCAN s {cursor} MATCH old* COUNT 100"));
        seen.extend(collect_strings(&reply.items()[1]));
        cursor = reply.items()[0].text().to_owned();
        if cursor == "0" {
            assert!(page > 5, "COUNT bounds each page");
            break;
        }
        fill(&mut client, "SADD s", 100, |n| format!("new{page}-{n}"));
    }
    assert_eq!(seen.len(), 1000);
}

#[test]
fn samples_are_uniform_and_distinct_unless_count_is_negative() {
    let server = start_server();
    let mut client = server.connect();
    for (key, padding) in [("packed", String::new()), ("table", "x".repeat(100))] {
        fill(&mut client, &format!("SADD {key}"), 20, |n| format!("m{n}{padding}"));
        for count in [4i32, 10, -40] {
            let mut counts = BTreeMap::new();
            for _ in 0..4000 / count.abs() {
                let sample = collect_strings(&client.call(&format!("SRANDMEMBER {key} {count}")));
                assert!(count < 0 || BTreeSet::from_iter(&sample).len() == count as usize);
                sample.into_iter().for_each(|member| *counts.entry(member).or_insert(0) += 1);
            }
            // Each is expected 200 times; the bounds are seven standard deviations away.
            assert_eq!((counts.len(), counts.values().sum()), (20, 4000));
            assert!(counts.values().all(|counts| (100..300).contains(counts)), "{key} {count}");
        }
    }
}

#[test]
fn huge_sample_stops_at_the_reply_limit() {
    let server = start_server();
    let mut client = server.connect();
    client.assert_reply("CONFIG SET client-reply-buffer-limit 1mb", "OK");
    client.assert_reply("SADD s a", "1");
    client.assert_reply("SRANDMEMBER s -10000000", "-ERR ...client-reply-buffer-limit...");
    server.connect().assert_reply("SCARD s", "1");
}

#[test]
fn random_pops_and_bulk_list_edits_survive_a_restart() {
    let mut server = start_server();
    let mut client = server.connect();
    fill(&mut client, "SADD s", 2000, |n| n.to_string());
    fill(&mut client, "RPUSH l", 50_000, |n| format!("{n} gap"));
    assert_eq!(client.call("SPOP s 1990").items().len(), 1990);
    client.assert_reply("LREM l -49999 gap", "49999");
    client.assert_reply("LTRIM l 1 -25001", "OK");
    let members = client.call("SORT s");

    server.restart();
    let mut client = server.connect();
    assert_eq!(client.call("SORT s"), members);
    client.assert_reply("LRANGE l 0 1", r#"["gap", "1"]"#);
    client.assert_reply("LINDEX l -1", r#""24999""#);
    client.assert_reply("LLEN l", "25000");
}

#[test]
fn rollback_restores_every_element_of_a_long_list() {
    let server = start_server();
    let mut client = server.connect();
    fill(&mut client, "RPUSH l", 50_000, |n| format!("{n} gap"));
    let before = client.call("LRANGE l 0 -1");
    client.assert_reply("CONFIG SET multi-atomic yes", "OK");
    client.assert_reply("MULTI", "OK");
    for edit in ["LREM l 0 gap", "LTRIM l 20000 -20000", "LSET l 5000 x", "LSET l 99999 x"] {
        client.assert_reply(edit, "QUEUED");
    }
    client.assert_reply("EXEC", "-...index out of range...");
    assert!(client.call("LRANGE l 0 -1") == before);
}

#[test]
fn large_reply_is_unaffected_by_a_write_before_it_is_sent() {
    let server = start_server();
    let mut client = server.connect();
    let [a, b] = ["a", "b"].map(|letter| letter.repeat(3 << 20));
    client.call_args(&["SET", "k", &a]);
    client.send_raw(b"GET k\r\nSETRANGE k 0 c\r\nMGET k none k\r\n");
    client.send_args(&["SET", "k", &b]);
    client.send("GET k");
    client.send_args(&["EVAL", "return #redis.call('get', 'k')", "0"]);
    client.send("DEL k");
    let changed = format!("c{}", &a[1..]);
    assert!(client.read().text() == a);
    client.assert_next_reply("3145728");
    let several = client.read();
    assert!([0, 2].iter().all(|&index| several.items()[index].text() == changed));
    client.assert_next_reply("OK");
    assert!(client.read().text() == b);
    client.assert_next_reply("3145728");
    client.assert_next_reply("1");
}

#[test]
fn bit_operations_span_long_strings_of_unequal_length() {
    let server = start_server();
    let mut client = server.connect();
    let (short, long) = ("f".repeat(20_000), "c".repeat(50_000));
    client.call_args(&["MSET", "short", &short, "long", &long]);
    for (operation, head, tail) in [("AND", "b", "\0"), ("OR", "g", "c"), ("DIFF1", "\x01", "c")] {
        client.assert_reply(&format!("BITOP {operation} out short long"), "50000");
        let expected = head.repeat(20_000) + &tail.repeat(30_000);
        assert!(client.call("GET out").text() == expected, "{operation}");
    }
}
