//! The snapshot file: a header, a frame for each chunk, and an end mark.

use std::io::{self, Read};

use latchdb_version::Version;

use crate::directory::{DataDirectory, File, TempFile};
use crate::error::{Corruption, Error, Result};
use crate::format::{FileHeader, FileKind, FrameHeader, HEADER_BYTES, HeaderBytes, get_padding};
use crate::types::{Entry, EntryKind, ReplayError, Visitor};
use crate::{Disk, Position, Recovery};

pub const SNAPSHOT: &str = "snapshot.latchdb";

/// The name of a new directory's snapshot until the first segment exists. It distinguishes a crash
/// during creation from a lost snapshot.
pub const FIRST_SNAPSHOT: &str = "snapshot.latchdb-new";

/// Small chunks are coalesced into writes of about this size.
const WRITE_BYTES: usize = 64 << 10;

pub struct SnapshotWriter<'a> {
    temp_file: TempFile<'a>,
    header: FileHeader,
    buffer: Vec<u8>,
}

impl<'a> SnapshotWriter<'a> {
    pub fn new(temp_file: TempFile<'a>, header: FileHeader) -> Self {
        Self { temp_file, header, buffer: header.encode(FileKind::Snapshot).to_vec() }
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result {
        self.push_header(FrameHeader::for_payload(self.offset(), self.header.position, chunk));
        if self.buffer.len() + chunk.len() < WRITE_BYTES {
            self.buffer.extend_from_slice(chunk);
        } else {
            self.temp_file.append(&self.buffer)?;
            self.temp_file.append(chunk)?;
            self.buffer.clear();
        }
        self.buffer.extend_from_slice(get_padding(chunk));
        Ok(())
    }

    /// Writes the end mark and returns the synced file.
    pub fn finish(mut self) -> Result<TempFile<'a>> {
        self.push_header(FrameHeader::end_mark(self.offset(), self.header.position));
        self.temp_file.append(&self.buffer)?;
        self.temp_file.sync()?;
        Ok(self.temp_file)
    }

    fn offset(&self) -> u64 {
        self.temp_file.size() + self.buffer.len() as u64
    }

    fn push_header(&mut self, frame: FrameHeader) {
        self.buffer.extend_from_slice(&frame.encode(self.header.salt));
    }
}

/// Durably replaces the version in a snapshot's header. The header lies within one sector, so the
/// write is atomic, and no other checksum covers it.
pub fn write_snapshot_version(file: &File, version: Version) -> Result {
    let header = FileHeader { version, ..FileHeader::read(file, FileKind::Snapshot)? };
    file.write_at(0, &header.encode(FileKind::Snapshot))?;
    file.sync()
}

/// A snapshot that is open for reading. It stays readable after a newer one has replaced it.
pub struct SnapshotFile {
    file: File,
    header: FileHeader,
    size: u64,
}

struct RawReader {
    snapshot: SnapshotFile,
    offset: u64,
}

