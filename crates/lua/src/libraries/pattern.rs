//! Lua patterns. The built-in matcher cannot be interrupted, and can overflow the C stack.

use std::ops::Range;

use crate::error::{LuaError, Result};
use crate::run_state::RunState;

const MAX_CAPTURES: usize = 32;
/// The maximum backtracking depth: the number of nested repetitions and captures.
const MAX_DEPTH: usize = 200;

#[derive(Debug, Clone, PartialEq)]
pub enum Capture {
    Open(usize),
    Text(Range<usize>),
    Position(usize),
}

/// The end of a match, if there is one.
type MatchResult = Result<Option<usize>>;

pub struct Matcher<'a> {
    pub subject: &'a [u8],
    pattern: &'a [u8],
    /// The captures of the last match.
    pub captures: Vec<Capture>,
    depth: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(subject: &'a [u8], pattern: &'a [u8]) -> Self {
        // In Lua 5.1 a pattern is a C string.
        let pattern = &pattern[..memchr::memchr(0, pattern).unwrap_or(pattern.len())];
        Self { subject, pattern, captures: Vec::new(), depth: 0 }
    }

    /// The first match that starts within `starts`.
    pub fn find(
        &mut self,
        run: &mut RunState,
        starts: impl Iterator<Item = usize>,
    ) -> Result<Option<Range<usize>>> {
        for start in starts {
            self.captures.clear();
            if let Some(end) = self.try_match(run, start, self.pattern)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    fn try_match(&mut self, run: &mut RunState, position: usize, pattern: &[u8]) -> MatchResult {
        // `>` rather than `>=`: the outermost call is not a repetition or a capture.
        if self.depth > MAX_DEPTH {
            return Err(LuaError::message("pattern too complex"));
        }
        self.depth += 1;
        let matched = self.match_sequence(run, position, pattern);
        self.depth -= 1;
        matched
    }

    fn match_sequence(
        &mut self,
        run: &mut RunState,
        mut position: usize,
        mut pattern: &[u8],
    ) -> MatchResult {
        loop {
            run.record_work(1)?;
            let (end, rest) = match pattern {
                [] => return Ok(Some(position)),
                [b'$'] => return Ok((position == self.subject.len()).then_some(position)),
                [b'(', b')', rest @ ..] => {
                    return self.open_capture(run, Capture::Position(position), position, rest);
                }
                [b'(', rest @ ..] => {
                    return self.open_capture(run, Capture::Open(position), position, rest);
                }
                [b')', rest @ ..] => return self.close_capture(run, position, rest),
                [b'%', b'b', open, close, rest @ ..] => {
                    (self.match_balanced(run, position, *open, *close)?, rest)
                }
                [b'%', b'b', ..] => return Err(LuaError::message("unbalanced pattern")),
                [b'%', b'f', rest @ ..] => self.match_frontier(position, rest)?,
                [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                    (self.match_back_reference(run, position, *digit)?, rest)
                }
                _ => {
                    let (class, rest) = split_class(pattern)?;
                    run.record_work(class.len())?;
                    let is_match = self.matches_class(position, class);
                    match rest {
                        [b'?', rest @ ..] => {
                            match is_match.then(|| self.try_match(run, position + 1, rest)) {
                                None | Some(Ok(None)) => (Some(position), rest),
                                Some(matched) => return matched,
                            }
                        }
                        [b'+', ..] if !is_match => return Ok(None),
                        [b'+', rest @ ..] => {
                            return self.match_greedy(run, position + 1, class, rest);
                        }
                        [b'*', rest @ ..] => return self.match_greedy(run, position, class, rest),
                        [b'-', rest @ ..] => return self.match_lazy(run, position, class, rest),
                        _ => (is_match.then_some(position + 1), rest),
                    }
                }
            };
            let Some(end) = end else { return Ok(None) };
            (position, pattern) = (end, rest);
        }
    }

    fn matches_class(&self, position: usize, class: &[u8]) -> bool {
        self.subject.get(position).is_some_and(|&byte| is_in_class(byte, class))
    }

    fn match_greedy(
        &mut self,
        run: &mut RunState,
        start: usize,
        class: &[u8],
        rest: &[u8],
    ) -> MatchResult {
        let mut end = start;
        while self.matches_class(end, class) {
            run.record_work(class.len())?;
            end += 1;
        }
        (start..=end)
            .rev()
            .find_map(|position| self.try_match(run, position, rest).transpose())
            .transpose()
    }

    fn match_lazy(
        &mut self,
        run: &mut RunState,
        mut position: usize,
        class: &[u8],
        rest: &[u8],
    ) -> MatchResult {
        loop {
            let matched = self.try_match(run, position, rest)?;
            if matched.is_some() || !self.matches_class(position, class) {
                return Ok(matched);
            }
            run.record_work(class.len())?;
            position += 1;
        }
    }

    fn open_capture(
        &mut self,
        run: &mut RunState,
        capture: Capture,
        position: usize,
        rest: &[u8],
    ) -> MatchResult {
        if self.captures.len() == MAX_CAPTURES {
            return Err(LuaError::message("too many captures"));
        }
        self.captures.push(capture);
        let matched = self.try_match(run, position, rest)?;
        if matched.is_none() {
            self.captures.pop();
        }
        Ok(matched)
    }

    fn close_capture(&mut self, run: &mut RunState, position: usize, rest: &[u8]) -> MatchResult {
        let innermost =
            self.captures.iter().enumerate().rev().find_map(|(index, capture)| match capture {
                Capture::Open(start) => Some((index, *start)),
                _ => None,
            });
        let (index, start) =
            innermost.ok_or_else(|| LuaError::message("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..position);
        let matched = self.try_match(run, position, rest)?;
        if matched.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(matched)
    }

    fn match_balanced(&self, run: &mut RunState, start: usize, open: u8, close: u8) -> MatchResult {
        if self.subject.get(start) != Some(&open) {
            return Ok(None);
        }
        let mut depth = 1;
        for (position, &byte) in self.subject.iter().enumerate().skip(start + 1) {
            run.record_work(1)?;
            depth += if byte == close { -1 } else { i64::from(byte == open) };
            if depth == 0 {
                return Ok(Some(position + 1));
            }
        }
        Ok(None)
    }

    fn match_frontier<'p>(
        &self,
        position: usize,
        pattern: &'p [u8],
    ) -> Result<(Option<usize>, &'p [u8])> {
        if !pattern.starts_with(b"[") {
            return Err(LuaError::message("missing '[' after '%f' in pattern"));
        }
        let (set, rest) = split_class(pattern)?;
        let is_in_set =
            |position| is_in_class(self.subject.get(position).copied().unwrap_or(0), set);
        Ok((
            (!is_in_set(position.wrapping_sub(1)) && is_in_set(position)).then_some(position),
            rest,
        ))
    }

    fn match_back_reference(&self, run: &mut RunState, position: usize, digit: u8) -> MatchResult {
        match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            None | Some(Capture::Open(_)) => Err(LuaError::message("invalid capture index")),
            Some(Capture::Position(_)) => Ok(None),
            Some(Capture::Text(span)) => {
                run.record_work(span.len())?;
                Ok(self.subject[position..]
                    .starts_with(&self.subject[span.clone()])
                    .then(|| position + span.len()))
            }
        }
    }
}

/// Splits off a single-byte class: a literal, `.`, `%x` or `[set]`. `pattern` is not empty.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let len = match pattern {
        [b'%'] => return Err(LuaError::message("malformed pattern (ends with '%')")),
        [b'%', ..] => 2,
        [b'[', set @ ..] => {
            // The first member may be a `]`.
            let mut position = 1 + usize::from(set.starts_with(b"^"));
            loop {
                let member = pattern
                    .get(position)
                    .ok_or_else(|| LuaError::message("malformed pattern (missing ']')"))?;
                position += 1 + usize::from(*member == b'%');
                if pattern.get(position) == Some(&b']') {
                    break position + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(len))
}

fn is_in_class(byte: u8, class: &[u8]) -> bool {
    match *class {
        [literal] => literal == b'.' || literal == byte,
        [b'%', name] => is_in_named_class(byte, name),
        [b'[', b'^', ref set @ .., b']'] => !is_in_set(byte, set),
        _ => is_in_set(byte, &class[1..class.len() - 1]),
    }
}

fn is_in_set(byte: u8, mut set: &[u8]) -> bool {
    loop {
        let (is_member, rest) = match *set {
            [] => return false,
            [b'%', name, ref rest @ ..] => (is_in_named_class(byte, name), rest),
            [first, b'-', last, ref rest @ ..] => ((first..=last).contains(&byte), rest),
            [literal, ref rest @ ..] => (literal == byte, rest),
        };
        if is_member {
            return true;
        }
        set = rest;
    }
}

/// An upper-case `name` is the complement. A byte that names no class matches itself.
fn is_in_named_class(byte: u8, name: u8) -> bool {
    let is_member = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == name,
    };
    is_member == name.is_ascii_lowercase()
}
