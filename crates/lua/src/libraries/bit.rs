//! `bit`: operations on 32-bit integers.

use crate::error::Result;
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Table, Value};

pub fn open(stack: &mut Stack, library: Table) {
    stack.set_natives(
        library,
        &[
            ("tobit", |stack, _| stack.return_value(read_int32(stack, 1)?)),
            ("bnot", |stack, _| stack.return_value(!read_int32(stack, 1)?)),
            ("bswap", |stack, _| stack.return_value(read_int32(stack, 1)?.swap_bytes())),
            ("band", |stack, _| fold(stack, |a, b| a & b)),
            ("bor", |stack, _| fold(stack, |a, b| a | b)),
            ("bxor", |stack, _| fold(stack, |a, b| a ^ b)),
            ("lshift", |stack, _| shift(stack, i32::wrapping_shl)),
            ("rshift", |stack, _| {
                shift(stack, |bits, count| (bits as u32).wrapping_shr(count) as i32)
            }),
            ("arshift", |stack, _| shift(stack, i32::wrapping_shr)),
            ("rol", |stack, _| shift(stack, i32::rotate_left)),
            ("ror", |stack, _| shift(stack, i32::rotate_right)),
            ("tohex", tohex),
        ],
    );
}

/// The argument at `position`, rounded and reduced modulo 2^32.
fn read_int32(stack: &Stack, position: usize) -> Result<i32> {
    /// Adding this moves a number's integer part into the low bits of the mantissa.
    const ROUNDING_BIAS: f64 = (3u64 << 51) as f64;
    Ok((stack.number_argument(position)? + ROUNDING_BIAS).to_bits() as i32)
}

fn fold(stack: &mut Stack, combine: fn(i32, i32) -> i32) -> Result<usize> {
    let mut result = read_int32(stack, 1)?;
    for position in 2..=stack.argument_count() {
        result = combine(result, read_int32(stack, position)?);
    }
    stack.return_value(result)
}

fn shift(stack: &mut Stack, shift: fn(i32, u32) -> i32) -> Result<usize> {
    stack.return_value(shift(read_int32(stack, 1)?, read_int32(stack, 2)? as u32))
}

/// A negative digit count selects upper case.
fn tohex(stack: &mut Stack, _: &mut RunState) -> Result<usize> {
    let value = read_int32(stack, 1)?;
    let digits = if stack.argument(2) == Value::Nil { 8 } else { read_int32(stack, 2)? };
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    stack.return_value(&text[8 - digits.unsigned_abs().min(8) as usize..])
}
