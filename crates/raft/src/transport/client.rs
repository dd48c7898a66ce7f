//! Sends Raft RPCs to the other members.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use latchdb_version::Version;
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::SnapshotOf;
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::connection::Connection;
use super::handshake::{Purpose, Rejection, connect};
use super::wire::{self, Request};
use crate::log_store::{LogMark, PublishedSnapshot, format};
use crate::node::NodeState;
use crate::runtime::run_blocking_read;
use crate::types::{Member, Types, Vote};

type RpcResult<T> = Result<T, RPCError<Types>>;

const SNAPSHOT_CHUNK_BYTES: usize = 1 << 20;
const COMMIT_COALESCING_DELAY: Duration = Duration::from_millis(5);

/// For an RPC that needs little disk I/O. After this long, reconnecting is more likely to succeed.
const RPC_TIMEOUT: Duration = Duration::from_secs(1);
/// For an RPC that waits for a sync. Like all these timeouts, it excludes the transfer time.
const DURABLE_RPC_TIMEOUT: Duration = Duration::from_secs(5);
/// For the follower to rewrite an entire snapshot.
const INSTALL_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);

const REVERTED_MESSAGE: &str = "the peer has lost entries that it had acknowledged";

pub struct NetworkFactory(pub Arc<NodeState>);

impl RaftNetworkFactory<Types> for NetworkFactory {
    type Network = PeerClient;

    async fn new_client(&mut self, member: Member, address: &String) -> PeerClient {
        PeerClient { node: Arc::clone(&self.0), member, address: address.clone(), connection: None }
    }
}

pub struct PeerClient {
    node: Arc<NodeState>,
    member: Member,
    address: String,
    connection: Option<Connection>,
}

impl PeerClient {
    async fn take_connection(&mut self) -> io::Result<Connection> {
        let Member { node_id, storage_id } = self.member;
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None if self.member.is_placeholder() => Err(io::Error::other(Rejection::NotJoined)),
            None => {
                self.node.reversion.wait_until_passed(node_id).await?;
                if self.node.log_store.is_reverted(self.member) {
                    return Err(io::Error::other(REVERTED_MESSAGE));
                }
                connect(&self.node, node_id, &self.address, Purpose::Raft { storage_id }).await
            }
        }
    }

    /// Cancellation-safe: the connection is reused only after a complete exchange.
    async fn call<T: DeserializeOwned>(
        &mut self,
        request: Request,
        timeout: Duration,
    ) -> RpcResult<T> {
        let mut connection = self.take_connection().await.map_err(to_unreachable)?;
        let reply =
            self.exchange(&mut connection, request, timeout).await.map_err(to_unreachable)?;
        self.connection = Some(connection);
        Ok(reply)
    }

    /// Sends `request` with the feature version, which covers every record that `request` contains.
    async fn exchange<T: DeserializeOwned>(
        &self,
        connection: &mut Connection,
        request: Request,
        timeout: Duration,
    ) -> io::Result<T> {
        let (feature_version, peer_version) = (self.node.feature_version(), connection.version());
        if peer_version < feature_version {
            Err(io::Error::other(Rejection::VersionMismatch(peer_version.0)))
        } else if peer_version == Version::V1 {
            connection.call(&request, timeout).await
        } else {
            connection.call(&(request, feature_version.0), timeout).await
        }
    }

    /// The index of the last entry that the peer has acknowledged to the leader with `vote`.
    fn get_match_index(&self, vote: Vote) -> Option<u64> {
        self.node.inspect_metrics(|metrics| {
            let matched = metrics.replication.as_ref().filter(|_| metrics.vote == vote)?;
            matched.get(&self.member)?.index()
        })?
    }

    /// Stops replicating to the peer. The next probe tells it to become a new member.
    fn mark_reverted(&mut self) -> Unreachable<Types> {
        if !self.node.log_store.is_reverted(self.member) {
            warn!(
                "node {} has lost entries that it had acknowledged, and must rejoin as a new member",
                self.member.node_id
            );
            self.node.log_store.record_peer_mark(self.member, LogMark::REVERTED);
            self.node.probe_trigger.send_replace(());
        }
        self.connection = None;
        Unreachable::from_string(REVERTED_MESSAGE)
    }

    async fn send_snapshot(
        &mut self,
        vote: Vote,
        snapshot: PublishedSnapshot,
    ) -> io::Result<SnapshotResponse<Types>> {
        let mut connection = self.take_connection().await?;
        for offset in (0..snapshot.file.size()).step_by(SNAPSHOT_CHUNK_BYTES) {
            let file = Arc::clone(&snapshot.file);
            let chunk =
                run_blocking_read(move || file.read_bytes(offset, SNAPSHOT_CHUNK_BYTES)).await?;
            let chunk = Request::SnapshotChunk(chunk.map_err(io::Error::other)?.into());
            self.exchange::<()>(&mut connection, chunk, DURABLE_RPC_TIMEOUT).await?;
        }
        let request = Request::SnapshotEnd(vote.into());
        let vote: format::Vote =
            self.exchange(&mut connection, request, INSTALL_SNAPSHOT_TIMEOUT).await?;
        Ok(SnapshotResponse::new(vote.into()))
    }
}

/// Raft announces each commit with an empty AppendEntries request. Under load the next entries
/// follow shortly and carry the same commit index, so waiting for them halves the message count.
/// A heartbeat is the only request in its stream, and is not delayed.
async fn next_coalesced_request(
    requests: &mut (impl Stream<Item = AppendEntriesRequest<Types>> + Unpin),
) -> Option<AppendEntriesRequest<Types>> {
    let mut request = requests.next().await?;
    let deadline = Instant::now() + COMMIT_COALESCING_DELAY;
    while request.entries.is_empty()
        && let Ok(Some(next)) = timeout_at(deadline, requests.next()).await
    {
        request = next;
    }
    Some(request)
}

fn to_unreachable(cause: io::Error) -> Unreachable<Types> {
    Unreachable::new(&cause)
}

impl RaftNetworkV2<Types> for PeerClient {
    type SnapshotData = PublishedSnapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        let timeout = if request.entries.is_empty() { RPC_TIMEOUT } else { DURABLE_RPC_TIMEOUT };
        // Read before sending: a conflict that preceded an acknowledgement shows no loss.
        let match_index = self.get_match_index(request.vote);
        let reply: Option<wire::AppendResponse> =
            self.call(Request::Append(request.into()), timeout).await?;
        let reply =
            reply.ok_or_else(|| Unreachable::from_string("the peer is waiting for a disk sync"))?;
        match reply.into() {
            // Raft must not see this conflict: it assumes that a match index never decreases.
            Err(AppendError::Conflict { log_id, .. }) if Some(log_id.index) <= match_index => {
                Err(self.mark_reverted().into())
            }
            result => Ok(result),
        }
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let requests = stream::unfold(requests.fuse(), async |mut requests| {
            Some((next_coalesced_request(&mut requests).await?, requests))
        });
        stream_append_sequential(self, Box::pin(requests), option)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.call(Request::PreVote(request.into()), RPC_TIMEOUT).await.map(wire::VoteResponse::into)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<VoteResponse<Types>> {
        self.call(Request::Vote(request.into()), DURABLE_RPC_TIMEOUT)
            .await
            .map(wire::VoteResponse::into)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        self.call(Request::Transfer(request.into()), RPC_TIMEOUT)
            .await
            .map(wire::TransferResponse::into)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, PublishedSnapshot>,
        cancelled: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => Ok(sent.map_err(to_unreachable)?),
            closed = cancelled => Err(closed.into()),
        }
    }
}
