//! A node that has lost part of its log must not vote.
//!
//! In most tests a write commits on the leader and one follower while the other follower is down.
//! The leader is then killed, and the first follower loses the write. If the two followers could
//! elect a leader, the write would be gone.

use std::fs::File;
use std::path::Path;

use latchdb_testkit::{assert_contains, read_files};

use crate::acknowledged::{AcknowledgedState, VALUE};
use crate::*;

const LEADER: NodeId = 1;
/// The follower that misses the write.
const LAGGING: NodeId = 2;
/// The follower that acknowledges the write and then loses it.
const REVERTED: NodeId = 3;

/// Commits a write without [`LAGGING`], and leaves all three nodes down.
fn write_and_kill_all(group: &mut Group) -> AcknowledgedState {
    group.transfer_leadership(LEADER);
    group.wait_for_convergence();
    group.kill_node(LAGGING);
    let state = AcknowledgedState::write_to(group);
    group.kill_node(LEADER);
    group.kill_node(REVERTED);
    state
}

/// Starts the followers, which must not serve without the write, and then the leader.
fn assert_write_survives(group: &mut Group, state: &AcknowledgedState) {
    group.start_node(LAGGING);
    group.start_node(REVERTED);
    state.assert_not_contradicted(group, &[LAGGING, REVERTED]);
    group.start_node(LEADER);
    state.assert_on_every_node(group);
}

fn assert_reimaged_node_does_not_vote(image: &Path) {
    let mut group = configure_group().image(image).start();
    let state = write_and_kill_all(&mut group);
    group.restore_node(REVERTED, image);
    assert_write_survives(&mut group, &state);
}

#[test]
fn wiped_node_does_not_vote() {
    let mut group = configure_group().start();
    let state = write_and_kill_all(&mut group);
    group.wipe_node(REVERTED);
    assert_write_survives(&mut group, &state);
}

#[test]
fn node_reimaged_with_an_empty_standalone_directory_does_not_vote() {
    assert_reimaged_node_does_not_vote(create_empty_image(Path::new(LATCHDB)).path());
}

#[test]
fn node_reimaged_with_the_directory_of_a_node_that_never_joined_does_not_vote() {
    let mut template = configure_group().prepare();
    template.start_node(REVERTED);
    template.server_mut(REVERTED).stop();
    assert_reimaged_node_does_not_vote(template.server_mut(REVERTED).dir());
}

#[test]
fn node_with_a_truncated_segment_does_not_start() {
    let mut group = configure_group().start();
    write_and_kill_all(&mut group);
    let dir = group.server_mut(REVERTED).dir();
    let (segment, offset) = read_files(dir)
        .into_iter()
        .find_map(|(name, bytes)| {
            Some((name, bytes.windows(VALUE.len()).position(|window| window == VALUE.as_bytes())?))
        })
        .expect("a segment that contains the write");
    File::options().write(true).open(dir.join(&segment)).unwrap().set_len(offset as u64).unwrap();

    let exit = group.try_start_node(REVERTED).unwrap_err();
    assert_contains(&exit.log, &[segment.to_str().unwrap(), "shorter than"]);
}

#[test]
fn node_restored_from_before_its_last_restart_does_not_vote() {
    let mut group = configure_group().start();
    let copy = copy_before_restart(&mut group, REVERTED);
    let state = write_and_kill_all(&mut group);
    group.restore_node(REVERTED, copy.path());
    assert_write_survives(&mut group, &state);
}

/// Restores [`REVERTED`] to `copy` while the leader runs, which must readmit it without an election.
fn assert_leader_readmits_node(group: &mut Group, copy: &TestDirectory) {
    let (state, term) = (AcknowledgedState::write_to(group), group.get_term());
    group.wait_for_convergence();
    group.restore_node(REVERTED, copy.path());
    group.start_node(REVERTED);
    group.wait_for_convergence();
    assert_eq!((group.wait_for_leader(), group.get_term()), (LEADER, term));
    state.assert_on_every_node(group);
}

#[test]
fn leader_readmits_a_node_restored_from_before_its_last_restart() {
    let mut group = configure_group().with_stable_leader().start();
    group.transfer_leadership(LEADER);
    let copy = copy_before_restart(&mut group, REVERTED);
    assert_leader_readmits_node(&mut group, &copy);
}

#[test]
fn leader_readmits_a_node_restored_from_a_copy_taken_while_it_ran() {
    let mut group = configure_group().with_stable_leader().start();
    group.transfer_leadership(LEADER);
    group.pause_node(REVERTED);
    let copy = TestDirectory::from_copy(group.server_mut(REVERTED).dir());
    group.resume_node(REVERTED);
    assert_leader_readmits_node(&mut group, &copy);
}
