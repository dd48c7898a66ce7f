//! Reply patterns: `...` matches anything, and `$name` binds a non-negative integer for later use.

use std::collections::HashMap;

#[derive(Default)]
pub(crate) struct Bindings(HashMap<String, String>);

impl Bindings {
    pub fn bind(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// Replaces every `$name` that is bound.
    pub fn substitute(&self, text: &str) -> String {
        let mut segments = text.split('$');
        let mut output = segments.next().unwrap_or_default().to_owned();
        for segment in segments {
            let (name, rest) = split_name(segment);
            match self.0.get(name) {
                Some(value) => output.extend([value, rest]),
                None => output.extend(["$", segment]),
            }
        }
        output
    }

    /// Whether `reply` matches `pattern`. If so, the pattern's unbound names become bound.
    pub fn matches(&mut self, pattern: &str, reply: &str) -> bool {
        self.matches_text(pattern.trim(), reply.trim())
    }

    fn matches_text(&mut self, mut pattern: &str, mut text: &str) -> bool {
        loop {
            if let Some(rest) = pattern.strip_prefix("...") {
                let mut suffixes = (0..=text.len()).filter_map(|skipped| text.get(skipped..));
                return rest.is_empty() || suffixes.any(|text| self.matches_text(rest, text));
            }
            if let Some((name, rest)) = pattern.strip_prefix('$').map(split_name)
                && !name.is_empty()
            {
                return self.matches_variable(name, rest, text);
            }
            let Some(next) = pattern.chars().next() else { return text.is_empty() };
            let Some(rest) = text.strip_prefix(next) else { return false };
            (pattern, text) = (&pattern[next.len_utf8()..], rest);
        }
    }

    fn matches_variable(&mut self, name: &str, pattern: &str, text: &str) -> bool {
        if let Some(value) = self.0.get(name) {
            return text.strip_prefix(value).is_some_and(|text| self.matches_text(pattern, text));
        }
        let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
        for len in (1..=digit_count).rev() {
            self.bind(name, &text[..len]);
            if self.matches_text(pattern, &text[len..]) {
                return true;
            }
        }
        self.0.remove(name);
        false
    }
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()))
}
