//! `struct`: binary packing with C's data layout.

use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::{Table, Value};

const MAX_INTEGER_BYTES: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

pub fn open(stack: &mut Stack, library: Table) {
    stack.set_natives(library, &[("pack", pack), ("unpack", unpack), ("size", size)]);
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// A fixed-length string. With size 0, the data determines the length.
    Bytes,
    NulTerminated,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Format<'a> {
    fn new(stack: &mut Stack<'a>, run: &mut RunState) -> Result<Self> {
        let rest = stack.string_argument(1)?;
        run.record_work(rest.len())?;
        Ok(Self { rest, is_big_endian: cfg!(target_endian = "big"), alignment: 1 })
    }

    /// The kind and the size of the next field.
    fn next_field(&mut self) -> Result<Option<(Kind, usize)>> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            return Ok(Some(match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.parse_integer_size()?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Bytes, self.parse_number(1)?),
                b's' => (Kind::NulTerminated, 0),
                _ => {
                    self.configure(option)?;
                    continue;
                }
            }));
        }
        Ok(None)
    }

    fn configure(&mut self, option: u8) -> Result {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => self.alignment = self.parse_number(NATIVE_ALIGNMENT)?,
            _ => {
                return Err(LuaError::argument(
                    1,
                    format!("invalid format option '{}'", option.escape_ascii()),
                ));
            }
        }
        if !self.alignment.is_power_of_two() {
            return Err(LuaError::message(format!(
                "alignment {} is not a power of 2",
                self.alignment
            )));
        }
        Ok(())
    }

    fn parse_integer_size(&mut self) -> Result<usize> {
        match self.parse_number(4)? {
            size @ ..=MAX_INTEGER_BYTES => Ok(size),
            size => Err(LuaError::message(format!(
                "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
            ))),
        }
    }

    fn parse_number(&mut self, default: usize) -> Result<usize> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let number = digits.iter().try_fold(0i32, |number, digit| {
            number.checked_mul(10)?.checked_add((digit - b'0').into())
        });
        let number = number.ok_or_else(|| LuaError::message("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { number as usize })
    }

    /// Rounds `offset` up to the alignment of a field of this `kind` and `size`.
    fn align_offset(&self, offset: usize, kind: Kind, size: usize) -> usize {
        if size == 0 || kind == Kind::Bytes {
            return offset;
        }
        let mask = size.min(self.alignment) - 1;
        offset + ((mask + 1 - (offset & mask)) & mask)
    }

    /// Converts between little-endian and the format's byte order.
    fn convert_byte_order(&self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

fn pack(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let mut format = Format::new(stack, run)?;
    let mut output = Vec::new();
    let mut position = 1;
    while let Some((kind, size)) = format.next_field()? {
        let start = format.align_offset(output.len(), kind, size);
        output.resize(start, 0);
        position += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => output.push(0),
            Kind::Bytes | Kind::NulTerminated => {
                let text = stack.string_argument(position)?;
                let text = if size == 0 { Some(text) } else { text.get(..size) };
                output.extend_from_slice(
                    text.ok_or_else(|| LuaError::argument(position + 1, "string too short"))?,
                );
                output.extend((kind == Kind::NulTerminated).then_some(0));
            }
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let bits = match (kind, stack.number_argument(position)?) {
                    (Kind::Float, number) if size == 4 => (number as f32).to_bits().into(),
                    (Kind::Float, number) => number.to_bits(),
                    (_, number) if number < 0.0 => number as i64 as u64,
                    (_, number) => number as u64,
                };
                output.extend(bits.to_le_bytes());
                output.resize(start + size, 0);
                format.convert_byte_order(&mut output[start..]);
            }
        }
        stack.ensure_memory(output.len())?;
    }
    stack.return_value(&output[..])
}

/// Returns the values, and then the position after them.
fn unpack(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let mut format = Format::new(stack, run)?;
    let data = stack.string_argument(2)?;
    let offset = usize::try_from(stack.integer_argument_or(3, 1)?.saturating_sub(1));
    let mut offset = offset.map_err(|_| LuaError::argument(3, "offset must be 1 or greater"))?;
    let too_short = || LuaError::argument(2, "data string too short");
    let base = stack.top();
    while let Some((kind, mut size)) = format.next_field()? {
        stack.reserve(2)?;
        offset = format.align_offset(offset, kind, size);
        let rest = data.get(offset..).ok_or_else(too_short)?;
        if kind == Kind::NulTerminated {
            size = 1 + memchr::memchr(0, rest)
                .ok_or_else(|| LuaError::message("unfinished string in data"))?;
        } else if kind == Kind::Bytes && size == 0 {
            let previous = stack.to_number(stack.top()).filter(|_| stack.top() > base);
            let previous =
                previous.ok_or_else(|| LuaError::message("format 'c0' needs a previous size"))?;
            size = if previous < 0.0 { usize::MAX } else { previous as usize };
            stack.pop(1);
        }
        let field = rest.get(..size).ok_or_else(too_short)?;
        match kind {
            Kind::Padding => {}
            Kind::Bytes => stack.push(field),
            Kind::NulTerminated => stack.push(&field[..size - 1]),
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                stack.push(read_number(&format, kind, field))
            }
        }
        offset += size;
    }
    stack.push(offset + 1);
    Ok(stack.top() - base)
}

fn read_number(format: &Format, kind: Kind, field: &[u8]) -> Value<'static> {
    let mut bytes = [0; MAX_INTEGER_BYTES];
    bytes[..field.len()].copy_from_slice(field);
    format.convert_byte_order(&mut bytes[..field.len()]);
    let bits = u64::from_le_bytes(std::array::from_fn(|index| bytes[index]));
    let unused_bits = 64 - 8 * field.len().clamp(1, 8);
    Value::Number(match kind {
        Kind::Float if field.len() == 4 => f32::from_bits(bits as u32).into(),
        Kind::Float => f64::from_bits(bits),
        Kind::Signed => ((bits << unused_bits) as i64 >> unused_bits) as f64,
        _ => bits as f64,
    })
}

fn size(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let mut format = Format::new(stack, run)?;
    let mut total = 0;
    while let Some((kind, size)) = format.next_field()? {
        total = match (kind, size) {
            (Kind::NulTerminated, _) => {
                return Err(LuaError::argument(1, "option 's' has no fixed size"));
            }
            (Kind::Bytes, 0) => return Err(LuaError::argument(1, "option 'c0' has no fixed size")),
            _ => format.align_offset(total, kind, size) + size,
        };
    }
    stack.return_value(total)
}
