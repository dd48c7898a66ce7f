//! Offline operations on data: import from Redis and Valkey, export as RDB, restore and verify
//! backups, and check a data directory.
//!
//! Each operation loads its input into an engine that has no clients, and returns a report. This
//! crate prints nothing: the caller formats the report and displays [`Progress`].

mod atomic_file;
mod backup;
mod check;
mod digest;
mod environment;
mod error;
mod export;
mod import;
mod path;
mod progress;
mod quote;
mod redis;
mod replay;
mod source;
mod summary;
mod target;

pub use backup::BackupWriter;
pub use check::{check_directory, is_node_directory, repair_directory};
pub use environment::Environment;
pub use error::{Error, ManifestError};
pub use export::{ExportReport, export_rdb};
pub use import::{ImportOptions, ImportReport, SourceReport, import_data};
pub use progress::{Phase, Progress};
pub use quote::quote_path;
pub use redis::{LoadError, LoadReport, RedisLoader, TruncatedTail};
pub use replay::ReplayEvent;
pub use source::reject_redis_directory;
pub use summary::KeyspaceSummary;
