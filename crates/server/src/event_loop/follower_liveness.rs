//! Detects followers that went down without closing their proxied connections.
//!
//! A hung or partitioned follower leaves its sockets open. Its blocked clients would otherwise keep
//! receiving list elements and lock grants that they can never read.

use std::collections::BTreeMap;
use std::time::Instant;

use latchdb_raft::RaftNode;

/// For each follower that has proxied a client, the latest time at which it is known to have been
/// up.
#[derive(Default)]
pub struct FollowerLiveness(BTreeMap<u64, Instant>);

impl FollowerLiveness {
    /// A new connection shows that the follower is up, even before it has answered a probe.
    pub fn record_connection(&mut self, follower_id: u64) {
        self.0.insert(follower_id, Instant::now());
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes and returns a follower that has been silent for the node's down timeout.
    pub fn pop_down_follower(&mut self, node: &RaftNode) -> Option<u64> {
        let (now, timeout) = (Instant::now(), node.config().down_timeout());
        let is_down = |&follower_id: &u64, seen_at: &mut Instant| {
            if now - *seen_at >= timeout {
                *seen_at = node.get_last_response_time(follower_id).unwrap_or(*seen_at);
            }
            now - *seen_at >= timeout
        };
        self.0.extract_if(.., is_down).next().map(|(follower_id, _)| follower_id)
    }
}
