//! The in-memory structures behind the keyspace and its value types.
//!
//! They are independent of commands, logging and undo. The caller supplies hash seeds and RNGs.

mod entry;
mod hash;
mod list;
pub mod listpack;
mod long_string;
mod packed;
mod prefetch;
mod set;
mod shared_string;
mod sorted_set;
pub mod stream;
mod table;
pub mod varint;

pub use entry::{Content, Entry};
pub use hash::Hash;
pub use list::{ChunkLimit, End, List, ListEdit};
pub use long_string::LongString;
pub use packed::{Packed, Position};
pub use prefetch::{prefetch, prefetch_start};
pub use set::{Set, SetLayout};
pub use shared_string::SharedString;
pub use sorted_set::{Order, Scored, SortedSet};
pub use table::{KeyHash, KeyHasher, Keyed, Slot, Stage, Table};
