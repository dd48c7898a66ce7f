//! `cmsgpack`: MessagePack.

use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Slot, Table, Value};

/// Deeper tables are packed as nil, which is how Redis terminates reference cycles.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 1000;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT_32: u8 = 0xca;
const FLOAT_64: u8 = 0xcb;
/// Each is the first of a series of markers whose field width doubles from one to the next.
const UNSIGNED_8: u8 = 0xcc;
const SIGNED_8: u8 = 0xd0;
const STRING_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;
/// Markers that hold a small length in their low bits.
const SMALL_MAP: u8 = 0x80;
const SMALL_ARRAY: u8 = 0x90;
const SMALL_STRING: u8 = 0xa0;

pub fn open(stack: &mut Stack, library: Table) {
    stack.set_natives(
        library,
        &[
            ("pack", pack),
            ("unpack", |stack, run| unpack(stack, run, 0, 0)),
            ("unpack_one", |stack, run| unpack(stack, run, 1, stack.integer_argument_or(2, 0)?)),
            ("unpack_limit", |stack, run| {
                unpack(stack, run, stack.integer_argument(2)?, stack.integer_argument_or(3, 0)?)
            }),
        ],
    );
}

fn pack(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    if stack.argument_count() == 0 {
        return Err(LuaError::argument(0, "MessagePack pack needs input."));
    }
    let mut packer = Packer(Vec::new());
    for slot in 1..=stack.argument_count() {
        packer.write_value(stack, run, slot, 0)?;
    }
    stack.return_value(&packer.0[..])
}

struct Packer(Vec<u8>);

impl Packer {
    fn write_value(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        slot: Slot,
        depth: usize,
    ) -> Result {
        match stack.get(slot) {
            Value::Boolean(value) => self.0.push(if value { TRUE } else { FALSE }),
            Value::Number(number) => self.write_number(number),
            Value::String(bytes) => {
                match bytes.len() {
                    len @ ..32 => self.0.push(SMALL_STRING | len as u8),
                    len => self.write_sized(STRING_8, 1, len as u64, len.ilog2() + 1),
                }
                self.0.extend_from_slice(bytes);
            }
            Value::Table(table) if depth < MAX_PACKED_DEPTH => {
                self.write_table(stack, run, table, depth + 1)?
            }
            _ => self.0.push(NIL),
        }
        run.record_work(1)?;
        stack.ensure_memory(self.0.len())
    }

    /// Writes `value` with the narrowest marker of the series that can hold `bits` bits.
    fn write_sized(&mut self, first_marker: u8, first_bytes: u32, value: u64, bits: u32) {
        let bytes = bits.div_ceil(8).next_power_of_two().max(first_bytes);
        self.0.push(first_marker + (bytes / first_bytes).ilog2() as u8);
        self.0.extend_from_slice(&value.to_be_bytes()[8 - bytes as usize..]);
    }

    fn write_number(&mut self, number: f64) {
        let integer = crate::arguments::to_integer(number);
        if integer as f64 == number {
            match integer {
                -32..128 => self.0.push(integer as u8),
                128.. => self.write_sized(UNSIGNED_8, 1, integer as u64, integer.ilog2() + 1),
                _ => self.write_sized(SIGNED_8, 1, integer as u64, 65 - integer.leading_ones()),
            }
        } else if f64::from(number as f32) == number {
            self.write_sized(FLOAT_32, 4, (number as f32).to_bits().into(), 32);
        } else {
            self.write_sized(FLOAT_64, 8, number.to_bits(), 64);
        }
    }

    fn write_table(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        table: Table,
        depth: usize,
    ) -> Result {
        let shape = stack.inspect_shape(table)?;
        let is_array = shape.last_position == Some(shape.entries);
        let (small, large) = if is_array { (SMALL_ARRAY, ARRAY_16) } else { (SMALL_MAP, MAP_16) };
        match shape.entries {
            len @ ..16 => self.0.push(small | len as u8),
            len => self.write_sized(large, 2, len as u64, len.ilog2() + 1),
        }
        if is_array {
            return stack.for_each_item(table, shape.entries, |stack, item| {
                self.write_value(stack, run, item, depth)
            });
        }
        stack.for_each(table, |stack, key, value| {
            self.write_value(stack, run, key, depth)?;
            self.write_value(stack, run, value, depth)
        })
    }
}

