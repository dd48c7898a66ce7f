use super::group::{Group, SETTLING_TIME};

#[test]
fn isolated_leader_confirms_nothing_and_steps_down() {
    let mut group = Group::start(3);
    group.write(b"a");
    let old_id = group.wait_for_leader();
    let old_leader = group.get_leader_state(old_id).unwrap();
    group.links().isolated_ids.insert(old_id);
    let position = old_leader.propose(b"uncommitted");
    group.wait_until("another node leads", |group| {
        group.find_leader().is_some_and(|id| id != old_id)
    });
    group.write(b"b");
    group.wait_until("the old leader has stepped down", |_| old_leader.has_stepped_down());
    assert!(old_leader.confirmed_position() < position);
    assert!(old_leader.create_apply_cursor().is_none());
    group.links().isolated_ids.clear();
    group.assert_data(b"ab");
}

#[test]
fn isolated_leader_confirms_no_read() {
    let mut group = Group::start(3);
    let leader_id = group.wait_for_leader();
    let leader = group.get_leader_state(leader_id).unwrap();
    group.links().isolated_ids.insert(leader_id);
    let position = leader.request_read_barrier();
    group.wait_until("the leader has stepped down", |_| leader.has_stepped_down());
    assert!(leader.confirmed_position() < position);
}

#[test]
fn returning_follower_causes_no_election() {
    let mut group = Group::start(3);
    let leader_id = group.wait_for_leader();
    let (term, [follower_id, _]) =
        (group.get_status(leader_id).term, group.get_other_ids(leader_id));
    group.links().isolated_ids.insert(follower_id);
    group.run_for(SETTLING_TIME);
    group.links().isolated_ids.clear();
    assert_eq!(group.wait_for_convergence(), leader_id);
    assert_eq!(group.get_status(follower_id).term, term);
}

#[test]
fn transfer_confirms_the_open_batch_and_elects_the_transferee() {
    let mut group = Group::start(3);
    let leader_id = group.wait_for_leader();
    let leader = group.get_leader_state(leader_id).unwrap();
    let [_, transferee] = group.get_other_ids(leader_id);
    let position = leader.propose(b"last");
    leader.set_transferee(transferee);
    leader.transfer_leadership();
    group.wait_until("the leader has stepped down", |_| leader.has_stepped_down());
    assert_eq!(leader.confirmed_position(), position);
    assert_eq!(group.wait_for_leader(), transferee);
    group.assert_data(b"last");
}

#[test]
fn leader_with_a_stalled_engine_transfers_leadership() {
    let mut group = Group::start(3);
    let stalled_id = group.wait_for_leader();
    group.stall_engine(stalled_id);
    group.wait_until("another node leads", |group| {
        group.find_leader().is_some_and(|id| id != stalled_id)
    });
    group.write(b"a");
    group.assert_data(b"a");
}

#[test]
fn proposing_never_blocks_on_a_backlog() {
    let mut group = Group::start(1);
    let leader = group.get_leader_state(1).unwrap();
    // No time passes, so nothing is confirmed.
    let records = vec![0; 33 << 20];
    let backlogs = [(); 3].map(|()| {
        leader.propose(&records);
        leader.is_backlogged()
    });
    assert_eq!(backlogs, [false, true, true]);
    group.kill_node(1);
}
