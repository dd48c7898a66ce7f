//! Decoding the format's primitives, lengths and strings, from memory or from a file.

use std::borrow::Cow;
use std::io::Read;

use crc_fast::CrcAlgorithm::Crc64Redis;
use crc_fast::Digest;

use crate::error::{Error, Result, ensure};
use crate::lzf;

const READ_BYTES: usize = 256 << 10;
/// Three bytes of LZF decompress to at most 264.
const MAX_LZF_RATIO: usize = 88;

pub struct Reader<'a> {
    window: Cow<'a, [u8]>,
    position: usize,
    file: Option<Box<File<'a>>>,
    /// The text of the last integer-encoded string.
    digits: itoa::Buffer,
    /// Starts with the last decompressed string.
    decompressed: Vec<u8>,
    /// The remaining limit on the total size of decompressed strings.
    decompression_budget: usize,
}

struct File<'a> {
    input: &'a mut dyn Read,
    /// The count and the checksum of the bytes before the window.
    window_offset: u64,
    digest: Digest,
    unread_bytes: u64,
}

/// Byte access.
impl<'a> Reader<'a> {
    /// The decompressed strings may total at most `decompression_budget` bytes.
    pub fn from_bytes(bytes: &'a [u8], decompression_budget: usize) -> Self {
        let (digits, decompressed) = (itoa::Buffer::new(), Vec::new());
        Self {
            window: bytes.into(),
            position: 0,
            file: None,
            digits,
            decompressed,
            decompression_budget,
        }
    }

    /// Reads the first `len` bytes of `input` incrementally.
    pub fn from_file(input: &'a mut dyn Read, len: u64) -> Self {
        let file =
            File { input, window_offset: 0, digest: Digest::new(Crc64Redis), unread_bytes: len };
        Self { file: Some(Box::new(file)), ..Self::from_bytes(&[], usize::MAX) }
    }

    pub fn offset(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.window_offset) + self.position as u64
    }

    /// The bytes that can be consumed without I/O.
    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.window[self.position..]
    }

    /// Extends [`Self::buffered`]. Returns `false` at the end of the input.
    pub fn read_more(&mut self) -> Result<bool> {
        match self.fill_window(self.buffered().len() + 1) {
            Err(Error::Truncated) => Ok(false),
            result => result.map(|()| true),
        }
    }

    #[cold]
    fn fill_window(&mut self, len: usize) -> Result {
        let missing_bytes = (len - self.buffered().len()) as u64;
        let file = self.file.as_mut().filter(|file| missing_bytes <= file.unread_bytes);
        let file = file.ok_or(Error::Truncated)?;
        let window = self.window.to_mut();
        file.digest.update(&window[..self.position]);
        file.window_offset += self.position as u64;
        window.drain(..std::mem::take(&mut self.position));
        // Doubling keeps the total work linear for a caller that reparses the window after each read.
        let kept_bytes = window.len();
        let read_bytes =
            missing_bytes.max(kept_bytes.max(READ_BYTES) as u64).min(file.unread_bytes);
        window.resize(kept_bytes + read_bytes as usize, 0);
        file.unread_bytes -= read_bytes;
        file.input
            .read_exact(&mut window[kept_bytes..])
            .map_err(|error| Error::Io(error.to_string()))
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&[u8]> {
        if self.window.len() - self.position < len {
            self.fill_window(len)?;
        }
        self.position += len;
        Ok(&self.window[self.position - len..self.position])
    }

    /// The checksum of the bytes consumed so far. `None` unless the input is a file.
    pub(crate) fn checksum(&self) -> Option<u64> {
        let mut digest = self.file.as_ref()?.digest;
        digest.update(&self.window[..self.position]);
        Some(digest.finalize())
    }
}

/// The format's primitives.
impl Reader<'_> {
    #[inline]
    pub(crate) fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("take returns N bytes"))
    }

    #[inline]
    pub(crate) fn read_byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub(crate) fn read_unix_ms(&mut self) -> Result<i64> {
        self.read_array().map(i64::from_le_bytes)
    }

    #[inline]
    pub(crate) fn read_length(&mut self) -> Result<u64> {
        let first = self.read_byte()?;
        self.finish_length(first)
    }

    #[inline]
    fn finish_length(&mut self, first: u8) -> Result<u64> {
        match first {
            0..0x40 => Ok(first.into()),
            0x40..0x80 => Ok(u16::from_be_bytes([first - 0x40, self.read_byte()?]).into()),
            0x80 => Ok(u32::from_be_bytes(self.read_array()?).into()),
            0x81 => Ok(u64::from_be_bytes(self.read_array()?)),
            _ => Err(Error::Corrupt("a length has an unknown encoding")),
        }
    }

    pub(crate) fn skip_lengths(&mut self, count: usize) -> Result {
        (0..count).try_for_each(|_| self.read_length().map(drop))
    }

    #[inline]
    pub(crate) fn read_string(&mut self) -> Result<&[u8]> {
        let number = match self.read_byte()? {
            0xc0 => i8::from_le_bytes(self.read_array()?).into(),
            0xc1 => i16::from_le_bytes(self.read_array()?).into(),
            0xc2 => i32::from_le_bytes(self.read_array()?),
            0xc3 => return self.read_compressed_string(),
            first => {
                let len = to_string_len(self.finish_length(first)?)?;
                return self.take(len);
            }
        };
        Ok(self.digits.format(number).as_bytes())
    }

    pub(crate) fn skip_string(&mut self) -> Result {
        let len = match self.read_byte()? {
            first @ 0xc0..=0xc2 => 1 << (first - 0xc0),
            0xc3 => (self.read_length()?, self.read_length()?).0,
            first => self.finish_length(first)?,
        };
        self.take(to_string_len(len)?).map(drop)
    }

    fn read_compressed_string(&mut self) -> Result<&[u8]> {
        const CORRUPT: &str = "a compressed string is corrupt, or not of its declared length";
        let (compressed_len, len) =
            (to_string_len(self.read_length()?)?, to_string_len(self.read_length()?)?);
        ensure(len <= compressed_len.saturating_mul(MAX_LZF_RATIO), CORRUPT)?;
        if len > self.decompression_budget {
            return Err(Error::TooLarge);
        }
        self.decompression_budget -= len;
        self.take(compressed_len)?;
        let compressed = &self.window[self.position - compressed_len..self.position];
        lzf::decompress(compressed, len, &mut self.decompressed).ok_or(Error::Corrupt(CORRUPT))
    }
}

/// No setting allows a string of 4 GiB.
#[inline]
fn to_string_len(length: u64) -> Result<usize> {
    u32::try_from(length).map(|len| len as usize).or(Err(Error::Truncated))
}
