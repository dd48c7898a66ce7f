//! The encoding of file headers and frames. Integers are little-endian.

use latchdb_version::{NewerVersionError, Version};

use crate::directory::File;
use crate::error::{Corruption, Error, Result};

const VERSION_OFFSET: usize = 8;

/// The size of either kind of header. Frames are aligned to it, so no header spans two sectors.
pub const HEADER_BYTES: u64 = 32;
pub type HeaderBytes = [u8; HEADER_BYTES as usize];
const CHECKSUM_OFFSET: usize = 28;

/// The value of the length field in an end mark.
const END_MARK: u64 = u64::MAX;

/// A random number shared by all files of a data directory. It is part of each frame header's
/// checksum, so that a client cannot store a value that recovery would decode as a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Salt(pub u64);

#[derive(Clone, Copy)]
pub enum FileKind {
    Segment,
    Snapshot,
}

impl FileKind {
    pub fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Segment => b"latchlog",
            Self::Snapshot => b"latchsnp",
        }
    }

    pub fn to_error(self, file: &File, offset: u64, reason: Corruption) -> Error {
        let file = file.path.clone();
        match self {
            Self::Segment => Error::CorruptLog { file, offset, reason },
            Self::Snapshot => Error::CorruptSnapshot { file, offset, reason },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileHeader {
    /// In a snapshot, the version of the entire data directory. In a segment, that of its framing.
    pub version: Version,
    pub salt: Salt,
    /// A segment's start position, or a snapshot's checkpoint position.
    pub position: u64,
}

impl FileHeader {
    pub fn encode(self, kind: FileKind) -> HeaderBytes {
        let mut bytes = HeaderBytes::default();
        bytes[..8].copy_from_slice(kind.magic());
        bytes[8..12].copy_from_slice(&self.version.0.to_le_bytes());
        bytes[12..20].copy_from_slice(&self.salt.0.to_le_bytes());
        bytes[20..28].copy_from_slice(&self.position.to_le_bytes());
        with_checksum(bytes, Salt(0))
    }

    pub fn read(file: &File, kind: FileKind) -> Result<Self> {
        if file.size()? < HEADER_BYTES {
            return Err(kind.to_error(file, 0, Corruption::TruncatedFileHeader));
        }
        let mut bytes = HeaderBytes::default();
        file.read_at(0, &mut bytes)?;
        if !bytes.starts_with(kind.magic()) {
            return Err(kind.to_error(file, 0, Corruption::InvalidMagic));
        }
        // A newer version may have another header layout, so this precedes the checksum.
        let version = Version(read_u32(&bytes, VERSION_OFFSET));
        if version > Version::LATEST {
            let (file, offset) = (file.path.clone(), VERSION_OFFSET as u64);
            let cause = NewerVersionError::new("the file");
            return Err(Error::NewerVersion { file, offset, version, cause });
        }
        if bytes != with_checksum(bytes, Salt(0)) {
            return Err(kind.to_error(file, 0, Corruption::FileHeaderChecksum));
        }
        Ok(Self { version, salt: Salt(read_u64(&bytes, 12)), position: read_u64(&bytes, 20) })
    }
}

/// The header of a frame. One without a payload is the end mark, which follows the last frame.
#[derive(Clone, Copy)]
pub struct FrameHeader {
    /// The header's own position, which distinguishes it from stale data in a recycled segment.
    pub start: u64,
    /// The position that was durable when the header was written.
    pub durable: u64,
    length: u64,
    payload_checksum: u32,
}

impl FrameHeader {
    pub fn for_payload(start: u64, durable: u64, payload: &[u8]) -> Self {
        Self {
            start,
            durable,
            length: payload.len() as u64,
            payload_checksum: compute_checksum(payload),
        }
    }

    pub fn end_mark(start: u64, durable: u64) -> Self {
        Self { start, durable, length: END_MARK, payload_checksum: 0 }
    }

    /// `None` for an end mark.
    pub fn payload_bytes(self) -> Option<u64> {
        (self.length != END_MARK).then_some(self.length)
    }

    /// The start of the next frame. For an end mark that is its own position: a frame overwrites
    /// it.
    pub fn next_position(self) -> u64 {
        self.start.saturating_add(self.payload_bytes().map_or(0, frame_bytes))
    }

    pub fn matches(self, payload: &[u8]) -> bool {
        self.payload_checksum == compute_checksum(payload)
    }

    pub fn encode(self, salt: Salt) -> HeaderBytes {
        let mut bytes = HeaderBytes::default();
        bytes[..8].copy_from_slice(&self.start.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.durable.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.length.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.payload_checksum.to_le_bytes());
        with_checksum(bytes, salt)
    }

    /// Returns `None` unless `bytes` is a valid header that was written at `start`.
    pub fn decode(bytes: &HeaderBytes, start: u64, salt: Salt) -> Option<Self> {
        (read_u64(bytes, 0) == start && *bytes == with_checksum(*bytes, salt)).then(|| Self {
            start,
            durable: read_u64(bytes, 8),
            length: read_u64(bytes, 16),
            payload_checksum: read_u32(bytes, 24),
        })
    }
}

/// The size of a frame: header, payload and padding.
pub fn frame_bytes(payload_bytes: u64) -> u64 {
    payload_bytes.div_ceil(HEADER_BYTES).saturating_add(1).saturating_mul(HEADER_BYTES)
}

/// The zeros that follow a payload.
pub fn get_padding(payload: &[u8]) -> &'static [u8] {
    const ZEROS: &HeaderBytes = &[0; HEADER_BYTES as usize];
    &ZEROS[..payload.len().next_multiple_of(ZEROS.len()) - payload.len()]
}

/// Sets a header's last field to the checksum of the salt and the other fields.
fn with_checksum(mut header: HeaderBytes, salt: Salt) -> HeaderBytes {
    let mut salted = [0; 8 + CHECKSUM_OFFSET];
    salted[..8].copy_from_slice(&salt.0.to_le_bytes());
    salted[8..].copy_from_slice(&header[..CHECKSUM_OFFSET]);
    header[CHECKSUM_OFFSET..].copy_from_slice(&compute_checksum(&salted).to_le_bytes());
    header
}

fn compute_checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

fn read_u64(header: &HeaderBytes, offset: usize) -> u64 {
    u64::from_le_bytes(*header[offset..].first_chunk().expect("a field lies within its header"))
}

fn read_u32(header: &HeaderBytes, offset: usize) -> u32 {
    u32::from_le_bytes(*header[offset..].first_chunk().expect("a field lies within its header"))
}
