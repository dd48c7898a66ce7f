//! Crash recovery: brings a data directory to a state in which appending is safe.

use latchdb_version::Version;

use crate::creation::initialize;
use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::format::{FrameHeader, HEADER_BYTES};
use crate::scan::{self, Scan};
use crate::types::Visitor;
use crate::{Options, Recovery};

/// Replays a locked directory, and creates the database if there is none. On return, everything
/// replayed is durable and is followed only by an end mark.
pub fn recover(
    directory: &DataDirectory,
    options: &Options,
    visit: &mut Visitor,
) -> Result<(Scan, Recovery)> {
    let mut recovery =
        Recovery { created: scan::is_uninitialized(directory)?, ..Recovery::default() };
    if recovery.created {
        initialize(directory, options, Version::OLDEST, [])?;
    }
    let mut scan = scan::scan(directory, &mut recovery, visit)?;
    if let Some(corruption) = scan.corruption.take() {
        return Err(corruption);
    }
    if let Some(tail) = recovery.torn_tail.as_ref().filter(|_| !options.allow_torn_tail) {
        return Err(Error::TornTail(tail.clone()));
    }
    directory.discard_temp_files()?;
    truncate_log(directory, &scan, recovery.position.0)?;
    Ok((scan, recovery))
}

/// Makes the log durable up to `end` and truncates it there. After an interruption, the valid
/// frames still stop at `end`.
pub fn truncate_log(directory: &DataDirectory, scan: &Scan, end: u64) -> Result {
    for segment in &scan.chain {
        let open = segment.restore(directory, scan.salt)?;
        // Frames not known to be durable may exist only in the page cache. After a failed sync the
        // kernel marks those pages clean, so they must be rewritten before they are synced.
        if scan.durable < end {
            open.rewrite(scan.durable..end + HEADER_BYTES)?;
        }
        // A stale header would become valid again if new frames ended exactly at its position.
        if let Some(stale) = segment.intersect_range(end + HEADER_BYTES..scan.tail.headers_end) {
            open.file.write_zeros(segment.offset_of(stale.start), segment.offset_of(stale.end))?;
        }
        open.file.sync()?;
    }
    directory.sync()?;
    if let Some(last) = scan.chain.iter().find(|segment| !scan.has_clean_end && end < segment.end) {
        let last = last.open(directory)?;
        last.write_part(end, &FrameHeader::end_mark(end, end).encode(scan.salt))?;
        last.file.sync()?;
    }
    Ok(())
}
