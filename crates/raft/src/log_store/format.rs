//! The on-disk format of a node's Raft state, in postcard's encoding. These types are independent
//! of openraft's, which may change. Never reorder fields, and add variants only at the end.
//! `transport::wire` shares some of them.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_version::NewerVersionError;
use openraft::EntryPayload;
use serde::{Deserialize, Serialize};

use super::history::{History, PeerMarks, Run};
use crate::error::FormatError;
use crate::types::{self, BatchChunk, ClockSample, GroupKey, LeaderId, LogId, Member, Membership};
use crate::types::{SnapshotMeta, StoredMembership};

/// No record starts with 0xFF, so a standalone server cannot misread a node's data directory.
const MAGIC: &[u8] = b"\xFFlatchdb group ";
const VERSION: u8 = 1;

/// Whether a snapshot that starts with `chunk` belongs to a node of a group.
pub fn is_group_header(chunk: &[u8]) -> bool {
    chunk.starts_with(MAGIC)
}

/// Overwrites the group key with zeros, if `chunk` is a snapshot header. A backup needs no key, and
/// whoever has it can act as a node.
pub fn redact_group_key(chunk: &mut [u8]) {
    if is_group_header(chunk)
        && let Some(header) = chunk.get(MAGIC.len() + size_of_val(&VERSION)..)
        && let Ok((_, rest)) = postcard::take_from_bytes::<Identity>(header)
    {
        let identity_end = chunk.len() - rest.len();
        chunk[identity_end - size_of::<GroupKey>()..identity_end].fill(0);
    }
}

/// The node and the group to which a data directory belongs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub node_id: u64,
    pub key: GroupKey,
}

/// The first chunk of a snapshot. The other chunks are as in a standalone server's.
#[derive(Serialize, Deserialize)]
pub struct SnapshotHeader {
    pub identity: Identity,
    pub vote: Option<Vote>,
    /// When the snapshot was received, if another node created it.
    pub received: Option<ClockSample>,
    last: Option<EntryId>,
    membership_id: Option<EntryId>,
    membership: MembershipRecord,
    /// Follows the other fields if it is present. Version 1 neither writes nor reads it.
    #[serde(skip)]
    pub history: Option<History>,
}

impl SnapshotHeader {
    pub fn new(
        identity: Identity,
        vote: Option<types::Vote>,
        received: Option<ClockSample>,
        meta: &SnapshotMeta,
    ) -> Self {
        Self {
            identity,
            vote: vote.map(Vote::from),
            received,
            last: meta.last_log_id.map(EntryId::from),
            membership_id: meta.last_membership.log_id().map(EntryId::from),
            membership: meta.last_membership.membership().into(),
            history: None,
        }
    }

    pub fn meta(&self) -> SnapshotMeta {
        let membership_id = self.membership_id.map(LogId::from);
        SnapshotMeta {
            last_log_id: self.last.map(LogId::from),
            last_membership: StoredMembership::new(membership_id, self.membership.clone().into()),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let bytes = encode(self, [MAGIC, &[VERSION]].concat());
        self.history.iter().fold(bytes, |bytes, history| encode(history, bytes))
    }

    pub fn decode(chunk: &[u8]) -> Result<Self, FormatError> {
        match chunk.strip_prefix(MAGIC) {
            Some([VERSION, header @ ..]) => {
                let (header, rest) = decode_prefix(header)?;
                let history = (!rest.is_empty()).then(|| decode(rest)).transpose()?;
                Ok(Self { history, ..header })
            }
            Some(&[version, ..]) if version > VERSION => {
                Err(NewerVersionError::new(format_args!("Raft header layout {version}")).into())
            }
            _ => Err(FormatError::NotGroupSnapshot),
        }
    }
}

/// One frame of the write-ahead log. The log is append-only, so a truncation is a frame too.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    Entry {
        id: EntryId,
        received: ClockSample,
        /// An earlier entry that was known to be committed.
        committed: Option<EntryId>,
        payload: Payload,
    },
    Vote(Vote),
    Truncate {
        last: Option<EntryId>,
    },
    /// Since version 2.
    Run {
        run: Run,
        storage_id: u32,
    },
    /// Replaces all earlier marks. Since version 2.
    PeerMarks(PeerMarks),
}

