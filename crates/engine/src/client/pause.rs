//! The state of `CLIENT PAUSE`.

use latchdb_store::Timestamp;

use crate::command::{BULK_WRITE, Flags, PUBLISHES, WRITE};

#[derive(Debug, Clone, Copy)]
pub struct ClientPause {
    pub until: Timestamp,
    pub writes_only: bool,
}

impl ClientPause {
    /// Whether a request with these `flags` must wait until the pause ends.
    pub fn applies_to(self, flags: Flags) -> bool {
        !self.writes_only || flags.intersects(WRITE | BULK_WRITE | PUBLISHES)
    }
}
