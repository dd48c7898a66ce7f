//! The results of opening, checking and repairing a data directory after each kind of corruption.

use latchdb_wal::{Disk, EntryKind, Error, FakeDisk, Log, OsDisk, ReplayError, check, repair};

use crate::support::*;

enum Expected {
    Valid,
    /// Opens with this many payloads if `allow_torn_tail` is set.
    Torn(usize),
    /// Opening fails with this text, and a repair retains this many payloads.
    Repairable(&'static str, usize),
    /// Both opening and repairing fail with this text.
    Unrepairable(&'static str),
}
use Expected::*;

type Fault = fn(&FakeDisk, &[String]);

/// Frames take 1056 bytes and segments hold 4096. Of 14 payloads, 2 are in the snapshot. The first
/// three segments contain the ends of payloads up to the 3rd, 7th and 11th, and the fourth the
/// rest.
const CASES: &[(&str, Fault, Expected)] = &[
    ("untouched", |_, _| {}, Valid),
    (
        "flip before the checkpoint",
        |disk, segments| flip_bit(disk, &segments[0], PAGE_BYTES + 100),
        Valid,
    ),
    (
        "flip after the end mark",
        |disk, segments| flip_bit(disk, &segments[3], 2 * PAGE_BYTES - 1),
        Valid,
    ),
    (
        "unused segments missing",
        |disk, segments| segments[4..].iter().for_each(|segments| disk.remove(segments).unwrap()),
        Valid,
    ),
    ("unrelated file", |disk, _| drop(disk.create("notes.log").unwrap()), Valid),
    (
        "flip in the end mark",
        |disk, segments| flip_bit(disk, &segments[3], PAGE_BYTES + 2500),
        Torn(14),
    ),
    (
        "last segment truncated in a frame",
        |disk, segments| disk.edit_file(&segments[3], |bytes| bytes.truncate(PAGE_BYTES + 2000)),
        Repairable("6096: the segment is shorter", 13),
    ),
    (
        "last segment truncated after the end",
        |disk, segments| disk.edit_file(&segments[3], |bytes| bytes.truncate(8000)),
        Repairable("8000: the segment is shorter", 14),
    ),
    (
        "last segment truncated in its header",
        |disk, segments| disk.edit_file(&segments[3], |bytes| bytes.truncate(9)),
        Repairable("shorter", 11),
    ),
    (
        "last segment emptied",
        |disk, segments| disk.edit_file(&segments[3], Vec::clear),
        Repairable("shorter", 11),
    ),
    (
        "flip in a batch",
        |disk, segments| flip_bit(disk, &segments[1], PAGE_BYTES + 500),
        Repairable("4224: a batch fails", 4),
    ),
    (
        "flip in a header",
        |disk, segments| flip_bit(disk, &segments[1], PAGE_BYTES + 130),
        Repairable("4224: a frame's head", 4),
    ),
    (
        "flip in the last batch",
        |disk, segments| flip_bit(disk, &segments[3], PAGE_BYTES + 2000),
        Repairable("offset 5536", 13),
    ),
    (
        "middle segment emptied",
        |disk, segments| disk.edit_file(&segments[1], Vec::clear),
        Repairable("corrupt", 3),
    ),
    (
        "flip in a segment header",
        |disk, segments| flip_bit(disk, &segments[2], 15),
        Repairable("offset 0", 7),
    ),
    (
        "first segment missing",
        |disk, segments| disk.remove(&segments[0]).unwrap(),
        Repairable("position 2112", 2),
    ),
    (
        "middle segment missing",
        |disk, segments| disk.remove(&segments[1]).unwrap(),
        Repairable("4096-*.log", 3),
    ),
    (
        "last segment missing",
        |disk, segments| disk.remove(&segments[3]).unwrap(),
        Repairable("12288-*.log", 11),
    ),
    (
        "all segments missing",
        |disk, segments| segments.iter().for_each(|segments| disk.remove(segments).unwrap()),
        Repairable("is missing", 2),
    ),
    (
        "segment misnamed",
        |disk, segments| disk.rename(&segments[2], &segments[1]).unwrap(),
        Repairable("renamed", 3),
    ),
    (
        "segment of another directory",
        copy_segment_from_other_directory,
        Repairable("another data directory", 3),
    ),
    (
        "segment of a later format",
        |disk, segments| disk.edit_file(&segments[1], |bytes| bytes[8] = 9),
        Unrepairable("format version 9"),
    ),
    (
        "snapshot of a later format",
        |disk, _| disk.edit_file(SNAPSHOT, |bytes| bytes[8] = 7),
        Unrepairable("format version 7"),
    ),
    (
        "snapshot missing",
        |disk, _| disk.remove(SNAPSHOT).unwrap(),
        Unrepairable("snapshot.latchdb is missing"),
    ),
    (
        "flip in the snapshot",
        |disk, _| flip_bit(disk, SNAPSHOT, 1200),
        Unrepairable("corrupt at offset 1088"),
    ),
    (
        "snapshot truncated between chunks",
        |disk, _| disk.edit_file(SNAPSHOT, |bytes| bytes.truncate(1088)),
        Unrepairable("ends before"),
    ),
    (
        "snapshot extended",
        |disk, _| disk.edit_file(SNAPSHOT, |bytes| bytes.push(0)),
        Unrepairable("trailing bytes"),
    ),
];

fn copy_segment_from_other_directory(disk: &FakeDisk, segments: &[String]) {
    let other = create_closed_directory(&generate_payloads(14, 1000), 2).files();
    disk.edit_file(&segments[1], |bytes| bytes.clone_from(&other[&segments[1]]));
}

#[test]
fn each_fault_has_the_expected_result() {
    let all = generate_payloads(14, 1000);
    let original = create_closed_directory(&all, 2);
    for (name, fault, expected) in CASES {
        let disk = original.after_kill();
        fault(&disk, &list_segments(&disk));
        let before = disk.files();
        let error = check(disk.clone(), |_| Ok(())).error;
        let open_error =
            open_with(&disk.after_kill(), strict_options()).err().map(|error| error.to_string());
        assert_eq!(error.as_ref().map(Error::to_string), open_error, "{name}");
        if let Repairable(text, _) | Unrepairable(text) = expected {
            let error = try_open(&disk).err().expect(name);
            assert!(error.to_string().contains(text), "{name}: {error}");
            assert_eq!(error.is_repairable(), matches!(expected, Repairable(..)), "{name}");
        }
        assert!(disk.files() == before, "{name}: a check or a failed open modified the directory");

        if let Torn(retained_count) = expected {
            assert!(matches!(error, Some(Error::TornTail(_))), "{name}: {error:?}");
            assert_usable(&disk.after_kill(), &all[..*retained_count], name);
        }
        let repaired = repair(disk.clone(), |_| Ok(()));
        match expected {
            Valid => {
                assert!(error.is_none() && repaired.unwrap().is_none(), "{name}");
                assert_usable(&disk, &all, name);
            }
            Torn(retained_count) | Repairable(_, retained_count) => {
                assert_eq!(
                    repaired.unwrap().expect(name).retained.batch_count as usize + 2,
                    *retained_count,
                    "{name}"
                );
                assert!(check(disk.clone(), |_| Ok(())).error.is_none(), "{name}");
                assert_usable(&disk, &all[..*retained_count], name);
            }
            Unrepairable(_) => assert!(repaired.is_err() && disk.files() == before, "{name}"),
        }
    }
}

#[test]
fn write_torn_at_any_byte_of_the_last_frame_is_dropped_and_the_next_write_is_kept() {
    let all = generate_payloads(3, 96);
    for original in [create_closed_directory(&all, 0), create_killed_directory(&all)] {
        let (name, start) = list_frame_locations(&original).pop().unwrap();
        for byte_offset in start..start + HEADER_BYTES + 96 {
            let disk = original.after_kill();
            disk.edit_file(&name, |bytes| bytes[byte_offset..].fill(0));
            let Err(Error::TornTail(tail)) = open_with(&disk, strict_options()) else {
                panic!("at {byte_offset}")
            };
            assert_eq!((get_file_name(&tail.file), tail.offset as usize), (name.clone(), start));
            assert_eq!(try_open(&disk.after_kill()).unwrap().1.torn_tail, Some(tail));
            assert_usable(&disk, &all[..2], &format!("torn at {byte_offset}"));
        }
    }
}

#[test]
fn segment_that_is_short_by_any_amount_is_corrupt_until_repaired() {
    let all = generate_payloads(3, 96);
    for original in [create_closed_directory(&all, 0), create_killed_directory(&all)] {
        let name = &list_segments(&original)[0];
        for size in (0..2 * PAGE_BYTES).step_by(HEADER_BYTES) {
            let disk = original.after_kill();
            disk.edit_file(name, |bytes| bytes.truncate(size));
            let error = try_open(&disk).err().unwrap_or_else(|| panic!("opened with size {size}"));
            assert!(matches!(error, Error::CorruptLog { .. }), "size {size}: {error}");
            repair(disk.clone(), |_| Ok(())).unwrap().unwrap();
            let retained_count =
                (size.saturating_sub(PAGE_BYTES) / (HEADER_BYTES + 96)).min(all.len());
            assert_usable(&disk, &all[..retained_count], &format!("size {size}"));
        }
    }
}

#[test]
fn bit_flip_in_any_byte_is_reported_with_its_offset_or_changes_no_data() {
    let all = generate_payloads(9, 480);
    let original = create_closed_directory(&all, 2);
    let frames = list_frame_locations(&original);
    for (name, bytes) in original.files() {
        for byte_offset in 0..bytes.len() {
            flip_bit(&original, &name, byte_offset);
            let mut replayed = Payloads::new();
            let report = check(original.clone(), |entry| {
                replayed.push(entry.payload.to_vec());
                Ok(())
            });
            let frame = frames
                .iter()
                .find(|frame| frame.0 == name && (frame.1..frame.1 + 512).contains(&byte_offset));
            match report.error {
                None | Some(Error::TornTail(_)) => {
                    assert!(frame.is_none() && replayed == all, "{name} at {byte_offset}");
                }
                Some(
                    Error::CorruptLog { file, offset, .. }
                    | Error::CorruptSnapshot { file, offset, .. }
                    | Error::NewerVersion { file, offset, .. },
                ) => {
                    assert!(get_file_name(&file) == name && all.starts_with(&replayed));
                    assert!(frame.is_none_or(|frame| frame.1 == offset as usize));
                }
                Some(other) => panic!("{name} at {byte_offset}: {other}"),
            }
            flip_bit(&original, &name, byte_offset);
        }
    }
}

#[test]
fn invalid_last_frame_is_a_torn_tail_until_the_end_mark_is_updated() {
    let all = generate_payloads(2, 96);
    let disk = create_killed_directory(&all);
    let (name, start) = list_frame_locations(&disk).pop().unwrap();
    let check_corrupt_copy = || {
        let copy = disk.after_kill();
        flip_bit(&copy, &name, start + HEADER_BYTES);
        check(copy, |_| Ok(())).error.unwrap()
    };
    assert!(matches!(check_corrupt_copy(), Error::TornTail(tail) if tail.bytes == 128));
    let _log = open(&disk);
    wait_until(|| matches!(check_corrupt_copy(), Error::CorruptLog { .. }));
}

#[test]
fn an_end_mark_that_later_frames_contradict_is_a_lost_write() {
    let all = generate_payloads(4, 480);
    let disk = create_closed_directory(&all[..1], 0);
    let name = &list_segments(&disk)[0];
    let old = disk.files()[name].clone();
    commit(&mut open(&disk), &all[1..]);
    let sector = PAGE_BYTES + 512..PAGE_BYTES + 1024;
    disk.edit_file(name, |bytes| bytes[sector.clone()].copy_from_slice(&old[sector]));
    assert!(matches!(try_open(&disk), Err(Error::CorruptLog { offset: 4608, .. })));
}

#[test]
fn payload_rejected_by_replay_is_corruption_at_its_offset() {
    let all = generate_payloads(5, 96);
    let disk = create_closed_directory(&all, 2);
    let reject = |rejected_index: usize, payload: &[u8]| {
        if payload == all[rejected_index] {
            Err(ReplayError::from("no such record"))
        } else {
            Ok(())
        }
    };
    for (rejected_index, (name, offset)) in list_frame_locations(&disk).iter().enumerate() {
        let error = Log::open(
            disk.clone(),
            strict_options(),
            || {},
            |payload| reject(rejected_index, payload),
        )
        .err()
        .unwrap();
        let expected = format!("{name} is corrupt at offset {offset}: no such record");
        assert!(error.to_string().contains(&expected), "{error}");
        assert_eq!(error.is_repairable(), rejected_index >= 2);
    }
    let repaired = repair(disk.clone(), |entry| reject(3, entry.payload)).unwrap().unwrap();
    assert_eq!((repaired.dropped_batches, repaired.dropped_bytes), (2, 256));
    assert_usable(&disk, &all[..3], "after the repair");
}

#[test]
fn repair_backs_up_truncated_bytes_and_never_overwrites_a_backup() {
    let disk = create_closed_directory(&[], 0);
    let mut backups = Vec::new();
    for seed in 0..2 {
        commit(&mut open(&disk), &[generate_payload(seed, 96)]);
        let name = &list_segments(&disk)[0];
        flip_bit(&disk, name, PAGE_BYTES + 40);
        let truncated = disk.files()[name][PAGE_BYTES..].to_vec();
        backups.push((
            get_file_name(&repair(disk.clone(), |_| Ok(())).unwrap().unwrap().backup),
            truncated,
        ));
    }
    for (name, truncated) in backups {
        assert!(disk.files()[&name].starts_with(&truncated));
    }
}

#[test]
fn check_visits_each_entry_with_its_position() {
    let disk = create_closed_directory(&generate_payloads(3, 96), 1);
    let mut visited = Vec::new();
    let report = check(disk, |entry| {
        visited.push((entry.kind, entry.offset, entry.position.0));
        Ok(())
    });
    let (chunk, batch) = (EntryKind::Chunk, EntryKind::Batch);
    assert_eq!(visited, [(chunk, 32, 128), (batch, 4224, 256), (batch, 4352, 384)]);
    assert_eq!((report.contents.chunk_count, report.contents.batch_count), (1, 2));
}

#[test]
fn check_and_repair_reject_a_missing_or_empty_directory() {
    let parent = tempfile::tempdir().unwrap();
    let missing = OsDisk::new(parent.path().join("missing"));
    assert!(matches!(
        check(missing.clone(), |_| Ok(())).error,
        Some(Error::MissingDirectory { .. })
    ));
    assert!(matches!(repair(missing, |_| Ok(())), Err(Error::MissingDirectory { .. })));
    let empty = OsDisk::new(parent.path());
    assert!(matches!(check(empty.clone(), |_| Ok(())).error, Some(Error::NoData { .. })));
    assert!(empty.list().unwrap().is_empty());
}
