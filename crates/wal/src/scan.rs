//! Reads and validates an entire data directory without modifying it.

use std::ops::Range;
use std::path::PathBuf;

use latchdb_version::Version;

use crate::directory::DataDirectory;
use crate::disk::PAGE_BYTES;
use crate::error::{Corruption, Error, Result};
use crate::format::{FileHeader, FrameHeader, HEADER_BYTES, Salt};
use crate::segment::Segment;
use crate::segment_reader::SegmentReader;
use crate::snapshot_file::{FIRST_SNAPSHOT, SNAPSHOT, SnapshotFile};
use crate::types::{Entry, EntryKind, Position, Recovery, ReplayError, TornTail, Visitor};

/// Why reading frames stopped.
enum StopReason {
    EndMark,
    InvalidFrame(Corruption),
    Rejected(ReplayError),
    OutOfSegments,
}

/// Describes the frame headers found after the last valid frame.
#[derive(Default)]
pub(crate) struct Tail {
    /// The end of the last header found.
    pub headers_end: u64,
    /// The end of the last frame that those headers describe.
    pub frames_end: u64,
    pub batch_count: u64,
    /// The highest durable position recorded in those headers.
    pub durable: u64,
}

pub(crate) struct Scan {
    pub version: Version,
    pub salt: Salt,
    pub checkpoint: u64,
    /// The highest durable position recorded in the snapshot or in a valid frame.
    pub durable: u64,
    /// Segments that the snapshot has replaced.
    pub obsolete: Vec<Segment>,
    /// The valid, contiguous segments from the checkpoint on.
    pub chain: Vec<Segment>,
    /// Segments from the first gap or invalid header on.
    pub orphaned: Vec<Segment>,
    pub tail: Tail,
    /// The log ends in an end mark with no header after it.
    pub has_clean_end: bool,
    /// Corruption that truncating the log can repair.
    pub corruption: Option<Error>,
}

/// Whether the directory has no database, or only one whose creation was interrupted.
pub(crate) fn is_uninitialized(directory: &DataDirectory) -> Result<bool> {
    let names = directory.list()?;
    let contains = |expected| names.iter().any(|name| name == expected);
    if contains(SNAPSHOT) {
        Ok(false)
    } else if contains(FIRST_SNAPSHOT) || Segment::list(directory)?.is_empty() {
        Ok(true)
    } else {
        Err(Error::MissingSnapshot { file: directory.path_of(SNAPSHOT) })
    }
}

/// Visits the snapshot's chunks and the valid batches after it, and counts them in `loaded`.
/// Fails only with errors that truncating the log cannot repair.
pub(crate) fn scan(
    directory: &DataDirectory,
    loaded: &mut Recovery,
    visit: &mut Visitor,
) -> Result<Scan> {
    if is_uninitialized(directory)? {
        return Err(Error::NoData { directory: directory.path().to_owned() });
    }
    let snapshot = SnapshotFile::open_in(directory, SNAPSHOT)?.load(loaded, visit)?;
    let FileHeader { version, salt, position: checkpoint } = snapshot;
    let (obsolete, mut chain): (Vec<_>, Vec<_>) =
        Segment::list(directory)?.into_iter().partition(|segment| segment.end <= checkpoint);
    let validation = SegmentValidation::run(directory, &chain, salt, checkpoint)?;
    let orphaned = chain.split_off(validation.valid_count);

    let mut reader = SegmentReader::new(directory, &chain);
    loaded.position = Position(checkpoint);
    let mut durable = checkpoint;
    let stop_reason = read_batches(&mut reader, version, salt, loaded, &mut durable, visit)?;
    let end = loaded.position.0;
    let mut tail = Tail { frames_end: end, ..Tail::default() };
    tail.find_headers(&mut reader, salt, end)?;
    for segment in &orphaned {
        tail.find_headers(
            &mut SegmentReader::new(directory, &[*segment]),
            salt,
            segment.start.max(end),
        )?;
    }

    let corrupt_log = |reason: Corruption| {
        let (file, offset) = reader.locate(end);
        Some(Error::CorruptLog { file, offset, reason })
    };
    let has_end_mark = matches!(stop_reason, StopReason::EndMark);
    let corruption = match stop_reason {
        StopReason::Rejected(cause) => {
            let (file, offset) = reader.locate(end);
            if let Some(error) = Error::from_newer_payload(&cause, &file, offset, version) {
                return Err(error);
            }
            corrupt_log(Corruption::Rejected(cause.into()))
        }
        StopReason::InvalidFrame(reason) if tail.durable > end => corrupt_log(reason),
        StopReason::EndMark if tail.durable > end => corrupt_log(Corruption::LostWrite),
        StopReason::OutOfSegments => validation.error.or_else(|| {
            Some(build_missing_segment_error(
                directory,
                chain.last().map_or(checkpoint, |last| last.end),
                checkpoint,
            ))
        }),
        StopReason::InvalidFrame(_) | StopReason::EndMark => validation.error,
    };
    let corruption = corruption.or(validation.truncation);
    if corruption.is_none() && !has_end_mark {
        let (file, offset) = reader.locate(end);
        let bytes = (tail.frames_end - end).max(HEADER_BYTES);
        loaded.torn_tail = Some(TornTail { file, offset, bytes });
    }
    let has_clean_end = has_end_mark && tail.headers_end == end + HEADER_BYTES;
    Ok(Scan {
        version,
        salt,
        checkpoint,
        durable,
        obsolete,
        chain,
        orphaned,
        tail,
        has_clean_end,
        corruption,
    })
}

