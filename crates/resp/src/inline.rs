//! The inline command syntax: whitespace-separated arguments, with quotes and escapes.

/// Splits `line` into arguments. `None` if a quote is unclosed or not followed by whitespace.
pub fn split_arguments(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut argv = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let is_quote = |byte: &u8| matches!(byte, b'"' | b'\'');
        let unquoted_len =
            rest.iter().take_while(|b| !b.is_ascii_whitespace() && !is_quote(b)).count();
        let mut argument = rest[..unquoted_len].to_vec();
        rest = &rest[unquoted_len..];
        if let Some((&quote, quoted)) = rest.split_first().filter(|(byte, _)| is_quote(byte)) {
            rest = unquote(quoted, quote, &mut argument)?;
            if rest.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
                return None;
            }
        }
        argv.push(argument);
        rest = rest.trim_ascii_start();
    }
    Some(argv)
}

/// Appends the text up to the closing `quote` to `argument`, and returns what follows it.
fn unquote<'a>(mut text: &'a [u8], quote: u8, argument: &mut Vec<u8>) -> Option<&'a [u8]> {
    let parse_hex_digit = |digit: &u8| char::from(*digit).to_digit(16);
    loop {
        let (byte, width) = match (quote, text) {
            (_, []) => return None,
            (_, [first, rest @ ..]) if *first == quote => return Some(rest),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (b'"', [b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (parse_hex_digit(high), parse_hex_digit(low)) =>
            {
                ((high * 16 + low) as u8, 4)
            }
            (b'"', [b'\\', escape, ..]) => (unescape(*escape), 2),
            (_, [byte, ..]) => (*byte, 1),
        };
        argument.push(byte);
        text = &text[width..];
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other => other,
    }
}
