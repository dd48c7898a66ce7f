//! `string.find`, `match`, `gmatch` and `gsub`, implemented with an interruptible matcher.

use std::ops::Range;

use super::pattern::{Capture, Matcher};
use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Table, Value};

/// The number of bytes searched or copied per work unit.
const BYTES_PER_WORK: usize = 32;

pub fn open(stack: &mut Stack, string: Table) {
    stack.set_natives(
        string,
        &[
            ("find", find),
            ("match", find_first_match),
            ("gmatch", gmatch),
            ("gfind", gmatch),
            ("gsub", gsub),
        ],
    );
}

/// Returns the subject, the pattern and the start offset.
fn read_search_arguments<'a>(stack: &mut Stack<'a>) -> Result<(&'a [u8], &'a [u8], usize)> {
    let (subject, pattern) = (stack.string_argument(1)?, stack.string_argument(2)?);
    let (position, len) = (stack.integer_argument_or(3, 1)?, subject.len() as i64);
    let start = if position < 0 { position + len } else { position - 1 };
    Ok((subject, pattern, start.clamp(0, len) as usize))
}

/// Returns a matcher and the last offset at which a match may start: `start` if anchored by `^`.
fn build_matcher<'a>(subject: &'a [u8], pattern: &'a [u8], start: usize) -> (Matcher<'a>, usize) {
    match pattern.strip_prefix(b"^") {
        Some(pattern) => (Matcher::new(subject, pattern), start),
        None => (Matcher::new(subject, pattern), subject.len()),
    }
}

fn find(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let (subject, pattern, start) = read_search_arguments(stack)?;
    let (mut matcher, last_start) = build_matcher(subject, pattern, start);
    let is_plain =
        stack.argument(4).is_true() || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte));
    let found = if is_plain {
        let offset = memchr::memmem::find(&subject[start..], pattern);
        run.record_work(offset.unwrap_or(subject.len() - start) / BYTES_PER_WORK)?;
        offset.map(|offset| start + offset..start + offset + pattern.len())
    } else {
        matcher.find(run, start..=last_start)?
    };
    let Some(span) = found else { return stack.return_value(Value::Nil) };
    stack.push(span.start + 1);
    stack.push(span.end);
    Ok(2 + if matcher.captures.is_empty() { 0 } else { push_captures(stack, &matcher, &span)? })
}

fn find_first_match(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let (subject, pattern, start) = read_search_arguments(stack)?;
    let (mut matcher, last_start) = build_matcher(subject, pattern, start);
    match matcher.find(run, start..=last_start)? {
        Some(span) => push_captures(stack, &matcher, &span),
        None => stack.return_value(Value::Nil),
    }
}

/// The items of a `gmatch` iterator's state.
const SUBJECT: usize = 1;
const PATTERN: usize = 2;
const NEXT_START: usize = 3;

fn gmatch(stack: &mut Stack, _: &mut RunState) -> Result<usize> {
    let state = stack.push_table(3, 0);
    for item in [SUBJECT, PATTERN] {
        stack.string_argument(item)?;
        stack.push_slot(item);
        stack.set_item(state, item);
    }
    stack.push_native_with_state(next_match);
    Ok(1)
}

fn next_match(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let Value::Table(state) = stack.push_state() else {
        unreachable!("the gmatch state is a table")
    };
    let start = if let Value::Number(start) = stack.push_item(state, NEXT_START) {
        start as usize
    } else {
        0
    };
    let [subject, pattern] = [SUBJECT, PATTERN].map(|item| {
        stack.push_item(state, item);
        stack.top()
    });
    let (subject, pattern) = (stack.hold_string(subject), stack.hold_string(pattern));
    let mut matcher = Matcher::new(subject, pattern);
    let Some(span) = matcher.find(run, start..=subject.len())? else { return Ok(0) };
    stack.push(span.end + usize::from(span.is_empty()));
    stack.set_item(state, NEXT_START);
    push_captures(stack, &matcher, &span)
}

