//! Replicated groups of server processes.

mod access;
mod acknowledged;
mod bootstrap;
mod catch_up;
mod clients;
mod drain;
mod faults;
mod leadership;
mod lost_log;
mod membership;
mod operations;
mod proxy;
mod readiness;
mod responsiveness;
mod revocation;
mod sentinel;
mod settings;
mod storage;
mod time;
mod transcripts;
mod wait;

use std::path::Path;
use std::time::Duration;

use latchdb_testkit::group::{Group, GroupBuilder, NodeId};
use latchdb_testkit::{Dataset, ServerBuilder, TestDirectory, Value, wait_until};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");
const HOUR_MS: i64 = 3_600_000;

fn configure_group() -> GroupBuilder {
    Group::builder(LATCHDB)
}

fn sleep_ms(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

/// Returns the data directory of a standalone `program` that was started and stopped unused.
fn create_empty_image(program: &Path) -> TestDirectory {
    let image = TestDirectory::new();
    let exit = ServerBuilder::latchdb(program).dir(&image).start().stop();
    assert!(exit.status.success(), "{exit}");
    image
}

/// Copies the data directory of node `id` while it is down, restarts the node, and waits until its
/// peers have evidence of the restart.
fn copy_before_restart(group: &mut Group, id: NodeId) -> TestDirectory {
    group.kill_node(id);
    let copy = TestDirectory::from_copy(group.server_mut(id).dir());
    group.start_node(id);
    let commit_everywhere = || {
        group.assert_reply("SET barrier 1", "OK");
        group.wait_for_convergence();
    };
    commit_everywhere();
    let index = group.get_status(id).unwrap().get_number("commit_index");
    for peer in group.other_ids(id) {
        wait_until(&format!("node {peer} has seen entry {index} on node {id}"), || {
            group.get_status(peer).is_some_and(|status| status.get_peer_index(id) >= Some(index))
        });
    }
    // A peer syncs its evidence no later than the next entry.
    commit_everywhere();
    copy
}

/// Acquires a native lock, and returns its fencing token.
fn acquire_lock(group: &Group, name: &str, lease_ms: i64) -> i64 {
    group.call(&format!("LOCK.ACQUIRE {name} holder {lease_ms} RESUME")).items()[0].integer()
}

/// Kills the leader, and restarts it once another node has been elected.
fn fail_over(group: &mut Group) {
    let leader = group.wait_for_leader();
    group.kill_node(leader);
    group.wait_for_leader();
    group.start_node(leader);
}

/// Writes a key of every type, loads a function and acquires a lock.
fn populate_data(group: &Group) {
    for command in [
        "SET string value EX 7200",
        "HSET hash a 1 b 2",
        "SADD set a b c",
        "ZADD sorted 1 a 2 b",
        "RPUSH list a b c",
        "XADD stream * a 1",
        "FUNCTION LOAD REPLACE \"#!lua name=lib\\nredis.register_function('one', function() return 1 end)\"",
    ] {
        assert!(!group.call(command).is_error(), "{command}");
    }
    acquire_lock(group, "populated", HOUR_MS);
}

/// Reads a node's own copy of the data. Only a leader serves its copy, so this transfers leadership
/// to the node, and requires a group built `with_stable_leader`.
fn read_dataset(group: &Group, id: NodeId) -> Dataset {
    group.transfer_leadership(id);
    let mut dataset = Dataset::from_client(&mut group.connect(id)).without_packed_order();
    // Each leader's clock lags slightly behind its predecessor's, which shifts expiry timestamps.
    dataset.keys.values_mut().for_each(|key| key.expires_at_ms = key.expires_at_ms.signum());
    // `LOCK.INFO` includes the lock's age, so compare only its token.
    dataset.locks = Value::Integer(acquire_lock(group, "populated", HOUR_MS));
    dataset
}
