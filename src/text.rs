//! Formats untrusted bytes, durations and tables for a terminal.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::time::Duration;

/// Wraps `bytes` in double quotes, and escapes invalid UTF-8 and non-printable characters.
pub fn quote_bytes(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for chunk in bytes.utf8_chunks() {
        text += &escape_unprintable(&chunk.valid().replace('\\', r"\\").replace('"', "\\\""));
        _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text + "\""
}

/// Escapes control characters and other non-printable characters.
pub fn escape_unprintable(text: &str) -> String {
    const UNESCAPED: [char; 3] = ['\\', '"', '\''];
    text.split_inclusive(UNESCAPED)
        .map(|chunk| {
            let plain = chunk.trim_end_matches(UNESCAPED);
            format!("{}{}", plain.escape_debug(), &chunk[plain.len()..])
        })
        .collect()
}

/// Truncates to whole seconds, or to milliseconds if `duration` is under a second.
pub fn format_rounded(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

pub fn format_table<const N: usize>(
    headers: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    // Limits padding, so that one long cell does not push the other rows off the screen.
    const MAX_COLUMN_WIDTH: usize = 60;
    let rows: Vec<_> = std::iter::once(headers.map(String::from)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    });
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Writes a line to standard output.
pub fn print_line(output: impl ToString) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", output.to_string()) {
        // A reader such as `head` may close the pipe early.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
