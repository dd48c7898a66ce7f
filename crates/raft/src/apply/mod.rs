//! Turns committed log entries back into batches for the store.

mod assembler;
mod cursor;
mod loading;
mod offline;

pub use cursor::{ApplyCursor, ApplyProgress};
pub use loading::LoadingFlag;
pub use offline::OfflineReader;
