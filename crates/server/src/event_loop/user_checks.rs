//! Delays a direct connection's requests until this node's users are known to be current.
//!
//! A node checks a `GROUP DIRECT` connection against its own copy of the users, which may still
//! contain one that the group has deleted.

use std::collections::BTreeMap;

use latchdb_engine::ClientKey;

use crate::backend::{RaftBackend, ReadBarrier};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserCheck {
    Pending,
    Current,
    /// The node has no leader, or did not catch up in time.
    Stale,
}

/// The barrier for which each delayed connection waits.
#[derive(Default)]
pub struct UserChecks(BTreeMap<ClientKey, ReadBarrier>);

impl UserChecks {
    /// Starts or continues the check for the requests that `client` has sent.
    pub fn poll_check(&mut self, client: ClientKey, raft: &RaftBackend) -> UserCheck {
        let barrier = self.0.entry(client).or_insert_with(ReadBarrier::start);
        // Until a node joins a group, its configuration alone defines the users.
        let result = if !raft.node.has_joined() || barrier.is_reached(raft) {
            UserCheck::Current
        } else if raft.node.has_leader() && barrier.elapsed() < raft.node.config().contact_timeout()
        {
            return UserCheck::Pending;
        } else {
            UserCheck::Stale
        };
        self.cancel_check(client);
        result
    }

    pub fn cancel_check(&mut self, client: ClientKey) {
        self.0.remove(&client);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter_pending(&self) -> impl Iterator<Item = ClientKey> {
        self.0.keys().copied()
    }
}
