//! The packed encodings that predate the listpack: the ziplist and the intset.

use latchdb_collections::listpack::Element;

use crate::error::{Error, Result, ensure};

/// A signed little-endian integer of up to eight bytes.
fn decode_signed(bytes: &[u8]) -> i64 {
    let unused_bits = 64 - 8 * bytes.len();
    bytes.iter().rfold(0, |value, &byte| value << 8 | i64::from(byte)) << unused_bits >> unused_bits
}

/// An intset consists of the member width, the member count, and the members in ascending order.
pub fn read_intset(blob: &[u8]) -> Result<impl Iterator<Item = i64>> {
    const MALFORMED: &str = "an intset is malformed";
    let (header, members) = blob.split_at_checked(8).ok_or(Error::Corrupt(MALFORMED))?;
    let (width, count) = (decode_signed(&header[..4]), decode_signed(&header[4..]));
    ensure(matches!(width, 2 | 4 | 8) && width * count == members.len() as i64, MALFORMED)?;
    Ok(members.chunks(width as usize).map(decode_signed))
}

/// A ziplist consists of its length, the offset of its last entry, a count, the entries and an end marker.
pub fn read_ziplist(blob: &[u8], mut visit: impl FnMut(Element) -> Result) -> Result {
    const MALFORMED: &str = "a ziplist is malformed";
    const HEADER_BYTES: usize = 10;
    let parts = blob.strip_suffix(&[0xff]).and_then(|blob| blob.split_at_checked(HEADER_BYTES));
    let (header, mut entries) = parts.ok_or(Error::Corrupt(MALFORMED))?;
    let (mut count, mut last_len) = (0, 0);
    while !entries.is_empty() {
        let remaining_bytes = entries.len();
        visit(take_entry(&mut entries, last_len).ok_or(Error::Corrupt(MALFORMED))?)?;
        (count, last_len) = (count + 1, remaining_bytes - entries.len());
    }
    let [total, last_offset] =
        [0, 4].map(|offset| decode_signed(&header[offset..offset + 4]) as u32 as usize);
    let declared_count = decode_signed(&header[8..]) as u16;
    let is_count_valid = declared_count == u16::MAX || usize::from(declared_count) == count;
    ensure(is_count_valid && total == blob.len() && last_offset + last_len + 1 == total, MALFORMED)
}

/// An entry consists of the previous entry's length, a tag, and its content.
fn take_entry<'a>(input: &mut &'a [u8], previous_len: usize) -> Option<Element<'a>> {
    let declared_previous_len = match *input.split_off_first()? {
        0xff => return None,
        0xfe => decode_signed(input.split_off(..4)?) as u32,
        short => short.into(),
    };
    (declared_previous_len as usize == previous_len).then_some(())?;
    let tag = *input.split_off_first()?;
    let width = match tag {
        0..=0x80 => {
            let length_bytes = input.split_off(..[0, 1, 4][usize::from(tag >> 6)])?.iter();
            let len = length_bytes
                .fold(usize::from(tag & 0x3f), |len, &byte| len << 8 | usize::from(byte));
            return input.split_off(..len).map(Element::Text);
        }
        0xf1..=0xfd => return Some(Element::Integer((tag - 0xf1).into())),
        0xfe => 1,
        0xc0 => 2,
        0xf0 => 3,
        0xd0 => 4,
        0xe0 => 8,
        _ => return None,
    };
    Some(Element::Integer(decode_signed(input.split_off(..width)?)))
}
