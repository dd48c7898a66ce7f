//! What a restarted node reports while it loads its data.

use std::os::unix::net::UnixDatagram;

use latchdb_testkit::group::{Group, GroupBuilder, NodeId};
use latchdb_testkit::{Info, TestDirectory, WAIT_TIMEOUT, wait_until};

use crate::configure_group;

const SNAPSHOT_LOADED: &str = "loaded the group's snapshot";

/// The socket on which systemd would receive a node's notifications.
struct NotifySocket(UnixDatagram, #[expect(dead_code, reason = "owns the file")] TestDirectory);

impl NotifySocket {
    fn attach(group: &mut Group, id: NodeId) -> Self {
        let directory = TestDirectory::new();
        let socket = UnixDatagram::bind(directory.join("notify")).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        group.builder_mut(id).env("NOTIFY_SOCKET", directory.join("notify"));
        Self(socket, directory)
    }

    fn wait_for_ready(&self) {
        let mut message = [0; 64];
        let len = self.0.recv(&mut message).expect("receiving a notification");
        assert_eq!(&message[..len], b"READY=1\n");
    }
}

/// Starts a group with enough keys that loading them spans many probes. Returns it with a follower
/// and an index that its log shows committed.
fn start_populated(builder: GroupBuilder) -> (Group, NodeId, u64) {
    const SCRIPT: &str = "for i = 1, 5000 do redis.call('SET', ARGV[1] .. i, ARGV[2]) end";
    let group = builder.with_stable_leader().start();
    for round in 0..12 {
        group.call(&format!("EVAL \"{SCRIPT}\" 0 key:{round}: {}", "x".repeat(150)));
    }
    group.wait_for_convergence();
    let follower = group.wait_for_follower();
    let commit_index = group.get_status(follower).unwrap().get_number("commit_index");
    // A node's own log shows that an entry is committed only in a later entry.
    group.assert_reply("SET last 1", "OK");
    group.wait_for_convergence();
    (group, follower, commit_index)
}

fn wait_until_leader_shows_up(group: &Group, leader: NodeId, id: NodeId) {
    wait_until(&format!("the leader shows node {id} up with no lag"), || {
        let status = group.get_status(leader)?;
        let get_field = |name| Info::get_subfield(status.get_text(&format!("node_{id}")), name);
        (get_field("up")? == "1" && get_field("lag")? == "0").then_some(())
    });
}

#[track_caller]
fn assert_has_applied(group: &Group, id: NodeId, index: u64) {
    let applied_index = group.get_status(id).unwrap().get_number("applied_index");
    assert!(applied_index >= index, "node {id} has applied {applied_index} of {index} entries");
}

#[test]
fn node_is_neither_up_nor_ready_until_it_has_replayed_its_log() {
    let (mut group, follower, commit_index) = start_populated(configure_group());
    let leader = group.wait_for_leader();
    group.server_mut(follower).stop();
    group.start_node(follower);
    wait_until_leader_shows_up(&group, leader, follower);
    assert_has_applied(&group, follower, commit_index);

    let systemd = NotifySocket::attach(&mut group, follower);
    group.start_node(follower);
    systemd.wait_for_ready();
    assert_has_applied(&group, follower, commit_index);
}

/// A node answers no direct request while it loads a snapshot, so its log is the evidence.
#[test]
fn node_is_neither_up_nor_ready_until_it_has_loaded_a_snapshot() {
    let (mut group, follower, _) = start_populated(configure_group());
    let leader = group.wait_for_leader();
    group.assert_reply("SAVE", "OK");
    let systemd = NotifySocket::attach(&mut group, follower);
    group.wipe_node(follower);
    group.start_node(follower);
    systemd.wait_for_ready();
    assert!(group.server_mut(follower).log().contains(SNAPSHOT_LOADED));

    group.wait_for_convergence();
    group.server_mut(follower).stop();
    group.start_node(follower);
    wait_until_leader_shows_up(&group, leader, follower);
    assert!(group.server_mut(follower).log().contains(SNAPSHOT_LOADED));
}

#[test]
fn node_is_ready_without_a_leader_so_that_nodes_can_start_in_sequence() {
    let mut group = configure_group().prepare();
    let systemd = NotifySocket::attach(&mut group, 1);
    group.start_node(1);
    systemd.wait_for_ready();

    let mut group = configure_group().start();
    group.ids().into_iter().for_each(|id| group.kill_node(id));
    let systemd = NotifySocket::attach(&mut group, 1);
    group.start_node(1);
    systemd.wait_for_ready();
}
