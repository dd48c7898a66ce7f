//! Mutual authentication between two nodes.
//!
//! The caller sends a greeting, the callee sends a nonce, and the caller answers with its own nonce
//! and a proof. The callee sends its proof only after verifying the caller's, so an unauthenticated
//! peer gets nothing for an offline dictionary attack. A proof is an HMAC with one of the node's
//! [keys](super::keys). The caller sends one for each of its keys, and the callee answers with a key
//! that they have in common.

use std::io;
use std::time::Duration;

use latchdb_net::AsyncStream;
use latchdb_version::{NewerVersionError, Version, VersionRange};
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::keys::{MAX_KEYS, list_keys};
use super::negotiation::{
    Negotiation, decode_greeting, decode_range, encode_greeting, encode_range,
};
use crate::node::NodeState;
use crate::types::{GroupId, generate_random_bytes};

/// The timeout for Raft and probe connections, whose callers reconnect promptly after a partition.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout for a caller's proxy connection and for every callee.
/// These run on threads that a reconnect
/// storm keeps busy, where repeating a slow handshake would only add to the load.
const BUSY_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub enum Purpose {
    /// Status probes and join requests. Allowed for a node that has no group yet.
    Probe,
    /// Raft RPCs for the member with this `storage_id`.
    Raft { storage_id: u32 },
    /// The rest of the connection carries the requests of a client with these endpoints.
    Proxy { endpoints: String },
    /// The caller is stopping, and the leader is to drain the clients that it proxies. Nothing
    /// follows the handshake. Since version 2.
    Drain,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    /// The callee's version that is closest to the caller's range.
    #[error("{}", describe_version_mismatch(Version(*.0)))]
    VersionMismatch(u32),
    #[error("the node at that address has node-id {0}")]
    NodeIdMismatch(u64),
    #[error(
        "the peer has a different group-secret or, without one, no administrator's password in common"
    )]
    SecretMismatch,
    #[error("the peer belongs to a different group")]
    GroupMismatch,
    #[error("the peer has not joined the group with its current data directory")]
    NotJoined,
    #[error("the peer is not the leader")]
    NotLeader,
    /// Since version 2.
    #[error("the leader is draining its connections")]
    Draining,
}

fn describe_version_mismatch(peer_version: Version) -> String {
    if peer_version > Version::LATEST {
        NewerVersionError::new(format_args!("the peer's feature version {peer_version}"))
            .to_string()
    } else {
        format!(
            "the peer supports only version {peer_version}, which is below this node's feature version; upgrade the peer"
        )
    }
}

/// A caller that has passed the handshake.
pub struct AcceptedPeer {
    pub stream: AsyncStream,
    pub node_id: u64,
    pub purpose: Purpose,
    pub version: Version,
}

type Nonce = [u8; 32];
type Proof = Vec<u8>;

#[derive(Serialize, Deserialize)]
struct Hello {
    caller: u64,
    callee: u64,
    group: Option<GroupId>,
    purpose: Purpose,
    nonce: Nonce,
}

/// The keys and the message from which the proofs are computed.
struct Transcript {
    keys: Vec<hmac::Key>,
    message: Vec<u8>,
}

impl Transcript {
    fn new(node: &NodeState, negotiation: Negotiation, challenge: &Nonce, hello: &Hello) -> Self {
        let group_key = node.log_store.identity().map(|identity| identity.key);
        let keys = list_keys(&node.config, group_key, &hello.purpose, negotiation.version);
        let keys = keys.iter().map(|key| hmac::Key::new(hmac::HMAC_SHA256, key)).collect();
        let message = match negotiation.get_signed_ranges() {
            Some(ranges) => postcard::to_allocvec(&(challenge, hello, ranges)),
            None => postcard::to_allocvec(&(challenge, hello)),
        };
        let message = message.expect("serializing to a Vec cannot fail");
        Self { keys, message }
    }

    fn sign(&self, key: &hmac::Key, role: &str) -> Proof {
        hmac::sign(key, &[role.as_bytes(), &self.message].concat()).as_ref().to_vec()
    }

    /// Returns the first key with which one of `proofs` was computed.
    fn verify(&self, role: &str, proofs: &[Proof]) -> Result<&hmac::Key, Rejection> {
        let message = [role.as_bytes(), &self.message].concat();
        let is_proven = |key: &&hmac::Key| {
            proofs.iter().any(|proof| hmac::verify(key, &message, proof).is_ok())
        };
        self.keys.iter().find(is_proven).ok_or(Rejection::SecretMismatch)
    }
}

/// The group to which a connection for `purpose` is restricted.
fn get_required_group(purpose: &Purpose, node: &NodeState) -> Result<Option<GroupId>, Rejection> {
    match purpose {
        Purpose::Probe => Ok(None),
        _ => node.group_id().ok_or(Rejection::NotJoined).map(Some),
    }
}

fn get_accepted_versions(node: &NodeState) -> VersionRange {
    VersionRange { min: node.feature_version(), max: Version::LATEST }
}

