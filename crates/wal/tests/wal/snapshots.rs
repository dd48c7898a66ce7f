//! Snapshots and log compaction.

use latchdb_wal::{Error, FakeDisk, Sizes};

use crate::support::*;

#[test]
fn snapshot_replaces_the_log_up_to_its_checkpoint() {
    let all = generate_payloads(5, 96);
    let disk = FakeDisk::new();
    let mut log = open(&disk);
    commit(&mut log, &all[..3]);
    let mut snapshot = begin_snapshot(&mut log, &[b"three batches".to_vec()]);
    commit(&mut log, &all[3..]);
    assert!(snapshot.poll().is_none() && log.sizes().log_bytes == 640);
    snapshot.finish();
    wait_until(|| snapshot.poll().is_some());
    let sizes = Sizes { log_bytes: 256, snapshot_bytes: 128 };
    assert_eq!(log.sizes(), sizes);
    drop(log);
    let (log, _, replayed) = try_open(&disk).unwrap();
    assert_eq!(replayed, [b"three batches", &all[3][..], &all[4]]);
    assert_eq!(log.sizes(), sizes);
}

#[test]
fn later_snapshot_at_the_same_checkpoint_wins_in_either_completion_order() {
    for later_first in [false, true] {
        let disk = FakeDisk::new();
        let mut log = open(&disk);
        let mut both = ["earlier", "later"].map(|text| begin_snapshot(&mut log, &[text.into()]));
        if later_first {
            both.reverse();
        }
        both.into_iter().for_each(|snapshot| snapshot.wait().unwrap());
        assert_eq!(read_payloads(&disk.after_power_loss(1)), [b"later"]);
    }
}

#[test]
fn dropping_a_snapshot_or_closing_the_log_abandons_it() {
    let all = generate_payloads(2, 96);
    let disk = create_closed_directory(&all, 1);
    let mut log = open(&disk);
    drop(begin_snapshot(&mut log, &generate_payloads(3, 100_000)));
    let unfinished = begin_snapshot(&mut log, &generate_payloads(3, 100_000));
    log.close().unwrap();
    assert!(matches!(unfinished.wait(), Err(Error::SnapshotAbandoned)));
    assert!(!has_temp_files(&disk) && read_payloads(&disk) == all);
}

#[test]
fn backlog_clears_and_large_chunks_round_trip() {
    let disk = FakeDisk::new();
    let mut log = open(&disk);
    let chunks = [vec![1; 10], vec![2; 9 << 20], vec![], vec![3; 70_001]];
    let snapshot = begin_snapshot(&mut log, &chunks);
    wait_until(|| !snapshot.is_backlogged());
    assert!(disk.used_bytes() > 9 << 20);
    snapshot.wait().unwrap();
    drop(log);
    assert!(read_payloads(&disk) == chunks);
}

#[test]
fn obsolete_segments_are_recycled_up_to_a_size_limit() {
    let disk = FakeDisk::new();
    let mut log = open(&disk);
    commit(&mut log, &generate_payloads(100, 1000));
    assert!(list_segments(&disk).len() > 25);
    log.begin_snapshot().wait().unwrap();
    assert!(list_segments(&disk).len() <= 11);

    // With no disk space for a new file, only recycled segments can provide capacity.
    disk.set_capacity(Some(0));
    let later = generate_payloads(25, 999);
    commit(&mut log, &later);
    assert!(read_payloads(&disk.after_kill()) == later);
}
