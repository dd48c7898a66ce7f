//! `SLOWLOG`, and the command timing that it depends on.

use latchdb_testkit::{Client, ReferenceServer, Server, ServerBuilder};

use crate::{LATCHDB, pipeline, wait_for_info};

/// Calls a command in a loop for `ARGV[1]` microseconds.
const SPIN: &str = "local start = os.clock() \
    while os.clock() - start < ARGV[1] / 1e6 do redis.call('GET', 'k') end";

/// Returns the argv of each slow log entry, oldest first.
fn read_slow_log(client: &mut Client) -> Vec<String> {
    let entries = client.call("SLOWLOG GET -1");
    entries.items().iter().rev().map(|entry| entry.items()[3].to_string()).collect()
}

#[test]
fn entries_and_errors_are_those_of_redis() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let (long, many) = (format!("SET k {}", "v".repeat(129)), format!("DEL{}", " k".repeat(32)));
    let requests = [
        "CONFIG SET slowlog-log-slower-than 0",
        "SLOWLOG RESET",
        &long,
        &many,
        &many[..many.len() - 2],
        "MULTI",
        "set a b",
        "LPUSH a b",
        "EXEC",
        "EVAL \"return redis.call('GET', 'a')\" 0",
        "GET",
        "AUTH alice secret",
        "CONFIG SET slowlog-entry-max-argc 2 slowlog-entry-max-string-len 4",
        "APPEND a b",
        "CONFIG SET slowlog-entry-max-argc 32 slowlog-entry-max-string-len 128",
        "SLOWLOG GET -2",
        "SLOWLOG GET x",
        "SLOWLOG get 1 2",
        "SLOWLOG GET 0",
        "CONFIG SET slowlog-log-slower-than -2",
        "CONFIG SET slowlog-max-len -1",
        "CONFIG SET slowlog-log-slower-than -1",
        "SLOWLOG LEN",
    ];
    let [actual, expected] = [Server::latchdb(LATCHDB), redis.builder().start()].map(|server| {
        let mut client = server.connect();
        let mut replies = requests.map(|request| client.call(request).to_string());
        // The bounds in these two errors depend on the settings' integer types.
        replies[19..21].iter_mut().for_each(|reply| reply.truncate(40));
        replies[11].clear();
        (replies, read_slow_log(&mut client))
    });
    assert_eq!(actual, expected);
}

#[test]
fn entry_names_its_client_and_the_log_keeps_the_newest() {
    let server = ServerBuilder::latchdb(LATCHDB).set("slowlog-log-slower-than", 0).start();
    let mut client = server.connect();
    let address = client.stream().local_addr().unwrap();
    client.assert_reply("CLIENT SETNAME ann", "OK");
    client.assert_reply("ECHO one", r#""one""#);
    client.assert_reply(
        "SLOWLOG GET 1",
        &format!(r#"[[1, ..., ["ECHO", "one"], "{address}", "ann"]]"#),
    );
    client.assert_reply("CONFIG SET slowlog-max-len 1 slowlog-log-slower-than -1", "OK");
    assert_eq!(read_slow_log(&mut client), [r#"["SLOWLOG", "GET", "1"]"#]);
}

#[test]
fn no_password_is_logged() {
    let server = ServerBuilder::latchdb(LATCHDB).set("slowlog-log-slower-than", 0).start();
    let mut client = server.connect();
    for request in ["AUTH pw", "HELLO 2 AUTH u pw", "TX.ASSERT NIL AUTH pw"] {
        client.call(request);
    }
    client.call("CONFIG SET requirepass pw no-such-setting 1");
    let logged = read_slow_log(&mut client);
    assert!(logged.len() >= 4, "{logged:?}");
    assert!(
        logged.iter().all(|entry| entry.contains("(redacted)") && !entry.contains("pw")),
        "{logged:?}"
    );
}

#[test]
fn blocked_command_is_logged_once_when_it_is_served() {
    let server = ServerBuilder::latchdb(LATCHDB).set("slowlog-log-slower-than", 0).start();
    let (mut waiter, mut client) = (server.connect(), server.connect());
    waiter.send("BLPOP queue 0");
    wait_for_info(&mut client, "blocked_clients", "1");
    client.assert_reply("LPUSH queue job", "1");
    let mut logged = read_slow_log(&mut client);
    logged.retain(|argv| !argv.contains("INFO"));
    assert_eq!(logged, [r#"["LPUSH", "queue", "job"]"#, r#"["BLPOP", "queue", "0"]"#]);
}

#[test]
fn slow_call_is_logged_at_any_position_among_fast_calls() {
    let server = Server::latchdb(LATCHDB);
    let mut client = server.connect();
    let digest = client.call_args(&["SCRIPT", "LOAD", SPIN]).text().to_owned();
    for fast_call_count in [1, 40, 100, 170, 300] {
        client.assert_reply("SLOWLOG RESET", "OK");
        let mut requests = vec![format!("EVALSHA {digest} 0 0"); fast_call_count];
        requests.extend(vec!["PING".to_owned(); fast_call_count]);
        requests.push(format!("EVALSHA {digest} 0 100000"));
        pipeline(&mut client, &requests);
        let entries = client.call("SLOWLOG GET -1");
        let is_slow_call =
            |entry: &&latchdb_testkit::Value| entry.to_string().contains("\"100000\"");
        let entry = entries.items().iter().find(is_slow_call).expect("the slow call is logged");
        assert!(entry.items()[2].integer() >= 99_990, "{entry}");
    }
}

#[test]
fn slow_call_of_a_usually_fast_command_is_logged() {
    let server = ServerBuilder::latchdb(LATCHDB).set("appendonly", "no").start();
    let mut client = server.connect();
    client.assert_reply("SETBIT large 1000000000 1", "0");
    let mut requests = vec!["BITCOUNT small"; 300];
    requests.push("BITCOUNT large");
    assert_eq!(pipeline(&mut client, &requests).integer(), 1);
    assert!(read_slow_log(&mut client).contains(&r#"["BITCOUNT", "large"]"#.to_owned()));
}
