//! Full disks, pauses, timeouts and imports on the nodes of a group.

use latchdb_testkit::group::Group;
use latchdb_testkit::{
    Client, Info, Server, Signal, SmallDisk, TestDirectory, run_command, wait_until,
};

use crate::{LATCHDB, configure_group};

/// Starts a group whose leader is node 1, with its data directory on `disk`.
fn start_with_small_disk(disk: &SmallDisk) -> Group {
    let mut group = configure_group().prepare();
    disk.attach_to(group.builder_mut(1));
    group.start_and_bootstrap();
    group.transfer_leadership(1);
    group
}

fn write_6_megabytes(group: &Group) {
    let command = format!("SET k {}", "x".repeat(60_000));
    (0..100).for_each(|_| group.assert_reply(&command, "OK"));
}

fn wait_for_disk_status(group: &Group, status: &str) {
    wait_until(&format!("aof_last_write_status of node 1 is {status}"), || {
        let reply = group.connect_direct(1).ok()?.try_call("INFO persistence").ok()?;
        (Info::parse(reply.text()).get_text("aof_last_write_status")? == status).then_some(())
    });
}

#[test]
fn leader_with_a_full_disk_transfers_leadership_and_catches_up_once_space_is_freed() {
    let Some(disk) = SmallDisk::require() else { return };
    let mut group = start_with_small_disk(&disk);
    let command = format!("SET k {}", "x".repeat(60_000));
    wait_until("another node is the leader", || {
        (0..10).for_each(|_| _ = group.call(&command));
        group.wait_for_leader() != 1
    });
    write_6_megabytes(&group);
    wait_for_disk_status(&group, "err");
    group.server_mut(1).wait_for_log("running out of disk space");

    disk.free_space(group.server_mut(1));
    wait_for_disk_status(&group, "ok");
    group.transfer_leadership(1);
    group.assert_reply("STRLEN k", "60000");
}

#[test]
fn follower_with_a_full_disk_exits_on_sigterm() {
    let Some(disk) = SmallDisk::require() else { return };
    let mut group = start_with_small_disk(&disk);
    group.transfer_leadership(2);
    write_6_megabytes(&group);
    group.server_mut(1).signal(Signal::TERM);
    wait_until("node 1 has exited", || !group.server_mut(1).is_running());
}

#[test]
fn client_pause_ends_on_leader_change() {
    let group = configure_group().with_stable_leader().start();
    let leader = group.wait_for_leader();
    group.connect(leader).assert_reply("CLIENT PAUSE 3600000 WRITE", "OK");
    group.transfer_leadership(group.wait_for_follower());
    group.transfer_leadership(leader);
    group.assert_reply("SET k v", "OK");
}

#[test]
fn timeout_closes_a_connection_that_never_sends_anything() {
    let group = configure_group().set("timeout", 1).start();
    for id in group.ids() {
        assert!(Client::connect(group.port(id)).is_closed());
    }
}

#[test]
fn direct_connection_stays_restricted_while_a_script_is_busy() {
    let mut group = configure_group().size(1).set("busy-reply-threshold", 1).start();
    let (mut direct, mut client) = (group.connect_direct(1).unwrap(), group.connect(1));
    client.send("EVAL \"while true do end\" 0");
    group.server_mut(1).wait_for_log("busy-reply-threshold");
    direct.assert_reply("MULTI", "-ERR Can't execute 'multi' after GROUP DIRECT");
}

#[test]
fn data_directory_with_only_a_fencing_token_bootstraps_the_group() {
    const LAST_TOKEN: i64 = 6 << 50;
    let (mut source, dir) = (Server::latchdb(LATCHDB), TestDirectory::new());
    source.stop();
    let mut import = std::process::Command::new(LATCHDB);
    import.args(["import", "--tokens-above", &LAST_TOKEN.to_string(), "--dir"]);
    run_command(import.args([dir.path(), source.dir()])).assert_success();

    let mut group = configure_group().prepare();
    group.builder_mut(3).dir(dir.path());
    group.start_and_bootstrap();
    let grant = group.call("LOCK.ACQUIRE job holder 60000 RESUME");
    assert!(grant.items()[0].integer() > LAST_TOKEN, "{grant}");
}
