//! The forms of commands that Redis writes to its append-only file, but that clients never send.

/// Returns an equivalent command that latchdb accepts, or `None` if `argv` needs no translation.
#[inline]
pub fn translate_command<'a>(argv: &[&'a [u8]]) -> Option<Vec<&'a [u8]>> {
    // Fast path: of all command names, only those below have these initials and lengths.
    if !matches!(
        (argv[0].first()?.to_ascii_uppercase(), argv[0].len()),
        (b'X', 4 | 5) | (b'H', 6) | (b'R', 14)
    ) {
        return None;
    }
    match &argv[1..] {
        // Redis 8 logs `HINCRBYFLOAT` in this form.
        [key, keep_ttl, fields, _, pairs @ ..]
            if is_keyword(argv[0], "HSETEX")
                && is_keyword(keep_ttl, "KEEPTTL")
                && is_keyword(fields, "FIELDS") =>
        {
            Some([&[b"HSET", *key], pairs].concat())
        }
        // A cluster node receives this from `MIGRATE`.
        rest if is_keyword(argv[0], "RESTORE-ASKING") => Some([&[&b"RESTORE"[..]], rest].concat()),
        // An approximate trim is logged as the exact trim that resulted, but keeps its `LIMIT`.
        _ if is_keyword(argv[0], "XADD") || is_keyword(argv[0], "XTRIM") => remove_trim_limit(argv),
        _ => None,
    }
}

/// Returns `argv` without its `LIMIT count` option, or `None` if it has none.
fn remove_trim_limit<'a>(argv: &[&'a [u8]]) -> Option<Vec<&'a [u8]>> {
    let mut index = 2;
    loop {
        let (option, value) = (*argv.get(index)?, *argv.get(index + 1)?);
        index += if is_keyword(option, "LIMIT") {
            return Some([&argv[..index], &argv[index + 2..]].concat());
        } else if is_keyword(option, "NOMKSTREAM") {
            1
        } else if is_keyword(option, "MAXLEN") || is_keyword(option, "MINID") {
            if matches!(value, b"=" | b"~") { 3 } else { 2 }
        } else {
            return None;
        };
    }
}

#[inline]
fn is_keyword(argument: &[u8], keyword: &str) -> bool {
    argument.eq_ignore_ascii_case(keyword.as_bytes())
}

/// Returns a parenthetical that names the feature of an unsupported command, or an empty string.
pub fn describe_feature(name: &[u8]) -> &'static str {
    match &*name.to_ascii_uppercase() {
        b"HPEXPIREAT" | b"HSETEX" | b"HGETEX" | b"HPERSIST" => " (a hash with fields that expire)",
        [b'P', b'F', ..] => " (a HyperLogLog)",
        [b'G', b'E', b'O', ..] => " (a geospatial index)",
        [b'A', b'R', ..] => " (an array)",
        _ => "",
    }
}
