use latchdb_wal::FakeDisk;

use super::group::{Group, SETTLING_TIME};
use crate::membership::{MembershipError, remove_node};
use crate::status::Role;

#[test]
fn added_node_catches_up_and_votes() {
    let mut group = Group::start(2);
    group.write(b"a");
    group.add_node();
    let leader_id = group.wait_for_leader();
    group.kill_node(leader_id);
    group.write(b"b");
    group.assert_data(b"ab");
}

#[test]
fn wiped_node_replaces_its_former_member() {
    let mut group = Group::start(3);
    group.write(b"a");
    let former = group.get_member(2);
    group.restart_with_disk(2, FakeDisk::new());
    group.assert_data(b"a");
    let membership = group.inspect(2, |node| node.get_metrics().unwrap().membership_config);
    assert_eq!((membership.nodes().count(), membership.get_node(&former)), (3, None));
}

#[test]
fn next_node_may_be_wiped_as_soon_as_the_previous_one_is_reported_as_a_voter() {
    let mut group = Group::start(3);
    group.write(b"a");
    for id in [1, 2, 3, 3, 2, 1] {
        group.restart_with_disk(id, FakeDisk::new());
        group.wait_until("the node reports that it votes", |group| {
            matches!(group.get_status(id).role, Role::Leader | Role::Follower)
        });
    }
    group.assert_data(b"a");
}

#[test]
fn removal_that_would_lose_the_quorum_is_rejected() {
    let mut group = Group::start(3);
    let leader_id = group.wait_for_leader();
    let [down_id, up_id] = group.get_other_ids(leader_id);
    group.kill_node(down_id);
    group.run_for(SETTLING_TIME);
    let mut remove =
        |id| group.run_on(leader_id, |node| async move { remove_node(&node, id).await });
    assert!(matches!(remove(up_id), Err(MembershipError::WouldLoseQuorum(_))));
    assert!(matches!(remove(leader_id), Err(MembershipError::IsLeader(_))));
    remove(down_id).unwrap();
    assert_eq!(group.get_status(leader_id).voter_count, 2);
}

#[test]
fn concurrent_removals_both_take_effect() {
    let mut group = Group::start(5);
    let leader_id = group.wait_for_leader();
    let [first, second, _, _] = group.get_other_ids(leader_id);
    let tasks = [first, second]
        .map(|id| group.spawn_on(leader_id, |node| async move { remove_node(&node, id).await }));
    tasks.into_iter().for_each(|task| group.wait_for_task(task).unwrap());
    let status = group.get_status(leader_id);
    assert_eq!((status.voter_count, status.nodes.len()), (3, 3));
}
