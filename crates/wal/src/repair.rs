//! Checks and repairs a data directory without opening its log.

use std::path::PathBuf;

use crate::directory::DataDirectory;
use crate::disk::PAGE_BYTES;
use crate::error::{Error, Result};
use crate::recovery::truncate_log;
use crate::scan::{Scan, scan};
use crate::segment::Segment;
use crate::{Disk, Entry, Options, Recovery, ReplayError};

const COPY_BYTES: usize = 256 << 10;

/// The result of [`check`].
#[derive(Clone, Debug)]
pub struct CheckReport {
    /// The valid contents that precede `error`.
    pub contents: Recovery,
    /// The first error, which may be only a torn tail. See [`Error::is_repairable`].
    pub error: Option<Error>,
}

/// The result of [`repair`].
#[derive(Clone, Debug)]
pub struct RepairReport {
    pub error: Error,
    pub retained: Recovery,
    /// The number of truncated batches whose headers were still readable.
    pub dropped_batches: u64,
    pub dropped_bytes: u64,
    /// The file that contains all truncated bytes.
    pub backup: PathBuf,
}

/// Validates a data directory without modifying it. An error from `visit` is reported as
/// corruption.
///
/// A running server's writes can look like corruption to a concurrent reader, so any error in a
/// locked directory is reported as [`Error::Locked`].
pub fn check(
    disk: impl Disk,
    mut visit: impl FnMut(Entry) -> std::result::Result<(), ReplayError>,
) -> CheckReport {
    let directory = DataDirectory::new(disk);
    let mut contents = Recovery::default();
    let error = match scan(&directory, &mut contents, &mut visit) {
        Ok(scan) => find_first_error(&scan, &contents),
        Err(error) => Some(error),
    };
    let error = error.map(|error| match directory.lock() {
        Err(locked @ Error::Locked { .. }) => locked,
        _ => error,
    });
    CheckReport { contents, error }
}

/// Truncates the log after the last valid batch before the first error. Returns `None` if there is
/// no error. An error that truncation cannot repair is returned, and nothing is modified.
///
/// After an interruption, the directory either opens as repaired or can be repaired again.
pub fn repair(
    disk: impl Disk,
    mut visit: impl FnMut(Entry) -> std::result::Result<(), ReplayError>,
) -> Result<Option<RepairReport>> {
    let directory = DataDirectory::new(disk);
    let _lock = directory.lock()?;
    let mut retained = Recovery::default();
    let mut scan = scan(&directory, &mut retained, &mut visit)?;
    let Some(error) = find_first_error(&scan, &retained) else { return Ok(None) };
    let end = retained.position.0;
    let backup = write_backup(&directory, &scan, end)?;

    for segment in &scan.orphaned {
        directory.remove(&segment.name())?;
    }
    directory.sync()?;
    if scan.chain.last().is_none_or(|last| last.end <= end) {
        let file_bytes = Options::default().min_segment_bytes;
        scan.chain.push(
            Segment::create(&directory, scan.salt, end - end % PAGE_BYTES, file_bytes)?.segment,
        );
    }
    truncate_log(&directory, &scan, end)?;
    let (dropped_batches, dropped_bytes) = match &retained.torn_tail {
        Some(torn) => (scan.tail.batch_count, torn.bytes),
        None => (scan.tail.batch_count, scan.tail.frames_end - end),
    };
    Ok(Some(RepairReport { error, retained, dropped_batches, dropped_bytes, backup }))
}

fn find_first_error(scan: &Scan, contents: &Recovery) -> Option<Error> {
    scan.corruption.clone().or_else(|| contents.torn_tail.clone().map(Error::TornTail))
}

/// Copies the segment that contains `end` from there on, and all later segments, to a new file.
fn write_backup(directory: &DataDirectory, scan: &Scan, end: u64) -> Result<PathBuf> {
    let mut temp_file = directory.create_temp_file("backup")?;
    let mut buffer = vec![0; COPY_BYTES];
    let chain = scan.chain.iter().filter(|segment| end < segment.end);
    let chain = chain.map(|s| (s, if s.start <= end { s.offset_of(end) } else { 0 }));
    for (segment, from) in chain.chain(scan.orphaned.iter().map(|segment| (segment, 0))) {
        let file = directory.open_read_only(&segment.name())?;
        let size = file.size()?;
        for offset in (from..size).step_by(COPY_BYTES) {
            let chunk = &mut buffer[..(size - offset).min(COPY_BYTES as u64) as usize];
            file.read_at(offset, chunk)?;
            temp_file.append(chunk)?;
        }
    }
    let existing_names = directory.list()?;
    let mut names = (1u64..).map(|attempt| format!("cut-{end}-{attempt}.backup"));
    let name = names
        .find(|name| !existing_names.contains(name))
        .expect("a directory has finitely many files");
    temp_file.publish(&name)?;
    directory.sync()?;
    Ok(directory.path_of(&name))
}
