//! Proxied clients when their follower hangs, and when many of them connect at once.

use std::net::Shutdown;

use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{Client, wait_until};

use crate::{HOUR_MS, configure_group};

fn wait_for_blocked_count(leader: &mut Client, expected: u64) {
    wait_until(&format!("{expected} clients are blocked"), || {
        leader.get_info("clients").get_number("blocked_clients") == Some(expected)
    });
}

fn connect_and_send(group: &Group, id: NodeId, command: &str) -> Client {
    let mut client = Client::connect(group.port(id));
    client.send(command);
    client
}

fn assert_waiters_are_dropped(mut group: Group, isolate: impl FnOnce(&mut Group, NodeId, NodeId)) {
    let leader_id = group.wait_for_leader();
    let [failed_id, healthy_id] = group.other_ids(leader_id)[..] else { unreachable!() };
    let mut leader = group.connect(leader_id);
    let token = leader.call(&format!("LOCK.ACQUIRE job holder {HOUR_MS}")).items()[0].integer();
    let acquire = |owner| format!("LOCK.ACQUIRE job {owner} {HOUR_MS} WAIT {HOUR_MS}");
    let _dead_waiters = ["BLPOP queue 0", "BLPOP queue 0", &acquire("dead")]
        .map(|command| connect_and_send(&group, failed_id, command));
    wait_for_blocked_count(&mut leader, 3);
    let [mut consumer, mut lock_waiter] = ["BLPOP queue 0", &acquire("live")]
        .map(|command| connect_and_send(&group, healthy_id, command));
    wait_for_blocked_count(&mut leader, 5);

    isolate(&mut group, leader_id, failed_id);
    wait_for_blocked_count(&mut leader, 2);
    leader.assert_reply("RPUSH queue first second", "2");
    consumer.assert_next_reply("[\"queue\", \"first\"]");
    leader.assert_reply("LRANGE queue 0 -1", "[\"second\"]");
    leader.call(&format!("LOCK.RELEASE job {token}"));
    assert!(lock_waiter.read().items()[0].integer() > token);
}

#[test]
fn waiters_behind_a_paused_follower_are_dropped() {
    let group = configure_group().with_stable_leader().start();
    assert_waiters_are_dropped(group, |group, _, follower| group.pause_node(follower));
}

#[test]
fn waiters_behind_a_partitioned_follower_are_dropped() {
    let group = configure_group().with_stable_leader().with_proxies().start();
    assert_waiters_are_dropped(group, |group, leader, follower| {
        group.network().partition_nodes(&[leader], &[follower]);
    });
}

#[test]
fn follower_serves_every_client_of_a_reconnect_storm_over_tls() {
    const CLIENT_COUNT: usize = 400;
    let group = configure_group().tls().with_stable_leader().start();
    let follower = group.wait_for_follower();
    let connect = |_| connect_and_send(&group, follower, "INCR served");
    for mut client in Vec::from_iter((0..CLIENT_COUNT).map(connect)) {
        let reply = client.read();
        assert!(!reply.is_error(), "{reply}");
    }
    group.assert_reply("GET served", &format!("\"{CLIENT_COUNT}\""));
}

#[test]
fn clients_queue_for_a_handshake_and_one_that_disconnects_is_skipped() {
    const CLIENT_COUNT: usize = 100;
    let group = configure_group().with_stable_leader().with_proxies().start();
    let leader = group.wait_for_leader();
    let follower = group.other_ids(leader)[0];
    group.connect(follower);
    group.network().block_connections(follower, &[leader]);
    let connect = |_| connect_and_send(&group, follower, "INCR served");
    let queued = Vec::from_iter((0..CLIENT_COUNT).map(connect));
    let mut abandoned = connect_and_send(&group, follower, "INCR served");
    abandoned.stream().shutdown(Shutdown::Write).unwrap();
    abandoned.assert_next_reply("-TRYAGAIN The input ended while the connection was queued...");

    group.network().heal_partitions();
    queued.into_iter().for_each(|mut client| assert!(!client.read().is_error()));
    group.assert_reply("GET served", &format!("\"{CLIENT_COUNT}\""));
}

#[test]
fn follower_that_cannot_connect_to_its_leader_rejects_clients() {
    let group = configure_group().with_stable_leader().with_proxies().start();
    let leader = group.wait_for_leader();
    let follower = group.other_ids(leader)[0];
    group.connect(follower);
    group.network().block_connections(follower, &[leader]);
    connect_and_send(&group, follower, "PING")
        .assert_next_reply("-TRYAGAIN This node cannot connect to the leader...");
}
