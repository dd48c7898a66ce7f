//! Raft operations that succeed only in one term of leadership.

use std::time::Duration;

use bytes::Bytes;
use openraft::ReadPolicy;
use openraft::errors::{ClientWriteError, ForwardReason, RaftError};
use openraft::impls::ProgressResponder;

use crate::log_store::Raft;
use crate::types::{BatchChunk, LeaderId, LogId};

/// The delay before retrying an operation for which no quorum responded.
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Raft has another leader, or an election is in progress.
pub struct LeadershipLost;

/// Commits `batch` in the term of `leader_id`, in which it was executed, or not at all. Returns the
/// id of its last entry.
pub async fn commit_batch(
    raft: &Raft,
    leader_id: LeaderId,
    batch: Bytes,
) -> Result<LogId, LeadershipLost> {
    let mut last_log_id = Err(LeadershipLost);
    for chunk in BatchChunk::split(batch) {
        last_log_id = Ok(commit_chunk(raft, leader_id, chunk).await?);
    }
    last_log_id
}

async fn commit_chunk(
    raft: &Raft,
    leader_id: LeaderId,
    chunk: BatchChunk,
) -> Result<LogId, LeadershipLost> {
    loop {
        let (responder, response) = ProgressResponder::complete_only();
        let write = raft.write(chunk.clone()).with_leader(leader_id).responder(responder);
        write.await.or(Err(LeadershipLost))?;
        match response.await.or(Err(LeadershipLost))? {
            Ok(written) => return Ok(written.log_id),
            // The entry was not appended, because no quorum has responded recently. Retrying is
            // safe.
            Err(ClientWriteError::ForwardToLeader(forward))
                if forward.reason == ForwardReason::LeaseExpired => {}
            Err(_) => return Err(LeadershipLost),
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// Confirms with a quorum that `leader_id` still leads: the ReadIndex check.
pub async fn confirm_leadership(raft: &Raft, leader_id: LeaderId) -> Result<(), LeadershipLost> {
    loop {
        match raft.get_read_linearizer(ReadPolicy::ReadIndex).await {
            // Leadership in a later term does not count: another leader may have written in
            // between.
            Ok(read) if *read.read_log_id().committed_leader_id() == leader_id => return Ok(()),
            // The supervisor decides when the quorum has been unreachable for too long.
            Err(RaftError::APIError(_)) if raft.is_leader() => {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            _ => return Err(LeadershipLost),
        }
    }
}
