//! Keeps a node whose log has reverted, such as one restored from a disk image, out of every quorum.
//!
//! Raft is safe only if no member forgets a vote or an entry that it has synced. A node cannot
//! notice that by itself, so every probe carries [`Evidence`] in both directions. A node exchanges
//! no Raft message with a peer until it has checked itself against that peer's evidence. If it
//! fails a check, it abandons its member id, and is admitted again like a node with an empty data
//! directory.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::log_store::{LogMark, RaftLogStore};
use crate::types::{GroupId, Member};

/// Long enough for a probe in either direction to complete.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    pub group_id: GroupId,
    pub sender: Member,
    /// Withheld until the sender has passed the receiver's check, because it would replace the mark
    /// that the check needs.
    sender_mark: Option<LogMark>,
    /// What the sender has stored about the receiving node.
    receiver_marks: Vec<(Member, LogMark)>,
}

enum CheckState {
    /// The ids of the peers whose evidence this node has passed. Once is enough, because a peer
    /// cannot learn anything more about the time before this process started.
    Passed(BTreeSet<u64>),
    Failed {
        witness_id: u64,
    },
}

pub struct ReversionDetector(watch::Sender<CheckState>);

impl ReversionDetector {
    pub fn new() -> Self {
        Self(watch::Sender::new(CheckState::Passed(BTreeSet::new())))
    }

    /// Returns `None` until the local node has joined a group.
    pub fn create_evidence(&self, log_store: &RaftLogStore, peer_id: u64) -> Option<Evidence> {
        Some(Evidence {
            group_id: log_store.identity()?.key.id(),
            sender: log_store.member()?,
            sender_mark: log_store.get_mark().filter(|_| self.0.borrow().has_passed(peer_id)),
            receiver_marks: log_store.get_peer_marks(peer_id),
        })
    }

    /// Stores the sender's mark, and checks the local log. Returns whether this is the first check
    /// against the sender that it has passed.
    pub fn check_evidence(&self, log_store: &RaftLogStore, evidence: Evidence) -> bool {
        let Evidence { group_id, sender, sender_mark, receiver_marks } = evidence;
        if log_store.identity().is_none_or(|identity| identity.key.id() != group_id) {
            return false;
        }
        if let Some(mark) = sender_mark {
            log_store.record_peer_mark(sender, mark);
        }
        let local = log_store.member();
        let is_lost = |(member, mark)| Some(member) == local && !log_store.includes_mark(mark);
        if receiver_marks.into_iter().any(is_lost) {
            self.0.send_replace(CheckState::Failed { witness_id: sender.node_id });
            return false;
        }
        self.mark_passed(sender.node_id)
    }

    /// Returns whether this is the first time for `peer_id`.
    pub fn mark_passed(&self, peer_id: u64) -> bool {
        self.0.send_if_modified(|state| match state {
            CheckState::Passed(peer_ids) => peer_ids.insert(peer_id),
            CheckState::Failed { .. } => false,
        })
    }

    /// Must succeed before Raft messages are exchanged with `peer_id`.
    pub async fn wait_until_passed(&self, peer_id: u64) -> io::Result<()> {
        let mut states = self.0.subscribe();
        match timeout(CHECK_TIMEOUT, states.wait_for(|state| state.has_passed(peer_id))).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(io::Error::other(format!("no probe to or from node {peer_id} has succeeded"))),
        }
    }

    /// Returns the id of the peer whose evidence shows that the local log has reverted.
    pub async fn wait_for_reversion(&self) -> u64 {
        let mut states = self.0.subscribe();
        loop {
            if let CheckState::Failed { witness_id } = *states.borrow_and_update() {
                return witness_id;
            }
            states.changed().await.expect("`self` owns the sender");
        }
    }

    /// Abandons the member id whose log has reverted. Raft must be stopped.
    pub fn become_new_member(&self, log_store: &RaftLogStore) {
        log_store.renew_storage_id();
        self.0.send_replace(CheckState::Passed(BTreeSet::new()));
    }
}

impl CheckState {
    fn has_passed(&self, peer_id: u64) -> bool {
        matches!(self, Self::Passed(peer_ids) if peer_ids.contains(&peer_id))
    }
}
