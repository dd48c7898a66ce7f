use std::time::Duration;

use fastrand::Rng;
use latchdb_wal::FakeDisk;

use super::group::{Group, SETTLING_TIME};

/// Commits a write on only the leader and `victim_id`, and then restarts the victim from `image`.
/// With the leader down, the two followers must not form a quorum that lacks the write.
fn assert_write_survives_restore(group: &mut Group, victim_id: u64, image: FakeDisk) {
    let (leader_id, former) = (group.wait_for_convergence(), group.get_member(victim_id));
    let witness_id = (1..=3).find(|id| ![leader_id, victim_id].contains(id)).unwrap();
    group.kill_node(witness_id);
    group.write(b"acknowledged");
    group.kill_node(leader_id);
    group.restart_with_disk(victim_id, image);
    group.run_for(SETTLING_TIME);
    group.start_node(witness_id);
    group.assert_no_leader();
    assert_ne!(group.get_member(victim_id), former);
    group.start_node(leader_id);
    group.assert_data(b"acknowledged");
}

fn start_group_with_follower() -> (Group, u64) {
    let mut group = Group::start(3);
    let leader_id = group.wait_for_leader();
    let [follower_id, _] = group.get_other_ids(leader_id);
    (group, follower_id)
}

#[test]
fn image_of_an_empty_directory_is_a_new_member_each_time() {
    let (mut group, victim_id) = start_group_with_follower();
    let image = FakeDisk::new();
    latchdb_wal::create(image.clone(), []).unwrap();
    group.restart_with_disk(victim_id, image.after_kill());
    assert_write_survives_restore(&mut group, victim_id, image);
}

#[test]
fn copy_from_before_the_last_restart_does_not_vote() {
    for is_compacted in [false, true] {
        let (mut group, victim_id) = start_group_with_follower();
        let image = group.copy_disk(victim_id);
        group.restart_with_disk(victim_id, image.after_kill());
        group.wait_for_convergence();
        group.run_for(Duration::from_millis(50));
        if is_compacted {
            (1..=3).for_each(|id| group.compact_log(id));
        }
        assert_write_survives_restore(&mut group, victim_id, image);
    }
}

#[test]
fn copy_from_earlier_in_the_same_run_does_not_vote() {
    let (mut group, victim_id) = start_group_with_follower();
    let image = group.copy_disk(victim_id);
    // An election adds a vote and entries that the image lacks.
    let leader_id = group.wait_for_leader();
    let leader = group.get_leader_state(leader_id).unwrap();
    leader.set_transferee((1..=3).find(|id| ![leader_id, victim_id].contains(id)).unwrap());
    leader.transfer_leadership();
    group.run_for(SETTLING_TIME);
    assert_write_survives_restore(&mut group, victim_id, image);
}

#[test]
fn leader_detects_the_loss_of_entries_that_no_probe_has_reported() {
    let (mut group, victim_id) = start_group_with_follower();
    let leader_id = group.wait_for_leader();
    let (former, term) = (group.get_member(victim_id), group.get_status(leader_id).term);
    let get_marks =
        |group: &Group| group.inspect(leader_id, |node| node.log_store.get_peer_marks(victim_id));
    let mut expected = Vec::new();
    // Find a write that the victim acknowledges between two probes.
    let image = loop {
        group.run_for(Duration::from_millis(210));
        let (image, marks) = (group.copy_disk(victim_id), get_marks(&group));
        group.write(b"a");
        expected.push(b'a');
        group.wait_until("the victim has acknowledged the write", |group| {
            let status = group.get_status(leader_id);
            status.nodes.iter().all(|node| node.last_index == status.last_index)
        });
        if get_marks(&group) == marks {
            break image;
        }
        assert!(expected.len() < 20, "every write overlapped a probe");
    };
    group.restart_with_disk(victim_id, image);
    group.wait_until("the victim is a new member", |group| group.get_member(victim_id) != former);
    group.assert_data(&expected);
    assert_eq!(group.get_status(leader_id).term, term);
}

#[test]
fn same_copy_is_detected_twice() {
    let (mut group, victim_id) = start_group_with_follower();
    let (image, former) = (group.copy_disk(victim_id), group.get_member(victim_id));
    group.write(b"a");
    group.run_for(SETTLING_TIME);
    let leader_id = group.wait_for_leader();
    group.kill_node(victim_id);
    group.kill_node(leader_id);
    for _ in 0..2 {
        group.restart_with_disk(victim_id, image.after_kill());
        group.assert_no_leader();
        assert_ne!(group.get_member(victim_id), former);
    }
}

#[test]
fn crashes_and_power_losses_never_change_a_member_id() {
    let (mut group, mut rng) = (Group::start(3), Rng::with_seed(1));
    let members = [1, 2, 3].map(|id| group.get_member(id));
    for _ in 0..30 {
        let id = rng.u64(1..=3);
        if let Some(leader) = group.find_leader().and_then(|id| group.get_leader_state(id)) {
            leader.propose(b"a");
        }
        group.run_for(Duration::from_millis(rng.u64(..600)));
        if rng.u8(..4) == 0 {
            group.wait_for_convergence();
            group.compact_log(id);
        }
        group.restart_with_disk(id, group.disk(id).after_power_loss(rng.u64(..)));
    }
    group.wait_for_convergence();
    assert_eq!([1, 2, 3].map(|id| group.get_member(id)), members);
}
