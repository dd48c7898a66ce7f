//! Script behaviour that transcripts cannot test: restarts, the cache limit, and matching Redis.

use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Client, ReferenceServer, Server, ServerBuilder, Value, wait_until};

/// Lua that takes at least 600 ms.
const SPIN_600_MS: &str = "local start = os.clock() while os.clock() - start < 0.6 do end";

fn start_server() -> Server {
    Server::latchdb(env!("CARGO_BIN_EXE_latchdb"))
}

/// Loads a library whose one function, of the same name, returns `result`.
fn load_library(client: &mut Client, name: &str, result: i64) {
    // The comment is there to make Redis compress the source.
    let source = format!(
        "#!lua name={name}\nredis.register_function('{name}', function() return {result} end) --{:-<99}",
        ""
    );
    assert_eq!(client.call_args(&["FUNCTION", "LOAD", "REPLACE", &source]).text(), name);
}

fn restore(client: &mut Client, dump: &Value, policy: &str) -> String {
    client.call_args(&[b"FUNCTION", &b"RESTORE"[..], dump.bytes(), policy.as_bytes()]).to_string()
}

#[test]
fn libraries_and_the_writes_of_scripts_survive_a_crash_from_the_snapshot_and_the_log() {
    let mut server = start_server();
    let mut client = server.connect();
    for name in ["kept", "replaced", "deleted"] {
        load_library(&mut client, name, 1);
    }
    client.assert_reply("SAVE", "OK");
    load_library(&mut client, "replaced", 2);
    client.assert_reply("FUNCTION DELETE deleted", "OK");
    client.assert_reply("EVAL \"redis.call('SET','k','v') error('late')\" 0", "-ERR ...");
    server.kill();
    server.restart();
    let mut client = server.connect();
    client.assert_reply("FCALL kept 0", "1");
    client.assert_reply("FCALL replaced 0", "2");
    client.assert_reply("FCALL deleted 0", "-ERR Function not found");
    client.assert_reply("GET k", "\"v\"");
}

#[test]
fn crash_during_a_busy_script_leaves_none_of_its_writes() {
    let mut server = ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb"))
        .set("busy-reply-threshold", 1)
        .start();
    let mut client = server.connect();
    client.assert_reply("SET n 1", "OK");
    client.send("EVAL \"redis.call('INCR','n') while true do end\" 0");
    server.wait_for_log("busy-reply-threshold");
    server.connect().assert_reply("GET n", "-BUSY ...");
    server.kill();
    server.restart();
    server.connect().assert_reply("GET n", "\"1\"");
}

#[test]
fn lock_granted_in_a_busy_script_is_synced_before_the_reply() {
    let server = ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb"))
        .set("busy-reply-threshold", 1)
        .set("appendfsync", "no")
        .start();
    let mut client = server.connect();
    let acquire = "redis.call('LOCK.ACQUIRE', 'l', 'me', 60000)";
    client.assert_reply(&format!("EVAL \"{acquire} {SPIN_600_MS} return 1\" 0"), "1");
    let info = client.call("INFO persistence");
    assert!(info.text().contains("aof_unsynced_bytes:0\r"), "{info}");
}

#[test]
fn time_advances_between_a_slow_script_and_the_rest_of_its_pipeline() {
    let server = start_server();
    let mut client = server.connect();
    (0..10).for_each(|_| client.assert_reply("EVAL \"return 1\" 0", "1"));
    let pipeline = format!("SET k v PX 100\r\nEVAL \"{SPIN_600_MS} return 1\" 0\r\nEXISTS k\r\n");
    client.send_raw(pipeline.as_bytes());
    ["OK", "1", "0"].into_iter().for_each(|reply| client.assert_next_reply(reply));
}

#[test]
fn lock_released_by_a_slow_script_is_granted_with_a_full_lease() {
    let server = start_server();
    let (mut holder, mut waiter) = (server.connect(), server.connect());
    let token = holder.call("LOCK.ACQUIRE l holder 60000").items()[0].integer();
    waiter.send("LOCK.ACQUIRE l waiter 1000 WAIT FOREVER");
    wait_until("the waiter is queued", || {
        holder.call("LOCK.INFO l").to_string().contains("\"waiter\"")
    });
    let release = "return redis.call('LOCK.RELEASE', 'l', ARGV[1])";
    holder.assert_reply(&format!("EVAL \"{SPIN_600_MS} {release}\" 0 {token}"), "1");
    // The validity counts from the request, so it includes the wait and then the lease.
    let valid_ms = waiter.read().items()[1].integer();
    assert!(valid_ms >= 1500, "{valid_ms}");
}

