//! Unsigned LEB128 integers, and byte strings with a LEB128 length prefix.

#[inline]
pub fn write(output: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

/// Consumes an integer from the front of `input`.
#[inline]
pub fn read(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub fn write_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    write(output, bytes.len() as u64);
    output.extend_from_slice(bytes);
}

/// Consumes a length-prefixed string from the front of `input`.
#[inline]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    if let [len @ ..0x80, rest @ ..] = *input {
        let bytes;
        (bytes, *input) = rest.split_at_checked((*len).into())?;
        return Some(bytes);
    }
    let len = read(input)?.try_into().ok()?;
    input.split_off(..len)
}

/// The number of bytes that [`write_bytes`] writes.
#[inline]
pub fn bytes_len(bytes: &[u8]) -> usize {
    (bytes.len() | 1).ilog2() as usize / 7 + 1 + bytes.len()
}
