//! Reading and writing single bits, and integers of any width at any offset.

use std::ops::{Range, RangeInclusive};

use latchdb_resp::parse_integer;
use latchdb_store::{Key, Store};

use crate::handlers::prelude::*;

/// An integer within a string.
#[derive(Clone, Copy)]
struct Field {
    offset_bits: usize,
    width_bits: usize,
    is_signed: bool,
}

/// How to handle a value that is out of range for its field.
#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Add(i64, Overflow),
}

fn validate_offset(offset: Option<i64>, store: &Store) -> Result<usize> {
    let offset = offset.and_then(|offset| usize::try_from(offset).ok());
    let offset = offset.filter(|offset| offset / 8 < store.settings.proto_max_bulk_len);
    offset.ok_or(Error::new("ERR bit offset is not an integer or out of range"))
}

impl Field {
    fn parse_bit(offset: &[u8], store: &Store) -> Result<Self> {
        let offset_bits = validate_offset(parse_integer(offset), store)?;
        Ok(Self { offset_bits, width_bits: 1, is_signed: false })
    }

    /// Parses an encoding such as `i16`, and an offset in bits or, after a `#`, in field widths.
    fn parse(encoding: &[u8], offset: &[u8], store: &Store) -> Result<Self> {
        const INVALID_ENCODING: Error = Error::new(
            "ERR Invalid bitfield type. Use something like i16 u8. \
             Note that u64 is not supported but i64 is.",
        );
        let (is_signed, width) = match encoding {
            [b'i', width @ ..] if let Some(width @ 1..=64) = parse_integer(width) => (true, width),
            [b'u', width @ ..] if let Some(width @ 1..=63) = parse_integer(width) => (false, width),
            _ => return Err(INVALID_ENCODING),
        };
        let offset = match offset {
            [b'#', index @ ..] => parse_integer(index).and_then(|index| index.checked_mul(width)),
            _ => parse_integer(offset),
        };
        Ok(Self {
            offset_bits: validate_offset(offset, store)?,
            width_bits: width as usize,
            is_signed,
        })
    }

    fn byte_range(self) -> Range<usize> {
        self.offset_bits / 8..(self.offset_bits + self.width_bits).div_ceil(8)
    }

    fn value_range(self) -> RangeInclusive<i128> {
        let min = if self.is_signed { -1 << (self.width_bits - 1) } else { 0 };
        min..=min + (1 << self.width_bits) - 1
    }

    /// Loads the bytes that contain the field into the most significant bytes of a `u128`.
    fn load_window(self, text: &[u8]) -> u128 {
        let mut window = [0; 16];
        let present = text.iter().skip(self.byte_range().start).take(self.byte_range().len());
        window.iter_mut().zip(present).for_each(|(slot, byte)| *slot = *byte);
        u128::from_be_bytes(window)
    }

    /// The distance in bits from the field to the least significant bit of its window.
    fn shift(self) -> usize {
        128 - self.offset_bits % 8 - self.width_bits
    }

    fn mask(self) -> u128 {
        (1 << self.width_bits) - 1
    }

    /// The value with the same low bits as `number`.
    fn wrap(self, number: i128) -> i64 {
        let min = *self.value_range().start();
        ((number.wrapping_sub(min) & self.mask() as i128) + min) as i64
    }

    fn apply_overflow(self, number: i128, overflow: Overflow) -> Option<i64> {
        let value_range = self.value_range();
        match overflow {
            Overflow::Wrap => Some(self.wrap(number)),
            Overflow::Saturate => {
                Some(number.clamp(*value_range.start(), *value_range.end()) as i64)
            }
            Overflow::Fail => value_range.contains(&number).then_some(number as i64),
        }
    }

    fn read(self, text: Option<&[u8]>) -> i64 {
        self.wrap((self.load_window(text.unwrap_or_default()) >> self.shift()) as i128)
    }

    /// Returns whether the string changed.
    fn write(self, key: &mut Key, value: i64) -> Result<bool> {
        let text = key.string()?.unwrap_or_default();
        let old = self.load_window(text);
        let new =
            old & !(self.mask() << self.shift()) | (value as u128 & self.mask()) << self.shift();
        let changes = new != old || text.len() < self.byte_range().end;
        if changes {
            key.write_string(
                self.byte_range().start,
                &new.to_be_bytes()[..self.byte_range().len()],
            )?;
        }
        Ok(changes)
    }
}

