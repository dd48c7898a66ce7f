//! The state of a backup that a client is downloading.

use std::io::Read;

pub enum Backup {
    AwaitingSnapshot,
    Reading { file: Box<dyn Read + Send>, size: u64, sent_bytes: u64 },
}
