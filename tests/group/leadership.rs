//! Leader stability, leader transfer, and the behaviour of a leader that has lost its majority.

use std::io::ErrorKind;
use std::time::Instant;

use latchdb_testkit::group::{STABLE_ELECTION_TIMEOUT, is_try_again};
use latchdb_testkit::{Client, WAIT_TIMEOUT, wait_until};

use crate::*;

/// Connects to the leader, and then partitions it from all other nodes.
fn isolate_leader(group: &Group) -> (NodeId, Client) {
    let leader = group.wait_for_leader();
    let mut client = group.connect(leader);
    client.set_timeout(WAIT_TIMEOUT);
    group.network().partition_nodes(&[leader], &group.other_ids(leader));
    assert_eq!(group.get_status(leader).unwrap().role(), "leader");
    (leader, client)
}

#[test]
fn resumed_leader_serves_no_stale_read_and_renews_no_lease() {
    for is_partitioned in [false, true] {
        let mut group = configure_group().with_proxies().start();
        group.assert_reply("SET k old", "OK");
        let token = acquire_lock(&group, "x", HOUR_MS);
        let old_leader = group.wait_for_leader();
        let majority = group.other_ids(old_leader);
        let requests = [
            ("GET k".to_owned(), "\"new\""),
            ("EXISTS later".to_owned(), "1"),
            (format!("LOCK.RENEW x {token} {HOUR_MS}"), "LOCKLOST"),
            (format!("LOCK.GUARD x {token}"), "LOCKLOST"),
            (format!("LOCK.ACQUIRE x holder {HOUR_MS} RESUME"), "nil"),
        ];
        let connected_before = requests.each_ref().map(|_| group.connect(old_leader));
        group.pause_node(old_leader);
        if is_partitioned {
            group.network().partition_nodes(&[old_leader], &majority);
        }
        for command in ["MSET k new later 1", "LOCK.BREAK x", "LOCK.ACQUIRE x other 3600000"] {
            assert!(!group.call(command).is_error());
        }
        let connected_during = requests.each_ref().map(|_| Client::connect(group.port(old_leader)));
        let mut pending = Vec::from_iter(
            connected_before.into_iter().chain(connected_during).zip(requests.iter().cycle()),
        );
        pending.iter_mut().for_each(|(client, (request, _))| _ = client.try_send(request));
        group.resume_node(old_leader);
        for (mut client, (request, expected)) in pending {
            match client.try_read() {
                Ok(reply) if is_try_again(&reply) => {}
                Ok(reply) => assert!(
                    reply.to_string().contains(expected),
                    "{request}: {reply}, expected {expected}"
                ),
                Err(error) => assert_ne!(error.kind(), ErrorKind::TimedOut, "{request}"),
            }
        }
    }
}

#[test]
fn node_without_a_majority_replies_tryagain_and_executes_nothing() {
    for was_leader in [true, false] {
        let mut group = configure_group().start();
        let survivor = if was_leader { group.wait_for_leader() } else { group.wait_for_follower() };
        group.other_ids(survivor).into_iter().for_each(|id| group.kill_node(id));
        wait_until(&format!("node {survivor} is not the leader"), || {
            group.get_status(survivor).is_some_and(|status| status.role() != "leader")
        });
        for command in ["SET k v", "GET k"] {
            let mut client = Client::connect(group.port(survivor));
            client.assert_reply(command, "-TRYAGAIN ...");
            assert!(client.is_closed());
        }
        group.connect_direct(survivor).unwrap().assert_reply("PING", "PONG");
        group.start_node(group.other_ids(survivor)[0]);
        group.assert_reply("GET k", "nil");
    }
}

#[test]
fn unreplicated_write_is_neither_acknowledged_nor_retained() {
    let group = configure_group().with_proxies().with_stable_leader().start();
    let (old_leader, mut client) = isolate_leader(&group);
    client.send("SET lost 1");
    // The proposal may still commit, so an error reply would wrongly report failure.
    assert!(client.is_closed());
    group.call_via(&group.other_ids(old_leader), "SET kept 1");
    group.network().heal_partitions();
    group.transfer_leadership(old_leader);
    group.assert_reply("MGET lost kept", "[nil, \"1\"]");
}

#[test]
fn partitioned_leader_serves_no_read() {
    let group = configure_group().with_proxies().with_stable_leader().start();
    let (_, mut client) = isolate_leader(&group);
    client.send("GET k");
    assert!(client.is_closed());
}

#[test]
fn partitioned_follower_rejoins_without_an_election() {
    let group = configure_group().with_proxies().with_stable_leader().start();
    let (follower, term) = (group.wait_for_follower(), group.get_term());
    group.network().partition_nodes(&[follower], &group.other_ids(follower));
    wait_until("the follower's election timeout has expired", || {
        group.get_status(follower).is_some_and(|status| status.role() == "candidate")
    });
    group.network().heal_partitions();
    group.call_via(&[follower], "SET k v");
    assert_eq!(group.get_term(), term);
}

#[test]
fn leader_transfers_leadership_before_shutdown() {
    let mut group = configure_group().with_stable_leader().start();
    let (leader, term) = (group.wait_for_leader(), group.get_term());
    let exit = group.server_mut(leader).stop();
    assert!(exit.status.success(), "{exit}");
    // The term has already advanced, without an election timeout.
    assert_eq!(group.get_term(), term + 1, "{exit}");
}

#[test]
fn nonterminating_script_is_rolled_back_without_an_election() {
    let mut group = configure_group().with_stable_leader().start();
    let mut client = group.connect(group.wait_for_follower());
    client.set_timeout(WAIT_TIMEOUT);
    let (term, started_at) = (group.get_term(), Instant::now());
    let reply = client.call("EVAL \"redis.call('SET', 'partial', 1) while true do end\" 0");
    // The script runs for 5 s. An unchanged term is significant only after an election timeout.
    assert!(reply.is_error() && started_at.elapsed() > STABLE_ELECTION_TIMEOUT, "{reply}");
    client.assert_reply("GET partial", "nil");
    assert_eq!(group.get_term(), term);
    fail_over(&mut group);
    group.assert_reply("GET partial", "nil");
}

#[test]
fn leader_change_closes_blocked_and_subscribed_connections() {
    let mut group = configure_group().with_stable_leader().start();
    let leader = group.wait_for_leader();
    let clients = Vec::from_iter(group.ids().into_iter().flat_map(|id| {
        let (mut blocked, mut subscribed) = (group.connect(id), group.connect(id));
        blocked.send("BLPOP queue 0");
        subscribed.assert_reply("SUBSCRIBE news", "[\"subscribe\", ...]");
        [blocked, subscribed]
    }));
    group.pause_node(leader);
    group.wait_for_leader();
    group.resume_node(leader);
    for mut client in clients {
        client.set_timeout(WAIT_TIMEOUT);
        assert!(client.is_closed());
    }
}
