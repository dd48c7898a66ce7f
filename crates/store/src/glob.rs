//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]`, and `\` before a literal.

use crate::error::{Error, Result};

/// The part after a star may be retried at every byte of the text.
const MAX_BYTES_AFTER_STAR: usize = 4096;

/// Rejects a client's pattern if matching it could take quadratic time.
#[inline]
pub fn validate_pattern(pattern: &[u8]) -> Result<&[u8]> {
    if pattern.len() > MAX_BYTES_AFTER_STAR
        && measure_longest_after_star(pattern) > MAX_BYTES_AFTER_STAR
    {
        return Err(Error::PatternTooComplex);
    }
    Ok(pattern)
}

fn measure_longest_after_star(mut pattern: &[u8]) -> usize {
    let (mut longest, mut len_after_star) = (0, None);
    while let Some((_, rest)) = match_element(pattern, 0) {
        if pattern[0] == b'*' {
            len_after_star = Some(rest.len());
        }
        longest = len_after_star.map_or(0, |len| longest.max(len - rest.len()));
        pattern = rest;
    }
    longest
}

/// The worst case is proportional to the length of `text` times the longest part between stars.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the latest star needs backtracking: the pattern after it, and the text last tried.
    let mut retry = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => {
                text = skip_to_first_literal(rest, text);
                (pattern, retry) = (rest, Some((rest, text)));
            }
            (_, [byte, after @ ..]) if let Some((true, rest)) = match_element(pattern, *byte) => {
                (pattern, text) = (rest, after)
            }
            _ => {
                let Some((rest, [_, later @ ..])) = retry else { return false };
                let later = skip_to_first_literal(rest, later);
                (pattern, text, retry) = (rest, later, Some((rest, later)));
            }
        }
    }
}

/// Skips the bytes at which a pattern that starts with a literal cannot match.
#[inline]
fn skip_to_first_literal<'a>(pattern: &[u8], text: &'a [u8]) -> &'a [u8] {
    let Some(first) = pattern.first().filter(|&&first| is_literal(&[first])) else { return text };
    &text[text.iter().position(|byte| byte == first).unwrap_or(text.len())..]
}

/// Whether a pattern matches nothing but itself.
#[inline]
pub fn is_literal(pattern: &[u8]) -> bool {
    !pattern.iter().any(|byte| matches!(byte, b'*' | b'?' | b'[' | b'\\'))
}

/// Whether the pattern's first element matches `byte`, and what follows the element.
#[inline]
fn match_element(pattern: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    Some(match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = match_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    })
}

/// Whether `byte` is in the class, and the pattern after the class. An unclosed class extends to the end.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (is_member, class),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] => return (is_member, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_as_in_redis() {
        let many_stars = "a*".repeat(200) + "b";
        for (pattern, text, expected) in [
            ("*", "", true),
            ("lock:*", "lock:a", true),
            ("lock:*", "lock", false),
            ("*b*c", "abxbc", true),
            ("h?llo", "hllo", false),
            ("h[ae]llo", "hallo", true),
            ("h[^e]llo", "hello", false),
            ("[z-a]", "m", true),
            ("[\\]]", "]", true),
            ("[ab", "b", true),
            ("a\\*", "a*", true),
            ("a\\*", "ab", false),
            ("a\\", "a\\", true),
            (&many_stars, &"a".repeat(400), false),
        ] {
            assert_eq!(
                matches(pattern.as_bytes(), text.as_bytes()),
                expected,
                "{pattern} on {text}"
            );
        }
    }
}
