//! The data directories and backups of a group's nodes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{
    ServerBuilder, TestDirectory, assert_contains, read_files, run_command, wait_until,
};
use latchdb_wal::{OsDisk, SnapshotFile, Version};

use crate::{LATCHDB, configure_group};

const GROUP_KEY_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 32;

fn read_group_key(group: &mut Group, node_id: NodeId) -> Vec<u8> {
    let snapshot = SnapshotFile::open_published(OsDisk::new(group.server_mut(node_id).dir()));
    let header = snapshot.unwrap().read_first_chunk().unwrap().unwrap();
    let prefix = [&b"\xFFlatchdb group \x01"[..], &[node_id as u8]].concat();
    header.strip_prefix(&prefix[..]).unwrap()[..GROUP_KEY_BYTES].to_vec()
}

fn wait_for_feature_version(group: &Group, node_id: NodeId, expected: Version) {
    wait_until(&format!("node {node_id} has feature version {expected}"), || {
        let version = group.get_status(node_id).map(|status| status.get_number("feature_version"));
        version == Some(expected.0.into())
    });
}

#[test]
fn feature_version_reaches_every_data_directory_including_a_replaced_one() {
    let mut group = configure_group().start();
    let follower = group.wait_for_follower();
    group.wipe_node(follower);
    group.start_node(follower);
    for node_id in group.ids() {
        wait_for_feature_version(&group, node_id, Version::LATEST);
    }
    for node_id in group.ids() {
        let path = group.server_mut(node_id).dir().join("snapshot.latchdb");
        group.kill_node(node_id);
        assert_eq!(
            fs::read(path).unwrap()[8..12],
            Version::LATEST.0.to_le_bytes(),
            "node {node_id}"
        );
    }
}

#[test]
fn backup_restores_without_containing_credentials() {
    let (mut group, directory) =
        (configure_group().with_stable_leader().start(), TestDirectory::new());
    group.assert_reply("SET k v", "OK");
    let password_hash = "5a".repeat(32);
    group.assert_reply(&format!("ACL SETUSER admin on #{password_hash} +@all"), "OK");
    let key = read_group_key(&mut group, 1);
    assert_ne!(key, [0; GROUP_KEY_BYTES]);
    let backup_arguments = format!("backup --url redis://127.0.0.1:{} backup", group.port(1));
    for arguments in [&backup_arguments, "import --dir restored backup"] {
        run_command(&mut directory.build_command(LATCHDB, arguments)).assert_success();
    }
    let backup = fs::read(directory.join("backup")).unwrap();
    for secret in [&key, password_hash.as_bytes()] {
        let is_leaked = backup.windows(secret.len()).any(|window| window == secret);
        assert!(!is_leaked, "the backup contains {}", secret.escape_ascii());
    }
    let server = ServerBuilder::latchdb(LATCHDB).dir(directory.join("restored")).start();
    server.connect().assert_reply("GET k", r#""v""#);
}

/// Stops a node, applies `corrupt` to its first segment, and asserts that `check-aof --fix` fails
/// without changing anything. Returns the report.
fn assert_repair_is_rejected(group: &mut Group, corrupt: impl FnOnce(&mut Vec<u8>)) -> String {
    let directory = group.server_mut(1).dir().to_owned();
    group.kill_node(1);
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "log");
    let segment = directory.join(read_files(&directory).into_keys().find(is_segment).unwrap());
    let mut bytes = fs::read(&segment).unwrap();
    corrupt(&mut bytes);
    fs::write(segment, bytes).unwrap();
    let files = read_files(&directory);

    let output = run_command(Command::new(LATCHDB).args(["check-aof", "--fix"]).arg(&directory));
    assert_eq!(output.exit_code, Some(1), "{}", output.stdout);
    assert!(read_files(&directory) == files, "the data directory changed");
    output.stdout
}

#[test]
fn short_segment_of_a_node_is_never_repaired() {
    let mut group = configure_group().size(1).start();
    let report = assert_repair_is_rejected(&mut group, |bytes| bytes.truncate(bytes.len() / 2));
    for report in [report, group.try_start_node(1).unwrap_err().log] {
        assert_contains(&report, &["shorter than", "empty data directory"]);
        assert!(!report.contains("--fix"), "{report}");
    }
}

#[test]
fn torn_tail_of_a_node_is_dropped_only_by_the_node() {
    let mut group = configure_group().size(1).start();
    group.assert_reply("SET k v", "OK");
    let zero_end_mark = |bytes: &mut Vec<u8>| {
        let last_index = bytes.iter().rposition(|&byte| byte != 0).unwrap();
        bytes[last_index - last_index % FRAME_HEADER_BYTES..].fill(0);
    };
    let report = assert_repair_is_rejected(&mut group, zero_end_mark);
    assert_contains(&report, &["torn tail", "aof-load-truncated"]);
    group.start_node(1);
    group.assert_reply("GET k", r#""v""#);
}

#[test]
fn empty_directory_of_a_standalone_server_does_not_raise_the_feature_version() {
    let directory = TestDirectory::new();
    ServerBuilder::latchdb(LATCHDB).dir(directory.join("data")).start().kill();
    let mut group = configure_group().first_node_dir(&directory.join("data")).prepare();
    group.start_node(1);
    wait_for_feature_version(&group, 1, Version::OLDEST);
}
