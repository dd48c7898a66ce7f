//! Neither a deleted user nor a node without the group's password gets access.

use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{Client, Value, wait_until};

use crate::configure_group;

const STALE_USERS: &str = "-TRYAGAIN This node cannot confirm that its users are current...";

fn open_direct(group: &Group, id: NodeId) -> Client {
    let mut client = Client::connect(group.port(id));
    client.assert_reply("GROUP DIRECT", "OK");
    client
}

/// Returns the error with which the node rejects the user `former`.
#[track_caller]
fn try_former_user(client: &mut Client) -> String {
    match client.call("AUTH former pw") {
        Value::Error(error) => error,
        reply => panic!("expected an error for a deleted user, got {reply}"),
    }
}

/// Returns the group, its leader, and a follower that has applied the user `former`.
fn start_with_user() -> (Group, NodeId, NodeId) {
    let group = configure_group().password("admin").with_stable_leader().with_proxies().start();
    group.assert_reply("ACL SETUSER former on >pw ~* &* +@all", "OK");
    // A later entry makes the followers' logs record that the user's entry has committed.
    group.assert_reply("SET k v", "OK");
    group.wait_for_convergence();
    let leader = group.wait_for_leader();
    let follower = group.other_ids(leader)[0];
    (group, leader, follower)
}

#[test]
fn deleted_user_cannot_use_a_partitioned_node() {
    let (group, leader, follower) = start_with_user();
    let [mut authenticated, mut unauthenticated] = [0; 2].map(|_| open_direct(&group, follower));
    authenticated.assert_reply("AUTH former pw", "OK");
    group.network().partition_nodes(&[follower], &group.other_ids(follower));
    group.call_via(&[leader], "ACL DELUSER former");

    unauthenticated.assert_reply("AUTH former pw", STALE_USERS);
    unauthenticated.assert_reply("HELLO 3 AUTH former pw", STALE_USERS);
    authenticated.assert_reply("SHUTDOWN", STALE_USERS);
    unauthenticated.assert_reply("AUTH admin", "OK");
    assert!(unauthenticated.call("INFO group").text().contains("group_role"));

    group.network().heal_partitions();
    assert!(authenticated.is_closed());
}

#[test]
fn deleted_user_cannot_use_a_node_that_was_down() {
    let (mut group, leader, follower) = start_with_user();
    group.kill_node(follower);
    group.call_via(&[leader], "ACL DELUSER former");
    group.network().partition_nodes(&[follower], &group.other_ids(follower));
    group.start_node(follower);
    let mut client = open_direct(&group, follower);
    wait_until("the node has replayed the user's creation", || {
        try_former_user(&mut client).starts_with("TRYAGAIN")
    });

    group.network().heal_partitions();
    wait_until("the node knows that the user is deleted", || {
        try_former_user(&mut client).starts_with("WRONGPASS")
    });
}

#[test]
fn deleted_user_cannot_use_a_node_that_was_paused() {
    let (mut group, leader, follower) = start_with_user();
    let mut client = open_direct(&group, follower);
    group.pause_node(follower);
    group.call_via(&[leader], "ACL DELUSER former");
    client.send("AUTH former pw");
    group.resume_node(follower);
    assert!(client.read().is_error());
}

#[test]
fn node_without_the_password_cannot_join() {
    let mut group = configure_group().password("admin").start();
    group.transfer_leadership(1);
    group.wipe_node(3);
    for password in ["", "wrong"] {
        group.builder_mut(3).set("requirepass", password);
        group.start_node(3);
        group.server_mut(3).wait_for_log("no administrator's password in common");
        group.server_mut(1).wait_for_log("no administrator's password in common");
        assert!(!group.server_mut(3).log().contains("joined the group"));
    }
    group.builder_mut(3).set("requirepass", "admin");
    group.start_node(3);
    group.wait_for_convergence();
}

#[test]
fn member_stays_connected_when_its_configured_password_changes() {
    let mut group = configure_group().password("admin").start();
    // The log defines the users from here on, so the new password applies only once node 3 leads.
    group.assert_reply("CONFIG SET requirepass admin", "OK");
    group.wait_for_convergence();
    group.builder_mut(3).set("requirepass", "changed");
    group.start_node(3);
    group.wait_for_convergence();
    wait_until("node 1 proxies to node 3", || {
        let mut client = Client::connect(group.port(1));
        if client.try_call("AUTH changed").is_ok_and(|reply| !reply.is_error()) {
            return true;
        }
        _ = client.try_call("AUTH admin").and_then(|_| client.try_call("GROUP TRANSFER 3"));
        false
    });
}
