//! The event loop keeps serving while the leader waits for a majority.

use std::time::Duration;

use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{Client, wait_until};

use crate::configure_group;

/// Returns a client of the leader, and a direct connection to it.
fn connect_and_pause_followers(group: &mut Group, leader: NodeId) -> (Client, Client, Vec<NodeId>) {
    let (mut client, direct) = (group.connect(leader), group.connect_direct(leader).unwrap());
    client.assert_reply("PING", "PONG");
    let followers = group.other_ids(leader);
    followers.iter().for_each(|&id| group.pause_node(id));
    (client, direct, followers)
}

#[test]
fn membership_change_blocks_only_its_client() {
    let mut group = configure_group().with_stable_leader().start();
    let leader = group.wait_for_leader();
    let new_id = group.prepare_node();
    group.start_node(new_id);
    let command = format!("GROUP ADD {}", group.format_member(new_id));
    let (mut client, mut direct, followers) = connect_and_pause_followers(&mut group, leader);
    client.send(&command);
    client.send("PING");
    wait_until("the client is blocked", || {
        direct.call("INFO clients").text().contains("blocked_clients:1")
    });
    followers.iter().for_each(|&id| group.resume_node(id));
    // The change may have timed out meanwhile, but it still commits.
    let reply = client.read().to_string();
    assert!(reply == "OK" || reply.contains("it may still commit"), "{reply}");
    client.assert_next_reply("PONG");
    group.wait_for_convergence();
}

#[test]
fn backlog_of_uncommitted_writes_delays_only_later_requests() {
    let mut group = configure_group().with_stable_leader().start();
    let leader = group.wait_for_leader();
    let (mut client, mut direct, followers) = connect_and_pause_followers(&mut group, leader);
    let mut is_key_count =
        |count| direct.call("INFO keyspace").text().contains(&format!("db0:keys={count},"));
    client.send_args(&[&b"SET"[..], b"large", &vec![b'x'; 65 << 20]]);
    wait_until("the large write has executed", || is_key_count(1));
    client.send("SET small value");
    assert!((0..20).all(|_| is_key_count(1)));
    followers.iter().for_each(|&id| group.resume_node(id));
    client.set_timeout(Duration::from_secs(120));
    (0..2).for_each(|_| client.assert_next_reply("OK"));
}
