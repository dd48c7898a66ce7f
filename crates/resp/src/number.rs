//! Redis-compatible parsing and formatting of numbers.

use std::io::{Cursor, Write};
use std::ops::Deref;

/// Parses the canonical form, as Redis does: no `+`, no spaces, no leading zeros, no `-0`.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(parse_positive(digits)?),
        digits => parse_positive(digits)?.try_into().ok(),
    }
}

#[inline]
fn parse_positive(digits: &[u8]) -> Option<u64> {
    // Nineteen digits cannot overflow a u64.
    if digits.len() > 19 || *digits.first()? == b'0' {
        return None;
    }
    digits.iter().try_fold(0, |value, digit| {
        digit.is_ascii_digit().then(|| value * 10 + u64::from(digit - b'0'))
    })
}

/// The shortest text that parses back to the same double, in Redis's format.
pub struct DoubleText(Cursor<[u8; 32]>);

impl DoubleText {
    /// Redis prints integral values up to this magnitude without an exponent.
    const LARGEST_PLAIN_INTEGER: f64 = (i64::MAX / 2) as f64;

    /// `value` as an integer, if Redis formats it as one.
    #[inline]
    pub(crate) fn to_plain_integer(value: f64) -> Option<i64> {
        let integer = value as i64;
        // Comparing the bits distinguishes -0 from 0.
        let is_integral = (integer as f64).to_bits() == value.to_bits();
        (is_integral && value.abs() <= Self::LARGEST_PLAIN_INTEGER).then_some(integer)
    }

    pub fn new(value: f64) -> Self {
        let mut text = Self(Cursor::default());
        if let Some(integer) = Self::to_plain_integer(value) {
            text.push_str(itoa::Buffer::new().format(integer));
        } else if value.is_nan() {
            text.push("nan");
        } else if value.is_infinite() || value == 0.0 {
            text.push(value);
        } else {
            text.push_shortest(value);
        }
        text
    }

    fn push_shortest(&mut self, value: f64) {
        // Fast path: values that both Redis and `ryu` print without an exponent.
        let mut buffer = ryu::Buffer::new();
        let ryu_text = buffer.format_finite(value);
        let decimals = ryu_text.bytes().rev().take_while(u8::is_ascii_digit).count();
        if (1e-3..1e15).contains(&value.abs()) && (decimals < 7 || value.abs() < 1e4) {
            return self.push_str(ryu_text);
        }
        let mut scientific = Self(Cursor::default());
        scientific.push(format_args!("{value:e}"));
        let (mantissa, exponent) = scientific.as_str().split_once('e').expect("an exponent");
        let exponent: i32 = exponent.parse().expect("a decimal exponent");
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
        let decimals = digits - 1 - exponent;
        let is_plain =
            if decimals <= 0 { exponent < digits + 7 } else { decimals < 7 || exponent.abs() < 4 };
        if is_plain { self.push(value) } else { self.push(format_args!("{mantissa}e{exponent:+}")) }
    }

    fn push_str(&mut self, part: &str) {
        self.0.write_all(part.as_bytes()).expect("a formatted double is at most 25 bytes");
    }

    fn push(&mut self, part: impl std::fmt::Display) {
        write!(self.0, "{part}").expect("a formatted double is at most 25 bytes");
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(self).expect("numbers are ASCII")
    }
}

impl Deref for DoubleText {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.get_ref()[..self.0.position() as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_integers_parse() {
        for value in [0, 7, -7, 10, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(value.to_string().as_bytes()), Some(value));
        }
        let too_big = ["9223372036854775808", "-9223372036854775809", "99999999999999999999"];
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0"].iter().chain(&too_big) {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_use_redis_format() {
        for (value, text) in [
            (3.0, "3"),
            (-0.0, "-0"),
            (1.5, "1.5"),
            (-0.001_25, "-0.00125"),
            (12_345.678_901_234, "1.2345678901234e+4"),
            (0.000_001, "0.000001"),
            (1e-7, "1e-7"),
            (1e18, "1000000000000000000"),
            (1e20, "1e+20"),
            (f64::MIN, "-1.7976931348623157e+308"),
            (f64::NEG_INFINITY, "-inf"),
        ] {
            assert_eq!(DoubleText::new(value).as_str(), text);
        }
    }
}
