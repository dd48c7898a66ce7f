//! Clients in `WAIT` or `WAITAOF` that require more followers than a commit does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use latchdb_engine::ClientKey;
use latchdb_raft::FollowerWatch;
use latchdb_wal::Position;

use crate::backend::Persistence;

#[derive(Default)]
pub struct FollowerWaits {
    waits: Vec<Wait>,
    /// Wakes the event loop on follower progress, while a committed wait is unsatisfied.
    watch: Option<FollowerWatch>,
}

struct Wait {
    client: ClientKey,
    required_count: usize,
    /// The engine holds the other reference for as long as the client waits.
    synced_count: Arc<AtomicUsize>,
    stage: WriteStage,
}

/// The progress of the writes that preceded a wait.
#[derive(Clone, Copy)]
enum WriteStage {
    Unsealed,
    Proposed(Position),
    Committed { index: u64 },
}

impl FollowerWaits {
    pub fn add(
        &mut self,
        client: ClientKey,
        required_count: usize,
        synced_count: Arc<AtomicUsize>,
    ) {
        self.waits.push(Wait { client, required_count, synced_count, stage: WriteStage::Unsealed });
    }

    pub fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    /// Updates each wait's count, and removes and returns the clients that have enough followers.
    /// Call it after the batch has been sealed.
    pub fn take_satisfied(&mut self, persistence: &mut Persistence) -> Vec<ClientKey> {
        let Self { waits, watch } = self;
        waits.retain(|wait| Arc::strong_count(&wait.synced_count) > 1);
        for wait in
            waits.iter_mut().rev().take_while(|entry| matches!(entry.stage, WriteStage::Unsealed))
        {
            wait.stage = WriteStage::Proposed(persistence.required_position());
        }
        let Some((node, leader)) =
            persistence.raft().and_then(|raft| Some((&raft.node, raft.leader()?)))
        else {
            *watch = None;
            return Vec::new();
        };
        let (confirmed, commit_index) = (leader.confirmed_position(), leader.commit_index());
        let (match_indexes, mut needs_watch) = (node.get_match_indexes(), false);
        let is_satisfied = |wait: &mut Wait| {
            if matches!(wait.stage, WriteStage::Proposed(position) if position <= confirmed) {
                wait.stage = WriteStage::Committed { index: commit_index };
            }
            let WriteStage::Committed { index } = wait.stage else { return false };
            let count = match_indexes.iter().filter(|&&match_index| match_index >= index).count();
            wait.synced_count.fetch_max(count, Relaxed);
            needs_watch |= count < wait.required_count;
            count >= wait.required_count
        };
        let satisfied = waits.extract_if(.., is_satisfied).map(|wait| wait.client).collect();
        let keep_watching = || watch.take().unwrap_or_else(|| node.watch_followers(match_indexes));
        *watch = needs_watch.then(keep_watching);
        satisfied
    }
}
