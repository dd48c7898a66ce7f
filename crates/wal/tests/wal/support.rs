//! Test helpers. The database is modelled as a list of payloads, with one snapshot chunk for each.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use latchdb_wal::{Disk, Error, FakeDisk, Log, Options, Recovery, Snapshot, SyncPolicy, check};

pub type Payloads = Vec<Vec<u8>>;

pub const HEADER_BYTES: usize = 32;
pub const PAGE_BYTES: usize = 4096;
pub const SNAPSHOT: &str = "snapshot.latchdb";
pub const POLICIES: [SyncPolicy; 3] =
    [SyncPolicy::Always, SyncPolicy::EverySecond, SyncPolicy::Never];

/// Segments with a single page of frames, so that a little data spans many segments.
pub fn small_segment_options(sync: SyncPolicy) -> Options {
    Options { sync, min_segment_bytes: 8192, max_segment_bytes: 8192, ..Options::default() }
}

pub fn strict_options() -> Options {
    Options { allow_torn_tail: false, ..small_segment_options(SyncPolicy::Always) }
}

pub fn open_with(
    disk: &(impl Disk + Clone),
    options: Options,
) -> Result<(Log, Recovery, Payloads), Error> {
    let mut replayed = Payloads::new();
    let replay = |payload: &[u8]| {
        replayed.push(payload.to_vec());
        Ok(())
    };
    let (log, recovery) = Log::open(disk.clone(), options, || {}, replay)?;
    Ok((log, recovery, replayed))
}

pub fn try_open(disk: &FakeDisk) -> Result<(Log, Recovery, Payloads), Error> {
    open_with(disk, small_segment_options(SyncPolicy::Always))
}

pub fn open(disk: &FakeDisk) -> Log {
    try_open(disk).unwrap().0
}

/// Returns the payloads in a directory, which must not have a torn tail.
pub fn read_payloads(disk: &(impl Disk + Clone)) -> Payloads {
    open_with(disk, strict_options()).unwrap().2
}

/// Distinct for each seed, and without zeros, so that zeroing any byte changes it.
pub fn generate_payload(seed: u64, bytes: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..bytes).map(|_| rng.u8(1..)).collect()
}

pub fn generate_payloads(count: u64, bytes: usize) -> Payloads {
    (0..count).map(|seed| generate_payload(seed, bytes)).collect()
}

/// Appends and syncs the batches one by one.
pub fn commit(log: &mut Log, batches: &[Vec<u8>]) {
    for batch in batches {
        assert!(log.reserve(batch.len()));
        log.append(batch);
        log.sync().unwrap();
    }
}

pub fn begin_snapshot(log: &mut Log, chunks: &[Vec<u8>]) -> Snapshot {
    let mut snapshot = log.begin_snapshot();
    chunks.iter().for_each(|chunk| snapshot.write(chunk.clone()));
    snapshot
}

/// Creates a cleanly closed directory with the first `snapshotted` payloads in its snapshot.
pub fn create_closed_directory(all: &[Vec<u8>], snapshotted: usize) -> FakeDisk {
    let disk = FakeDisk::new();
    let mut log = open(&disk);
    commit(&mut log, &all[..snapshotted]);
    begin_snapshot(&mut log, &all[..snapshotted]).wait().unwrap();
    commit(&mut log, &all[snapshotted..]);
    log.close().unwrap();
    disk
}

/// Creates a directory whose process was killed before it marked the last batch durable.
pub fn create_killed_directory(all: &[Vec<u8>]) -> FakeDisk {
    let (last, earlier) = all.split_last().unwrap();
    let disk = create_closed_directory(earlier, 0);
    let (log, ..) = open_with(&disk, small_segment_options(SyncPolicy::Never)).unwrap();
    let position = log.append(last);
    wait_until(|| log.released_position().unwrap() >= position);
    disk.after_kill()
}

/// The file and offset of each chunk and batch.
pub fn list_frame_locations(disk: &FakeDisk) -> Vec<(String, usize)> {
    let mut locations = Vec::new();
    check(disk.clone(), |entry| {
        locations.push((get_file_name(entry.file), entry.offset as usize));
        Ok(())
    });
    locations
}

pub fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

pub fn list_segments(disk: &FakeDisk) -> Vec<String> {
    disk.list().unwrap().into_iter().filter(|name| name.ends_with(".log")).collect()
}

pub fn has_temp_files(disk: &FakeDisk) -> bool {
    disk.list().unwrap().iter().any(|name| name.ends_with("draft"))
}

pub fn flip_bit(disk: &FakeDisk, name: &str, offset: usize) {
    disk.edit_file(name, |bytes| bytes[offset] ^= 1 << (offset % 8));
}

/// Asserts that the directory contains `expected`, and that a further batch is durable.
pub fn assert_usable(disk: &FakeDisk, expected: &[Vec<u8>], context: &str) {
    let (mut log, _, mut replayed) =
        try_open(disk).unwrap_or_else(|error| panic!("{context}: {error}"));
    assert!(replayed == expected, "{context}: {} of {} payloads", replayed.len(), expected.len());
    replayed.push(b"a new batch".to_vec());
    commit(&mut log, &replayed[expected.len()..]);
    log.close().unwrap();
    assert!(read_payloads(&disk.after_power_loss(0)) == replayed, "{context}: lost the new batch");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    const TIMEOUT: Duration = Duration::from_secs(60);
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out after {TIMEOUT:?} waiting for the condition");
        thread::sleep(Duration::from_micros(200));
    }
}
