//! Decoding a value from any of its encodings.

use latchdb_collections::Packed;
use latchdb_collections::listpack::{self, Element};
use latchdb_collections::stream::Stream;

use crate::error::{Error, Result, ensure};
use crate::reader::Reader;
use crate::version::Dialect;
use crate::{code, legacy, stream};

/// A decoded value. `V` is the caller's representation of collections.
pub enum Decoded<'a, V> {
    String(&'a [u8]),
    Collection(V),
}

/// The contents of a collection, independent of its encoding. Packed items are never empty. The
/// caller must still reject duplicates, unpaired items and NaN scores.
pub enum RawCollection<'a> {
    List(&'a Packed),
    Set(&'a Packed),
    /// Alternating members and scores. A score is a little-endian `f64`.
    SortedSet(&'a Packed),
    /// Alternating fields and values.
    Hash(&'a Packed),
    Stream(Stream),
}

pub struct Decoder<'a> {
    pub reader: Reader<'a>,
    pub(crate) dialect: Dialect,
    /// The items of the current collection. The buffer is reused.
    items: Packed,
}

/// How a collection's items are stored.
#[derive(Clone, Copy)]
enum Layout {
    /// A count of elements, each of which is this many strings.
    Strings(usize),
    Ziplist,
    Listpack,
}

impl<'a> Decoder<'a> {
    pub fn new(reader: Reader<'a>, dialect: Dialect) -> Self {
        Self { reader, dialect, items: Packed::default() }
    }

    /// Reads input that consists of exactly one type code and value. `build` constructs a collection.
    pub fn read_single_value<V>(
        &mut self,
        build: impl FnOnce(RawCollection) -> Result<V>,
    ) -> Result<Decoded<'_, V>> {
        const TRAILING_BYTES: &str = "there are bytes after the value";
        let code = self.reader.read_byte()?;
        if code == code::STRING {
            // The result borrows the reader, so a second reader checks for trailing bytes.
            let mut rest = Reader::from_bytes(self.reader.buffered(), 0);
            rest.skip_string()?;
            ensure(rest.buffered().is_empty(), TRAILING_BYTES)?;
            return self.read_value(code, build);
        }
        let value = build(self.read_collection(code)?)?;
        ensure(self.reader.buffered().is_empty(), TRAILING_BYTES)?;
        Ok(Decoded::Collection(value))
    }

    #[inline]
    pub(crate) fn read_value<V>(
        &mut self,
        code: u8,
        build: impl FnOnce(RawCollection) -> Result<V>,
    ) -> Result<Decoded<'_, V>> {
        match code {
            code::STRING => self.reader.read_string().map(Decoded::String),
            _ => build(self.read_collection(code)?).map(Decoded::Collection),
        }
    }

    fn read_collection<'s>(&'s mut self, code: u8) -> Result<RawCollection<'s>> {
        use RawCollection::{Hash, List, Set, SortedSet};
        use code::*;
        use {Dialect::*, Layout::*};

        self.items.clear();
        let variant: fn(&'s Packed) -> RawCollection<'s> = match (code, self.dialect) {
            (LIST, _) => self.read_items(Strings(1)).and(Ok(List))?,
            (LIST_ZIPLIST, _) => self.read_items(Ziplist).and(Ok(List))?,
            (LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS, _) => self.read_nodes(code).and(Ok(List))?,

            (SET, _) => self.read_items(Strings(1)).and(Ok(Set))?,
            (SET_INTSET, _) => self.read_intset().and(Ok(Set))?,
            (SET_LISTPACK, _) => self.read_items(Listpack).and(Ok(Set))?,

            (SORTED_SET | SORTED_SET_OF_TEXT, _) => self.read_scored(code).and(Ok(SortedSet))?,
            (SORTED_SET_ZIPLIST, _) => self.read_packed_scored(Ziplist).and(Ok(SortedSet))?,
            (SORTED_SET_LISTPACK, _) => self.read_packed_scored(Listpack).and(Ok(SortedSet))?,

            (HASH, _) => self.read_items(Strings(2)).and(Ok(Hash))?,
            (HASH_ZIPLIST, _) => self.read_items(Ziplist).and(Ok(Hash))?,
            (HASH_LISTPACK, _) => self.read_items(Listpack).and(Ok(Hash))?,
            (VALKEY_EXPIRING_HASH, Valkey)
            | (REDIS_EXPIRING_HASH | REDIS_EXPIRING_HASH_LISTPACK, Redis) => {
                self.read_expiring_hash(code).and(Ok(Hash))?
            }

            (STREAM | STREAM_WITH_COUNTERS | STREAM_WITH_ACTIVITY, _)
            | (REDIS_STREAM_WITH_PRODUCERS | REDIS_STREAM_WITH_NACKS, Redis) => {
                return stream::read_stream(&mut self.reader, code).map(RawCollection::Stream);
            }

            (MODULE, _) => {
                let name = self.reader.skip_module_data()?;
                return Err(Error::Unsupported(format!("a value of the module type {name}")));
            }
            (REDIS_ARRAY, Redis) => {
                self.reader.skip_array()?;
                return Err(Error::Unsupported("an array".into()));
            }
            (REDIS_KEY_METADATA, Redis) => return Err(make_key_metadata_error()),
            _ => return Err(Error::UnknownType(code)),
        };
        if self.items.is_empty() { Err(Error::Empty) } else { Ok(variant(&self.items)) }
    }

    fn read_items(&mut self, layout: Layout) -> Result {
        let Self { reader, items, .. } = self;
        reader.visit_elements(layout, |element| {
            push_element(items, element);
            Ok(())
        })
    }

    fn read_nodes(&mut self, code: u8) -> Result {
        const PLAIN: u64 = 1;
        const PACKED: u64 = 2;
        for _ in 0..self.reader.read_length()? {
            match (code == code::LIST_OF_LISTPACKS)
                .then(|| self.reader.read_length())
                .transpose()?
            {
                None => self.read_items(Layout::Ziplist)?,
                Some(PACKED) => self.read_items(Layout::Listpack)?,
                Some(PLAIN) => self.items.push(self.reader.read_string()?),
                Some(_) => return Err(Error::Corrupt("a list has a node of an unknown kind")),
            }
        }
        Ok(())
    }

    fn read_intset(&mut self) -> Result {
        let members = legacy::read_intset(self.reader.read_string()?)?;
        members.for_each(|member| push_element(&mut self.items, Element::Integer(member)));
        Ok(())
    }

    fn read_scored(&mut self, code: u8) -> Result {
        let Self { reader, items, .. } = self;
        for _ in 0..reader.read_length()? {
            items.push(reader.read_string()?);
            let score =
                match (code == code::SORTED_SET_OF_TEXT).then(|| reader.read_byte()).transpose()? {
                    None => f64::from_le_bytes(reader.read_array()?),
                    Some(253) => f64::NAN,
                    Some(254) => f64::INFINITY,
                    Some(255) => f64::NEG_INFINITY,
                    Some(len) => parse_score(Element::Text(reader.take(len.into())?))?,
                };
            items.push(&score.to_le_bytes());
        }
        Ok(())
    }

    fn read_packed_scored(&mut self, layout: Layout) -> Result {
        let Self { reader, items, .. } = self;
        reader.visit_elements(layout, |element| {
            match items.len() % 2 {
                0 => push_element(items, element),
                _ => items.push(&parse_score(element)?.to_le_bytes()),
            }
            Ok(())
        })
    }

    /// A hash can keep this encoding after the expiry of its last expiring field is removed.
    fn read_expiring_hash(&mut self, code: u8) -> Result {
        let Self { reader, items, .. } = self;
        let mut has_expiring_fields = false;
        if code != code::VALKEY_EXPIRING_HASH {
            let _earliest_expiry = reader.read_unix_ms()?;
        }
        if code == code::REDIS_EXPIRING_HASH_LISTPACK {
            let mut count = 0;
            reader.visit_elements(Layout::Listpack, |element| {
                count += 1;
                match count % 3 {
                    0 => has_expiring_fields |= element != Element::Integer(0),
                    _ => push_element(items, element),
                }
                Ok(())
            })?;
            ensure(count % 3 == 0, "a hash's last field is incomplete")?;
        } else {
            for _ in 0..reader.read_length()? {
                has_expiring_fields |=
                    code == code::REDIS_EXPIRING_HASH && reader.read_length()? != 0;
                items.push(reader.read_string()?);
                items.push(reader.read_string()?);
                has_expiring_fields |=
                    code == code::VALKEY_EXPIRING_HASH && reader.read_unix_ms()? != -1;
            }
        }
        if has_expiring_fields {
            return Err(Error::Unsupported("a hash with fields that expire".into()));
        }
        Ok(())
    }
}

