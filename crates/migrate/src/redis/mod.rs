//! Loads the RDB and append-only files of Redis and Valkey into an offline engine.

mod aof;
mod dialect;
mod loader;
mod rdb;
mod report;

pub use loader::RedisLoader;
pub use report::{LoadError, LoadReport, TruncatedTail};
