use super::group::Group;

/// Returns a group whose follower has missed `data`, and the ids of the leader and of that follower.
fn start_group_with_lagging_follower(data: &[u8]) -> (Group, u64, u64) {
    let mut group = Group::start(3);
    let leader_id = group.wait_for_leader();
    let [follower_id, _] = group.get_other_ids(leader_id);
    group.kill_node(follower_id);
    group.write(data);
    group.wait_for_convergence();
    (group, leader_id, follower_id)
}

#[test]
fn entries_and_snapshots_cross_a_link_on_which_one_message_takes_ten_seconds() {
    for is_compacted in [false, true] {
        let data = vec![7; 1 << 20];
        let (mut group, leader_id, follower_id) = start_group_with_lagging_follower(&data);
        if is_compacted {
            group.compact_log(leader_id);
        }
        group.links().bytes_per_second = Some(100_000);
        group.start_node(follower_id);
        group.assert_data(&data);
    }
}

#[test]
fn follower_catches_up_from_entries_that_have_left_the_cache() {
    let data = vec![7; 10 << 20];
    let (mut group, leader_id, follower_id) = start_group_with_lagging_follower(&data);
    let first_cached =
        group.inspect(leader_id, |node| node.log_store.state().index.first_cached_index());
    group.start_node(follower_id);
    assert!(
        group.inspect(follower_id, |node| node.log_store.state().index.last.unwrap().index + 1
            < first_cached)
    );
    group.assert_data(&data);
}

#[test]
fn follower_survives_a_full_disk_while_it_installs_a_snapshot() {
    let data = vec![7; 4 << 20];
    let (mut group, leader_id, follower_id) = start_group_with_lagging_follower(&data);
    group.compact_log(leader_id);
    let disk = group.disk(follower_id).clone();
    // The fake disk does not count the received file, which is unlinked, but only the installed copy.
    disk.set_capacity(Some(disk.used_bytes() + (2 << 20)));
    group.start_node(follower_id);
    let member = group.get_member(follower_id);
    let mut instances = group.inspect(follower_id, |node| node.raft.subscribe());
    for _ in 0..3 {
        group.wait_until("Raft has restarted", |_| instances.has_changed().unwrap());
        instances.mark_unchanged();
    }
    disk.set_capacity(None);
    group.assert_data(&data);
    assert_eq!(group.get_member(follower_id), member);
}