impl Frame {
    pub fn from_entry(
        entry: &types::Entry,
        received: ClockSample,
        committed: Option<LogId>,
    ) -> Self {
        let payload = Payload::from_entry(entry);
        let (id, committed) = (entry.log_id.into(), committed.map(EntryId::from));
        Self::Entry { id, received, committed, payload }
    }

    /// Reuses the memory of `buffer`.
    pub fn encode(&self, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.clear();
        encode(self, buffer)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(bytes)
    }
}

fn encode(value: &impl Serialize, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("serializing to a Vec cannot fail")
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, FormatError> {
    decode_prefix(bytes).map(|(value, _)| value)
}

fn decode_prefix<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), FormatError> {
    postcard::take_from_bytes(bytes).map_err(|cause| match is_unknown_variant(&cause) {
        true => NewerVersionError::new("the type of a Raft frame").into(),
        false => FormatError::Decode(cause),
    })
}

/// Serde reports an unknown variant index as a custom error, and these types raise no other.
pub fn is_unknown_variant(error: &postcard::Error) -> bool {
    *error == postcard::Error::SerdeDeCustom
}

#[derive(Serialize, Deserialize)]
pub enum Payload {
    Blank,
    Chunk(BatchChunk),
    Membership(MembershipRecord),
}

impl Payload {
    pub fn from_entry(entry: &types::Entry) -> Self {
        match &entry.payload {
            EntryPayload::Blank => Self::Blank,
            EntryPayload::Normal(chunk) => Self::Chunk(chunk.clone()),
            EntryPayload::Membership(membership) => Self::Membership(membership.into()),
        }
    }

    pub fn into_entry(self, id: EntryId) -> types::Entry {
        let payload = match self {
            Self::Blank => EntryPayload::Blank,
            Self::Chunk(chunk) => EntryPayload::Normal(chunk),
            Self::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        types::Entry { log_id: id.into(), payload }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EntryId {
    term: u64,
    leader: Member,
    pub index: u64,
}

impl From<LogId> for EntryId {
    fn from(LogId { leader_id, index }: LogId) -> Self {
        Self { term: leader_id.term, leader: leader_id.node_id, index }
    }
}

impl From<EntryId> for LogId {
    fn from(EntryId { term, leader, index }: EntryId) -> Self {
        Self::new(LeaderId { term, node_id: leader }, index)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Vote {
    term: u64,
    candidate: Member,
    is_committed: bool,
}

impl From<types::Vote> for Vote {
    fn from(types::Vote { leader_id, committed }: types::Vote) -> Self {
        Self { term: leader_id.term, candidate: leader_id.node_id, is_committed: committed }
    }
}

impl From<Vote> for types::Vote {
    fn from(Vote { term, candidate, is_committed }: Vote) -> Self {
        Self { leader_id: LeaderId { term, node_id: candidate }, committed: is_committed }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct MembershipRecord {
    /// Two sets during joint consensus.
    voters: Vec<BTreeSet<Member>>,
    addresses: BTreeMap<Member, String>,
}

impl From<&Membership> for MembershipRecord {
    fn from(membership: &Membership) -> Self {
        let addresses = membership.nodes().map(|(member, address)| (*member, address.clone()));
        Self { voters: membership.get_joint_config().clone(), addresses: addresses.collect() }
    }
}

impl From<MembershipRecord> for Membership {
    fn from(MembershipRecord { voters, addresses }: MembershipRecord) -> Self {
        // Validation fails only for the empty membership of a node that has just joined.
        Self::new(voters, addresses).unwrap_or_default()
    }
}
