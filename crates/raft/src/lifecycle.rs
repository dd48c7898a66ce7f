//! Starts Raft once the node has joined a group, and restarts it after a recoverable failure.
//!
//! To the other members, a restart is indistinguishable from a restart of the process.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::error::{Error, Result};
use crate::log_store::{LogStorageAdapter, Raft, StateMachine, WriteGuard};
use crate::node::NodeState;
use crate::transport::{NetworkFactory, SNAPSHOT_RETRY_DELAY};
use crate::{bootstrap, prober, supervisor};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

enum RestartReason {
    LogReverted {
        witness_id: u64,
    },
    /// A snapshot from the leader did not fit.
    DiskFull(Error),
}

/// Spawns all of the node's tasks on `runtime`.
pub fn spawn_tasks(node: &Arc<NodeState>, runtime: &Handle) {
    runtime.spawn(prober::probe_peers(Arc::clone(node)));
    let node = Arc::clone(node);
    runtime.spawn(async move {
        tokio::select! {
            Err(error) = run_node(&node) => node.fail(error),
            error = node.log_store.watch_log() => node.fail(error),
        }
    });
}

async fn run_node(node: &Arc<NodeState>) -> Result<Infallible> {
    bootstrap::wait_until_bound(node).await;
    loop {
        match run_raft(node).await? {
            RestartReason::LogReverted { witness_id } => {
                warn!(
                    "the data directory is an outdated copy: node {witness_id} has seen a later \
                     state of it. This node does not vote until a leader admits it as a new member"
                );
                node.reversion.become_new_member(&node.log_store);
            }
            RestartReason::DiskFull(cause) => {
                warn!("cannot install the leader's snapshot, and will try again: {cause}");
                sleep(SNAPSHOT_RETRY_DELAY).await;
            }
        }
        // Raft assumes that the state it starts from is durable.
        node.log_store.wait_for_sync().await.map_err(Error::from_raft)?;
    }
}

/// Runs one instance of Raft. Once this returns `Ok`, that instance cannot change the log store.
async fn run_raft(node: &Arc<NodeState>) -> Result<RestartReason> {
    let (write_guard, writes_finished) = oneshot::channel();
    let install_error = Arc::new(OnceLock::new());
    let run = async {
        wait_for_first_probes(node).await;
        let raft = start_raft(node, Arc::new(write_guard), Arc::clone(&install_error)).await?;
        supervisor::supervise(node, &raft).await
    };
    let reason = tokio::select! {
        biased;
        witness_id = node.reversion.wait_for_reversion() => RestartReason::LogReverted { witness_id },
        Err(error) = record_run(node) => return Err(error),
        Err(error) = run => match install_error.get() {
            Some(cause) if cause.is_disk_full() => RestartReason::DiskFull(cause.clone()),
            _ => return Err(error),
        },
    };
    node.leadership.step_down();
    (node.wake)();
    if let Some(raft) = node.get_raft() {
        raft.shutdown().await.map_err(Error::from_raft)?;
    }
    let _ = writes_finished.await;
    Ok(reason)
}

/// Records this process's run as soon as the feature version allows, and tells the peers.
async fn record_run(node: &NodeState) -> Result {
    while !node.log_store.supports_marks() {
        sleep(POLL_INTERVAL * 10).await;
    }
    node.log_store.begin_run().map_err(Error::from_raft)?;
    node.log_store.wait_for_sync().await.map_err(Error::from_raft)?;
    node.probe_trigger.send_replace(());
    Ok(())
}

/// Gives every reachable peer the chance to show that the local log has reverted, before this node
/// can form a quorum with the peers that have no such evidence.
async fn wait_for_first_probes(node: &NodeState) {
    let is_probed = |id| id == node.config.node_id || node.peers.was_probed(id);
    let all_probed = async {
        while !node.get_addresses().into_keys().all(is_probed) {
            sleep(POLL_INTERVAL).await;
        }
    };
    let _ = timeout(node.config.election_timeout(), all_probed).await;
}

async fn start_raft(
    node: &Arc<NodeState>,
    write_guard: WriteGuard,
    install_error: Arc<OnceLock<Error>>,
) -> Result<Raft> {
    let (wake, wake_on_commit) = (Arc::clone(&node.wake), Arc::clone(&node.wake_on_commit));
    let on_commit = Arc::new(move || {
        if wake_on_commit.swap(false, SeqCst) {
            wake();
        }
    });
    on_commit();
    let has_just_bootstrapped = {
        let index = &node.log_store.state().index;
        index.vote.is_none() && index.last.is_some()
    };
    let config = Arc::new(node.config.to_openraft().validate().map_err(Error::from_raft)?);
    let network = NetworkFactory(Arc::clone(node));
    let log_store = Arc::clone(&node.log_store);
    let log = LogStorageAdapter {
        log_store: Arc::clone(&log_store),
        write_guard: Some(Arc::clone(&write_guard)),
    };
    let state_machine = StateMachine { log_store, on_commit, write_guard, install_error };
    let raft = Raft::new(node.member(), config, network, log, state_machine).await;
    let raft = raft.map_err(Error::from_raft)?;
    node.raft.send_replace(Some(raft.clone()));
    node.probe_trigger.send_replace(());
    if has_just_bootstrapped {
        raft.trigger().elect(true).await.map_err(Error::from_raft)?;
    }
    Ok(raft)
}
