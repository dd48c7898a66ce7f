//! The payloads of `DUMP` and `FUNCTION DUMP`: a body, the format version and a checksum.

use crc_fast::CrcAlgorithm::Crc64Redis;

use crate::code;
use crate::decoder::Decoder;
use crate::error::Error;
use crate::reader::Reader;
use crate::value::ValueRef;
use crate::version::{Dialect, MIN_VERSION_WITH_LIBRARIES};
use crate::writer::write_library;

/// Why a payload is rejected. The texts are those of Redis's replies, without the error code.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("DUMP payload version or checksum are wrong")]
    InvalidFooter,
    #[error("DUMP payload version or checksum are wrong: {0}")]
    UnknownVersion(Error),
    #[error("given type is not a function")]
    NotLibrary,
    #[error("Failed loading library payload: {0}")]
    CorruptLibrary(Error),
}

type Result<T> = std::result::Result<T, PayloadError>;

/// Uses the oldest version that represents `value`, so that as many servers as possible accept it.
pub fn encode_value(value: ValueRef) -> Vec<u8> {
    let (mut body, version) = (Vec::new(), value.find_min_version());
    value.write_entry(None, version, &mut body);
    append_footer(body, version)
}

/// Validates the footer, and returns a decoder of the body.
pub fn open(payload: &[u8], max_decompressed_bytes: usize) -> Result<Decoder<'_>> {
    let (body, version) = split_footer(payload)?;
    let dialect = Dialect::from_version(version).map_err(PayloadError::UnknownVersion)?;
    Ok(Decoder::new(Reader::from_bytes(body, max_decompressed_bytes), dialect))
}

pub fn encode_libraries<'a>(sources: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut body = Vec::new();
    sources.for_each(|source| write_library(&mut body, source));
    append_footer(body, MIN_VERSION_WITH_LIBRARIES)
}

/// Accepts any version, because the encoding of libraries has never changed.
pub fn decode_libraries(payload: &[u8], max_decompressed_bytes: usize) -> Result<Vec<Vec<u8>>> {
    let mut body = Reader::from_bytes(split_footer(payload)?.0, max_decompressed_bytes);
    let mut sources = Vec::new();
    while let Ok(code) = body.read_byte() {
        if code != code::LIBRARY {
            return Err(PayloadError::NotLibrary);
        }
        sources.push(body.read_string().map_err(PayloadError::CorruptLibrary)?.to_vec());
    }
    Ok(sources)
}

fn append_footer(mut body: Vec<u8>, version: u16) -> Vec<u8> {
    body.extend(version.to_le_bytes());
    body.extend(crc_fast::checksum(Crc64Redis, &body).to_le_bytes());
    body
}

fn split_footer(payload: &[u8]) -> Result<(&[u8], u16)> {
    let (checksummed, checksum) = payload.split_last_chunk().ok_or(PayloadError::InvalidFooter)?;
    let (body, version) = checksummed.split_last_chunk().ok_or(PayloadError::InvalidFooter)?;
    if crc_fast::checksum(Crc64Redis, checksummed) != u64::from_le_bytes(*checksum) {
        return Err(PayloadError::InvalidFooter);
    }
    Ok((body, u16::from_le_bytes(*version)))
}
