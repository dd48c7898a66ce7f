//! Reads contiguous segments as one stream of bytes.

use std::path::PathBuf;

use crate::directory::DataDirectory;
use crate::error::Result;
use crate::format::{HEADER_BYTES, HeaderBytes};
use crate::segment::Segment;

const READ_AHEAD_BYTES: u64 = 256 << 10;

pub struct SegmentReader<'a> {
    directory: &'a DataDirectory,
    segments: &'a [Segment],
    end: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl<'a> SegmentReader<'a> {
    pub fn new(directory: &'a DataDirectory, segments: &'a [Segment]) -> Self {
        let end = segments.last().map_or(0, |last| last.end);
        Self { directory, segments, end, window: Vec::new(), window_start: 0 }
    }

    pub fn ending_at(self, end: u64) -> Self {
        Self { end: end.min(self.end), ..self }
    }

    /// Returns the bytes at `start`, or `None` if the range extends past the last segment.
    /// The truncated part of a file reads as zeros.
    pub fn read(&mut self, start: u64, bytes: u64) -> Result<Option<&[u8]>> {
        let end = start.saturating_add(bytes);
        if end > self.end {
            return Ok(None);
        }
        if start < self.window_start || end > self.window_start + self.window.len() as u64 {
            self.fill_window(start, end.max(start + READ_AHEAD_BYTES).min(self.end))?;
        }
        Ok(Some(&self.window[(start - self.window_start) as usize..][..bytes as usize]))
    }

    pub fn read_header(&mut self, start: u64) -> Result<Option<HeaderBytes>> {
        Ok(self.read(start, HEADER_BYTES)?.and_then(|bytes| bytes.first_chunk().copied()))
    }

    /// The segment that contains `position`, which must be within the stream.
    pub fn segment_at(&self, position: u64) -> Segment {
        self.segments[self.index_of(position)]
    }

    /// The file and offset of `position`, which must be within the stream.
    pub fn locate(&self, position: u64) -> (PathBuf, u64) {
        let segment = self.segment_at(position);
        (self.directory.path_of(&segment.name()), segment.offset_of(position))
    }

    fn index_of(&self, position: u64) -> usize {
        self.segments.partition_point(|segment| segment.end <= position)
    }

    fn fill_window(&mut self, start: u64, end: u64) -> Result {
        self.window_start = start;
        self.window = vec![0; (end - start) as usize];
        for segment in &self.segments[self.index_of(start)..] {
            let Some(part) = segment.intersect_range(start..end) else { break };
            let file = self.directory.open_read_only(&segment.name())?;
            let offset = segment.offset_of(part.start);
            let present_bytes = file.size()?.saturating_sub(offset).min(part.end - part.start);
            if present_bytes > 0 {
                let window = &mut self.window[(part.start - start) as usize..];
                file.read_at(offset, &mut window[..present_bytes as usize])?;
            }
        }
        Ok(())
    }
}
