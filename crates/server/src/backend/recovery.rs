//! Reports what was recovered from the data directory.

use std::time::Duration;

use latchdb_wal::Recovery;
use tracing::{info, warn};

pub fn log_recovery(recovery: Recovery, elapsed: Duration) {
    let Recovery { torn_tail, created, snapshot_bytes, log_bytes, .. } = recovery;
    if let Some(torn_tail) = torn_tail {
        warn!("dropped a torn transaction: {torn_tail}");
    }
    if !created {
        info!(
            "loaded {snapshot_bytes} bytes of snapshot and {log_bytes} bytes of log in {elapsed:.1?}"
        );
    }
}