pub(crate) fn make_key_metadata_error() -> Error {
    Error::Unsupported("a key with a module's metadata".into())
}

#[inline(always)]
fn push_element(items: &mut Packed, element: Element) {
    match element {
        Element::Text(text) => items.push(text),
        Element::Integer(number) => items.push(itoa::Buffer::new().format(number).as_bytes()),
    }
}

fn parse_score(element: Element) -> Result<f64> {
    match element {
        Element::Integer(number) => Ok(number as f64),
        Element::Text(text) => (str::from_utf8(text).ok().and_then(|text| text.parse().ok()))
            .ok_or(Error::Corrupt("a sorted set has a score that is not a number")),
    }
}

impl Reader<'_> {
    #[inline]
    fn visit_elements(
        &mut self,
        layout: Layout,
        mut visit: impl FnMut(Element) -> Result,
    ) -> Result {
        match layout {
            Layout::Strings(strings_per_element) => {
                (0..self.read_length()?.saturating_mul(strings_per_element as u64))
                    .try_for_each(|_| visit(Element::Text(self.read_string()?)))
            }
            Layout::Ziplist => legacy::read_ziplist(self.read_string()?, visit),
            Layout::Listpack => {
                let mut result = Ok(());
                let elements = listpack::visit(self.read_string()?, |element| {
                    if let Err(cause) = visit(element) {
                        result = Err(cause);
                    }
                });
                elements.map_or(Err(Error::Corrupt("a listpack is malformed")), |_| result)
            }
        }
    }
}
