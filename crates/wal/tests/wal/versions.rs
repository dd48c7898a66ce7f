//! The version of a data directory, and input from a newer version.

use latchdb_version::NewerVersionError;
use latchdb_wal::{Entry, Error, FakeDisk, Version, check, repair};

use crate::support::*;

#[test]
fn raising_the_version_is_atomic_under_power_loss_at_any_step() {
    let all = generate_payloads(3, 96);
    for operation_count in 0.. {
        let disk = create_closed_directory(&all, 2);
        let log = open(&disk);
        assert_eq!(log.version(), Version::OLDEST);
        disk.halt_after(operation_count);
        let is_raised = log.raise_version(Version::LATEST).is_ok();
        assert_eq!(log.version() == Version::LATEST, is_raised);
        for seed in 0..8 {
            let (log, _, replayed) = try_open(&disk.after_power_loss(seed)).unwrap();
            assert!(replayed == all && (log.version() == Version::LATEST || !is_raised));
        }
        if is_raised {
            return;
        }
    }
}

#[test]
fn clearing_lowers_the_version_only_once_the_data_is_gone() {
    let all = generate_payloads(3, 96);
    for operation_count in 0.. {
        let disk = create_closed_directory(&all, 2);
        let mut log = open(&disk);
        log.raise_version(Version::LATEST).unwrap();
        disk.halt_after(operation_count);
        let is_cleared = log.clear().is_ok();
        for seed in 0..8 {
            let (log, _, replayed) = try_open(&disk.after_power_loss(seed)).unwrap();
            let is_latest = log.version() == Version::LATEST;
            assert!(replayed.is_empty() || replayed == all && is_latest);
            assert!(!(is_cleared && is_latest));
        }
        if is_cleared {
            return;
        }
    }
}

#[test]
fn snapshot_that_began_earlier_does_not_lower_the_version() {
    let (disk, all) = (FakeDisk::new(), generate_payloads(2, 100_000));
    let mut log = open(&disk);
    let snapshot = begin_snapshot(&mut log, &all);
    let has_header =
        |(name, bytes): (&String, &Vec<u8>)| name.starts_with("snapshot-") && !bytes.is_empty();
    wait_until(|| disk.files().iter().any(has_header));
    log.raise_version(Version::LATEST).unwrap();
    log.raise_version(Version::OLDEST).unwrap();
    snapshot.wait().unwrap();
    let (log, _, replayed) = try_open(&disk.after_power_loss(0)).unwrap();
    assert!(log.version() == Version::LATEST && replayed == all);
}

#[test]
fn payload_from_a_newer_version_is_not_corruption_and_is_never_repaired() {
    let all = generate_payloads(4, 96);
    let disk = create_closed_directory(&all, 2);
    let files = disk.files();
    for (payload, (name, offset)) in all.iter().zip(list_frame_locations(&disk)) {
        let reject = |entry: Entry| match entry.payload == payload {
            true => Err(NewerVersionError::new("record code 0xee").into()),
            false => Ok(()),
        };
        let error = check(disk.clone(), reject).error.unwrap();
        let expected = format!(
            "{name} (format version 1) at offset {offset}: record code 0xee comes from a newer \
             version of latchdb; this build supports up to version {}",
            Version::LATEST
        );
        assert!(error.to_string().ends_with(&expected) && !error.is_repairable(), "{error}");
        assert!(matches!(repair(disk.clone(), reject), Err(Error::NewerVersion { .. })));
        assert!(disk.files() == files, "the repair modified the directory");
    }
}
