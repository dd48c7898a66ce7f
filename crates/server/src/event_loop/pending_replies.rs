//! Holds each reply until the state that it reveals is durable.

use std::collections::VecDeque;

use latchdb_engine::ClientKey;
use latchdb_wal::Position;

/// A connection's output up to an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PendingReply {
    pub client: ClientKey,
    /// Distinguishes this connection from a later one with the same key.
    pub serial: u64,
    /// Counted from the connection's first byte of output.
    pub end_offset: u64,
    /// When the iteration that wrote the reply started, on the monotonic clock.
    pub started_at_us: u64,
}

/// Every reply waits for the last batch sealed when it was written, even if it does not answer a
/// write: a read or a rejected lock request can also reveal a write.
#[derive(Default)]
pub struct PendingReplyQueue(VecDeque<(Position, PendingReply)>);

impl PendingReplyQueue {
    /// `required_position` must not decrease from one call to the next.
    pub fn push(&mut self, required_position: Position, reply: PendingReply) {
        self.0.push_back((required_position, reply));
    }

    /// Removes the next reply that waits for no more than `released_position`.
    pub fn pop_released(&mut self, released_position: Position) -> Option<PendingReply> {
        self.0
            .pop_front_if(|(required_position, _)| *required_position <= released_position)
            .map(|(_, reply)| reply)
    }

    /// Discards all pending replies, which must never be sent. Positions may then restart from
    /// zero.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
