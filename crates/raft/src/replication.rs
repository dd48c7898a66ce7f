//! The replication progress of the leader's followers.

use std::sync::Arc;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::node::NodeState;
use crate::types::Metrics;

/// Wakes the event loop whenever a follower's match index changes, until it is dropped.
pub struct FollowerWatch(AbortHandle);

impl FollowerWatch {
    pub(crate) fn spawn(runtime: &Handle, node: Arc<NodeState>, mut last_seen: Vec<u64>) -> Self {
        let task = runtime.spawn(async move {
            let Some(mut metrics) = node.get_raft().map(|raft| raft.metrics()) else { return };
            loop {
                let match_indexes = node.inspect_metrics(get_match_indexes).unwrap_or_default();
                if match_indexes != last_seen {
                    last_seen = match_indexes;
                    (node.wake)();
                }
                if metrics.changed().await.is_err() {
                    return;
                }
            }
        });
        Self(task.abort_handle())
    }
}

impl Drop for FollowerWatch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn get_match_indexes(metrics: &Metrics) -> Vec<u64> {
    let members = metrics.replication.iter().flatten();
    let followers = members.filter(|&(&member, _)| member != metrics.id);
    followers.map(|(_, matched)| matched.index().unwrap_or(0)).collect()
}

pub fn count_majority_followers(metrics: &Metrics) -> usize {
    let voter_sets = metrics.membership_config.membership().get_joint_config();
    voter_sets.iter().map(|voters| voters.len() / 2).max().unwrap_or(0)
}
