//! Redis's listpack: a contiguous sequence of strings and integers, iterable in both directions.
//!
//! An element is a tag, the content, and a trailer with their length for reverse iteration.

use latchdb_resp::parse_integer;

/// The header (total length and element count) plus the terminator.
pub const FRAME_BYTES: usize = 7;
const END: u8 = 0xff;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Element<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

/// Text that is a canonical integer is stored as an integer.
impl<'a> From<&'a [u8]> for Element<'a> {
    #[inline]
    fn from(text: &'a [u8]) -> Self {
        parse_integer(text).map_or(Self::Text(text), Self::Integer)
    }
}

impl From<usize> for Element<'_> {
    fn from(count: usize) -> Self {
        Self::Integer(count as i64)
    }
}

impl Element<'_> {
    #[inline]
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    #[inline]
    pub fn count(self) -> Option<usize> {
        self.integer()?.try_into().ok()
    }

    pub fn write(self, output: &mut Vec<u8>) {
        let start = output.len();
        match self {
            Self::Integer(number @ 0..0x80) => output.push(number as u8),
            Self::Integer(number @ -0x1000..0x1000) => {
                output.extend((number as u16 & 0x1fff | 0xc000).to_be_bytes());
            }
            Self::Integer(number) => {
                let (tag, width) = select_integer_encoding(number);
                output.push(tag);
                output.extend_from_slice(&number.to_le_bytes()[..width]);
            }
            Self::Text(text) => {
                match text.len() {
                    len @ 0..0x40 => output.push(len as u8 | 0x80),
                    len @ 0x40..0x1000 => output.extend((len as u16 | 0xe000).to_be_bytes()),
                    len => {
                        output.push(0xf0);
                        output.extend((len as u32).to_le_bytes());
                    }
                }
                output.extend_from_slice(text);
            }
        }
        let len = output.len() - start;
        output.extend(encode_trailer(len, trailer_len(len)));
    }
}

/// The encoded size of `count` as an element.
pub fn count_bytes(count: usize) -> usize {
    match count {
        0..0x80 => 2,
        0x80..0x1000 => 3,
        _ => 2 + select_integer_encoding(count as i64).1,
    }
}

/// The tag and the width in bytes of an integer that needs more than 13 bits.
fn select_integer_encoding(number: i64) -> (u8, usize) {
    match number {
        -0x8000..0x8000 => (0xf1, 2),
        -0x80_0000..0x80_0000 => (0xf2, 3),
        -0x8000_0000..0x8000_0000 => (0xf3, 4),
        _ => (0xf4, 8),
    }
}

#[inline]
fn trailer_len(len: usize) -> usize {
    if len < 0x80 { 1 } else { len.ilog2() as usize / 7 + 1 }
}

/// Seven bits per byte, high bits first. Every byte but the first has its top bit set.
#[inline]
fn encode_trailer(len: usize, bytes: usize) -> impl Iterator<Item = u8> {
    (0..bytes).map(move |index| {
        (len >> (7 * (bytes - 1 - index))) as u8 & 0x7f | u8::from(index > 0) << 7
    })
}

/// Older versions of Redis write a redundant leading zero byte for a few lengths.
#[inline]
fn take_trailer<'a>(input: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    input.split_off(..trailer_len(len) + usize::from(*input.first()? == 0))
}

/// Appends a complete listpack of `count` elements, which `write_elements` writes.
pub fn write(output: &mut Vec<u8>, count: usize, write_elements: impl FnOnce(&mut Vec<u8>)) {
    let start = output.len();
    output.extend([0; 4]);
    output.extend(encode_count(count));
    write_elements(output);
    output.push(END);
    let total = (output.len() - start) as u32;
    output[start..start + 4].copy_from_slice(&total.to_le_bytes());
}

/// Validates `listpack` and returns its elements. `None` if it is malformed.
pub fn read(listpack: &[u8]) -> Option<Elements<'_>> {
    visit(listpack, |_| {})
}

/// Like [`read`], but calls `visit` on each element before the rest has been validated.
#[inline]
pub fn visit<'a>(listpack: &'a [u8], mut visit: impl FnMut(Element<'a>)) -> Option<Elements<'a>> {
    let (total, rest) = listpack.split_first_chunk()?;
    let (header_count, rest) = rest.split_first_chunk()?;
    let elements = Elements(rest.strip_suffix(&[END])?);
    let (mut rest, mut count) = (elements.0, 0);
    while !rest.is_empty() {
        let initial_len = rest.len();
        let element = take_content(&mut rest)?;
        let len = initial_len - rest.len();
        let is_trailer_valid = match take_trailer(&mut rest, len)? {
            &[only] => usize::from(only) == len,
            stored => encode_trailer(len, stored.len()).eq(stored.iter().copied()),
        };
        is_trailer_valid.then(|| visit(element))?;
        count += 1;
    }
    let is_count_valid =
        *header_count == encode_count(count) || *header_count == encode_count(usize::MAX);
    (is_count_valid && u32::from_le_bytes(*total) as usize == listpack.len()).then_some(elements)
}

/// `u16::MAX` means that the count is unknown.
fn encode_count(count: usize) -> [u8; 2] {
    u16::try_from(count).unwrap_or(u16::MAX).to_le_bytes()
}

/// Consumes an element, without its trailer, from the front of `input`.
#[inline(always)]
fn take_content<'a>(input: &mut &'a [u8]) -> Option<Element<'a>> {
    let tag = *input.split_off_first()?;
    let sign_extend =
        |value: i64, bits: usize| Element::Integer(value << (64 - bits) >> (64 - bits));
    let mut read_little_endian = |width: usize| {
        let bytes = input.split_off(..width)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | i64::from(byte)))
    };
    let len = match tag {
        0..0x80 => return Some(Element::Integer(tag.into())),
        0x80..0xc0 => i64::from(tag & 0x3f),
        0xc0..0xe0 => return Some(sign_extend(i64::from(tag) << 8 | read_little_endian(1)?, 13)),
        0xe0..0xf0 => i64::from(tag & 0x0f) << 8 | read_little_endian(1)?,
        0xf0 => read_little_endian(4)?,
        0xf1..=0xf4 => {
            let width = [2, 3, 4, 8][usize::from(tag - 0xf1)];
            return Some(sign_extend(read_little_endian(width)?, width * 8));
        }
        _ => return None,
    };
    input.split_off(..len as usize).map(Element::Text)
}

/// A sequence of validated elements.
#[derive(Debug, Clone)]
pub struct Elements<'a>(pub(crate) &'a [u8]);

impl Elements<'_> {
    /// Consumes and returns the first `count` elements.
    #[inline]
    pub fn split_off(&mut self, count: usize) -> Option<Self> {
        let original = self.0;
        (0..count).try_for_each(|_| self.next().map(drop))?;
        Some(Self(&original[..original.len() - self.0.len()]))
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Element<'a>;

    #[inline]
    fn next(&mut self) -> Option<Element<'a>> {
        let initial_len = self.0.len();
        let element = take_content(&mut self.0)?;
        let len = initial_len - self.0.len();
        take_trailer(&mut self.0, len)?;
        Some(element)
    }
}

impl DoubleEndedIterator for Elements<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let mut len = 0;
        for shift in (0..42).step_by(7) {
            let byte = *self.0.split_off_last()?;
            len |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        take_content(&mut self.0.split_off(self.0.len().checked_sub(len)?..)?)
    }
}