#[test]
fn messages_staged_by_a_script_count_towards_the_undo_limit() {
    let server =
        ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb")).set("tx-undo-limit", "1mb").start();
    let (mut client, mut subscriber) = (server.connect(), server.connect());
    subscriber.call("SUBSCRIBE c");
    let script = "for _ = 1, 2000 do redis.call('PUBLISH', 'c', string.rep('x', 1000)) end";
    client
        .assert_reply(&format!("EVAL \"{script}\" 0"), "-ERR the transaction's undo is larger...");
    client.assert_reply("EVAL \"return redis.call('PUBLISH', 'c', 'next')\" 0", "1");
    subscriber.assert_next_reply(r#"["message", "c", "next"]"#);
}

#[test]
fn restore_that_fails_changes_nothing() {
    let server = start_server();
    let mut client = server.connect();
    load_library(&mut client, "a", 1);
    load_library(&mut client, "b", 1);
    let dump = client.call("FUNCTION DUMP");
    load_library(&mut client, "a", 2);
    client.assert_reply("FUNCTION DELETE b", "OK");
    client.assert_reply(
        "FUNCTION LOAD \"#!lua name=c\\nredis.register_function('b', function() return 3 end)\"",
        "\"c\"",
    );
    assert_eq!(restore(&mut client, &dump, "APPEND"), "-ERR Library a already exists");
    assert_eq!(restore(&mut client, &dump, "REPLACE"), "-ERR Function b already exists");
    client.assert_reply("FCALL a 0", "2");
    client.assert_reply("FCALL b 0", "3");
    assert_eq!(restore(&mut client, &dump, "FLUSH"), "OK");
    client.assert_reply("FCALL b 0", "1");
}

#[test]
fn libraries_move_to_and_from_redis() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let servers = [start_server(), redis.builder().start()];
    for (from, to) in [(0, 1), (1, 0)] {
        let (mut source, mut target) = (servers[from].connect(), servers[to].connect());
        load_library(&mut source, "moved", from as i64);
        assert_eq!(restore(&mut target, &source.call("FUNCTION DUMP"), "FLUSH"), "OK");
        target.assert_reply("FCALL moved 0", &from.to_string());
    }
}

#[test]
fn cache_evicts_the_least_used_eval_script_and_never_a_loaded_one() {
    let server = start_server();
    let mut client = server.connect();
    let shas = ["loaded", "used", "idle"].map(|name| {
        let script = format!("return redis.sha1hex(ARGV[1]) --{name}");
        if name == "loaded" {
            client.call_args(&["SCRIPT", "LOAD", &script]);
        }
        client.call_args(&["EVAL", &script, "0", &script]).text().to_owned()
    });
    for number in 0..600 {
        client.assert_reply(&format!("EVAL \"return {number}\" 0"), &number.to_string());
        client.assert_reply(&format!("EVALSHA {} 0 x", shas[1]), "\"...\"");
    }
    client.assert_reply(&format!("SCRIPT EXISTS {}", shas.join(" ")), "[1, 1, 0]");
    client.assert_reply("INFO memory", "...number_of_cached_scripts:501...");
}

/// Both servers generate the same numbers from the same seed, so both test the same patterns.
const RANDOM_PATTERNS: &str = "
    math.randomseed(ARGV[1])
    local function generate(tokens, max_count)
        local text = ''
        for _ = 1, math.random(0, max_count) do text = text .. tokens[math.random(#tokens)] end
        return text
    end
    local subject = generate({'a', 'b', 'B', '1', ' ', '(', ')', ']', '-', '\\0'}, 10)
    local pattern = generate({'a', 'b', '.', '%a', '%D', '%', '[', ']', '[^a]', '[a-b1]', '*', '+', '-', '?',
        '(', ')', '(.)', '^', '$', '%b()', '%f[%w]', '%1', '%z'}, 5)
    local function all()
        local found = {}
        for first in subject:gmatch(pattern) do found[#found + 1] = first end
        return found
    end
    return {subject, pattern, {pcall(all)},
        {pcall(string.find, subject, pattern, math.random(-3, 12))},
        {pcall(string.match, subject, pattern)},
        {pcall(string.gsub, subject, pattern, '<%1%0>')}}";

#[test]
fn random_patterns_match_as_in_redis() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let servers = [start_server(), redis.builder().start()];
    let mut clients = servers.each_ref().map(Server::connect);
    for seed in 0..3000 {
        let request = ["EVAL", RANDOM_PATTERNS, "0", &seed.to_string()];
        let [actual, expected] = clients.each_mut().map(|client| client.call_args(&request));
        assert!(!actual.is_error(), "{actual}");
        assert_eq!(actual.to_string(), expected.to_string(), "seed {seed}");
    }
}

/// A batch that does not fit in the log would block every reply until disk space is available.
#[test]
fn script_that_reads_an_expired_key_logs_nothing_to_a_full_disk() {
    let mut sim = Simulation::new(0, &[]);
    sim.assert_reply("a", "SET k v PX 10", "OK");
    let batches = sim.host.log.len();
    sim.with_full_disk(|sim| {
        sim.advance_time_ms(20);
        sim.assert_reply("a", "EVAL_RO \"return redis.call('EXISTS', 'k')\" 0", "0");
        sim.assert_reply("a", "EVAL \"return redis.call('EXISTS', 'k')\" 0", "0");
        sim.assert_reply("a", "TX.ASSERT EQ 0 EXISTS k", "0");
    });
    assert_eq!(sim.host.log.len(), batches);
}
