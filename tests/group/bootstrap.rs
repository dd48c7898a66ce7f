//! A group is bootstrapped once, by `latchdb group bootstrap`, and never by a node on its own.

use std::process::Command;

use latchdb_testkit::group::is_try_again;
use latchdb_testkit::{Client, run_command, wait_until};

use crate::acknowledged::AcknowledgedState;
use crate::*;

#[track_caller]
fn run_bootstrap_command(group: &Group, id: NodeId) {
    let url = format!("redis://127.0.0.1:{}", group.port(id));
    run_command(Command::new(LATCHDB).args(["group", "bootstrap", "--url", &url])).assert_success();
}

/// Bootstraps `initial_size` nodes, adds two more, and writes to the group.
fn start_grown_group(initial_size: u64) -> (Group, AcknowledgedState) {
    let mut group = configure_group().size(initial_size).start();
    group.add_node();
    group.add_node();
    let state = AcknowledgedState::write_to(&group);
    group.wait_for_convergence();
    (group, state)
}

#[test]
fn new_nodes_wait_for_the_bootstrap_command_and_say_so() {
    for size in [1, 3] {
        let mut group = configure_group().size(size).prepare();
        for id in group.ids() {
            group.start_node(id);
            group.server_mut(id).wait_for_log("latchdb group bootstrap");
        }
        Client::connect(group.port(1)).assert_reply("SET k v", "-TRYAGAIN ...");
        run_bootstrap_command(&group, size);
        group.assert_reply("GET k", "nil");
        group.wait_for_convergence();
    }
}

#[test]
fn bootstrap_command_does_not_change_an_existing_group() {
    let mut group = configure_group().start();
    let state = AcknowledgedState::write_to(&group);
    run_bootstrap_command(&group, 1);
    group.wipe_node(1);
    group.start_node(1);
    run_bootstrap_command(&group, 1);
    state.assert_on_every_node(&group);
}

#[test]
fn first_node_of_a_grown_group_does_not_bootstrap_again_on_a_new_disk() {
    let (mut group, state) = start_grown_group(1);
    group.wipe_node(1);
    group.start_node_with_initial_members(1);
    state.assert_not_contradicted(&group, &[1]);
    state.assert_served(&group);

    group.start_node(1);
    state.assert_on_every_node(&group);
}

#[test]
fn first_three_nodes_of_a_grown_group_do_not_bootstrap_again_on_new_disks() {
    let (mut group, state) = start_grown_group(3);
    let (wiped, added) = ([1, 2, 3], [4, 5]);
    // The added nodes are down at first, so they cannot tell the wiped ones that a group exists.
    added.into_iter().for_each(|id| group.kill_node(id));
    wiped.into_iter().for_each(|id| group.wipe_node(id));
    wiped.into_iter().for_each(|id| group.start_node_with_initial_members(id));
    state.assert_not_contradicted(&group, &wiped);
    added.into_iter().for_each(|id| group.start_node(id));
    state.assert_not_contradicted(&group, &group.ids());
}

#[test]
fn two_wiped_nodes_cannot_be_bootstrapped_while_the_third_is_down() {
    let mut group = configure_group().start();
    let state = AcknowledgedState::write_to(&group);
    group.wait_for_convergence();
    group.kill_node(3);
    let wiped = [1, 2];
    wiped.into_iter().for_each(|id| group.wipe_node(id));
    wiped.into_iter().for_each(|id| group.start_node(id));
    state.assert_not_contradicted(&group, &wiped);
    for id in wiped {
        group.connect_direct(id).unwrap().assert_reply("GROUP BOOTSTRAP", "-TRYAGAIN ...");
    }
    group.start_node(3);
    wait_until("node 1 reports that the group exists", || {
        let reply = group.connect_direct(1).unwrap().call("GROUP BOOTSTRAP");
        (!is_try_again(&reply)).then(|| assert_eq!(reply.integer(), 0))
    });
    state.assert_not_contradicted(&group, &group.ids());
}
