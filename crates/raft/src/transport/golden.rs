//! Pins the bytes of the messages between nodes. Nodes of version 1 send and expect exactly these, so
//! an expected value may be added here, but never changed.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::raft::{self, AppendError, TransferLeaderError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::wire::*;
use crate::error::FormatError;
use crate::log_store::format::Frame;
use crate::peers::PeerStatus;
use crate::types::{BatchChunk, Entry, LeaderId, LogId, Member, Membership, Types, Vote};

const MEMBER: Member = Member { node_id: 1, storage_id: 9 };

fn make_log_id(index: u64) -> LogId {
    LogId::new(LeaderId { term: 3, node_id: MEMBER }, index)
}

fn make_vote(term: u64) -> Vote {
    Vote::new_committed(term, MEMBER)
}

/// Asserts that `message` is encoded as the decimal bytes in `expected`. Returns it decoded again.
#[track_caller]
pub(super) fn assert_encoding<T: Serialize + DeserializeOwned>(message: T, expected: &str) -> T {
    let bytes = postcard::to_allocvec(&message).unwrap();
    assert_eq!(Vec::from_iter(bytes.iter().map(u8::to_string)).join(" "), expected);
    postcard::from_bytes(&bytes).unwrap()
}

/// As [`assert_encoding`] for the wire type `W`, and asserts that the conversions lose nothing.
#[track_caller]
fn assert_conversion<W, T>(message: T, expected: &str)
where
    W: From<T> + Into<T> + Serialize + DeserializeOwned,
    T: std::fmt::Debug,
{
    let description = format!("{message:?}");
    let decoded: T = assert_encoding(W::from(message), expected).into();
    assert_eq!(format!("{decoded:?}"), description);
    assert_encoding(W::from(decoded), expected);
}

#[test]
fn append_entries_keeps_its_encoding() {
    let chunk = BatchChunk { is_first: true, is_last: false, bytes: Bytes::from_static(b"xy") };
    let addresses = BTreeMap::from([(MEMBER, "h:1".to_owned())]);
    let membership = Membership::new(vec![BTreeSet::from([MEMBER])], addresses).unwrap();
    let payloads =
        [EntryPayload::Blank, EntryPayload::Normal(chunk), EntryPayload::Membership(membership)];
    let entries = payloads
        .into_iter()
        .zip(6..)
        .map(|(payload, index)| Entry { log_id: make_log_id(index), payload });
    let request = raft::AppendEntriesRequest::<Types> {
        vote: make_vote(4),
        prev_log_id: Some(make_log_id(5)),
        entries: entries.collect(),
        leader_commit: Some(make_log_id(2)),
    };
    assert_conversion::<AppendRequest, _>(
        request,
        "4 1 9 1 1 3 1 9 5 3 3 1 9 6 0 3 1 9 7 1 1 0 2 120 121 \
         3 1 9 8 2 1 1 1 9 1 1 9 3 104 58 49 1 3 1 9 2",
    );
    for (response, expected) in [
        (Ok(None), "0 0"),
        (Ok(Some(make_log_id(300))), "0 1 3 1 9 172 2"),
        (Err(AppendError::Conflict { log_id: make_log_id(5), hint: None }), "1 0 3 1 9 5"),
        (Err(AppendError::HigherVote(make_vote(7))), "1 1 7 1 9 1"),
    ] {
        assert_conversion::<AppendResponse, raft::AppendResult<Types>>(response, expected);
    }
}

#[test]
fn votes_keep_their_encoding() {
    let (vote, last_log_id) = (Vote::new(4, MEMBER), Some(make_log_id(5)));
    let request = raft::VoteRequest::<Types> {
        vote,
        last_log_id,
        leadership_transfer_from: Some(make_vote(3)),
    };
    assert_conversion::<VoteRequest, _>(request, "4 1 9 0 1 3 1 9 5 1 3 1 9 1");
    let response = raft::VoteResponse::<Types> { vote, vote_granted: true, last_log_id };
    assert_conversion::<VoteResponse, _>(response, "4 1 9 0 1 1 3 1 9 5");
}

#[test]
fn leadership_transfer_keeps_its_encoding() {
    let transferee = Member { node_id: 2, storage_id: 8 };
    let request = raft::TransferLeaderRequest::new(make_vote(4), transferee, Some(make_log_id(5)));
    assert_conversion::<TransferRequest, raft::TransferLeaderRequest<Types>>(
        request,
        "4 1 9 1 2 8 1 3 1 9 5",
    );
    let vote_changed =
        TransferLeaderError::VoteChanged { expected: make_vote(4), actual: make_vote(5) };
    let not_synced =
        TransferLeaderError::LogNotFlushed { expected: Some(make_log_id(5)), actual: None };
    for (response, expected) in [
        (Ok(()), "0"),
        (Err(vote_changed), "1 0 4 1 9 1 5 1 9 1"),
        (Err(not_synced), "1 1 1 3 1 9 5 0"),
    ] {
        assert_conversion::<TransferResponse, raft::TransferLeaderResponse<Types>>(
            response, expected,
        );
    }
}

#[test]
fn requests_keep_their_variant_indexes() {
    let vote = make_vote(4);
    let heartbeat = raft::AppendEntriesRequest::<Types> {
        vote,
        prev_log_id: None,
        entries: vec![],
        leader_commit: None,
    };
    let make_vote_request = || raft::VoteRequest::<Types>::new(vote, None).into();
    let transfer = raft::TransferLeaderRequest::<Types>::new(vote, MEMBER, None);
    for (request, expected) in [
        (Request::Append(heartbeat.into()), "0 4 1 9 1 0 0 0"),
        (Request::PreVote(make_vote_request()), "1 4 1 9 1 0 0"),
        (Request::Vote(make_vote_request()), "2 4 1 9 1 0 0"),
        (Request::Transfer(transfer.into()), "3 4 1 9 1 1 9 0"),
        (Request::SnapshotChunk(Bytes::from_static(b"xy")), "4 2 120 121"),
        (Request::SnapshotEnd(vote.into()), "5 4 1 9 1"),
    ] {
        assert_encoding(request, expected);
    }
}

#[test]
fn probe_response_keeps_its_encoding() {
    let bytes = [1, 9, 1, 8, 8, 8, 8, 8, 8, 8, 8, 1, 2, 1, b'h', 1, 0, 5, 6];
    let status: PeerStatus = postcard::from_bytes(&bytes).unwrap();
    assert_eq!((status.member(), status.has_data, status.is_unhealthy), (MEMBER, true, false));
    assert_eq!(
        (&*status.initial_addresses[&2], status.last_index, status.sentinel_port),
        ("h", 5, 6)
    );
    assert_eq!(postcard::to_allocvec(&status).unwrap(), bytes);
}

#[test]
fn unknown_variant_is_reported_as_a_newer_version() {
    assert!(matches!(Frame::decode(&[99]), Err(FormatError::NewerVersion(_))));
    assert!(matches!(Frame::decode(&[1]), Err(FormatError::Decode(_))));
}
