//! In a group, users and settings apply on every node. Each node is a simulated engine.

use latchdb_testkit::simulation::Simulation;

const GROUP: (&str, &str) = ("group", "1=one:1,2=two:1,3=three:1");

/// Every node starts with the same two users.
fn create_node(extra_settings: &[(&str, &str)]) -> Simulation {
    let users = [("requirepass", "old"), ("user", "app on >first ~* &* +@all")];
    let settings =
        users.iter().chain(extra_settings).map(|&(name, value)| (name.into(), value.into()));
    let mut node = Simulation::new(1, &settings.collect::<Vec<_>>());
    node.assert_reply("admin", "AUTH old", "OK");
    node
}

fn replay(leader: &Simulation, follower: &mut Simulation) {
    for records in leader.host.snapshot.iter().chain(&leader.host.log) {
        follower.engine.store().replay(records).unwrap();
    }
}

#[test]
fn revoked_password_stays_revoked_at_any_snapshot_position() {
    let changes = [
        "CONFIG SET hash-max-ziplist-entries 7",
        "ACL SETUSER temporary on nopass",
        "CONFIG SET requirepass hunter2 lock-max-hold 5000",
        "ACL SETUSER reader on >hunter2 %R~* +get (+set ~own)",
        "ACL DELUSER app temporary",
    ];
    for snapshot_before in 0..=changes.len() {
        let (mut leader, mut follower) = (create_node(&[GROUP]), create_node(&[GROUP]));
        for (index, change) in changes.iter().chain(&["SET k 1"]).enumerate() {
            while index == snapshot_before && !leader.advance_snapshot(100) {}
            assert!(!leader.call("admin", change).is_error(), "{change}");
        }
        replay(&leader, &mut follower);
        follower.assert_reply("a", "AUTH old", "-WRONGPASS ...");
        follower.assert_reply("a", "AUTH app first", "-WRONGPASS ...");
        follower.assert_reply("a", "AUTH hunter2", "OK");
        for query in ["ACL LIST", "CONFIG GET *"] {
            assert_eq!(follower.call("a", query), leader.call("admin", query));
        }
        let stored = [leader.host.snapshot.concat(), leader.host.log.concat()].concat();
        assert!(!stored.windows(7).any(|window| window == b"hunter2"));

        // Replayed changes are also in the follower's own snapshots.
        let mut third = create_node(&[GROUP]);
        while !follower.advance_snapshot(100) {}
        replay(&follower, &mut third);
        third.assert_reply("a", "AUTH reader hunter2", "OK");
        third.assert_reply("a", "AUTH app first", "-WRONGPASS ...");
        assert_eq!(third.engine.settings().lock_max_hold, 5000);
    }
}

#[test]
fn follower_applies_replicated_rules_to_its_connections() {
    let (mut leader, mut follower) = (create_node(&[GROUP]), create_node(&[GROUP]));
    follower.assert_reply("app", "AUTH app first", "OK");
    leader.assert_reply("admin", "ACL SETUSER app -info", "OK");
    replay(&leader, &mut follower);
    follower.assert_reply("app", "INFO", "-NOPERM ...");
}

#[test]
fn loaded_file_replaces_even_the_users_that_only_another_node_had() {
    let mut leader = create_node(&[GROUP, ("aclfile", "users.acl")]);
    let mut follower = create_node(&[GROUP, ("user", "stray on nopass")]);
    leader.host.files.insert("users.acl".into(), "user loaded on nopass".into());
    leader.assert_reply("admin", "ACL LOAD", "OK");
    replay(&leader, &mut follower);
    follower.assert_reply("admin", "ACL USERS", "[\"default\", \"loaded\"]");
}

#[test]
fn change_that_could_not_be_replicated_is_rejected() {
    let mut leader = create_node(&[GROUP, ("group-secret", "s")]);
    let before = ["ACL LIST", "CONFIG GET *"].map(|command| leader.call("admin", command));
    for change in ["ACL SETUSER app off", "ACL DELUSER app", "CONFIG SET maxclients 5"] {
        leader.with_full_disk(|leader| leader.assert_reply("admin", change, "-MISCONF ..."));
        leader.assert_reply("admin", "MULTI", "OK");
        leader.assert_reply("admin", change, "QUEUED");
        leader.assert_reply("admin", "EXEC", "[-ERR in a group, ... inside a transaction]");
    }
    leader.assert_reply(
        "admin",
        "CONFIG SET appendonly no",
        "-ERR ... a group always syncs its log",
    );
    leader.assert_reply(
        "admin",
        "CONFIG SET appendfsync no",
        "-ERR ... a group always syncs its log",
    );
    leader.assert_reply("admin", "CONFIG GET requirepass group-secret", "[]");
    assert_eq!(["ACL LIST", "CONFIG GET *"].map(|command| leader.call("admin", command)), before);
}

#[test]
fn standalone_server_ignores_replicated_configuration() {
    for settings in [&[][..], &[GROUP]] {
        let (mut source, mut standalone) = (create_node(settings), create_node(&[]));
        source.assert_reply("admin", "CONFIG SET requirepass new maxclients 5", "OK");
        replay(&source, &mut standalone);
        standalone.assert_reply("a", "AUTH old", "OK");
        standalone.assert_reply("a", "CONFIG GET maxclients", "[\"maxclients\", \"10000\"]");
    }
}
