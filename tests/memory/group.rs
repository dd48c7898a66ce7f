//! Replication neither evicts keys nor causes writes to be rejected.

use latchdb_testkit::group::Group;
use latchdb_testkit::wait_until;

use crate::{LATCHDB, MB, build_set, get_info_field, write_keys};

#[test]
fn sending_a_snapshot_to_a_new_node_takes_little_memory() {
    let builder = Group::builder(LATCHDB).size(1).with_stable_leader();
    let mut group =
        builder.set("maxmemory", 136 * MB).set("maxmemory-policy", "allkeys-lru").start();
    let mut client = group.connect(group.wait_for_leader());
    write_keys(&mut client, 24_000, 4000);
    wait_until("a snapshot to be saved", || !client.call("SAVE").is_error());

    let bytes_before = get_info_field(&mut client, "used_memory_rss");
    group.add_node();
    group.wait_for_convergence();
    client.assert_reply("SET k v", "OK");
    let bytes_after = get_info_field(&mut client, "used_memory_rss");
    assert!(bytes_after < bytes_before + 24 * MB, "{bytes_before} bytes grew to {bytes_after}");
    client.assert_reply("DBSIZE", "24001");
}

#[test]
fn log_cache_does_not_count_against_maxmemory() {
    let group = Group::builder(LATCHDB).with_stable_leader().set("maxmemory", 6 * MB).start();
    let mut client = group.connect(group.wait_for_leader());
    for _ in 0..200 {
        assert_eq!(client.call_pipeline(&[build_set("k", 100_000)])[0].to_string(), "OK");
    }
    assert!(get_info_field(&mut client, "mem_not_counted_for_evict") > 6 * MB);
}