/// Returns the next offset (-1 at the end), then up to `limit` values starting at `offset`. If both
/// `limit` and `offset` are 0, returns only the values, all of them.
fn unpack(stack: &mut Stack, run: &mut RunState, limit: i64, offset: i64) -> Result<usize> {
    let input = stack.string_argument(1)?;
    if limit < 0 || offset < 0 {
        let reason =
            format!("Invalid request to unpack with offset of {offset} and limit of {limit}.");
        return Err(LuaError::message(reason));
    }
    let offset_error =
        || format!("Start offset {offset} greater than input length {}.", input.len());
    let mut unpacker =
        Unpacker(input.get(offset as usize..).ok_or_else(|| LuaError::message(offset_error()))?);
    let unpacks_all = limit == 0 && offset == 0;
    let first = stack.top() + 1;
    let mut count = 0;
    while !unpacker.0.is_empty() && (unpacks_all || count < limit as usize) {
        unpacker.read_value(stack, run, 0)?;
        count += 1;
    }
    if unpacks_all {
        return Ok(count);
    }
    stack.reserve(count + 1)?;
    stack.push(if unpacker.0.is_empty() { -1.0 } else { (input.len() - unpacker.0.len()) as f64 });
    (first..first + count).for_each(|slot| stack.push_slot(slot));
    Ok(count + 1)
}

struct Unpacker<'a>(&'a [u8]);

impl<'a> Unpacker<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| LuaError::message("Missing bytes in input."))
    }

    fn read_unsigned(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn read_value(&mut self, stack: &mut Stack, run: &mut RunState, depth: usize) -> Result {
        if depth > MAX_UNPACKED_DEPTH {
            return Err(LuaError::message("Too many nested data structures in input."));
        }
        stack.reserve(3)?;
        stack.ensure_memory(0)?;
        run.record_work(1)?;
        let marker = self.take(1)?[0];
        match marker {
            ..SMALL_MAP | 0xe0.. => stack.push(i32::from(marker as i8)),
            NIL => stack.push(Value::Nil),
            FALSE | TRUE => stack.push(marker == TRUE),
            FLOAT_32 => stack.push(f64::from(f32::from_bits(self.read_unsigned(4)? as u32))),
            FLOAT_64 => stack.push(f64::from_bits(self.read_unsigned(8)?)),
            UNSIGNED_8..SIGNED_8 => {
                stack.push(self.read_unsigned(1 << (marker - UNSIGNED_8))? as f64)
            }
            SIGNED_8..=0xd3 => {
                let bytes = 1 << (marker - SIGNED_8);
                let unused_bits = 64 - 8 * bytes;
                stack.push(
                    ((self.read_unsigned(bytes)? << unused_bits) as i64 >> unused_bits) as f64,
                );
            }
            SMALL_STRING..NIL => stack.push(self.take((marker - SMALL_STRING).into())?),
            STRING_8..ARRAY_16 => {
                let len = self.read_unsigned(1 << (marker - STRING_8))?;
                stack.push(self.take(len as usize)?);
            }
            SMALL_MAP..SMALL_STRING | ARRAY_16..0xe0 => {
                self.read_table(stack, run, marker, depth + 1)?
            }
            _ => return Err(LuaError::message("Bad data format in input.")),
        }
        Ok(())
    }

    fn read_table(
        &mut self,
        stack: &mut Stack,
        run: &mut RunState,
        marker: u8,
        depth: usize,
    ) -> Result {
        let len = if marker < ARRAY_16 {
            (marker & 15).into()
        } else {
            self.read_unsigned(2 << (marker & 1))?
        };
        // `len` is untrusted, so nothing is preallocated.
        let table = stack.push_table(0, 0);
        for position in 1..=len as usize {
            self.read_value(stack, run, depth)?;
            if matches!(marker, SMALL_ARRAY..MAP_16) {
                stack.set_item(table, position);
            } else {
                self.read_value(stack, run, depth)?;
                stack.store(table)?;
            }
        }
        Ok(())
    }
}
