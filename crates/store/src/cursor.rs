//! A cursor that cycles through all databases, one table segment at a time.

use crate::database::DATABASE_COUNT;

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub struct KeyspaceCursor {
    pub db: usize,
    pub cursor: u64,
}

impl KeyspaceCursor {
    /// Moves to the cursor that the table returned. Returns whether that completes a cycle.
    pub fn advance(&mut self, next: u64) -> bool {
        self.cursor = next;
        if next == 0 {
            self.db = (self.db + 1) % DATABASE_COUNT;
        }
        *self == Self::default()
    }
}
