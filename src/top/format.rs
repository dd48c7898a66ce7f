//! Compact formatting of numbers and names for table columns.

use std::time::Duration;

use ratatui::text::Span;

use crate::text::quote_bytes;

const UNKNOWN: &str = "-";

/// Formats `value` with about three significant digits, in the largest fitting one of `units`.
fn format_scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let text = format!("{value:.*}", usize::from(value < 99.95));
    format!("{}{}", text.trim_end_matches(".0"), units[unit])
}

pub fn format_count(count: u64) -> String {
    format_scaled(count as f64, 1000.0, &["", "k", "M", "G", "T"])
}

/// Formats a rate without the "/s" suffix.
pub fn format_rate(per_second: Option<f64>) -> String {
    per_second.map_or(UNKNOWN.into(), |rate| match rate {
        ..0.95 => format_scaled(rate, 1.0, &[""]),
        _ => format_count(rate.round() as u64),
    })
}

pub fn format_bytes(bytes: u64) -> String {
    format_scaled(bytes as f64, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub fn format_latency(us: Option<f64>) -> String {
    us.map_or(UNKNOWN.into(), |us| format_scaled(us, 1000.0, &["µs", "ms", "s"]))
}

pub fn format_age(age: Duration) -> String {
    match age.as_secs() {
        0 => format!("{}ms", age.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Formats user data in at most `width` columns. A long name is elided in the middle, since
/// names tend to differ at their ends.
pub fn format_name(bytes: &[u8], width: u16) -> String {
    let escaped = quote_bytes(bytes);
    let text = if bytes.is_empty() { &escaped } else { &escaped[1..escaped.len() - 1] };
    if Span::raw(text).width() <= width.into() {
        return text.into();
    }
    let available_width = usize::from(width).saturating_sub(1);
    let head: String = take_width(text.chars(), available_width - available_width / 2).collect();
    let tail: Vec<char> = take_width(text.chars().rev(), available_width / 2).collect();
    format!("{head}…{}", tail.iter().rev().collect::<String>())
}

fn take_width(characters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    characters.scan(width, |available_width, character| {
        *available_width =
            available_width.checked_sub(Span::raw(&*character.encode_utf8(&mut [0; 4])).width())?;
        Some(character)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_about_three_digits() {
        let counts = [0, 999, 1000, 12_345, 99_960, 999_600].map(format_count);
        assert_eq!(counts, ["0", "999", "1k", "12.3k", "100k", "1M"]);
        assert_eq!([None, Some(0.2), Some(41.6)].map(format_rate), ["-", "0.2", "42"]);
        assert_eq!(
            (format_bytes(3 << 29), format_latency(Some(1250.0))),
            ("1.5 GiB".into(), "1.2ms".into())
        );
        assert_eq!(format_age(Duration::from_secs(3725)), "1h02m");
    }

    #[test]
    fn name_is_escaped_and_fits_width() {
        assert_eq!(format_name(b"a\x1b[2J\n\xff", 30), r"a\u{1b}[2J\n\xff");
        assert_eq!(format_name(b"order:0123456789", 10), "order…6789");
        assert_eq!(format_name("在庫在庫在庫".as_bytes(), 7), "在…庫");
        assert_eq!(format_name(b"", 5), "\"\"");
    }
}
