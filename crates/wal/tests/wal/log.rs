//! Appending, releasing and syncing.

use std::sync::mpsc;
use std::time::Duration;

use latchdb_wal::{Error, FakeDisk, Log, Options, OsDisk, Position, SyncPolicy, check, repair};

use crate::support::*;

#[test]
fn batches_of_any_size_round_trip_through_the_real_disk() {
    let parent = tempfile::tempdir().unwrap();
    let disk = OsDisk::new(parent.path().join("new/directory"));
    let sizes = [0, 1, 31, 32, 33, 4096, 200_000, 3_000_000, 7];
    let all: Payloads = sizes.iter().map(|&bytes| generate_payload(1, bytes)).collect();
    let (mut log, recovery, _) = open_with(&disk, Options::default()).unwrap();
    assert!(recovery.created);
    commit(&mut log, &all[..4]);
    begin_snapshot(&mut log, &all[..4]).wait().unwrap();
    all[4..].iter().for_each(|batch| _ = log.append(batch));
    let end = log.appended_position();
    log.close().unwrap();

    let (log, recovery, replayed) = open_with(&disk, strict_options()).unwrap();
    assert!(replayed == all && !recovery.created);
    assert_eq!((recovery.chunk_count, recovery.batch_count, recovery.position), (4, 5, end));
    assert_eq!((log.released_position().unwrap(), log.durable_position()), (end, end));
}

#[test]
fn locked_directory_rejects_open_and_repair_but_allows_check() {
    let directory = tempfile::tempdir().unwrap();
    let disk = OsDisk::new(directory.path());
    let first = open_with(&disk, strict_options()).unwrap().0;
    assert!(matches!(open_with(&disk, strict_options()), Err(Error::Locked { .. })));
    assert!(matches!(repair(disk.clone(), |_| Ok(())), Err(Error::Locked { .. })));
    assert!(check(disk.clone(), |_| Ok(())).error.is_none());
    drop(first);
    assert!(open_with(&disk, strict_options()).is_ok());
}

#[test]
fn the_caller_is_woken_for_each_release_under_every_policy() {
    for policy in POLICIES {
        let (waker, woken) = mpsc::channel();
        let wake = move || _ = waker.send(());
        let (log, _) =
            Log::open(FakeDisk::new(), small_segment_options(policy), wake, |_| Ok(())).unwrap();
        for batch in generate_payloads(50, 300) {
            let position = log.append(&batch);
            while log.released_position().unwrap() < position {
                woken.recv_timeout(Duration::from_secs(60)).unwrap();
            }
            assert!(
                policy != SyncPolicy::Always
                    || log.sync().is_ok_and(|()| log.durable_position() == position)
            );
        }
    }
}

#[test]
fn a_released_batch_becomes_durable_by_time_request_or_change_of_policy() {
    let triggers: [fn(&mut Log); 3] = [
        |log| log.set_policy(SyncPolicy::EverySecond),
        |log| log.set_policy(SyncPolicy::Always),
        |log| log.request_sync(),
    ];
    for trigger in triggers {
        let disk = FakeDisk::new();
        let (mut log, ..) = open_with(&disk, small_segment_options(SyncPolicy::Never)).unwrap();
        let position = log.append(b"batch");
        wait_until(|| log.released_position().unwrap() == position);
        assert_eq!(log.durable_position(), Position(0));
        trigger(&mut log);
        wait_until(|| log.durable_position() == position);
        (0..10)
            .for_each(|seed| assert_eq!(read_payloads(&disk.after_power_loss(seed)), [b"batch"]));
    }
}

#[test]
fn failed_sync_is_fatal() {
    for policy in POLICIES {
        let disk = FakeDisk::new();
        let (mut log, ..) = open_with(&disk, small_segment_options(policy)).unwrap();
        commit(&mut log, &generate_payloads(1, 96));
        let durable = log.durable_position();
        disk.fail_syncs(true);
        log.append(b"during the failure");
        assert!(log.sync().unwrap_err().to_string().starts_with("cannot sync fake/0"));
        disk.fail_syncs(false);
        log.append(b"after the failure");
        assert!(log.sync().is_err() && log.released_position().is_err());
        assert!(log.begin_snapshot().wait().is_err());
        assert_eq!(log.durable_position(), durable);
        assert!(log.close().is_err());
    }
}

#[test]
fn a_restart_after_a_failed_sync_does_not_trust_the_page_cache() {
    let disk = FakeDisk::new();
    let log = open(&disk);
    disk.fail_syncs(true);
    let all = generate_payloads(1, 900);
    log.append(&all[0]);
    assert!(log.close().is_err());
    assert_usable(&disk.after_kill(), &all, "after the restart");
}

#[test]
fn append_waits_for_the_writer_once_the_queue_is_full() {
    let options = Options { max_queued_bytes: 1000, ..small_segment_options(SyncPolicy::Always) };
    let disk = FakeDisk::new();
    let (log, ..) = open_with(&disk, options).unwrap();
    let all = generate_payloads(50, 2000);
    let mut positions = Vec::new();
    for batch in &all {
        positions.push(log.append(batch));
        // One batch is queued and one is being written.
        assert!(
            positions
                .iter()
                .rev()
                .nth(2)
                .is_none_or(|&position| log.durable_position() >= position)
        );
    }
    log.close().unwrap();
    assert!(read_payloads(&disk) == all);
}

#[test]
fn new_directory_is_small_and_has_preallocated_space() {
    let disk = FakeDisk::new();
    let (log, ..) = open_with(&disk, Options::default()).unwrap();
    assert!(log.available_bytes() > 1_000_000);
    log.close().unwrap();
    assert!(disk.used_bytes() < 1_100_000);
}
