//! Skipping unsupported data, so that it can be reported and the rest of the input still validated.

use crate::error::{Error, Result};
use crate::reader::Reader;

impl Reader<'_> {
    /// Returns the name of the module's type.
    pub(crate) fn skip_module_data(&mut self) -> Result<String> {
        const LETTERS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        // Nine letters of six bits, and ten bits of version.
        let id = self.read_length()?;
        self.skip_module_fields()?;
        Ok((0..9)
            .map(|index| char::from(LETTERS[(id >> (58 - 6 * index)) as usize & 63]))
            .collect())
    }

    pub(crate) fn skip_key_metadata(&mut self) -> Result {
        for _ in 0..self.read_length()? {
            let _class = self.take(4)?;
            self.skip_module_fields()?;
        }
        Ok(())
    }

    /// Each field is preceded by its type tag.
    fn skip_module_fields(&mut self) -> Result {
        loop {
            match self.read_length()? {
                0 => return Ok(()),
                1 | 2 => self.skip_lengths(1)?,
                3 => _ = self.take(size_of::<f32>())?,
                4 => _ = self.take(size_of::<f64>())?,
                5 => self.skip_string()?,
                _ => return Err(Error::Corrupt("a module's data has a field of an unknown kind")),
            }
        }
    }

    pub(crate) fn skip_array(&mut self) -> Result {
        let (count, has_cursor) = (self.read_length()?, self.read_length()? != 0);
        self.skip_lengths(has_cursor.into())?;
        for _ in 0..count {
            let (_index, kind) = (self.read_length()?, self.read_length()?);
            match kind {
                0 | 3 => self.skip_string()?,
                1 | 2 => _ = self.take(8)?,
                _ => return Err(Error::Corrupt("an array has an element of an unknown kind")),
            }
        }
        Ok(())
    }
}
