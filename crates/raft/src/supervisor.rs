//! Polls Raft's metrics, and makes the leadership transitions that they call for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::ServerState;
use openraft::type_config::alias::SerdeInstantOf;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::error::{Error, Result};
use crate::leader::{LeaderState, LeadershipLost, RemoteLeader};
use crate::log_store::Raft;
use crate::node::{DISK_STALL_TIMEOUT, NodeState, UnhealthyReason};
use crate::types::{LeaderId, Member, Metrics, Types};
use crate::{feature_version, membership};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
enum StepDownReason {
    #[error("a leadership transfer was requested")]
    TransferRequested { transferee: Option<u64> },
    #[error(transparent)]
    Unhealthy(UnhealthyReason),
    #[error("another node has started an election")]
    NewElection,
    #[error("a majority is unreachable")]
    QuorumLost,
    #[error("Raft has stopped")]
    Stopped,
}

/// Returns only when `raft` has stopped.
pub async fn supervise(node: &NodeState, raft: &Raft) -> Result<Infallible> {
    let mut supervisor = Supervisor { node, raft, is_disk_full: false };
    loop {
        let metrics = supervisor.poll_raft()?;
        if metrics.state == ServerState::Leader {
            supervisor.serve_as_leader(metrics.vote.leader_id).await;
        } else {
            supervisor.follow_leader(&metrics);
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn get_elapsed(instant: Option<SerdeInstantOf<Types>>) -> Option<Duration> {
    instant.map(|instant| openraft::Instant::elapsed(&instant.into_inner()))
}

struct Supervisor<'a> {
    node: &'a NodeState,
    raft: &'a Raft,
    is_disk_full: bool,
}

impl Supervisor<'_> {
    /// Reads Raft's metrics, and enables or disables its elections and heartbeats accordingly.
    fn poll_raft(&mut self) -> Result<Metrics> {
        let metrics = self.node.get_metrics().expect("Raft has started");
        metrics.running_state.clone().map_err(Error::from_raft)?;
        if metrics.current_leader.is_some() {
            self.node.leadership.observe_leader(metrics.vote.leader_id);
        }
        self.log_disk_space_change();
        let runtime_config = self.raft.runtime_config();
        let may_campaign = self.node.get_stall_reason().is_none() && !self.node.loading.is_set();
        if runtime_config.is_elect_enabled() != may_campaign {
            runtime_config.elect(may_campaign);
        }
        let period = self.node.config.contact_timeout();
        let sends_heartbeats = should_send_heartbeats(self.get_quorum_outage(&metrics), period);
        if runtime_config.is_heartbeat_enabled() != sends_heartbeats {
            runtime_config.heartbeat(sends_heartbeats);
        }
        Ok(metrics)
    }

    fn log_disk_space_change(&mut self) {
        let error = self.node.get_disk_full_error();
        match (std::mem::replace(&mut self.is_disk_full, error.is_some()), error) {
            (false, Some(cause)) => warn!("this node's log is running out of disk space: {cause}"),
            (true, None) => info!("this node's log has disk space again"),
            _ => {}
        }
    }

    /// If this node is a leader that has lost its quorum, returns the time since the last
    /// acknowledgement by a quorum.
    fn get_quorum_outage(&self, metrics: &Metrics) -> Option<Duration> {
        let voters = || metrics.membership_config.voter_ids();
        if metrics.state != ServerState::Leader || voters().count() <= 1 {
            return None;
        }
        let since_ack = get_elapsed(metrics.last_quorum_acked)
            .unwrap_or_else(|| self.node.leadership.time_since_leader_change());
        let answers_probes = || self.node.get_live_peers().has_quorum(voters());
        is_quorum_lost(since_ack, self.node.config.contact_timeout(), answers_probes)
            .then_some(since_ack)
    }

    fn follow_leader(&self, metrics: &Metrics) {
        let has_contact = get_elapsed(metrics.last_leader_contact)
            .is_some_and(|elapsed| elapsed < self.node.config.contact_timeout());
        let leader = find_remote_leader(metrics).filter(|_| has_contact);
        if self.node.leadership.become_follower(leader.as_ref()) {
            match leader {
                Some(leader) => info!("following node {} in term {}", leader.node_id, leader.term),
                None => warn!("this node has no contact with a leader"),
            }
        }
    }

    /// Serves as the leader until this node has to step down, which may be immediately.
    async fn serve_as_leader(&mut self, leader_id: LeaderId) {
        let (node, raft) = (self.node, self.raft);
        node.leadership.become_follower(None);
        let serving = async {
            let state = Arc::new(LeaderState::start(raft, leader_id).await?);
            feature_version::raise_to_common_version(node).await;
            info!("leading the group in term {}", leader_id.term);
            node.leadership.become_leader(Arc::clone(&state));
            (node.wake)();
            tokio::select! {
                result = state.run(raft, &*node.wake) => result.map(|()| state.transferee()),
                never = feature_version::track_common_version(node) => match never {},
                never = membership::reconcile_members(node) => match never {},
            }
        };
        let reason = tokio::select! {
            biased;
            reason = self.wait_for_step_down_reason(leader_id) => reason,
            result = serving => match result {
                Ok(transferee) => StepDownReason::TransferRequested { transferee },
                Err(LeadershipLost) => StepDownReason::NewElection,
            },
        };
        if node.leadership.step_down() {
            info!("this node is no longer the leader: {reason}");
            (node.wake)();
        }
        let requested = match reason {
            StepDownReason::TransferRequested { transferee } => transferee,
            StepDownReason::Unhealthy(_) => None,
            _ => return,
        };
        if let Ok(transferee) = membership::find_transferee(node, requested) {
            self.transfer_leadership(transferee).await;
        }
    }

    async fn wait_for_step_down_reason(&mut self, leader_id: LeaderId) -> StepDownReason {
        loop {
            let Ok(metrics) = self.poll_raft() else { return StepDownReason::Stopped };
            if metrics.state != ServerState::Leader || metrics.vote.leader_id != leader_id {
                return StepDownReason::NewElection;
            } else if self.get_quorum_outage(&metrics).is_some() {
                return StepDownReason::QuorumLost;
            } else if let Some(reason) = self.node.get_unhealthy_reason()
                && membership::find_transferee(self.node, None).is_ok()
            {
                return StepDownReason::Unhealthy(reason);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn transfer_leadership(&self, transferee: Member) {
        // If Raft has stopped, the next `poll_raft` reports it.
        if self.raft.trigger().transfer_leader(transferee).await.is_ok() {
            let wait = self.raft.wait(Some(self.node.config.contact_timeout()));
            let is_elected = |metrics: &Metrics| metrics.current_leader == Some(transferee);
            let _ = wait.metrics(is_elected, "leadership transfer").await;
        }
    }
}

fn find_remote_leader(metrics: &Metrics) -> Option<RemoteLeader> {
    let member = metrics.current_leader.filter(|&leader| leader != metrics.id)?;
    let address = metrics.membership_config.get_node(&member)?.clone();
    Some(RemoteLeader { node_id: member.node_id, address, term: metrics.current_term })
}

/// Whether a leader must step down, `since_ack` after the last acknowledgement by a quorum.
/// Followers that answer probes but not Raft are waiting for their disks, and get more time.
fn is_quorum_lost(
    since_ack: Duration,
    contact_timeout: Duration,
    quorum_answers_probes: impl FnOnce() -> bool,
) -> bool {
    since_ack > contact_timeout
        && since_ack > if quorum_answers_probes() { DISK_STALL_TIMEOUT } else { POLL_INTERVAL }
}

/// A leader without a quorum pauses its heartbeats in every other `period`. Otherwise the minority
/// that it still reaches would keep renewing its lease, and never vote for another node.
fn should_send_heartbeats(quorum_outage: Option<Duration>, period: Duration) -> bool {
    quorum_outage.is_none_or(|outage| (outage.as_millis() / period.as_millis()).is_multiple_of(2))
}
