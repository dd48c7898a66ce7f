//! Upgrades from a build of the previous feature version, whose binary `PREVIOUS_LATCHDB` names:
//! `PREVIOUS_LATCHDB=/path/to/latchdb cargo test --test group upgrade -- --ignored`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use latchdb_client::blocking::Client;
use latchdb_client::redis;
use latchdb_testkit::group::Group;
use latchdb_testkit::{Exit, Server, assert_contains, read_files, wait_until};

use super::FaultTest;
use crate::LATCHDB;
use crate::acknowledged::AcknowledgedState;

const CURRENT_FEATURE_VERSION: u64 = 2;

pub fn find_previous_build() -> Option<PathBuf> {
    std::env::var_os("PREVIOUS_LATCHDB").map(PathBuf::from)
}

fn require_previous_build() -> PathBuf {
    find_previous_build().expect("PREVIOUS_LATCHDB must name the previous build's binary")
}

/// Restarts the nodes that run another program as the current one, in sequence, and waits until
/// every node has the current feature version. Calls `after_restart` once each node has caught up.
pub fn finish_upgrade(group: &mut Group, after_restart: impl Fn(&Group)) {
    for id in group.ids() {
        if group.builder_mut(id).program() != LATCHDB {
            group.restart_node_as(id, LATCHDB);
            group.wait_for_convergence();
            after_restart(group);
        }
    }
    for id in group.ids() {
        wait_until(&format!("node {id} has feature version {CURRENT_FEATURE_VERSION}"), || {
            let status = group.get_status(id)?;
            (status.get_number("feature_version") == CURRENT_FEATURE_VERSION).then_some(())
        });
    }
}

fn read_settings(group: &Group) -> BTreeMap<String, String> {
    let reply = group.call("CONFIG GET *");
    reply.items().chunks(2).map(|pair| (pair[0].text().into(), pair[1].text().into())).collect()
}

#[track_caller]
fn assert_reports_newer_format(exit: &Exit) {
    assert_contains(&exit.log, &["format version 2"]);
    assert!(!exit.log.contains("--fix"), "{exit}");
}

#[test]
#[ignore = "requires PREVIOUS_LATCHDB"]
fn rolling_upgrade_under_load_is_linearizable() {
    let builder = Group::builder(require_previous_build());
    // Frequent compaction makes restarted nodes catch up by snapshot, across versions.
    let mut group = builder.set("auto-aof-rewrite-min-size", "100kb").start();
    let state = AcknowledgedState::write_to(&group);
    FaultTest::run_with_clients(&mut group, 0, |test, group, _| {
        let wait_for_all_workloads =
            |group: &Group| test.wait_for_progress(group, &group.ids(), &test.iteration_counts);
        wait_for_all_workloads(group);
        finish_upgrade(group, |group| {
            // Both versions lead the mixed group.
            for id in group.ids() {
                group.transfer_leadership(id);
                wait_for_all_workloads(group);
            }
        });
    });
    state.assert_on_every_node(&group);
}

#[test]
#[ignore = "requires PREVIOUS_LATCHDB"]
fn builds_authenticate_each_other_in_every_configuration() {
    let builder = || Group::builder(require_previous_build());
    for builder in [
        builder().password("password"),
        builder().password("password").set("group-secret", "secret"),
        builder().tls(),
    ] {
        let mut group = builder.start();
        let state = AcknowledgedState::write_to(&group);
        for id in [1, 2] {
            group.restart_node_as(id, LATCHDB);
            state.assert_on_every_node(&group);
        }
        // A wiped node of each build rejoins under a leader of the other. With only a password,
        // node 1 needs the upgraded node 2 for that, because version 1 cannot prove a password.
        for (wiped, leader) in [(1, 3), (3, 1)] {
            group.transfer_leadership(leader);
            group.wipe_node(wiped);
            group.start_node(wiped);
            state.assert_on_every_node(&group);
        }
        finish_upgrade(&mut group, |_| {});
        state.assert_on_every_node(&group);
    }
}

#[test]
#[ignore = "requires PREVIOUS_LATCHDB"]
fn new_settings_do_not_stop_nodes_of_the_previous_build() {
    let mut group = Group::builder(require_previous_build()).start();
    let previous_settings = read_settings(&group);
    group.restart_node_as(1, LATCHDB);
    group.transfer_leadership(1);
    for (name, value) in read_settings(&group) {
        if !previous_settings.contains_key(&name) {
            group.call_via(&[1], &format!("CONFIG SET {name} {value:?}"));
        }
    }
    AcknowledgedState::write_to(&group).assert_on_every_node(&group);
}

#[test]
#[ignore = "requires PREVIOUS_LATCHDB"]
fn node_can_be_downgraded_only_until_the_upgrade_is_complete() {
    let previous_build = require_previous_build();
    let mut group = Group::builder(&previous_build).start();
    group.restart_node_as(1, LATCHDB);
    group.transfer_leadership(1);
    let state = AcknowledgedState::write_to(&group);
    group.restart_node_as(1, &previous_build);
    state.assert_on_every_node(&group);

    finish_upgrade(&mut group, |_| {});
    group.server_mut(1).stop();
    let files = read_files(group.server_mut(1).dir());
    group.builder_mut(1).set_program(&previous_build);
    assert_reports_newer_format(&group.try_start_node(1).unwrap_err());
    assert!(read_files(group.server_mut(1).dir()) == files, "the data directory changed");

    group.builder_mut(1).set_program(LATCHDB);
    group.start_node(1);
    state.assert_on_every_node(&group);
}

#[test]
#[ignore = "requires PREVIOUS_LATCHDB"]
fn standalone_server_can_be_upgraded_but_not_downgraded() {
    let previous_build = require_previous_build();
    let mut server = Server::latchdb(&previous_build);
    server.connect().assert_reply("SET k v", "OK");
    server.builder_mut().set_program(LATCHDB);
    server.restart();
    server.connect().assert_reply("GET k", "\"v\"");

    server.builder_mut().set_program(&previous_build);
    assert_reports_newer_format(&server.try_restart().unwrap_err());
    server.builder_mut().set_program(LATCHDB);
    server.restart();
    server.connect().assert_reply("GET k", "\"v\"");
}

#[test]
#[ignore = "requires PREVIOUS_LATCHDB"]
fn rust_client_commits_at_every_stage_of_an_upgrade() {
    let mut group = Group::builder(require_previous_build()).with_stable_leader().start();
    let mut expected = 0;
    let mut commit_each_way = |group: &Group| {
        let client = Client::connect(format!("redis://127.0.0.1:{}", group.port(1))).unwrap();
        let (guard, increment) = (client.lock("x").unwrap(), redis::pipe().incr("n", 1).clone());
        let replies: [Vec<u64>; 3] = [
            client.commit(&increment).unwrap(),
            guard.commit(&increment).unwrap(),
            client.watch("n", |_| Ok(increment.clone())).unwrap(),
        ];
        assert_eq!(replies, [[expected + 1], [expected + 2], [expected + 3]]);
        expected += 3;
    };
    // The leader lacks `TX.EXEC`, then rejects ids, then accepts them.
    commit_each_way(&group);
    group.restart_node_as(1, LATCHDB);
    group.wait_for_convergence();
    group.transfer_leadership(1);
    commit_each_way(&group);
    finish_upgrade(&mut group, |_| {});
    commit_each_way(&group);
    group.assert_reply("INFO stats", r#""...tx_finished_ids:3...""#);
}
