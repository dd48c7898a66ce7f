//! `CONFIG SET` and the nodes' own configuration: the later change wins.

use latchdb_testkit::Client;

use crate::*;

/// Stops every node, and starts them all with `name` set to `value`.
fn restart_all_with(group: &mut Group, name: &str, value: &str) {
    group.ids().into_iter().for_each(|id| group.kill_node(id));
    for id in group.ids() {
        group.builder_mut(id).set(name, value);
        group.start_node(id);
    }
}

#[track_caller]
fn assert_setting(group: &Group, name: &str, expected: &str) {
    assert_eq!(group.call(&format!("CONFIG GET {name}")).items()[1].text(), expected);
}

fn read_overrides(group: &Group) -> Option<String> {
    let info = group.call("INFO group");
    info.text().lines().find_map(|line| line.strip_prefix("config_overrides:")).map(String::from)
}

#[test]
fn later_of_config_set_and_a_changed_flag_wins() {
    let mut group = configure_group().start();
    group.assert_reply("CONFIG SET maxmemory 100mb maxmemory-samples 7", "OK");
    restart_all_with(&mut group, "maxmemory", "500mb");
    assert_setting(&group, "maxmemory", "524288000");
    assert_setting(&group, "maxmemory-samples", "7");
    assert_eq!(read_overrides(&group).unwrap(), "maxmemory-samples");

    group.assert_reply("CONFIG SET maxmemory 200mb", "OK");
    group.assert_reply("SAVE", "OK");
    restart_all_with(&mut group, "maxmemory", "500mb");
    assert_setting(&group, "maxmemory", "209715200");
    let leader = group.wait_for_leader();
    group.server_mut(leader).wait_for_log("CONFIG UNSET maxmemory removes the override");

    // Stating the default is a change too.
    restart_all_with(&mut group, "maxmemory-samples", "5");
    assert_setting(&group, "maxmemory-samples", "5");
}

#[test]
fn override_survives_differently_configured_leaders_until_one_changes() {
    let mut group = configure_group().with_stable_leader().start();
    for id in group.ids() {
        group.builder_mut(id).set("maxmemory-samples", 10 + id);
        group.start_node(id);
        group.wait_for_convergence();
    }
    group.assert_reply("CONFIG SET maxmemory-samples 7", "OK");
    for id in group.ids() {
        group.start_node(id);
        group.wait_for_convergence();
        group.transfer_leadership(id);
        assert_setting(&group, "maxmemory-samples", "7");
    }

    // The change is remembered through a second restart, and ends the override on every node.
    group.builder_mut(1).set("maxmemory-samples", 20);
    (0..2).for_each(|_| group.start_node(1));
    group.wait_for_convergence();
    for (id, expected) in [(1, "20"), (2, "12")] {
        group.transfer_leadership(id);
        assert_setting(&group, "maxmemory-samples", expected);
    }
}

#[test]
fn unset_removes_an_override_on_every_node() {
    let mut group = configure_group().set("maxmemory-samples", 9).start();
    group.assert_reply("CONFIG SET maxmemory-samples 7", "OK");
    for names in ["requirepass", "port", "maxmemory-samples unknown"] {
        group.assert_reply(&format!("CONFIG UNSET {names}"), "-ERR ...");
    }
    assert_setting(&group, "maxmemory-samples", "7");
    group.assert_reply("CONFIG UNSET maxmemory-samples", "OK");
    assert_setting(&group, "maxmemory-samples", "9");
    fail_over(&mut group);
    assert_setting(&group, "maxmemory-samples", "9");
    assert_eq!(read_overrides(&group), None);
}

#[test]
fn changed_password_replaces_the_logged_one_but_an_unchanged_or_removed_one_does_not() {
    let mut group = configure_group().size(1).password("first").start();
    group.assert_reply("CONFIG SET requirepass second", "OK");
    for (configured, expected) in [("first", "second"), ("third", "third"), ("", "third")] {
        restart_all_with(&mut group, "requirepass", configured);
        let mut client = Client::connect(group.port(1));
        client.assert_reply(&format!("AUTH {expected}"), "OK");
        client.assert_reply("AUTH first", "-WRONGPASS ...");
        assert!(client.call("INFO group").text().contains("config_overrides:user"));
    }
}
