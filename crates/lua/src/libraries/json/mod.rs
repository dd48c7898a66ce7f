//! `cjson`. Its settings are reset for each script invocation.

mod decode;
mod encode;

use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Table, Value};

/// The maximum nesting depth, regardless of the script's settings.
const MAX_DEPTH: u32 = 1000;
/// The default and maximum of `encode_number_precision`, in significant digits.
const MAX_PRECISION: u32 = 14;
const MAX_SETTING: u32 = i32::MAX as u32;
/// A metatable field that makes a table encode as an array even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Switch {
    Off,
    On,
    /// Valid only for an option that handles invalid numbers.
    Null,
}

pub struct Settings {
    converts_sparse: Switch,
    sparse_ratio: u32,
    safe_array_len: u32,
    encode_depth: u32,
    decode_depth: u32,
    precision: u32,
    keeps_buffer: Switch,
    encodes_invalid_numbers: Switch,
    decodes_invalid_numbers: Switch,
    marks_arrays: Switch,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            converts_sparse: Switch::Off,
            sparse_ratio: 2,
            safe_array_len: 10,
            encode_depth: MAX_DEPTH,
            decode_depth: MAX_DEPTH,
            precision: MAX_PRECISION,
            keeps_buffer: Switch::On,
            encodes_invalid_numbers: Switch::Off,
            decodes_invalid_numbers: Switch::On,
            marks_arrays: Switch::Off,
        }
    }
}

pub fn open(stack: &mut Stack, library: Table) {
    stack.set_natives(
        library,
        &[
            ("encode", encode::encode),
            ("decode", decode::decode),
            ("encode_sparse_array", encode_sparse_array),
            ("encode_max_depth", |stack, run| {
                configure_number(stack, 1, &mut run.json.encode_depth, 1, MAX_SETTING)
            }),
            ("decode_max_depth", |stack, run| {
                configure_number(stack, 1, &mut run.json.decode_depth, 1, MAX_SETTING)
            }),
            ("encode_number_precision", |stack, run| {
                configure_number(stack, 1, &mut run.json.precision, 1, MAX_PRECISION)
            }),
            ("encode_keep_buffer", |stack, run| {
                configure_switch(stack, &mut run.json.keeps_buffer, false)
            }),
            ("encode_invalid_numbers", |stack, run| {
                configure_switch(stack, &mut run.json.encodes_invalid_numbers, true)
            }),
            ("decode_invalid_numbers", |stack, run| {
                configure_switch(stack, &mut run.json.decodes_invalid_numbers, false)
            }),
            ("decode_array_with_array_mt", |stack, run| {
                configure_switch(stack, &mut run.json.marks_arrays, false)
            }),
        ],
    );
    stack.set(library, "null", Value::Null);
    stack.set(library, "_NAME", "cjson");
    stack.set(library, "_VERSION", "2.1.0");
}

fn expect_one_argument(stack: &Stack) -> Result {
    if stack.argument_count() == 1 {
        Ok(())
    } else {
        Err(LuaError::argument(1, "expected 1 argument"))
    }
}

fn encode_sparse_array(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    Ok(configure_switch(stack, &mut run.json.converts_sparse, false)?
        + configure_number(stack, 2, &mut run.json.sparse_ratio, 0, MAX_SETTING)?
        + configure_number(stack, 3, &mut run.json.safe_array_len, 0, MAX_SETTING)?)
}

/// Updates `setting` if the argument at `position` is given, and returns its value to Lua.
fn configure_number(
    stack: &mut Stack,
    position: usize,
    setting: &mut u32,
    min: u32,
    max: u32,
) -> Result<usize> {
    let requested = u32::try_from(stack.integer_argument_or(position, (*setting).into())?).ok();
    let out_of_range =
        || LuaError::argument(position, format!("expected integer between {min} and {max}"));
    *setting =
        requested.filter(|requested| (min..=max).contains(requested)).ok_or_else(out_of_range)?;
    stack.return_value(f64::from(*setting))
}

/// Like [`configure_number`], for an on/off setting.
fn configure_switch(stack: &mut Stack, setting: &mut Switch, allows_null: bool) -> Result<usize> {
    *setting = match stack.argument(1) {
        Value::Nil => *setting,
        Value::Boolean(false) | Value::String(b"off") => Switch::Off,
        Value::Boolean(true) | Value::String(b"on") => Switch::On,
        Value::String(b"null") if allows_null => Switch::Null,
        _ => {
            let option = String::from_utf8_lossy(stack.string_argument(1)?);
            return Err(LuaError::argument(1, format!("invalid option '{option}'")));
        }
    };
    if *setting == Switch::Null {
        stack.return_value("null")
    } else {
        stack.return_value(*setting == Switch::On)
    }
}
