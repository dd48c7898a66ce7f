//! The stored encoding and the display format of record fields.

use std::fmt::{self, Display, Formatter};

use latchdb_collections::{End, varint};

use super::lock_mode::Mode;
use crate::clock::Timestamp;

pub(crate) trait Field<'a>: Sized {
    fn write(self, output: &mut Vec<u8>);
    fn read(input: &mut &'a [u8]) -> Option<Self>;
    fn display(&self, f: &mut Formatter) -> fmt::Result;
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn write(self, output: &mut Vec<u8>) {
        varint::write_bytes(output, self);
    }

    fn read(input: &mut &'a [u8]) -> Option<Self> {
        varint::read_bytes(input)
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

/// Implements [`Field`] for types that are stored as a varint, given the two conversions.
macro_rules! varint_fields {
    ($($type:ty: $to:expr, $from:expr;)*) => {$(
        impl Field<'_> for $type {
            #[inline]
            fn write(self, output: &mut Vec<u8>) {
                varint::write(output, $to(self));
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                varint::read(input).map($from)
            }

            fn display(&self, f: &mut Formatter) -> fmt::Result {
                self.fmt(f)
            }
        }
    )*};
}

varint_fields! {
    u64: |value| value, |stored| stored;
    usize: |value| value as u64, |stored| stored as usize;
    bool: u64::from, |stored| stored != 0;
    End: |end| u64::from(end == End::Back), |stored| if stored == 0 { End::Front } else { End::Back };
    Mode: Mode::to_stored, Mode::from_stored;
    // Zigzag encoding, which keeps small negative numbers short.
    i64: |value: i64| (value << 1 ^ value >> 63) as u64,
        |stored| (stored >> 1) as i64 ^ -(stored as i64 & 1);
    // `NEVER` wraps to 0, which takes one byte.
    Timestamp: |value: Timestamp| value.0.wrapping_add(1), |stored| Timestamp(stored.wrapping_sub(1));
}

impl Field<'_> for Option<u64> {
    #[inline]
    fn write(self, output: &mut Vec<u8>) {
        self.map_or(0, |value| value.saturating_add(1)).write(output);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        u64::read(input).map(|stored| stored.checked_sub(1))
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Some(value) => value.fmt(f),
            None => f.write_str("none"),
        }
    }
}

impl Field<'_> for f64 {
    fn write(self, output: &mut Vec<u8>) {
        output.extend(self.to_le_bytes());
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        input.split_off(..8)?.try_into().ok().map(Self::from_le_bytes)
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        self.fmt(f)
    }
}
