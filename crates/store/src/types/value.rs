//! The values that a key can have.

use latchdb_collections::stream::Stream;
use latchdb_collections::{Content, Hash, List, LongString, Set, SortedSet};
use latchdb_rdb::ValueRef;
use latchdb_settings::Events;

use crate::clock::Timestamp;
use crate::error::{Error, Result};

pub type Entry = latchdb_collections::Entry<Value>;

/// A value type that is changed incrementally, through an [`crate::Editor`].
pub trait Collection: Variant + Clone + Default {
    /// As `TYPE` reports it.
    const NAME: &str;
    const EVENTS: Events;
    /// Whether the key survives the removal of its last element.
    const MAY_BE_EMPTY: bool = false;

    fn element_count(&self) -> usize;

    /// As `OBJECT ENCODING` reports it.
    fn encoding(&self) -> &'static str;

    fn heap_bytes(&self) -> usize;

    /// Prefetches the memory that most commands read first.
    fn prefetch(&self) {}
}

/// A type that one variant of [`Value`] holds.
pub trait Variant: Sized + Into<Value> {
    fn from_value(value: &Value) -> Option<&Self>;
    fn from_value_mut(value: &mut Value) -> Option<&mut Self>;
}

/// Declares [`Value`], with one variant for each collection type.
macro_rules! collections {
    ($($type:ident),*) => {
        #[derive(Clone)]
        pub enum Value {
            /// A string that is too long to be stored inline in its entry.
            String(LongString),
            $($type($type),)*
        }

        impl Value {
            pub fn type_name(&self) -> &'static str {
                match self {
                    Self::String(_) => "string",
                    $(Self::$type(_) => $type::NAME,)*
                }
            }

            pub fn encoding(&self) -> &'static str {
                match self {
                    Self::String(_) => "raw",
                    $(Self::$type(value) => Collection::encoding(value),)*
                }
            }

            /// A string is one element.
            pub(crate) fn element_count(&self) -> usize {
                match self {
                    Self::String(_) => 1,
                    $(Self::$type(value) => value.element_count(),)*
                }
            }

            pub fn heap_bytes(&self) -> usize {
                match self {
                    Self::String(text) => text.capacity(),
                    $(Self::$type(value) => Collection::heap_bytes(value),)*
                }
            }

            #[inline]
            pub(crate) fn prefetch(&self) {
                match self {
                    Self::String(text) => latchdb_collections::prefetch_start(text),
                    $(Self::$type(value) => Collection::prefetch(value),)*
                }
            }

            /// Whether freeing the value in one step would stall the event loop.
            pub(crate) fn is_slow_to_free(&self) -> bool {
                self.element_count() > 1024
            }

            #[inline]
            pub fn as_rdb(&self) -> ValueRef<'_> {
                match self {
                    Self::String(text) => ValueRef::String(text),
                    $(Self::$type(value) => ValueRef::$type(value),)*
                }
            }
        }

        $(
            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Self::$type(value)
                }
            }

            impl Variant for $type {
                #[inline]
                fn from_value(value: &Value) -> Option<&Self> {
                    if let Value::$type(value) = value { Some(value) } else { None }
                }

                #[inline]
                fn from_value_mut(value: &mut Value) -> Option<&mut Self> {
                    if let Value::$type(value) = value { Some(value) } else { None }
                }
            }
        )*
    };
}

collections!(Hash, List, Set, SortedSet, Stream);

/// Typed accessors of an [`Entry`].
pub trait EntryExt {
    fn expiry(&self) -> Timestamp;
    /// The value, unless it is an inline string.
    fn value(&self) -> Option<&Value>;
    fn string(&self) -> Result<&[u8]>;
    fn collection<T: Collection>(&self) -> Result<&T>;
    fn type_name(&self) -> &'static str;
    fn as_rdb(&self) -> ValueRef<'_>;
}

impl EntryExt for Entry {
    #[inline]
    fn expiry(&self) -> Timestamp {
        Timestamp(self.expires_at())
    }

    #[inline]
    fn value(&self) -> Option<&Value> {
        match self.content() {
            Content::Inline(_) => None,
            Content::Value(value) => Some(value),
        }
    }

    #[inline]
    fn string(&self) -> Result<&[u8]> {
        match self.content() {
            Content::Inline(text) => Ok(text),
            Content::Value(Value::String(text)) => Ok(text),
            Content::Value(_) => Err(Error::WrongType),
        }
    }

    #[inline]
    fn collection<T: Collection>(&self) -> Result<&T> {
        match self.value().and_then(T::from_value) {
            Some(collection) => Ok(collection),
            None => Err(Error::WrongType),
        }
    }

    fn type_name(&self) -> &'static str {
        self.value().map_or("string", Value::type_name)
    }

    #[inline]
    fn as_rdb(&self) -> ValueRef<'_> {
        match self.content() {
            Content::Inline(text) => ValueRef::String(text),
            Content::Value(value) => value.as_rdb(),
        }
    }
}
