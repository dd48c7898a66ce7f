//! An RDB file: a header, a sequence of items, an end marker and a checksum.

use std::io::{self, Write};

use crc_fast::CrcAlgorithm::Crc64Redis;
use crc_fast::Digest;

use crate::code;
use crate::decoder::{Decoded, Decoder, RawCollection, make_key_metadata_error};
use crate::error::{Error, Result};
use crate::reader::Reader;
use crate::value::ValueRef;
use crate::version::{Dialect, WRITABLE_VERSIONS};
use crate::writer::{write_length, write_library, write_string};

const FIRST_VERSION_WITH_CHECKSUM: u16 = 5;

/// An item of a file. Size and eviction hints are skipped.
pub enum Item {
    /// The keys that follow belong to this database.
    Database(u64),
    /// The name is in the `key_name` buffer. [`Decoder::read_key_value`] must be called next.
    Key(KeyHeader),
    Library(Vec<u8>),
    /// A name and a value, such as `redis-ver` and `8.8.0`.
    Property(Vec<u8>, Vec<u8>),
    /// Auxiliary data, not attached to a key, of the module type with this name.
    ModuleData(String),
    End,
}

#[derive(Clone, Copy)]
pub struct KeyHeader {
    pub expires_at_unix_ms: Option<i64>,
    code: u8,
    has_metadata: bool,
}

/// Consumes the file header, if `input` starts with one. Returns the dialect and the version.
pub fn read_header(input: &mut Reader) -> Result<Option<(Dialect, u16)>> {
    const HEADER_BYTES: usize = 9;
    input.read_more()?;
    let Some(name) =
        ["REDIS", "VALKEY"].iter().find(|magic| input.buffered().starts_with(magic.as_bytes()))
    else {
        return Ok(None);
    };
    let digits = str::from_utf8(&input.take(HEADER_BYTES)?[name.len()..]).unwrap_or_default();
    let version = digits.parse().or(Err(Error::Corrupt("the header has no version number")))?;
    Ok(Some((Dialect::from_version(version)?, version)))
}

impl Decoder<'_> {
    /// Reads the next item of a file of `version`. [`Item::End`] implies a valid checksum.
    #[inline]
    pub fn read_item(&mut self, version: u16, key_name: &mut Vec<u8>) -> Result<Item> {
        let input = &mut self.reader;
        let (mut expires_at_unix_ms, mut has_metadata) = (None, false);
        loop {
            match input.read_byte()? {
                code::EXPIRY_MS => expires_at_unix_ms = Some(input.read_unix_ms()?),
                code::EXPIRY_SECONDS => {
                    expires_at_unix_ms =
                        Some(i64::from(i32::from_le_bytes(input.read_array()?)) * 1000);
                }
                code::IDLE_SECONDS => input.skip_lengths(1)?,
                code::FREQUENCY => _ = input.read_byte()?,
                code::DATABASE_SIZES => input.skip_lengths(2)?,
                code::SLOT_SIZES => input.skip_lengths(3)?,
                code::REDIS_KEY_METADATA if self.dialect == Dialect::Redis => {
                    input.skip_key_metadata()?;
                    has_metadata = true;
                }
                code::VALKEY_SLOT_IMPORT => {
                    return Err(Error::Corrupt(
                        "the file was saved in the middle of a slot migration, and has only part of it",
                    ));
                }
                code::DATABASE => return Ok(Item::Database(input.read_length()?)),
                code::LIBRARY => return Ok(Item::Library(input.read_string()?.into())),
                code::PROPERTY => {
                    return Ok(Item::Property(
                        input.read_string()?.into(),
                        input.read_string()?.into(),
                    ));
                }
                code::MODULE_DATA => return input.skip_module_data().map(Item::ModuleData),
                code::END if version < FIRST_VERSION_WITH_CHECKSUM => return Ok(Item::End),
                code::END => {
                    let (computed, stored) =
                        (input.checksum(), u64::from_le_bytes(input.read_array()?));
                    // `rdbchecksum no` stores zero.
                    let is_valid = stored == 0 || computed == Some(stored);
                    return if is_valid { Ok(Item::End) } else { Err(Error::Checksum) };
                }
                code => {
                    input.read_string()?.clone_into(key_name);
                    return Ok(Item::Key(KeyHeader { expires_at_unix_ms, code, has_metadata }));
                }
            }
        }
    }

    /// Reads the value of the key that [`Self::read_item`] returned. `build` constructs a collection.
    #[inline]
    pub fn read_key_value<V>(
        &mut self,
        key: KeyHeader,
        build: impl FnOnce(RawCollection) -> Result<V>,
    ) -> Result<Decoded<'_, V>> {
        let value = self.read_value(key.code, build)?;
        if key.has_metadata { Err(make_key_metadata_error()) } else { Ok(value) }
    }
}

/// Writes a file through a buffer. The file is complete only after [`Self::finish`].
pub struct FileWriter<'a> {
    output: &'a mut dyn Write,
    version: u16,
    buffer: Vec<u8>,
    digest: Digest,
}

impl<'a> FileWriter<'a> {
    /// Panics unless `version` is in [`WRITABLE_VERSIONS`].
    pub fn new(output: &'a mut dyn Write, version: u16) -> Self {
        assert!(
            WRITABLE_VERSIONS.contains(&version),
            "RDB version {version} is not in {WRITABLE_VERSIONS:?}"
        );
        let buffer = format!("REDIS{version:04}").into_bytes();
        Self { output, version, buffer, digest: Digest::new(Crc64Redis) }
    }

    pub fn write_property(&mut self, name: &str, value: &str) {
        self.buffer.push(code::PROPERTY);
        write_string(&mut self.buffer, name.as_bytes());
        write_string(&mut self.buffer, value.as_bytes());
    }

    /// The version must be at least [`crate::MIN_VERSION_WITH_LIBRARIES`].
    pub fn write_library(&mut self, source: &[u8]) {
        write_library(&mut self.buffer, source);
    }

    /// Selects the database of the keys that follow. The counts are hints for the loader.
    pub fn begin_database(&mut self, db: usize, key_count: usize, expiring_key_count: usize) {
        self.buffer.push(code::DATABASE);
        write_length(&mut self.buffer, db as u64);
        self.buffer.push(code::DATABASE_SIZES);
        write_length(&mut self.buffer, key_count as u64);
        write_length(&mut self.buffer, expiring_key_count as u64);
    }

    #[inline]
    pub fn write_key(
        &mut self,
        name: &[u8],
        value: ValueRef,
        expires_at_unix_ms: Option<i64>,
    ) -> io::Result<()> {
        const FLUSH_BYTES: usize = 256 << 10;
        if let Some(unix_ms) = expires_at_unix_ms {
            self.buffer.push(code::EXPIRY_MS);
            self.buffer.extend(unix_ms.to_le_bytes());
        }
        value.write_entry(Some(name), self.version, &mut self.buffer);
        if self.buffer.len() >= FLUSH_BYTES {
            self.digest.update(&self.buffer);
            self.output.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes the buffered items, the end marker and the checksum.
    pub fn finish(mut self) -> io::Result<()> {
        self.buffer.push(code::END);
        self.digest.update(&self.buffer);
        self.buffer.extend(self.digest.finalize().to_le_bytes());
        self.output.write_all(&self.buffer)
    }
}
