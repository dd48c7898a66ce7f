//! Conversion between RESP replies and Lua values.

use latchdb_resp::{Protocol, Token};

use crate::arguments::to_integer;
use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Pinned, Slot, Table, Value};

const MAX_REPLY_DEPTH: usize = 1000;
/// The maximum number of values that one nesting level of a conversion pushes.
const SLOTS_PER_LEVEL: usize = 8;

/// Consumes one reply from `input` and pushes it as a Lua value. Calls `poll` for each element
/// of an aggregate, and stops if that fails.
#[inline]
pub fn push_reply(
    stack: &mut Stack,
    input: &mut &[u8],
    poll: &mut impl FnMut() -> Result,
) -> Result {
    let Ok(Some((token, rest))) = Token::parse(input) else {
        return Err(LuaError::reply("ERR the command gave no reply that a script can read"));
    };
    *input = rest;
    match token {
        Token::Bulk(bytes) => stack.push(bytes),
        Token::Integer(integer) => stack.push(integer as f64),
        Token::Nil | Token::NilArray => stack.push(false),
        Token::Status(text) => stack.push_wrapped(Pinned::Ok, text),
        _ => return push_other_reply(stack, token, input, poll),
    }
    Ok(())
}

fn push_other_reply(
    stack: &mut Stack,
    token: Token,
    input: &mut &[u8],
    poll: &mut impl FnMut() -> Result,
) -> Result {
    stack.reserve(SLOTS_PER_LEVEL)?;
    match token {
        Token::Error(text) => stack.push_wrapped(Pinned::Err, text),
        Token::Boolean(value) => stack.push(value),
        Token::Double(value) => stack.push_wrapped(Pinned::Double, value),
        Token::BigNumber(digits) => stack.push_wrapped(Pinned::BigNumber, digits),
        Token::Verbatim { format, text } => {
            let fields = push_inner_table(stack, Pinned::VerbatimString, 2);
            stack.set(fields, "format", format);
            stack.set(fields, "string", text);
            stack.pop(1);
        }
        Token::Array(len) | Token::Push(len) => {
            let array = stack.push_table(len, 0);
            for position in 1..=len {
                push_reply(stack, input, poll)?;
                stack.set_item(array, position);
                stack.ensure_memory(0)?;
                poll()?;
            }
        }
        Token::Set(len) | Token::Map { pairs: len } => {
            let is_set = matches!(token, Token::Set(_));
            let entries =
                push_inner_table(stack, if is_set { Pinned::Set } else { Pinned::Map }, len);
            for _ in 0..len {
                push_reply(stack, input, poll)?;
                if is_set {
                    stack.push(true)
                } else {
                    push_reply(stack, input, poll)?
                }
                stack.store(entries)?;
                stack.ensure_memory(0)?;
                poll()?;
            }
            stack.pop(1);
        }
        _ => stack.push(Value::Nil),
    }
    Ok(())
}

/// Pushes `{name = inner}`, and then `inner`.
fn push_inner_table(stack: &mut Stack, name: Pinned, fields: usize) -> Table {
    let outer = stack.push_table(0, 1);
    let inner = stack.push_table(0, fields);
    stack.set_pinned_field(outer, name, |stack| stack.push(inner));
    inner
}

/// The `text` of an `{err = text}` table in `slot`.
#[inline]
pub fn get_error_text(stack: &mut Stack, slot: Slot) -> Option<String> {
    let Value::Table(table) = stack.get(slot) else { return None };
    let text = stack
        .push_field(table, Pinned::Err)
        .as_string()
        .map(|text| String::from_utf8_lossy(text).into());
    stack.pop(1);
    text
}

/// Writes the value in `slot` to the host's reply. It fails only if the script is stopped.
#[inline]
pub fn write_reply(stack: &mut Stack, run: &mut RunState, slot: Slot, depth: usize) -> Result {
    let reply = run.host.reply();
    match stack.get(slot) {
        Value::Number(number) => reply.integer(to_integer(number)),
        Value::String(bytes) => reply.bulk(bytes),
        Value::Boolean(value) if run.protocol == Protocol::Resp3 => reply.boolean(value),
        Value::Boolean(true) => reply.integer(1),
        // A few tables that reference each other repeatedly can expand to a reply of any size.
        Value::Table(_) if reply.has_overflowed() => {}
        Value::Table(_) if depth >= MAX_REPLY_DEPTH => reply.error("ERR reached lua stack limit"),
        Value::Table(table) => {
            let top = stack.top();
            stack.reserve(SLOTS_PER_LEVEL)?;
            run.record_work(SLOTS_PER_LEVEL)?;
            write_table(stack, run, table, depth + 1)?;
            stack.truncate(top);
        }
        _ => reply.nil(),
    }
    Ok(())
}

fn write_table(stack: &mut Stack, run: &mut RunState, table: Table, depth: usize) -> Result {
    use Pinned::{BigNumber, Double, Err, Map, Ok, Set, VerbatimString};
    for name in [Err, Ok, Double, BigNumber, VerbatimString, Map, Set] {
        if stack.push_field(table, name) != Value::Nil && write_typed(stack, run, name, depth)? {
            return Result::Ok(());
        }
        stack.pop(1);
    }
    let mut len = 0;
    while stack.push_item(table, len + 1) != Value::Nil {
        stack.pop(1);
        len += 1;
    }
    stack.pop(1);
    run.host.reply().array(len);
    run.record_work(len)?;
    stack.for_each_item(table, len, |stack, item| write_reply(stack, run, item, depth))
}

/// Writes the top value as the reply type `name`. Returns `false` if its Lua type does not match.
fn write_typed(stack: &mut Stack, run: &mut RunState, name: Pinned, depth: usize) -> Result<bool> {
    let reply = run.host.reply();
    match (name, stack.peek()) {
        (Pinned::Err, Value::String(text)) => reply.error(text),
        (Pinned::Ok, Value::String(text)) => reply.status(text),
        (Pinned::Double, Value::Number(number)) => reply.double(number),
        (Pinned::BigNumber, Value::String(digits)) => {
            let replace_line_break =
                |&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            reply.big_number(&digits.iter().map(replace_line_break).collect::<Vec<_>>());
        }
        (Pinned::VerbatimString, Value::Table(fields)) => {
            stack.push_named(fields, "format");
            stack.push_named(fields, "string");
            let strings = stack.get(stack.top() - 1).as_string().zip(stack.peek().as_string());
            let Some((format, text)) = strings else {
                stack.pop(2);
                return Ok(false);
            };
            reply.verbatim([0, 1, 2].map(|index| format.get(index).copied().unwrap_or(b' ')), text);
        }
        (Pinned::Map | Pinned::Set, Value::Table(entries)) => {
            let len = stack.inspect_shape(entries)?.entries;
            if name == Pinned::Map {
                reply.map(len)
            } else {
                reply.set(len)
            }
            run.record_work(len)?;
            stack.for_each(entries, |stack, key, value| {
                write_reply(stack, run, key, depth)?;
                if name == Pinned::Map { write_reply(stack, run, value, depth) } else { Ok(()) }
            })?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
