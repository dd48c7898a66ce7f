//! Behaviour on a full disk, and after space is freed.

use latchdb_wal::{FakeDisk, Log, Options};

use crate::support::*;

/// Opens a log on a disk of fixed capacity, and commits batches until a reservation fails.
fn fill_disk() -> (FakeDisk, Log, Payloads) {
    let disk = create_closed_directory(&[], 0);
    disk.set_capacity(Some(disk.used_bytes() + 20_000));
    let (mut log, mut all) = (open(&disk), Payloads::new());
    while log.reserve(500) {
        all.push(generate_payload(all.len() as u64, 500));
        commit(&mut log, &all[all.len() - 1..]);
    }
    assert!(
        all.len() > 20
            && log.available_bytes() < 500
            && log.preallocation_error().unwrap().is_disk_full()
    );
    (disk, log, all)
}

#[test]
fn reserve_fails_until_disk_space_is_freed() {
    let (disk, mut log, mut all) = fill_disk();
    let before = disk.operation_count();
    assert!((0..1000).all(|_| !log.reserve(500)));
    assert!(disk.operation_count() - before < 1000, "every failed reservation accessed the disk");

    disk.set_capacity(None);
    wait_until(|| log.available_bytes() >= 500);
    all.push(generate_payload(99, 20_000));
    commit(&mut log, &all[all.len() - 1..]);
    log.close().unwrap();
    assert!(read_payloads(&disk) == all);
}

#[test]
fn batch_of_exactly_available_bytes_fits_and_a_full_directory_opens() {
    let (disk, mut log, mut all) = fill_disk();
    all.push(generate_payload(99, log.available_bytes()));
    commit(&mut log, &all[all.len() - 1..]);
    assert_eq!(log.available_bytes(), 0);
    let killed = disk.after_kill();
    log.close().unwrap();
    assert!(!has_temp_files(&disk));
    for disk in [disk, killed] {
        disk.set_capacity(Some(0));
        assert!(read_payloads(&disk) == all);
    }
}

#[test]
fn batch_larger_than_available_bytes_waits_for_disk_space() {
    let (disk, log, mut all) = fill_disk();
    let released = log.released_position().unwrap();
    all.push(generate_payload(99, 9000));
    let position = log.append(all.last().unwrap());
    let before = disk.operation_count();
    wait_until(|| disk.operation_count() > before + 10);
    assert_eq!(log.released_position().unwrap(), released);
    disk.set_capacity(None);
    wait_until(|| log.released_position().unwrap() == position);
    assert!(read_payloads(&disk.after_power_loss(0)) == all);
}

#[test]
fn close_reports_a_batch_that_did_not_fit() {
    let (disk, log, all) = fill_disk();
    log.append(&generate_payload(99, 9000));
    assert!(log.close().unwrap_err().is_disk_full());
    assert!(read_payloads(&disk) == all);
}

#[test]
fn snapshot_that_does_not_fit_leaves_the_log_intact() {
    let (disk, mut log, all) = fill_disk();
    assert!(begin_snapshot(&mut log, &all).wait().unwrap_err().is_disk_full());
    log.close().unwrap();
    assert!(!has_temp_files(&disk) && read_payloads(&disk) == all);
}

#[test]
fn smaller_segments_use_the_remaining_disk_space() {
    let disk = FakeDisk::new();
    disk.set_capacity(Some(400_000));
    let (log, ..) = open_with(&disk, Options::default()).unwrap();
    wait_until(|| log.reserve(350_000));
    assert!(!log.reserve(400_000));
}
