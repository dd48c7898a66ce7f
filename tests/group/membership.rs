//! Membership changes, and the rejection of nodes that are not members.

use latchdb_testkit::group::is_try_again;
use latchdb_testkit::{Client, wait_until};

use crate::*;

#[test]
fn data_and_quorum_survive_replacing_every_node() {
    let mut group = configure_group().with_stable_leader().start();
    populate_data(&group);
    let expected = read_dataset(&group, 1);
    for old_id in group.ids() {
        group.add_node();
        group.remove_node(old_id);
    }
    assert_eq!(group.ids(), [4, 5, 6]);
    group.ids().into_iter().for_each(|id| group.kill_node(id));
    [5, 6].into_iter().for_each(|id| group.start_node(id));
    read_dataset(&group, 6).assert_same(&expected, "after replacing all original nodes");
}

#[test]
fn invalid_membership_changes_are_rejected() {
    let group = configure_group().start();
    for command in ["REMOVE 9", "TRANSFER 9", "ADD nonsense", "REMOVE x"] {
        group.assert_reply(&format!("GROUP {command}"), "-ERR ...");
    }
    group.assert_reply("SET k v", "OK");
    assert_eq!(group.get_status(group.wait_for_leader()).unwrap().get_number("voters"), 3);
}

#[test]
fn node_with_a_different_secret_is_rejected() {
    let mut group = configure_group().set("group-secret", "right").start();
    group.assert_reply("SET k v", "OK");
    group.builder_mut(3).set("group-secret", "wrong");
    group.start_node(3);
    Client::connect(group.port(3)).assert_reply("GET k", "-TRYAGAIN ...");
    group.server_mut(3).wait_for_log("different group-secret");
    group.kill_node(2);
    wait_until("node 1 has lost its majority", || {
        let reply = Client::connect(group.port(1)).try_call("SET k other").ok()?;
        assert!(is_try_again(&reply), "{reply}");
        Some(())
    });
}

#[test]
fn node_of_a_different_group_is_rejected() {
    let (mut group, mut other_group) = (configure_group().start(), configure_group().start());
    group.assert_reply("SET k local", "OK");
    other_group.assert_reply("SET k foreign", "OK");
    other_group.wait_for_convergence();
    // Node 3 restarts with its own command line, but with the other group's data directory.
    other_group.kill_node(3);
    group.restore_node(3, other_group.server_mut(3).dir());
    other_group.kill_node(1);
    other_group.kill_node(2);
    group.start_node(3);
    Client::connect(group.port(3)).assert_reply("GET k", "-TRYAGAIN ...");
    [1, 3].into_iter().for_each(|id| group.server_mut(id).wait_for_log("different group"));
    assert_eq!(group.call_via(&[1, 2], "GET k").text(), "local");
}
