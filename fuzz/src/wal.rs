//! Checking a corrupt data directory never panics, and a repaired one opens.
//!
//! An input is a list of edits to a valid data directory. An edit may recompute the checksums.

use std::sync::LazyLock;

use latchdb_wal::{Disk, FakeDisk, Log, Options, repair};

use crate::samples;

const HEADER_BYTES: usize = 32;
/// An edit is the file index, the kind of edit, a 2-byte offset and an 8-byte value.
const EDIT_BYTES: usize = 12;

fn build_options() -> Options {
    Options { min_segment_bytes: 8192, max_segment_bytes: 8192, ..Options::default() }
}

static VALID_DIRECTORY: LazyLock<FakeDisk> = LazyLock::new(|| {
    let disk = FakeDisk::new();
    let (log, _) = Log::open(disk.clone(), build_options(), || {}, |_| Ok(())).unwrap();
    let batches = (0..4).flat_map(|seed| samples::build_filled_simulation(seed).host.log);
    for (number, batch) in batches.enumerate() {
        assert!(log.reserve(batch.len()));
        log.append(&batch);
        log.sync().unwrap();
        if number == 10 {
            let mut snapshot = log.begin_snapshot();
            (0..4).for_each(|_| snapshot.write(batch.clone()));
            snapshot.wait().unwrap();
        }
    }
    log.close().unwrap();
    disk
});

pub fn build_seeds() -> Vec<Vec<u8>> {
    let edit = |number: u8| vec![number / 8, number % 8, number, 17, 64, 0, 0, 0, 0, 0, 0, 0];
    (0..48).map(edit).collect()
}

pub fn check(input: &[u8]) {
    let disk = VALID_DIRECTORY.after_kill();
    input.as_chunks().0.iter().take(8).for_each(|edit| apply_edit(&disk, edit));
    let report = latchdb_wal::check(disk.clone(), |_| Ok(()));
    let opened = Log::open(disk.after_kill(), build_options(), || {}, |_| Ok(()));
    assert!(
        opened.is_ok() || report.error.is_some(),
        "the directory passed the check but failed to open"
    );
    if report.error.is_some() && repair(disk.clone(), |_| Ok(())).is_ok() {
        let strict = Options { allow_torn_tail: false, ..build_options() };
        let (_, recovery) =
            Log::open(disk, strict, || {}, |_| Ok(())).expect("a repaired directory opens");
        assert_eq!(recovery.batch_count, report.contents.batch_count);
    }
}

fn apply_edit(disk: &FakeDisk, &[file, kind, low, high, ref value @ ..]: &[u8; EDIT_BYTES]) {
    let names = disk.list().unwrap();
    let Some(name) = names.get(usize::from(file) % names.len().max(1)) else { return };
    if kind % 8 == 0 {
        return disk.remove(name).unwrap();
    }
    disk.edit_file(name, |bytes| {
        let offset = usize::from(u16::from_le_bytes([low, high])) % (bytes.len() + 1);
        match kind % 8 {
            1 => bytes.truncate(offset),
            2 => bytes[offset..].fill(0),
            _ => bytes[offset..].iter_mut().zip(value).for_each(|(byte, new)| *byte = *new),
        }
        if kind % 8 > 3 {
            recompute_checksums(bytes, offset - offset % HEADER_BYTES);
        }
    });
}

/// Recomputes the checksums of the header at `start`, as `docs/durability.md` specifies them.
fn recompute_checksums(file: &mut [u8], start: usize) -> Option<()> {
    let mut header: [u8; HEADER_BYTES] = *file[start..].first_chunk()?;
    let mut salt = &[0; 8][..];
    if start > 0 {
        salt = &file[12..20];
        let length = u64::from_le_bytes(*header[16..].first_chunk()?) as usize;
        if let Some(payload) = file[start + HEADER_BYTES..].get(..length) {
            header[24..28].copy_from_slice(&crc_fast::crc32_iscsi(payload).to_le_bytes());
        }
    }
    let checksum = crc_fast::crc32_iscsi(&[salt, &header[..28]].concat());
    header[28..].copy_from_slice(&checksum.to_le_bytes());
    file[start..][..HEADER_BYTES].copy_from_slice(&header);
    Some(())
}
