//! Encoding the format's primitives: lengths, strings and function libraries.

use crate::code;

#[inline(always)]
pub fn write_length(output: &mut Vec<u8>, length: u64) {
    match length {
        0..0x40 => output.push(length as u8),
        0x40..0x4000 => output.extend((length as u16 | 0x4000).to_be_bytes()),
        0x4000..0x1_0000_0000 => {
            output.push(0x80);
            output.extend((length as u32).to_be_bytes());
        }
        _ => {
            output.push(0x81);
            output.extend(length.to_be_bytes());
        }
    }
}

#[inline]
pub fn write_string(output: &mut Vec<u8>, text: &[u8]) {
    write_length(output, text.len() as u64);
    output.extend_from_slice(text);
}

pub fn write_library(output: &mut Vec<u8>, source: &[u8]) {
    output.push(code::LIBRARY);
    write_string(output, source);
}
