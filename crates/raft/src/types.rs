//! The types with which openraft is instantiated, and the identifiers of nodes and groups.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(
    pub Types: D = BatchChunk, R = (), NodeId = Member, Node = String,
);

pub type Entry = alias::EntryOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
/// The members, each with its address.
pub type Membership = openraft::Membership<Member, String>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type Metrics = openraft::RaftMetrics<Types>;

/// `HOST:PORT` by node id.
pub type Addresses = BTreeMap<u64, String>;

/// A Raft member: a node together with one continuous history of its data directory. A node that
/// has lost any of that history has forgotten votes or entries, so it must become another member.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Member {
    pub node_id: u64,
    /// Drawn at random when the node joins.
    pub storage_id: u32,
}

impl Member {
    /// The member that reserves `node_id` until that node's `storage_id` is known.
    pub fn placeholder(node_id: u64) -> Self {
        Self { node_id, storage_id: 0 }
    }

    pub fn is_placeholder(self) -> bool {
        self == Self::placeholder(self.node_id)
    }
}

impl fmt::Display for Member {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{:x}", self.node_id, self.storage_id)
    }
}

/// The payload of a log entry: a batch, or one chunk of a large batch. A batch takes effect only
/// when its last chunk is applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchChunk {
    pub is_first: bool,
    pub is_last: bool,
    pub bytes: Bytes,
}

impl BatchChunk {
    /// Keeps each message and each sync short relative to the election timeout.
    const MAX_BYTES: usize = 1 << 20;

    /// Splits `batch` into chunks. An empty batch yields one empty chunk.
    pub fn split(batch: Bytes) -> impl Iterator<Item = Self> {
        (0..batch.len().max(1)).step_by(Self::MAX_BYTES).map(move |start| {
            let end = batch.len().min(start + Self::MAX_BYTES);
            let bytes = batch.slice(start..end);
            Self { is_first: start == 0, is_last: end == batch.len(), bytes }
        })
    }
}

impl fmt::Display for BatchChunk {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} bytes", self.bytes.len())
    }
}

/// A sample of the local clocks, stored as the time at which an entry or a snapshot was received.
/// Another machine's clocks are not comparable with the local ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockSample {
    pub boot: u64,
    pub monotonic_us: u64,
    pub unix_us: i64,
}

/// A random secret that is generated at bootstrap and known only to the group's nodes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupKey(pub [u8; 32]);

/// Identifies a group without revealing its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupId([u8; 8]);

impl GroupKey {
    pub fn id(&self) -> GroupId {
        let digest = ring::digest::digest(&ring::digest::SHA256, &self.0);
        GroupId(*digest.as_ref().first_chunk().expect("a digest has 32 bytes"))
    }
}

/// Never returns 0, the `storage_id` of a placeholder member.
pub fn generate_storage_id() -> u32 {
    u32::from_le_bytes(generate_random_bytes()).max(1)
}

pub fn generate_random_u64() -> u64 {
    u64::from_le_bytes(generate_random_bytes())
}

pub fn generate_random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the system's random number generator is available");
    bytes
}
