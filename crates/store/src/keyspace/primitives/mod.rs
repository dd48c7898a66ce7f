//! The primitives of each value type, and the replay of their records.

mod counter;
mod hash;
mod list;
mod set;
mod sorted_set;
mod stream;
mod stream_metadata;
mod string;

pub use stream_metadata::StreamMetadataEditor;
