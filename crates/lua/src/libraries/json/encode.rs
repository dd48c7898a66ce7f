//! `cjson.encode`.

use std::io::Write;

use latchdb_resp::DoubleText;

use super::{ARRAY_MARK, MAX_DEPTH, MAX_PRECISION, Settings, Switch, expect_one_argument};
use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Slot, Table, Value};

pub fn encode(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    expect_one_argument(stack)?;
    let mut encoder = Encoder(Vec::with_capacity(256));
    encoder.write_value(stack, run, 1, 0)?;
    stack.return_value(&encoder.0[..])
}

fn serialization_error(type_name: &str, reason: &str) -> LuaError {
    LuaError::message(format!("Cannot serialise {type_name}: {reason}"))
}

/// Whether `number` is an integer below 2^53 that has more than [`MAX_PRECISION`] digits.
fn is_long_integer(number: f64) -> bool {
    const MIN: f64 = 10_u64.pow(MAX_PRECISION) as f64;
    const LIMIT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    (MIN..LIMIT).contains(&number.abs()) && number.fract() == 0.0
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn write_text(&mut self, text: impl std::fmt::Display) {
        write!(self.0, "{text}").expect("writing to a Vec cannot fail");
    }

    fn write_value(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        slot: Slot,
        depth: u32,
    ) -> Result {
        match stack.get(slot) {
            Value::Nil | Value::Null => self.0.extend(b"null"),
            Value::Boolean(true) => self.0.extend(b"true"),
            Value::Boolean(false) => self.0.extend(b"false"),
            Value::Number(number) => self.write_number(&run.json, number)?,
            Value::String(bytes) => self.write_string(stack, bytes)?,
            Value::Table(table) => self.write_table(stack, run, table, depth + 1)?,
            other => return Err(serialization_error(other.type_name(), "type not supported")),
        }
        run.record_work(1)?;
        stack.ensure_memory(self.0.len())
    }

    fn write_number(&mut self, settings: &Settings, number: f64) -> Result {
        match settings.encodes_invalid_numbers {
            // A fencing token keeps all of its digits, unless the script has asked for rounding.
            _ if is_long_integer(number) && settings.precision == MAX_PRECISION => {
                self.write_text(number as i64);
            }
            _ if number.is_finite() => {
                self.write_significant_digits(number, settings.precision as i32)
            }
            Switch::Off => return Err(serialization_error("number", "must not be NaN or Inf")),
            Switch::Null => self.write_text("null"),
            Switch::On if number.is_nan() => self.write_text("nan"),
            Switch::On => self.write_text(number),
        }
        Ok(())
    }

    /// Formats `number` like C's `%.*g`.
    fn write_significant_digits(&mut self, number: f64, digits: i32) {
        // Most numbers have a shortest form that needs neither rounding nor an exponent.
        if number == 0.0 || (1e-3..10f64.powi(digits)).contains(&number.abs()) {
            let text = DoubleText::new(number);
            let length = text.iter().filter(|byte| byte.is_ascii_digit()).count();
            if length <= digits as usize && !text.contains(&b'e') {
                return self.0.extend_from_slice(&text);
            }
        }
        let scientific = format!("{number:.*e}", digits as usize - 1);
        let (mantissa, exponent) = scientific.split_once('e').expect("an exponent");
        let exponent: i32 = exponent.parse().expect("a decimal exponent");
        // `Display` omits trailing zeros, and up to 14 digits round-trip through an `f64`.
        let parse_rounded = |text: &str| text.parse::<f64>().expect("a number");
        if (-4..digits).contains(&exponent) {
            self.write_text(parse_rounded(&scientific));
        } else {
            self.write_text(format_args!("{}e{exponent:+03}", parse_rounded(mantissa)));
        }
    }

    fn write_string(&mut self, stack: &Stack, bytes: &[u8]) -> Result {
        self.0.push(b'"');
        for &byte in bytes {
            match byte {
                b'"' | b'\\' | b'/' => self.0.extend([b'\\', byte]),
                8..=10 | 12 | 13 => self.0.extend([b'\\', b"btn fr"[usize::from(byte - 8)]]),
                ..b' ' | 0x7f => {
                    self.write_text(format_args!("\\u{byte:04x}"));
                    stack.ensure_memory(self.0.len())?;
                }
                _ => self.0.push(byte),
            }
        }
        self.0.push(b'"');
        Ok(())
    }

    fn write_table(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        table: Table,
        depth: u32,
    ) -> Result {
        if depth > run.json.encode_depth.min(MAX_DEPTH) {
            return Err(LuaError::message(format!(
                "Cannot serialise, excessive nesting ({depth})"
            )));
        }
        let array_len = get_array_len(stack, &run.json, table)?;
        let [open, close] = *if array_len.is_some() { b"[]" } else { b"{}" };
        self.0.push(open);
        match array_len {
            Some(len) => stack.for_each_item(table, len, |stack, item| {
                self.write_member(stack, run, item, depth)
            })?,
            None => stack.for_each(table, |stack, key, value| {
                self.write_key(stack, &run.json, key)?;
                self.write_member(stack, run, value, depth)
            })?,
        }
        self.0.pop_if(|last| *last == b',');
        self.0.push(close);
        Ok(())
    }

    fn write_member(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        slot: Slot,
        depth: u32,
    ) -> Result {
        self.write_value(stack, run, slot, depth).map(|()| self.0.push(b','))
    }

    fn write_key(&mut self, stack: &Stack, settings: &Settings, slot: Slot) -> Result {
        match stack.get(slot) {
            Value::String(bytes) => self.write_string(stack, bytes)?,
            Value::Number(number) => {
                self.0.push(b'"');
                self.write_number(settings, number)?;
                self.0.push(b'"');
            }
            other => {
                return Err(serialization_error(
                    other.type_name(),
                    "table key must be a number or string",
                ));
            }
        }
        self.0.push(b':');
        Ok(())
    }
}

/// The array length of `table`, or `None` if it must be encoded as an object.
fn get_array_len(stack: &mut Stack, settings: &Settings, table: Table) -> Result<Option<usize>> {
    let shape = stack.inspect_shape(table)?;
    let top = stack.top();
    let is_marked = stack
        .push_metatable(table.0)
        .is_some_and(|meta| stack.push_named(meta, ARRAY_MARK).is_true());
    stack.truncate(top);
    if is_marked {
        return Ok(Some(stack.len(table)));
    }
    let Some(len @ 1..) = shape.last_position else { return Ok(None) };
    let is_sparse = settings.sparse_ratio > 0
        && len > shape.entries * settings.sparse_ratio as usize
        && len > settings.safe_array_len as usize;
    if is_sparse && settings.converts_sparse == Switch::Off {
        return Err(serialization_error("table", "excessively sparse array"));
    }
    Ok((!is_sparse).then_some(len))
}