/// Connects to node `callee` and runs the caller's side of the handshake.
pub async fn connect(
    node: &NodeState,
    callee: u64,
    address: &str,
    purpose: Purpose,
) -> io::Result<Connection> {
    let caller = node.config.node_id;
    let group = get_required_group(&purpose, node).map_err(io::Error::other)?;
    let is_proxy = matches!(purpose, Purpose::Proxy { .. });
    let hello = Hello { caller, callee, group, purpose, nonce: generate_random_bytes() };
    let exchange = async {
        let mut connection =
            Connection::new(AsyncStream::connect(address, node.tls.as_ref()).await?);
        let local_range = get_accepted_versions(node);
        connection.stream.write_all(&encode_greeting(caller, local_range)).await?;
        let (challenge, callee_range): (Result<Nonce, Rejection>, _) =
            connection.receive_extended().await?;
        let (challenge, callee_range) =
            (challenge.map_err(io::Error::other)?, decode_range(callee_range));
        let negotiation = Negotiation::new(local_range, callee_range)
            .ok_or_else(|| io::Error::other(reject_version(local_range, callee_range)))?;
        let transcript = Transcript::new(node, negotiation, &challenge, &hello);
        let proofs =
            Vec::from_iter(transcript.keys.iter().map(|key| transcript.sign(key, "caller")));
        let (proof, other_proofs) = proofs.split_first().ok_or_else(|| {
            io::Error::other("the peer's version cannot prove a password: upgrade it first")
        })?;
        connection.send(&((&hello, proof), other_proofs)).await?;
        let result: Result<Proof, Rejection> = connection.receive().await?;
        result.and_then(|proof| transcript.verify("callee", &[proof])).map_err(io::Error::other)?;
        Ok(connection.into_authenticated(negotiation.version))
    };
    let timeout = if is_proxy { BUSY_HANDSHAKE_TIMEOUT } else { HANDSHAKE_TIMEOUT };
    tokio::time::timeout(timeout, exchange).await?
}

/// Runs the callee's side of the handshake, after the `greeting` line has been read. `authorize`
/// may reject an authenticated caller.
pub async fn accept(
    node: &NodeState,
    stream: AsyncStream,
    greeting: &[u8],
    authorize: impl FnOnce(&Purpose) -> Result<(), Rejection>,
) -> io::Result<AcceptedPeer> {
    let exchange = async {
        let mut connection = Connection::new(stream);
        let caller_range = decode_greeting(greeting).ok_or(io::ErrorKind::InvalidData)?;
        let local_range = get_accepted_versions(node);
        let Some(negotiation) = Negotiation::new(caller_range, local_range) else {
            connection.send(&Err::<Nonce, _>(reject_version(caller_range, local_range))).await?;
            return Err(io::Error::other(reject_version(local_range, caller_range)));
        };
        let challenge = generate_random_bytes();
        connection.send(&(Ok::<_, Rejection>(challenge), encode_range(local_range))).await?;
        let ((hello, proof), other_proofs): ((Hello, Proof), Option<Vec<Proof>>) =
            connection.receive_extended().await?;
        let proofs = [proof].into_iter().chain(other_proofs.unwrap_or_default());
        let proofs = Vec::from_iter(proofs.take(MAX_KEYS));
        let transcript = Transcript::new(node, negotiation, &challenge, &hello);
        let result = validate_hello(node, &hello)
            .and_then(|()| transcript.verify("caller", &proofs))
            .and_then(|key| authorize(&hello.purpose).map(|()| key));
        connection.send(&result.as_ref().map(|key| transcript.sign(key, "callee"))).await?;
        if let Err(rejection) = result {
            let message = format!("rejected node {}, which was told: {rejection}", hello.caller);
            return Err(io::Error::other(message));
        }
        let (stream, version) = (connection.stream, negotiation.version);
        Ok(AcceptedPeer { stream, node_id: hello.caller, purpose: hello.purpose, version })
    };
    tokio::time::timeout(BUSY_HANDSHAKE_TIMEOUT, exchange).await?
}

/// The rejection as a node that accepts `range` reports it, for a peer with a disjoint `peer_range`.
fn reject_version(range: VersionRange, peer_range: VersionRange) -> Rejection {
    let closest = if peer_range.min > range.max { peer_range.min } else { peer_range.max };
    Rejection::VersionMismatch(closest.0)
}

fn validate_hello(node: &NodeState, hello: &Hello) -> Result<(), Rejection> {
    if hello.callee != node.config.node_id {
        Err(Rejection::NodeIdMismatch(node.config.node_id))
    } else if hello.group != get_required_group(&hello.purpose, node)? {
        Err(Rejection::GroupMismatch)
    } else if let Purpose::Raft { storage_id } = hello.purpose
        && storage_id != node.log_store.storage_id()
    {
        Err(Rejection::NotJoined)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::golden::assert_encoding;

    #[test]
    fn handshake_keeps_its_encoding() {
        let nonce_text = ["7"; 32].join(" ");
        for (purpose, expected) in [
            (Purpose::Probe, "0"),
            (Purpose::Raft { storage_id: 9 }, "1 9"),
            (Purpose::Proxy { endpoints: "xy".into() }, "2 2 120 121"),
            (Purpose::Drain, "3"),
        ] {
            let hello = Hello { caller: 1, callee: 2, group: None, purpose, nonce: [7; 32] };
            assert_encoding(hello, &format!("1 2 0 {expected} {nonce_text}"));
        }
        for (rejection, expected) in [
            (Rejection::VersionMismatch(2), "0 2"),
            (Rejection::NodeIdMismatch(3), "1 3"),
            (Rejection::SecretMismatch, "2"),
            (Rejection::GroupMismatch, "3"),
            (Rejection::NotJoined, "4"),
            (Rejection::NotLeader, "5"),
            (Rejection::Draining, "6"),
        ] {
            assert_encoding(rejection, expected);
        }
    }
}
