//! `cjson.decode`. Its strings are bytes, and need not be UTF-8.

use std::borrow::Cow;

use super::{ARRAY_MARK, MAX_DEPTH, Switch, expect_one_argument};
use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::Value;

pub fn decode(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    expect_one_argument(stack)?;
    let input = stack.string_argument(1)?;
    if input.len() >= 2 && input[..2].contains(&0) {
        return Err(LuaError::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let allows_invalid_numbers = run.json.decodes_invalid_numbers == Switch::On;
    let mut decoder = Decoder { input, offset: 0, token_offset: 0, allows_invalid_numbers };
    let first = decoder.next_token();
    decoder.parse_value(stack, run, first, 0)?;
    match decoder.next_token() {
        Token::End => Ok(1),
        token => Err(decoder.unexpected_token_error("the end", &token)),
    }
}

#[derive(PartialEq)]
enum Token<'a> {
    Punctuation(u8),
    String(Cow<'a, [u8]>),
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

impl Token<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Punctuation(b'{') => "T_OBJ_BEGIN",
            Self::Punctuation(b'}') => "T_OBJ_END",
            Self::Punctuation(b'[') => "T_ARR_BEGIN",
            Self::Punctuation(b']') => "T_ARR_END",
            Self::Punctuation(b':') => "T_COLON",
            Self::Punctuation(_) => "T_COMMA",
            Self::String(_) => "T_STRING",
            Self::Number(_) => "T_NUMBER",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::End => "T_END",
            Self::Invalid(reason) => reason,
        }
    }
}

struct Decoder<'a> {
    input: &'a [u8],
    offset: usize,
    /// The offset of the last token, or of the error in it.
    token_offset: usize,
    allows_invalid_numbers: bool,
}

/// Values.
impl Decoder<'_> {
    fn unexpected_token_error(&self, expected: &str, token: &Token) -> LuaError {
        LuaError::message(format!(
            "Expected {expected} but found {} at character {}",
            token.name(),
            self.token_offset + 1
        ))
    }

    fn parse_value(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        token: Token,
        depth: u32,
    ) -> Result {
        match token {
            Token::String(bytes) => stack.push(&*bytes),
            Token::Number(number) => stack.push(number),
            Token::Boolean(value) => stack.push(value),
            Token::Null => stack.push(Value::Null),
            Token::Punctuation(open @ (b'[' | b'{')) => {
                self.parse_table(stack, run, open == b'[', depth + 1)?
            }
            _ => return Err(self.unexpected_token_error("value", &token)),
        }
        run.record_work(1)?;
        stack.ensure_memory(0)
    }

    fn parse_table(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        is_array: bool,
        depth: u32,
    ) -> Result {
        if depth > run.json.decode_depth.min(MAX_DEPTH) {
            let reason = format!(
                "Found too many nested data structures ({depth}) at character {}",
                self.offset
            );
            return Err(LuaError::message(reason));
        }
        stack.reserve(4)?;
        let table = stack.push_table(0, 0);
        if is_array && run.json.marks_arrays == Switch::On {
            let metatable = stack.push_table(0, 1);
            stack.set(metatable, ARRAY_MARK, true);
            stack.set_metatable(table);
        }
        let close = Token::Punctuation(if is_array { b']' } else { b'}' });
        let mut token = self.next_token();
        if token == close {
            return Ok(());
        }
        for position in 1.. {
            if is_array {
                self.parse_value(stack, run, token, depth)?;
                stack.set_item(table, position);
            } else {
                self.parse_key_and_value(stack, run, token, depth)?;
                stack.store(table)?;
            }
            token = match self.next_token() {
                Token::Punctuation(b',') => self.next_token(),
                token if token == close => break,
                token if is_array => {
                    return Err(self.unexpected_token_error("comma or array end", &token));
                }
                token => return Err(self.unexpected_token_error("comma or object end", &token)),
            };
        }
        Ok(())
    }

    fn parse_key_and_value(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        token: Token,
        depth: u32,
    ) -> Result {
        let Token::String(key) = token else {
            return Err(self.unexpected_token_error("object key string", &token));
        };
        stack.push(&*key);
        let token = match self.next_token() {
            Token::Punctuation(b':') => self.next_token(),
            token => return Err(self.unexpected_token_error("colon", &token)),
        };
        self.parse_value(stack, run, token, depth)
    }
}

