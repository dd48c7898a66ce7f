//! The arithmetic of `INCRBYFLOAT`, which produces the same digits as Redis on x86-64.
//!
//! Redis adds in the x87's 80-bit format and prints 17 decimals, so that 0.1 + 0.2 is 0.3. The
//! format is emulated here, so every platform stores the same text.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use rustc_apfloat::ieee::X87DoubleExtended as X87;
use rustc_apfloat::{Float, Round, Status, StatusAnd};

/// Redis's limit. The largest number has 4,933 digits.
const MAX_TEXT_BYTES: usize = 5119;
const DECIMALS: usize = 17;

/// An 80-bit float that is not NaN.
#[derive(Clone, Copy)]
pub struct Extended(X87);

impl Extended {
    pub const ZERO: Self = Self(X87::ZERO);

    /// Accepts the same input as C's `strtold`, except NaN, white space and out-of-range numbers.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() <= MAX_TEXT_BYTES)?;
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let magnitude = parse_unsigned(unsigned)?;
        Some(Self(if text.starts_with('-') { -magnitude } else { magnitude }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Multiplies by 1000, rounds up and clamps to 64 bits.
    pub fn to_thousandths(self) -> i64 {
        let scaled = (self.0 * X87::from_u128(1000).value).value;
        scaled.to_i128_r(64, Round::TowardPositive, &mut false).value as i64
    }

    /// Adds `other` and formats the sum. Returns `None` if it is not finite.
    pub fn add_to_string(self, other: Self) -> Option<String> {
        let sum = (self.0 + other.0).value;
        sum.is_finite().then(|| Decimal(sum).to_string())
    }
}

fn parse_unsigned(text: &str) -> Option<X87> {
    let text = match text.as_bytes() {
        _ if text.eq_ignore_ascii_case("inf") || text.eq_ignore_ascii_case("infinity") => {
            return Some(X87::INFINITY);
        }
        // `rustc_apfloat` requires an exponent in hexadecimal, and accepts an empty one in decimal.
        [b'0', b'x' | b'X', ..] if !text.contains(['p', 'P']) => Cow::from(format!("{text}p0")),
        [b'0'..=b'9' | b'.', .., b'0'..=b'9' | b'.'] | [b'0'..=b'9'] => Cow::from(text),
        _ => return None,
    };
    let StatusAnd { status, value } = X87::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let underflowed = value.is_zero() && status.contains(Status::INEXACT);
    (value.is_finite() && !underflowed).then_some(value)
}

/// Formats a finite number with up to [`DECIMALS`] decimals, without trailing zeros or an exponent.
struct Decimal(X87);

impl Display for Decimal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        const ONE: u128 = 10u128.pow(DECIMALS as u32);
        let number = self.0;
        let fraction_bits = if number.is_zero() { i32::MAX } else { 63 - number.ilogb() };
        if fraction_bits <= 0 {
            // An integer. `rustc_apfloat` prints all its digits given enough width and precision.
            return write!(f, "{number:MAX_TEXT_BYTES$.MAX_TEXT_BYTES$}");
        }
        let significand = u128::from(number.to_bits() as u64);
        let scaled = shift_right_rounded(significand * ONE, fraction_bits.min(127) as u32);
        let sign = if number.is_negative() && scaled > 0 { "-" } else { "" };
        let digits = format!("{}.{:0DECIMALS$}", scaled / ONE, scaled % ONE);
        write!(f, "{sign}{}", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Divides by `2^bits`, rounding half to even.
fn shift_right_rounded(value: u128, bits: u32) -> u128 {
    let just_under_half = (1 << (bits - 1)) - 1;
    (value + just_under_half + (value >> bits & 1)) >> bits
}

#[cfg(test)]
mod tests {
    use super::Extended;

    fn sum(a: &str, b: &str) -> Option<String> {
        Extended::parse(a.as_bytes())?.add_to_string(Extended::parse(b.as_bytes())?)
    }

    #[test]
    fn sums_match_redis_digits() {
        for (a, b, expected) in [
            ("0.1", "0.2", "0.3"),
            ("5.0e3", "2.0E2", "5200"),
            ("1000.1", "0", "1000.09999999999999998"),
            ("+.5", "-5.", "-4.5"),
            ("0x1.8p1", "0xA", "13"),
            ("-1e-20", "1e-4940", "0"),
            ("-0", "-0", "0"),
            ("1e30", "0", "1000000000000000000024696061952"),
        ] {
            assert_eq!(sum(a, b).as_deref(), Some(expected), "{a} + {b}");
        }
    }

    #[test]
    fn malformed_and_out_of_range_numbers_are_rejected() {
        let malformed = ["", ".", "-", "+-1", " 1", "1 ", "1e", "1e+", "0x", "0x1p", "nan", "1\0"];
        let out_of_range = ["1e5000", "1e-5000", "0x1p99999999999", "0x.01p-99999999999"];
        for text in malformed.into_iter().chain(out_of_range).chain([&*"0".repeat(5120)]) {
            assert!(Extended::parse(text.as_bytes()).is_none(), "{text:?}");
        }
    }

    #[test]
    fn largest_numbers_round_trip_but_their_sum_is_rejected() {
        let largest = sum("-1.1e4932", "0").unwrap();
        assert_eq!(largest.len(), 4934);
        assert_eq!(sum(&largest, "1.1e4932").as_deref(), Some("0"));
        assert_eq!(sum(&largest, &largest), None);
    }

    #[test]
    fn doubles_format_like_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (significand, exponent) = (rng.u64(1..1 << 53) >> rng.u32(..50), rng.i32(-120..80));
            let expected = format!("{:.17}", significand as f64 * 2f64.powi(exponent));
            let expected = expected.trim_end_matches('0').trim_end_matches('.');
            assert_eq!(sum(&format!("{significand:#x}p{exponent}"), "0").unwrap(), expected);
        }
    }
}
