//! The codec of Redis's RDB format: single values, `DUMP` payloads and files.
//!
//! The decoder accepts every encoding that Redis and Valkey write. It treats its input as untrusted,
//! and allocates only for bytes that are present. The encoder uses the plain encodings, which every
//! supported version loads.

mod code;
mod decoder;
mod error;
mod file;
mod legacy;
mod lzf;
pub mod payload;
mod reader;
mod stream;
mod unsupported;
mod value;
mod version;
mod writer;

pub use decoder::{Decoded, Decoder, RawCollection};
pub use error::Error;
pub use file::{FileWriter, Item, KeyHeader, read_header};
pub use payload::PayloadError;
pub use reader::Reader;
pub use value::ValueRef;
pub use version::{Dialect, MIN_VERSION_WITH_LIBRARIES, WRITABLE_VERSIONS};
