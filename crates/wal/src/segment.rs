//! Segment files. Each consists of a header page and a fixed range of log positions.

use std::ops::Range;

use latchdb_version::Version;

use crate::directory::{DataDirectory, File, iter_zeros};
use crate::disk::PAGE_BYTES;
use crate::error::{Corruption, Result};
use crate::format::{FileHeader, FileKind, HEADER_BYTES, Salt};

/// When a segment does not fit on the disk, smaller ones are tried down to this size.
const MIN_FALLBACK_FILE_BYTES: u64 = 64 << 10;

/// The range of positions in a segment file, which is also its name. Both ends are page-aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub start: u64,
    pub end: u64,
}

impl Segment {
    /// Lists the segments in `directory`, ordered by position.
    pub fn list(directory: &DataDirectory) -> Result<Vec<Self>> {
        let mut segments: Vec<_> =
            directory.list()?.iter().filter_map(|name| Self::parse(name)).collect();
        segments.sort_unstable();
        Ok(segments)
    }

    fn parse(name: &str) -> Option<Self> {
        let (start, end) = name.strip_suffix(".log")?.split_once('-')?;
        let segment = Self { start: start.parse().ok()?, end: end.parse().ok()? };
        let is_aligned = (segment.start | segment.end).is_multiple_of(PAGE_BYTES);
        (is_aligned && segment.start < segment.end && segment.name() == name).then_some(segment)
    }

    pub fn name(self) -> String {
        format!("{:016}-{:016}.log", self.start, self.end)
    }

    /// The file name of a segment whose end is unknown, with `*` for the end.
    pub fn pattern(start: u64) -> String {
        format!("{start:016}-*.log")
    }

    pub fn file_bytes(self) -> u64 {
        self.offset_of(self.end)
    }

    pub fn offset_of(self, position: u64) -> u64 {
        PAGE_BYTES + (position - self.start)
    }

    pub fn intersect_range(self, positions: Range<u64>) -> Option<Range<u64>> {
        let overlap = positions.start.max(self.start)..positions.end.min(self.end);
        (!overlap.is_empty()).then_some(overlap)
    }

    fn with_file_bytes(start: u64, file_bytes: u64) -> Self {
        Self { start, end: start + (file_bytes / PAGE_BYTES).max(2) * PAGE_BYTES - PAGE_BYTES }
    }

    fn header(self, salt: Salt) -> FileHeader {
        FileHeader { version: Version::V1, salt, position: self.start }
    }

    /// Creates a segment of `file_bytes`, or a smaller one if only that fits.
    /// The caller must sync the directory.
    pub fn create(
        directory: &DataDirectory,
        salt: Salt,
        start: u64,
        mut file_bytes: u64,
    ) -> Result<OpenSegment> {
        loop {
            let segment = Self::with_file_bytes(start, file_bytes);
            match segment.write_empty(directory, salt) {
                Err(error) if error.is_disk_full() && file_bytes > MIN_FALLBACK_FILE_BYTES => {
                    file_bytes = (file_bytes / 4).max(MIN_FALLBACK_FILE_BYTES);
                }
                result => return result,
            }
        }
    }

    /// Writes zeros, not a sparse file, so that syncing a frame later changes no file metadata.
    fn write_empty(self, directory: &DataDirectory, salt: Salt) -> Result<OpenSegment> {
        let mut temp_file = directory.create_temp_file("segment")?;
        temp_file.append(&self.header(salt).encode(FileKind::Segment))?;
        iter_zeros(self.file_bytes() - HEADER_BYTES)
            .try_for_each(|zeros| temp_file.append(zeros))?;
        Ok(OpenSegment { segment: self, file: temp_file.publish(&self.name())? })
    }

    /// Reuses an obsolete segment's file for a new range. Its old frames remain, but are invalid
    /// because their recorded positions no longer match. The caller must sync the directory.
    pub fn recycle(self, directory: &DataDirectory, salt: Salt, start: u64) -> Result<OpenSegment> {
        let mut file = directory.open_writable(&self.name())?;
        let recycled = Self::with_file_bytes(start, self.file_bytes());
        file.write_at(0, &recycled.header(salt).encode(FileKind::Segment))?;
        file.write_zeros(file.size()?.max(HEADER_BYTES), self.file_bytes())?;
        file.sync()?;
        directory.rename(&self.name(), &recycled.name())?;
        file.path = directory.path_of(&recycled.name());
        Ok(OpenSegment { segment: recycled, file })
    }

    /// Validates the header, unless it was truncated, and returns the size of the file.
    pub fn verify(self, directory: &DataDirectory, salt: Salt) -> Result<u64> {
        let file = directory.open_read_only(&self.name())?;
        let size = file.size()?;
        if size >= HEADER_BYTES && FileHeader::read(&file, FileKind::Segment)? != self.header(salt)
        {
            return Err(FileKind::Segment.to_error(&file, 0, Corruption::SegmentHeaderMismatch));
        }
        Ok(size)
    }

    /// Opens the file for writing, and extends it to its full size if it was truncated.
    pub fn restore(self, directory: &DataDirectory, salt: Salt) -> Result<OpenSegment> {
        if directory.open_read_only(&self.name())?.size()? < HEADER_BYTES {
            self.write_empty(directory, salt)?;
        }
        let open = self.open(directory)?;
        open.file.write_zeros(open.file.size()?, self.file_bytes())?;
        Ok(open)
    }

    pub fn open(self, directory: &DataDirectory) -> Result<OpenSegment> {
        Ok(OpenSegment { segment: self, file: directory.open_writable(&self.name())? })
    }
}

pub struct OpenSegment {
    pub segment: Segment,
    pub file: File,
}

impl OpenSegment {
    /// Rewrites this segment's part of `positions` in place. A full disk is not an error.
    pub fn rewrite(&self, positions: Range<u64>) -> Result {
        let Some(part) = self.segment.intersect_range(positions) else { return Ok(()) };
        let mut bytes = vec![0; (part.end - part.start) as usize];
        self.file.read_at(self.segment.offset_of(part.start), &mut bytes)?;
        match self.write_part(part.start, &bytes) {
            Err(error) if error.is_disk_full() => Ok(()),
            result => result,
        }
    }

    /// Writes the part of `bytes`, which starts at `position`, that belongs in this segment.
    pub fn write_part(&self, position: u64, bytes: &[u8]) -> Result {
        let Some(part) = self.segment.intersect_range(position..position + bytes.len() as u64)
        else {
            return Ok(());
        };
        let bytes = &bytes[(part.start - position) as usize..(part.end - position) as usize];
        self.file.write_at(self.segment.offset_of(part.start), bytes)
    }
}
