//! Passwords, ACLs and TLS in a group.

use latchdb_testkit::{Certificates, Client};

use crate::*;

#[test]
fn acl_changes_survive_failover_and_are_enforced_through_a_follower() {
    let mut group = configure_group().password("admin").with_stable_leader().start();
    group.assert_reply("ACL SETUSER shop on >pw ~shop:* +@all -@admin", "OK");
    group.assert_reply("ACL SETUSER deleted on >pw ~* +@all", "OK");
    group.call("ACL DELUSER deleted");
    let assert_acl_is_enforced = |group: &Group| {
        let follower = group.wait_for_follower();
        // Waits until the follower proxies to the current leader.
        group.connect(follower);
        let mut client = Client::connect(group.port(follower));
        client.assert_reply("GET shop:1", "-NOAUTH ...");
        client.assert_reply("AUTH deleted pw", "-WRONGPASS ...");
        client.assert_reply("AUTH shop pw", "OK");
        client.assert_reply("SET shop:1 v", "OK");
        for command in ["GET bank:1", "LOCK.ACQUIRE bank:1 me 1000", "GROUP TRANSFER"] {
            client.assert_reply(command, "-NOPERM ...");
        }
    };
    assert_acl_is_enforced(&group);
    fail_over(&mut group);
    assert_acl_is_enforced(&group);

    // Node 2 loads the users from a snapshot, and after the restart from its own disk.
    group.wipe_node(2);
    group.start_node(2);
    group.wait_for_convergence();
    group.start_node(2);
    group.transfer_leadership(2);
    assert_acl_is_enforced(&group);
}

#[test]
fn direct_connection_requires_authentication() {
    let group = configure_group().password("admin").start();
    let mut client = Client::connect(group.port(group.wait_for_follower()));
    client.assert_reply("GROUP DIRECT", "OK");
    for command in ["INFO", "CONFIG GET dir", "SHUTDOWN"] {
        client.assert_reply(command, "-NOAUTH ...");
    }
}

#[test]
fn nodes_replicate_and_proxy_over_tls() {
    let mut group = configure_group().tls().start();
    group.call_via(&[group.wait_for_follower()], "SET k v");
    fail_over(&mut group);
    group.wipe_node(1);
    group.start_node(1);
    group.wait_for_convergence();
    group.transfer_leadership(1);
    assert_eq!(group.call_via(&[2], "GET k").text(), "v");

    // A node whose certificate is signed by another authority is rejected.
    let untrusted = Certificates::generate();
    group.builder_mut(3).set("tls-cert-file", untrusted.path("server.crt"));
    group.builder_mut(3).set("tls-key-file", untrusted.path("server.key"));
    group.start_node(3);
    Client::connect(group.port(3)).assert_reply("GET k", "-TRYAGAIN ...");
}
