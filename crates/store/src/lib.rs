//! The data, and the only way to change it.
//!
//! A command opens a [`Key`] or an [`Editor`] and calls its primitives. Each primitive appends its redo
//! record, keeps its inverse while a [`Savepoint`] is open, stages its [`Effect`]s, and lets a running
//! snapshot save the old value first. Commands are unaware of all four.
//!
//! A module depends only on those in lower rows, or before it in its own row:
//!
//! | Layer | Modules |
//! |---|---|
//! | Bulk operations on a [`Store`] | `expiry`, `eviction`, `defragment`, `export` |
//! | [`Store`], the primitives, rollback and replay | `keyspace` |
//! | Subsystems | `lazy_free`, `journal`, `libraries`, `config`, `locks`, `transactions`, `snapshot` |
//! | Data structures | `types`, `record`, `database`, `cursor` |
//! | Utilities | `error`, `clock`, `glob` |

mod clock;
mod config;
mod cursor;
mod database;
mod defragment;
mod error;
mod eviction;
pub mod expiry;
pub mod export;
pub mod glob;
mod journal;
mod keyspace;
pub mod lazy_free;
mod libraries;
pub mod locks;
mod record;
mod snapshot;
pub mod transactions;
mod types;

pub use clock::{Clock, ClockSample, Timestamp};
pub use config::{
    ConfigChange, DEFAULT_USER, PASSWORD_SETTING, ReplicatedConfig, UserRecord, Users,
};
pub use database::DATABASE_COUNT;
pub use defragment::Defragmenter;
pub use error::Error;
pub use eviction::{Evictor, Victim, VictimSearch};
pub use journal::{Effect, Journal, PublishedMessage, Savepoint, Watch, Watches};
pub use keyspace::{
    Editor, Key, KeyspaceStats, ReservedKeyGuard, Store, StreamMetadataEditor, TransactionEditor,
    count_key_owners, iter_key_owners,
};
pub use latchdb_version::Version;
pub use lazy_free::Garbage;
pub use libraries::Libraries;
pub use record::{REMOVAL_RECORD_BYTES, Record, RecordError};
pub use types::{
    Collection, Entry, EntryExt, MAX_STREAM_ENTRY_BYTES, SortedSetBuilder, Value, build_list,
    build_set,
};