/// Tokens.
impl<'a> Decoder<'a> {
    fn remaining_input(&self) -> &'a [u8] {
        &self.input[self.offset..]
    }

    fn count_matching(&self, offset: usize, predicate: impl Fn(&u8) -> bool) -> usize {
        self.remaining_input().iter().skip(offset).take_while(|byte| predicate(byte)).count()
    }

    fn next_token(&mut self) -> Token<'a> {
        self.offset += self.count_matching(0, |byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.token_offset = self.offset;
        let (token, len) = match *self.remaining_input() {
            [] | [0, ..] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Punctuation(byte), 1),
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            [b'"', ..] => return self.parse_string(),
            [b'-' | b'0'..=b'9', ..] => {
                self.parse_number().unwrap_or((Token::Invalid("invalid number"), 0))
            }
            _ => self.parse_number().unwrap_or((Token::Invalid("invalid token"), 0)),
        };
        self.offset += len;
        token
    }

    /// Parses JSON number syntax, and also C's unless `decode_invalid_numbers` is off.
    fn parse_number(&self) -> Option<(Token<'a>, usize)> {
        let len = self.count_matching(0, |byte| {
            byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')
        });
        let text = str::from_utf8(&self.remaining_input()[..len])
            .ok()
            .filter(|text| !text.starts_with('.'))?;
        let magnitude = text.strip_prefix(['-', '+']).unwrap_or(text);
        let is_json = !text.starts_with('+')
            && matches!(
                magnitude.as_bytes(),
                [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.' | b'e' | b'E', ..]
            );
        if !is_json && !self.allows_invalid_numbers {
            return None;
        }
        let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
        let number = match magnitude.split_at_checked(2) {
            Some(("0x" | "0X", digits)) => sign * u64::from_str_radix(digits, 16).ok()? as f64,
            _ => text.parse().ok()?,
        };
        Some((Token::Number(number), len))
    }

    fn parse_string(&mut self) -> Token<'a> {
        let mut unescaped = Vec::new();
        self.offset += 1;
        loop {
            let plain = &self.remaining_input()
                [..self.count_matching(0, |byte| !matches!(byte, b'"' | b'\\' | 0))];
            self.offset += plain.len();
            let escape_offset = self.offset;
            let reason = match self.remaining_input().first() {
                Some(b'"') => {
                    self.offset += 1;
                    return Token::String(if unescaped.is_empty() {
                        plain.into()
                    } else {
                        [&unescaped, plain].concat().into()
                    });
                }
                Some(b'\\') => match self.parse_escape() {
                    Ok(character) => {
                        unescaped.extend_from_slice(plain);
                        unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                        continue;
                    }
                    Err(reason) => reason,
                },
                _ => "unexpected end of string",
            };
            self.token_offset = escape_offset;
            return Token::Invalid(reason);
        }
    }

    fn parse_escape(&mut self) -> Result<char, &'static str> {
        let character = match self.remaining_input().get(1) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => byte.into(),
            Some(b'b') => '\x08',
            Some(b't') => '\t',
            Some(b'n') => '\n',
            Some(b'f') => '\x0c',
            Some(b'r') => '\r',
            Some(b'u') => {
                let character =
                    char::decode_utf16(std::iter::from_fn(|| self.parse_utf16_unit())).next();
                return character.and_then(Result::ok).ok_or("invalid unicode escape code");
            }
            _ => return Err("invalid escape code"),
        };
        self.offset += 2;
        Ok(character)
    }

    fn parse_utf16_unit(&mut self) -> Option<u16> {
        let digits = self.remaining_input().strip_prefix(b"\\u")?.get(..4)?;
        let unit = digits
            .iter()
            .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))?;
        self.offset += 6;
        Some(unit as u16)
    }
}
