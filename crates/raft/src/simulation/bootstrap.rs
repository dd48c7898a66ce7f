use latchdb_wal::FakeDisk;

use super::group::{Group, SETTLING_TIME};
use crate::bootstrap::BootstrapError;
use crate::node::NodeState;

#[test]
fn nodes_with_empty_directories_wait_for_a_request() {
    for size in [1, 3] {
        let mut group = Group::prepare(size);
        (1..=size).for_each(|id| group.start_node(id));
        group.assert_no_leader();
        assert_eq!(group.request_bootstrap(size), Ok(true));
        group.wait_for_convergence();
        assert!((1..=size).all(|id| group.request_bootstrap(id) == Ok(false)));
    }
}

#[test]
fn request_needs_every_node_and_is_not_remembered() {
    let mut group = Group::prepare(3);
    (1..=2).for_each(|id| group.start_node(id));
    group.run_for(SETTLING_TIME);
    let result = group.request_bootstrap(1);
    assert!(
        matches!(result, Err(BootstrapError::NodeUnavailable { node_id: 3, .. })),
        "{result:?}"
    );
    group.start_node(3);
    group.assert_no_leader();
}

#[test]
fn concurrent_requests_bootstrap_one_group_from_the_node_with_data() {
    let mut group = Group::prepare(3);
    latchdb_wal::create(group.disk(2).clone(), [b"standalone".to_vec()]).unwrap();
    (1..=3).for_each(|id| group.start_node(id));
    group.run_for(SETTLING_TIME);
    let request = |node| async move { crate::bootstrap::bootstrap_group(&node).await };
    let tasks = [1, 2, 3].map(|id| group.spawn_on(id, request));
    let mut results = tasks.map(|task| group.wait_for_task(task).unwrap());
    results.sort();
    assert_eq!(results, [false, false, true]);
    group.assert_data(b"standalone");
}

#[test]
fn first_node_of_a_grown_group_rejoins_with_an_empty_directory() {
    let mut group = Group::start(1);
    group.write(b"kept");
    (0..2).for_each(|_| _ = group.add_node());
    group.restart_with_disk(1, FakeDisk::new());
    // Its `group` setting lists no other node, and the request precedes any probe.
    assert_eq!(group.request_bootstrap(1), Ok(false));
    group.assert_data(b"kept");
}

#[test]
fn group_stops_when_all_its_original_nodes_are_wiped() {
    let mut group = Group::start(3);
    (0..2).for_each(|_| _ = group.add_node());
    let group_id = group.inspect(1, NodeState::group_id);
    (1..=3).for_each(|id| group.restart_with_disk(id, FakeDisk::new()));
    group.run_for(SETTLING_TIME);
    assert_eq!(group.request_bootstrap(1), Ok(false));
    group.assert_no_leader();
    assert!((1..=5).all(|id| group.inspect(id, NodeState::group_id) == group_id));
}