impl Read for RawReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.snapshot.size - self.offset).min(buffer.len() as u64) as usize;
        self.snapshot.file.read_at(self.offset, &mut buffer[..len]).map_err(io::Error::other)?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl SnapshotFile {
    /// Opens a snapshot, which may have been copied out of its data directory.
    pub fn open(disk: impl Disk, name: &str) -> Result<Self> {
        Self::open_in(&DataDirectory::new(disk), name)
    }

    /// Opens the snapshot of a data directory.
    pub fn open_published(disk: impl Disk) -> Result<Self> {
        Self::open(disk, SNAPSHOT)
    }

    pub(crate) fn open_in(directory: &DataDirectory, name: &str) -> Result<Self> {
        Self::from_file(directory.open_read_only(name)?)
    }

    fn from_file(file: File) -> Result<Self> {
        Ok(Self { header: FileHeader::read(&file, FileKind::Snapshot)?, size: file.size()?, file })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The position, in the log of the snapshot's own directory, at which replay continues.
    pub fn checkpoint_position(&self) -> Position {
        Position(self.header.position)
    }

    /// Reads up to `max_bytes` raw bytes at `offset`. The result is empty at the end of the file.
    pub fn read_bytes(&self, offset: u64, max_bytes: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size.saturating_sub(offset).min(max_bytes as u64) as usize];
        self.file.read_at(offset, &mut bytes).map(|()| bytes)
    }

    /// Whether `start` begins with the magic number of a snapshot file.
    pub fn has_magic(start: &[u8]) -> bool {
        start.starts_with(FileKind::Snapshot.magic())
    }

    /// Returns a reader of a valid copy of the file, in which `redact` has edited the first
    /// `chunk_count` chunks. Those are read immediately.
    pub fn into_reader(
        self,
        chunk_count: usize,
        mut redact: impl FnMut(&mut [u8]),
    ) -> Result<impl Read + Send> {
        let (mut prefix, mut chunk) = (self.header.encode(FileKind::Snapshot).to_vec(), Vec::new());
        for _ in 0..chunk_count {
            let offset = prefix.len() as u64;
            if self.read_chunk(offset, &mut chunk)?.is_none() {
                break;
            }
            redact(&mut chunk);
            let frame = FrameHeader::for_payload(offset, self.header.position, &chunk);
            prefix.extend(frame.encode(self.header.salt));
            prefix.extend(chunk.iter().chain(get_padding(&chunk)));
        }
        let rest = RawReader { snapshot: self, offset: prefix.len() as u64 };
        Ok(io::Cursor::new(prefix).chain(rest))
    }

    pub fn read_first_chunk(&self) -> Result<Option<Vec<u8>>> {
        let mut payload = Vec::new();
        Ok(self.read_chunk(HEADER_BYTES, &mut payload)?.map(|_| payload))
    }

    /// Visits each chunk. An error from `visit` is reported as corruption.
    pub fn visit(
        &self,
        mut visit: impl FnMut(Entry) -> std::result::Result<(), ReplayError>,
    ) -> Result {
        self.load(&mut Recovery::default(), &mut visit).map(drop)
    }

    /// Visits each chunk and counts it in `loaded`.
    pub(crate) fn load(&self, loaded: &mut Recovery, visit: &mut Visitor) -> Result<FileHeader> {
        let (mut offset, mut payload, position) =
            (HEADER_BYTES, Vec::new(), self.checkpoint_position());
        while let Some(next) = self.read_chunk(offset, &mut payload)? {
            let (kind, file) = (EntryKind::Chunk, &*self.file.path);
            let version = self.header.version;
            let entry =
                Entry { kind, version, file, offset, start: position, position, payload: &payload };
            visit(entry).map_err(|cause| {
                Error::from_newer_payload(&cause, file, offset, version)
                    .unwrap_or_else(|| self.to_error(offset, Corruption::Rejected(cause.into())))
            })?;
            loaded.chunk_count += 1;
            offset = next;
        }
        loaded.snapshot_bytes = self.size;
        Ok(self.header)
    }

    fn to_error(&self, offset: u64, reason: Corruption) -> Error {
        FileKind::Snapshot.to_error(&self.file, offset, reason)
    }

    /// Returns the offset of the next chunk, or `None` if the end mark is at `offset`.
    fn read_chunk(&self, offset: u64, payload: &mut Vec<u8>) -> Result<Option<u64>> {
        let Self { file, header, size } = self;
        let corrupt = |reason| self.to_error(offset, reason);
        let truncated = || corrupt(Corruption::MissingEndMark);
        if *size < offset + HEADER_BYTES {
            return Err(truncated());
        }
        let mut bytes = HeaderBytes::default();
        file.read_at(offset, &mut bytes)?;
        let frame = FrameHeader::decode(&bytes, offset, header.salt)
            .filter(|frame| frame.durable == header.position)
            .ok_or_else(|| corrupt(Corruption::ChunkHeaderChecksum))?;
        let Some(length) = frame.payload_bytes() else {
            if *size > offset + HEADER_BYTES {
                return Err(corrupt(Corruption::TrailingBytes));
            }
            return Ok(None);
        };
        if *size < frame.next_position() {
            return Err(truncated());
        }
        payload.resize(length as usize, 0);
        file.read_at(offset + HEADER_BYTES, payload)?;
        if !frame.matches(payload) {
            return Err(corrupt(Corruption::ChunkChecksum));
        }
        Ok(Some(frame.next_position()))
    }
}

/// A snapshot that is being received in chunks. The file is unlinked, so a crash leaves nothing.
pub struct IncomingSnapshot {
    file: File,
    size: u64,
}

impl IncomingSnapshot {
    pub(crate) fn create(directory: &DataDirectory, number: u64) -> Result<Self> {
        Ok(Self {
            file: directory.create_temp_file(&format!("incoming-{number}"))?.into_unlinked(),
            size: 0,
        })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result {
        self.file.write_at(self.size, bytes)?;
        self.size += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<SnapshotFile> {
        SnapshotFile::from_file(self.file)
    }
}
