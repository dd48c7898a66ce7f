//! The value types, their encodings, and the metadata of an entry.

mod build;
mod collection;
pub mod limits;
pub mod usage;
mod value;

pub use build::{SortedSetBuilder, build_collection, build_list, build_set};
pub use limits::MAX_STREAM_ENTRY_BYTES;
pub use value::{Collection, Entry, EntryExt, Value, Variant};
