//! The field types of stream records.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use latchdb_collections::stream::{Cursor, Delivery, Id};

use super::field::Field;

/// A sequence of fields of one type, stored with a count prefix.
#[derive(Debug, Clone, Copy)]
pub enum Items<'a, T> {
    /// Borrowed from the caller of a primitive.
    Borrowed(&'a [T]),
    /// Still encoded, in a record that was read.
    Encoded { count: usize, bytes: &'a [u8] },
}

impl<'a, T: Copy> Items<'a, T> {
    pub(crate) fn to_slice(self) -> Cow<'a, [T]>
    where
        T: Field<'a>,
    {
        match self {
            Self::Borrowed(items) => items.into(),
            Self::Encoded { count, mut bytes } => {
                (0..count).map_while(|_| T::read(&mut bytes)).collect()
            }
        }
    }
}

impl<'a, T: Field<'a> + Copy> Field<'a> for Items<'a, T> {
    fn write(self, output: &mut Vec<u8>) {
        let items = self.to_slice();
        items.len().write(output);
        items.iter().for_each(|item| item.write(output));
    }

    fn read(input: &mut &'a [u8]) -> Option<Self> {
        let (count, start) = (usize::read(input)?, *input);
        (0..count).try_for_each(|_| T::read(input).map(drop))?;
        Some(Self::Encoded { count, bytes: &start[..start.len() - input.len()] })
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        let items = self.to_slice();
        f.debug_list().entries(items.iter().map(|item| fmt::from_fn(|f| item.display(f)))).finish()
    }
}

impl Field<'_> for Id {
    fn write(self, output: &mut Vec<u8>) {
        self.ms.write(output);
        self.sequence.write(output);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Some(Self { ms: u64::read(input)?, sequence: u64::read(input)? })
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        self.fmt(f)
    }
}

impl Field<'_> for Cursor {
    fn write(self, output: &mut Vec<u8>) {
        self.last_id.write(output);
        self.entries_read.map_or(0, |count| count.wrapping_add(1)).write(output);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Some(Self { last_id: Id::read(input)?, entries_read: u64::read(input)?.checked_sub(1) })
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        self.last_id.fmt(f)?;
        self.entries_read.map_or(Ok(()), |count| write!(f, " ({count} read)"))
    }
}

impl Field<'_> for Delivery {
    fn write(self, output: &mut Vec<u8>) {
        self.id.write(output);
        self.unix_ms.write(output);
        self.count.write(output);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Some(Self { id: Id::read(input)?, unix_ms: i64::read(input)?, count: u64::read(input)? })
    }

    fn display(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} (delivery {} at {})", self.id, self.count, self.unix_ms)
    }
}
