//! Nodes that lag behind, or have lost their data.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use latchdb_testkit::{Server, wait_until};

use crate::*;

/// Writes a few megabytes, and waits until each of the `running` nodes has compacted its log.
fn write_and_compact(group: &mut Group, running: &[NodeId]) {
    for batch in 0..20 {
        let script = "for i = 1, 200 do redis.call('SET', ARGV[1] .. i, string.rep(i, 300)) end";
        group.assert_reply(&format!("EVAL \"{script}\" 0 key:{batch}:"), "nil");
    }
    for &id in running {
        let snapshot = group.server_mut(id).dir().join("snapshot.latchdb");
        wait_until(&format!("node {id} has written a snapshot"), || {
            snapshot.metadata().is_ok_and(|metadata| metadata.len() > 50_000)
        });
    }
}

#[test]
fn lagging_node_catches_up_by_snapshot_during_writes() {
    let mut group =
        configure_group().set("auto-aof-rewrite-min-size", "100kb").with_stable_leader().start();
    let lagging = group.wait_for_follower();
    let majority = group.other_ids(lagging);
    group.assert_reply("SET deleted 1", "OK");
    group.wait_for_convergence();
    group.kill_node(lagging);
    group.call("DEL deleted");
    populate_data(&group);
    write_and_compact(&mut group, &majority);

    group.start_node(lagging);
    let has_caught_up = AtomicBool::new(false);
    let write_count = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let write = |count: &u64| {
                group.call_via(&majority, &format!("SADD concurrent {count}"));
                has_caught_up.load(Ordering::Relaxed) || *count == 5000
            };
            (1..).find(write).unwrap()
        });
        group.wait_for_convergence();
        has_caught_up.store(true, Ordering::Relaxed);
        writer.join().unwrap()
    });
    let log = group.server_mut(lagging).log();
    assert!(log.contains("received a snapshot"), "{log}");
    let expected = read_dataset(&group, majority[0]);
    read_dataset(&group, lagging).assert_same(&expected, "after catching up");
    group.assert_reply("SCARD concurrent", &write_count.to_string());

    group.start_node(lagging);
    read_dataset(&group, lagging).assert_same(&expected, "after a restart");
}

#[test]
fn data_survives_wiping_each_node_in_sequence() {
    let mut group = configure_group().with_stable_leader().start();
    populate_data(&group);
    let expected = read_dataset(&group, 1);
    for id in group.ids() {
        group.wipe_node(id);
        group.start_node(id);
        group.wait_for_convergence();
    }
    read_dataset(&group, 3).assert_same(&expected, "after all three were wiped");
}

#[test]
fn leader_may_fail_as_soon_as_a_wiped_node_reports_that_it_is_a_follower() {
    let (leader, other, wiped) = (1, 2, 3);
    let mut group = configure_group().start();
    group.assert_reply("SET k v", "OK");
    group.transfer_leadership(leader);
    group.wipe_node(wiped);
    group.start_node(wiped);
    wait_until("the wiped node has rejoined", || {
        group.get_status(wiped).is_some_and(|status| status.role() != "joining")
    });
    // The promotion starts with a joint configuration, which cannot commit without this node. While
    // it is in force, a quorum needs both the leader and this node.
    group.pause_node(other);
    wait_until("the wiped node is a follower, or the leader has lost its majority", || {
        group.has_role(wiped, "follower") || !group.has_role(leader, "leader")
    });
    if group.has_role(wiped, "follower") {
        group.kill_node(leader);
    }
    group.resume_node(other);
    group.assert_reply("GET k", "\"v\"");
}

#[test]
fn standalone_data_directory_bootstraps_the_group() {
    let mut server = Server::latchdb(LATCHDB);
    let (mut client, written_at) = (server.connect(), Instant::now());
    client.assert_reply("SET in-snapshot 1 EX 7200", "OK");
    client.assert_reply("SAVE", "OK");
    client.assert_reply("RPUSH in-log a b", "2");
    let token = client.call(&format!("LOCK.ACQUIRE x holder {HOUR_MS}")).items()[0].integer();
    server.stop();

    let mut group = configure_group().first_node_dir(server.dir()).prepare();
    group.start_and_bootstrap();
    group.start_node(1);
    for id in [2, 1] {
        group.transfer_leadership(id);
        group.assert_reply("LRANGE in-log 0 -1", "[\"a\", \"b\"]");
        let ttl = group.call("TTL in-snapshot").integer();
        // Allows for rounding to seconds.
        let min_ttl = 7200 - 2 - written_at.elapsed().as_secs() as i64;
        assert!((min_ttl..=7200).contains(&ttl), "TTL is {ttl}, expected {min_ttl} to 7200");
        group.assert_reply(&format!("LOCK.GUARD x {token}"), "OK");
    }
    assert!(acquire_lock(&group, "y", HOUR_MS) > token);
}