pub fn getbit(cx: &mut Context, args: &mut Args) -> Result {
    let (name, bit) = (args.next_key()?, Field::parse_bit(args.next_bytes()?, cx.store)?);
    cx.reply.integer(bit.read(cx.store.get_string(name)?));
    Ok(())
}

pub fn setbit(cx: &mut Context, args: &mut Args) -> Result {
    let (name, bit) = (args.next_key()?, Field::parse_bit(args.next_bytes()?, cx.store)?);
    let Some(value @ (0 | 1)) = parse_integer(args.next_bytes()?) else {
        return Err(Error::new("ERR bit is not an integer or out of range"));
    };
    let mut key = cx.store.open_key(name);
    cx.reply.integer(bit.read(key.string()?));
    if bit.write(&mut key, value)? {
        key.notify(Events::STRING, "setbit");
    }
    Ok(())
}

pub fn get_bitfield_access(argv: &[&[u8]]) -> KeyAccess {
    let mut index = 2;
    while let Some(argument) = argv.get(index) {
        index += match &*Keyword::new(argument) {
            b"GET" => 3,
            b"OVERFLOW" => 2,
            _ => return KeyAccess::Update,
        };
    }
    if index == argv.len() { KeyAccess::Read } else { KeyAccess::Update }
}

pub fn bitfield(cx: &mut Context, args: &mut Args) -> Result {
    let (name, operations) = (args.next_key()?, parse_operations(args, cx.store)?);
    let written = operations.iter().filter(|(_, action)| !matches!(action, Action::Get));
    let required_len = written.map(|(field, _)| field.byte_range().end).max().unwrap_or(0);
    if required_len > 0 && args.command().has_flag(READONLY) {
        return Err(Error::new("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    let mut key = cx.store.open_key(name);
    let mut changed = key.string_len()? < required_len;
    key.store().validate_string_len(required_len)?;
    cx.reply.array(operations.len());
    for (field, action) in operations {
        let old = field.read(key.string()?);
        let new = match action {
            Action::Get => Some(old),
            Action::Set(value, overflow) if field.is_signed => {
                field.apply_overflow(value.into(), overflow)
            }
            Action::Set(value, overflow) => field.apply_overflow((value as u64).into(), overflow),
            Action::Add(increment, overflow) => {
                field.apply_overflow(i128::from(old) + i128::from(increment), overflow)
            }
        };
        let Some(new) = new else {
            cx.reply.nil();
            continue;
        };
        changed |= new != old && field.write(&mut key, new)?;
        cx.reply.integer(if matches!(action, Action::Add(..)) { new } else { old });
    }
    // As in Redis, the string is extended even for a field that overflowed or stayed zero.
    if key.string_len()? < required_len {
        key.write_string(required_len, &[])?;
    }
    if changed {
        key.notify(Events::STRING, "setbit");
    }
    Ok(())
}

fn parse_operations(args: &mut Args, store: &Store) -> Result<Vec<(Field, Action)>> {
    let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
    let field = |args: &mut Args| Field::parse(args.next_bytes()?, args.next_bytes()?, store);
    while let Some(argument) = args.next_keyword() {
        match (&*argument, args.len()) {
            (b"GET", 2..) => operations.push((field(args)?, Action::Get)),
            (b"SET", 3..) => {
                operations.push((field(args)?, Action::Set(args.next_integer()?, overflow)))
            }
            (b"INCRBY", 3..) => {
                operations.push((field(args)?, Action::Add(args.next_integer()?, overflow)))
            }
            (b"OVERFLOW", _) => {
                overflow = match &*Keyword::new(args.next_bytes()?) {
                    b"WRAP" => Overflow::Wrap,
                    b"SAT" => Overflow::Saturate,
                    b"FAIL" => Overflow::Fail,
                    _ => return Err(Error::new("ERR Invalid OVERFLOW type specified")),
                }
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(operations)
}