/// The result of validating the names, sizes and headers of the segments after the checkpoint.
#[derive(Default)]
struct SegmentValidation {
    /// The number of leading segments that are contiguous and have a valid header.
    valid_count: usize,
    /// The error of the first segment after those.
    error: Option<Error>,
    /// The error of the first segment that is too short. No crash produces one: a segment is synced
    /// at its full size before it gets its name.
    truncation: Option<Error>,
}

impl SegmentValidation {
    fn run(
        directory: &DataDirectory,
        segments: &[Segment],
        salt: Salt,
        checkpoint: u64,
    ) -> Result<Self> {
        let mut validation = Self::default();
        let mut expected = segments.first().map_or(checkpoint, |first| first.start.min(checkpoint));
        for segment in segments {
            let file = directory.path_of(&segment.name());
            let size = if segment.start > expected {
                Err(build_missing_segment_error(directory, expected, checkpoint))
            } else if segment.start < expected {
                let reason = Corruption::OverlappingSegment;
                Err(Error::CorruptLog { file: file.clone(), offset: 0, reason })
            } else {
                segment.verify(directory, salt)
            };
            match size {
                Ok(offset) if offset < segment.file_bytes() => {
                    let reason =
                        Corruption::TruncatedSegment { expected_bytes: segment.file_bytes() };
                    validation.truncation.get_or_insert(Error::CorruptLog { file, offset, reason });
                }
                Ok(_) => {}
                Err(error) if error.is_repairable() => {
                    validation.error = Some(error);
                    break;
                }
                Err(error) => return Err(error),
            }
            validation.valid_count += 1;
            expected = segment.end;
        }
        Ok(validation)
    }
}

fn build_missing_segment_error(directory: &DataDirectory, position: u64, checkpoint: u64) -> Error {
    // The segment that contains the checkpoint may start at any earlier position.
    let is_start = position > checkpoint || position == 0;
    let name = if is_start { Segment::pattern(position) } else { "*.log".into() };
    Error::MissingSegment { file: directory.path_of(&name), position: Position(position) }
}

/// Visits the batches of an open log between two positions.
pub(crate) fn read_range(
    directory: &DataDirectory,
    segments: &[Segment],
    version: Version,
    salt: Salt,
    range: Range<Position>,
    visit: &mut dyn FnMut(Entry),
) -> Result {
    if segments.first().is_none_or(|first| range.start.0 < first.start) {
        return Err(build_missing_segment_error(directory, range.start.0, range.start.0));
    }
    let mut reader = SegmentReader::new(directory, segments).ending_at(range.end.0);
    let mut read = Recovery { position: range.start, ..Recovery::default() };
    read_batches(&mut reader, version, salt, &mut read, &mut 0, &mut |entry| {
        visit(entry);
        Ok(())
    })?;
    if read.position < range.end {
        let (file, offset) = reader.locate(read.position.0);
        let reason = Corruption::UnreadableBatch;
        return Err(Error::CorruptLog { file, offset, reason });
    }
    Ok(())
}

/// Visits valid batches from `loaded.position` on, and advances that position past each.
fn read_batches(
    reader: &mut SegmentReader,
    version: Version,
    salt: Salt,
    loaded: &mut Recovery,
    durable: &mut u64,
    visit: &mut Visitor,
) -> Result<StopReason> {
    let (mut file, mut file_end) = (PathBuf::new(), 0);
    loop {
        let start = loaded.position.0;
        let Some(bytes) = reader.read_header(start)? else { return Ok(StopReason::OutOfSegments) };
        let Some(frame) = FrameHeader::decode(&bytes, start, salt) else {
            return Ok(StopReason::InvalidFrame(Corruption::FrameHeaderChecksum));
        };
        *durable = frame.durable.max(*durable);
        let Some(length) = frame.payload_bytes() else {
            return Ok(StopReason::EndMark);
        };
        let segment = reader.segment_at(start);
        if segment.end != file_end {
            (file, file_end) = (reader.locate(start).0, segment.end);
        }
        let Some(payload) = reader.read(start + HEADER_BYTES, length)? else {
            return Ok(StopReason::OutOfSegments);
        };
        if !frame.matches(payload) {
            return Ok(StopReason::InvalidFrame(Corruption::BatchChecksum));
        }
        let (offset, position) = (segment.offset_of(start), Position(frame.next_position()));
        let (kind, start) = (EntryKind::Batch, Position(start));
        let entry = Entry { kind, version, file: &file, offset, start, position, payload };
        if let Err(reason) = visit(entry) {
            return Ok(StopReason::Rejected(reason));
        }
        loaded.batch_count += 1;
        loaded.log_bytes += position.0 - start.0;
        loaded.position = position;
    }
}

impl Tail {
    /// Tries every aligned position, because frame boundaries after an invalid frame are unknown.
    fn find_headers(&mut self, reader: &mut SegmentReader, salt: Salt, mut start: u64) -> Result {
        while let Some(bytes) = reader.read(start, PAGE_BYTES - start % PAGE_BYTES)? {
            for slot in bytes.as_chunks().0 {
                if let Some(frame) = FrameHeader::decode(slot, start, salt) {
                    self.headers_end = start + HEADER_BYTES;
                    self.frames_end = self.frames_end.max(frame.next_position());
                    self.batch_count += u64::from(frame.payload_bytes().is_some());
                    self.durable = self.durable.max(frame.durable);
                }
                start += HEADER_BYTES;
            }
        }
        Ok(())
    }
}