fn gsub(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let (subject, pattern) = (stack.string_argument(1)?, stack.string_argument(2)?);
    let replacement = match stack.argument(3) {
        Value::String(_) | Value::Number(_) => Value::String(stack.string_argument(3)?),
        source @ (Value::Function(_) | Value::Table(_)) => source,
        _ => return Err(LuaError::argument(3, "string/function/table expected")),
    };
    let max_replacements = stack.integer_argument_or(4, i64::MAX)?;
    let (mut matcher, last_start) = build_matcher(subject, pattern, 0);
    let mut output = Vec::new();
    let (mut count, mut copied_len, mut start) = (0, 0, 0);
    while (count as i64) < max_replacements
        && let Some(span) = matcher.find(run, start..=last_start)?
    {
        output.extend_from_slice(&subject[copied_len..span.start]);
        let initial_len = output.len();
        append_replacement(stack, run, &matcher, &span, replacement, &mut output)?;
        run.record_work((output.len() - initial_len) / BYTES_PER_WORK)?;
        (count, copied_len, start) = (count + 1, span.end, span.end + usize::from(span.is_empty()));
    }
    output.extend_from_slice(&subject[copied_len..]);
    stack.push(&output[..]);
    stack.push(count);
    Ok(2)
}

/// Appends the replacement for one match to `output`.
fn append_replacement(
    stack: &mut Stack,
    run: &mut RunState,
    matcher: &Matcher,
    span: &Range<usize>,
    replacement: Value,
    output: &mut Vec<u8>,
) -> Result {
    match replacement {
        Value::String(template) => return expand_template(stack, matcher, span, template, output),
        Value::Table(table) => {
            let key = get_capture(matcher, span, 0)?;
            stack
                .with_external_memory(output.len(), |stack| stack.push_indexed(run, table, key))?;
        }
        function => {
            stack.push(function);
            let captures = push_captures(stack, matcher, span)?;
            stack.with_external_memory(output.len(), |stack| stack.call(run, captures, None))?;
        }
    }
    stack.coerce_to_string(stack.top());
    match stack.peek() {
        Value::Nil | Value::Boolean(false) => {
            output.extend_from_slice(&matcher.subject[span.clone()])
        }
        Value::String(text) => output.extend_from_slice(text),
        other => {
            return Err(LuaError::message(format!(
                "invalid replacement value (a {})",
                other.type_name()
            )));
        }
    }
    stack.pop(1);
    stack.ensure_memory(output.len())
}

fn expand_template(
    stack: &Stack,
    matcher: &Matcher,
    span: &Range<usize>,
    template: &[u8],
    output: &mut Vec<u8>,
) -> Result {
    let mut bytes = template.iter().copied();
    while let Some(byte) = bytes.next() {
        // A trailing `%` escapes the C string's NUL terminator.
        match if byte == b'%' { Some(bytes.next().unwrap_or(0)) } else { None } {
            Some(b'0') => output.extend_from_slice(&matcher.subject[span.clone()]),
            Some(digit @ b'1'..=b'9') => {
                match get_capture(matcher, span, usize::from(digit - b'1'))? {
                    Value::Number(position) => {
                        output.extend_from_slice(position.to_string().as_bytes())
                    }
                    text => output.extend_from_slice(text.as_string().unwrap_or_default()),
                }
            }
            escaped => output.push(escaped.unwrap_or(byte)),
        }
        stack.ensure_memory(output.len())?;
    }
    Ok(())
}

/// The capture at `index`. If the pattern has none, index 0 is the entire match.
fn get_capture<'a>(matcher: &Matcher<'a>, span: &Range<usize>, index: usize) -> Result<Value<'a>> {
    match matcher.captures.get(index) {
        Some(Capture::Text(text)) => Ok(matcher.subject[text.clone()].into()),
        Some(Capture::Position(position)) => Ok((position + 1).into()),
        Some(Capture::Open(_)) => Err(LuaError::message("unfinished capture")),
        None if index == 0 => Ok(matcher.subject[span.clone()].into()),
        None => Err(LuaError::message("invalid capture index")),
    }
}

fn push_captures(stack: &mut Stack, matcher: &Matcher, span: &Range<usize>) -> Result<usize> {
    let count = matcher.captures.len().max(1);
    stack.reserve(count)?;
    for index in 0..count {
        stack.push(get_capture(matcher, span, index)?);
        stack.ensure_memory(0)?;
    }
    Ok(count)
}
