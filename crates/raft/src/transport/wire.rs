//! The Raft messages as they are sent, in postcard's encoding, and their conversions to openraft's.
//!
//! These types are independent of openraft's, which may change. Never reorder or remove fields. Add a
//! variant only at the end, and send it only on a connection of the version that introduces it.

use bytes::Bytes;
use openraft::raft::{self, AppendError, TransferLeaderError};
use serde::{Deserialize, Serialize};

use crate::log_store::format::{EntryId, Payload, Vote};
use crate::types::{Member, Types};

/// A Raft RPC. The comment of each variant names the type of its response.
///
/// From version 2 on, the sender's feature version follows it.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// `Option<AppendResponse>`, which is `None` for a heartbeat that is queued behind a slow sync.
    Append(AppendRequest),
    /// [`VoteResponse`]
    PreVote(VoteRequest),
    /// [`VoteResponse`]
    Vote(VoteRequest),
    /// [`TransferResponse`]
    Transfer(TransferRequest),
    /// `()`. Carries the next bytes of the snapshot file.
    SnapshotChunk(Bytes),
    /// The receiver's [`Vote`].
    SnapshotEnd(Vote),
}

#[derive(Serialize, Deserialize)]
pub struct AppendRequest {
    vote: Vote,
    previous: Option<EntryId>,
    entries: Vec<(EntryId, Payload)>,
    committed: Option<EntryId>,
}

impl From<raft::AppendEntriesRequest<Types>> for AppendRequest {
    fn from(request: raft::AppendEntriesRequest<Types>) -> Self {
        let entries =
            request.entries.iter().map(|entry| (entry.log_id.into(), Payload::from_entry(entry)));
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: entries.collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl From<AppendRequest> for raft::AppendEntriesRequest<Types> {
    fn from(AppendRequest { vote, previous, entries, committed }: AppendRequest) -> Self {
        Self {
            vote: vote.into(),
            prev_log_id: previous.map(Into::into),
            entries: entries.into_iter().map(|(id, payload)| payload.into_entry(id)).collect(),
            leader_commit: committed.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum AppendResponse {
    /// The last entry that matches the leader's log.
    Accepted(Option<EntryId>),
    Rejected(AppendRejection),
}

#[derive(Serialize, Deserialize)]
pub enum AppendRejection {
    /// The receiver's log does not contain this entry.
    Conflict(EntryId),
    HigherVote(Vote),
}

impl From<raft::AppendResult<Types>> for AppendResponse {
    fn from(result: raft::AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::Accepted(matched.map(Into::into)),
            Err(AppendError::Conflict { log_id, .. }) => {
                Self::Rejected(AppendRejection::Conflict(log_id.into()))
            }
            Err(AppendError::HigherVote(vote)) => {
                Self::Rejected(AppendRejection::HigherVote(vote.into()))
            }
        }
    }
}

impl From<AppendResponse> for raft::AppendResult<Types> {
    fn from(response: AppendResponse) -> Self {
        match response {
            AppendResponse::Accepted(matched) => Ok(matched.map(Into::into)),
            AppendResponse::Rejected(AppendRejection::Conflict(id)) => {
                Err(AppendError::Conflict { log_id: id.into(), hint: None })
            }
            AppendResponse::Rejected(AppendRejection::HigherVote(vote)) => {
                Err(AppendError::HigherVote(vote.into()))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct VoteRequest {
    vote: Vote,
    last: Option<EntryId>,
    /// The vote of the leader that requested this election, in a leadership transfer.
    transferred_from: Option<Vote>,
}

impl From<raft::VoteRequest<Types>> for VoteRequest {
    fn from(request: raft::VoteRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            transferred_from: request.leadership_transfer_from.map(Into::into),
        }
    }
}

impl From<VoteRequest> for raft::VoteRequest<Types> {
    fn from(VoteRequest { vote, last, transferred_from }: VoteRequest) -> Self {
        Self {
            vote: vote.into(),
            last_log_id: last.map(Into::into),
            leadership_transfer_from: transferred_from.map(Into::into),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct VoteResponse {
    vote: Vote,
    is_granted: bool,
    last: Option<EntryId>,
}

impl From<raft::VoteResponse<Types>> for VoteResponse {
    fn from(response: raft::VoteResponse<Types>) -> Self {
        Self {
            vote: response.vote.into(),
            is_granted: response.vote_granted,
            last: response.last_log_id.map(Into::into),
        }
    }
}

impl From<VoteResponse> for raft::VoteResponse<Types> {
    fn from(VoteResponse { vote, is_granted, last }: VoteResponse) -> Self {
        Self { vote: vote.into(), vote_granted: is_granted, last_log_id: last.map(Into::into) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct TransferRequest {
    leader_vote: Vote,
    transferee: Member,
    last: Option<EntryId>,
}

impl From<raft::TransferLeaderRequest<Types>> for TransferRequest {
    fn from(request: raft::TransferLeaderRequest<Types>) -> Self {
        Self {
            leader_vote: (*request.from_leader()).into(),
            transferee: *request.to_node_id(),
            last: request.last_log_id().map(|&id| id.into()),
        }
    }
}

impl From<TransferRequest> for raft::TransferLeaderRequest<Types> {
    fn from(TransferRequest { leader_vote, transferee, last }: TransferRequest) -> Self {
        Self::new(leader_vote.into(), transferee, last.map(Into::into))
    }
}

#[derive(Serialize, Deserialize)]
pub enum TransferResponse {
    Accepted,
    Rejected(TransferRejection),
}

#[derive(Serialize, Deserialize)]
pub enum TransferRejection {
    VoteChanged { expected: Vote, actual: Vote },
    LogNotSynced { expected: Option<EntryId>, actual: Option<EntryId> },
}

impl From<raft::TransferLeaderResponse<Types>> for TransferResponse {
    fn from(response: raft::TransferLeaderResponse<Types>) -> Self {
        Self::Rejected(match response {
            Ok(()) => return Self::Accepted,
            Err(TransferLeaderError::VoteChanged { expected, actual }) => {
                TransferRejection::VoteChanged { expected: expected.into(), actual: actual.into() }
            }
            Err(TransferLeaderError::LogNotFlushed { expected, actual }) => {
                TransferRejection::LogNotSynced {
                    expected: expected.map(Into::into),
                    actual: actual.map(Into::into),
                }
            }
        })
    }
}

impl From<TransferResponse> for raft::TransferLeaderResponse<Types> {
    fn from(response: TransferResponse) -> Self {
        let TransferResponse::Rejected(rejection) = response else { return Ok(()) };
        Err(match rejection {
            TransferRejection::VoteChanged { expected, actual } => {
                TransferLeaderError::VoteChanged {
                    expected: expected.into(),
                    actual: actual.into(),
                }
            }
            TransferRejection::LogNotSynced { expected, actual } => {
                TransferLeaderError::LogNotFlushed {
                    expected: expected.map(Into::into),
                    actual: actual.map(Into::into),
                }
            }
        })
    }
}
