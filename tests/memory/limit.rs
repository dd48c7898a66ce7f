//! `maxmemory`: allocated memory, resident memory and eviction.

use latchdb_testkit::{Request, Value};

use crate::{MB, build_set, get_info_field, start_server};

/// Only growth is counted, since the unoptimized binary is large.
#[cfg(target_os = "linux")]
#[test]
fn rss_stays_near_maxmemory_as_value_sizes_change_and_remaining_keys_survive_a_restart() {
    const LIMIT: usize = 96 * MB;
    let mut server = start_server(LIMIT, "allkeys-random");
    let mut client = server.connect();
    let (at_start, mut peak) = (get_info_field(&mut client, "used_memory_rss"), 0);
    for value_bytes in [1030, 4100, 2000, 100_000] {
        for batch in 0..LIMIT / MB * 3 / 2 {
            let names = (0..MB / value_bytes).map(|n| format!("{value_bytes}:{batch}:{n}"));
            let requests: Vec<_> = names.map(|name| build_set(name, value_bytes)).collect();
            assert!(!client.call_pipeline(&requests).iter().any(Value::is_error));
            peak = peak.max(get_info_field(&mut client, "used_memory_rss"));
        }
        assert!(get_info_field(&mut client, "used_memory") > LIMIT * 7 / 10);
    }
    assert!(peak - at_start < LIMIT * 13 / 10, "{peak} bytes were resident, {at_start} at first");
    assert!(
        get_info_field(&mut client, "evicted_keys") > 0
            && get_info_field(&mut client, "rdb_saves") > 0
    );

    client.assert_reply("CONFIG SET maxmemory 0", "OK");
    let keys = client.call("DBSIZE");
    server.builder_mut().set("maxmemory", 0);
    server.restart();
    assert_eq!(server.connect().call("DBSIZE"), keys);
}

#[test]
fn transaction_or_script_that_outgrows_the_limit_keeps_its_keys_until_it_ends() {
    let server = start_server(8 * MB, "allkeys-lru");
    let mut client = server.connect();
    let writes = (0..20).map(|n| Request::parse(&format!("SETRANGE k{n} 1000000 x")));
    let transaction = Request::transaction(writes.chain([Request::parse("DBSIZE")]));
    let replies = client.call_pipeline(&transaction);
    assert_eq!(replies.last().unwrap().items()[20].integer(), 20);

    client.assert_reply("FLUSHALL", "OK");
    let script = "for n = 1, 20 do redis.call('SETRANGE', n, 1000000, 'x') end";
    client.assert_reply(&format!("EVAL \"{script} return redis.call('DBSIZE')\" 0"), "20");
    client.assert_reply("SET after v", "OK");
    assert!(client.call("DBSIZE").integer() < 20);
}

#[test]
fn writes_that_follow_a_flush_wait_for_its_memory_and_are_not_rejected() {
    let server = start_server(16 * MB, "noeviction");
    let mut client = server.connect();
    let requests: Vec<_> = (0..20_000).map(|n| build_set(n.to_string(), 1000)).collect();
    for chunk in requests.chunks(1000) {
        client.call_pipeline(chunk);
    }
    client.assert_reply("CONFIG SET maxmemory 12mb", "OK");
    client.assert_reply("SET k v", "-OOM ...");
    let replies = client.call_pipeline(&[Request::parse("FLUSHALL"), build_set("k", 1)]);
    assert_eq!(replies[1].to_string(), "OK");
}

#[test]
fn maxmemory_just_above_an_empty_servers_usage_allows_a_write() {
    let server = start_server(0, "noeviction");
    let mut client = server.connect();
    let limit = get_info_field(&mut client, "used_memory") + (50 << 10);
    client.assert_reply(&format!("CONFIG SET maxmemory {limit}"), "OK");
    assert_eq!(get_info_field(&mut client, "mem_fragmentation_counted"), 0);
    client.assert_reply("SET k v", "OK");
}

#[test]
fn evicting_policy_warns_of_locks_that_it_cannot_recognise() {
    let mut server = start_server(8 * MB, "noeviction");
    server.connect().assert_reply("CONFIG SET maxmemory-policy volatile-ttl", "OK");
    server.wait_for_log("name such keys in lock-keys");
}
