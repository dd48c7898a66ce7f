//! Serves the Raft RPCs of another member.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use latchdb_version::Version;
use latchdb_wal::IncomingSnapshot;
use openraft::raft::AppendEntriesRequest;
use openraft::type_config::alias::SnapshotOf;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::connection::Connection;
use super::handshake::Rejection;
use super::wire::{AppendResponse, Request, TransferResponse, VoteResponse};
use crate::feature_version::adopt_version;
use crate::log_store::{PublishedSnapshot, Raft, format};
use crate::node::NodeState;
use crate::types::Types;

/// The delay after a snapshot could not be stored. Without it, a leader would send snapshots to a
/// full disk continuously.
pub const SNAPSHOT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a connection waits for Raft to start.
const START_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves the requests of node `peer_id` for the local member `storage_id`, until the connection
/// fails or is closed.
pub async fn serve_rpcs(
    node: &NodeState,
    mut connection: Connection,
    peer_id: u64,
    storage_id: u32,
) -> io::Result<()> {
    if connection.version() >= Version::V2 {
        node.reversion.wait_until_passed(peer_id).await?;
    }
    let raft = &wait_for_raft(node, storage_id).await?;
    let mut incoming = None;
    loop {
        match receive_request(node, &mut connection).await? {
            Request::Append(request) => {
                let interval = node.config.heartbeat_interval();
                connection
                    .send(&handle_append_entries(raft, request.into(), interval).await?)
                    .await?;
            }
            Request::PreVote(request) => {
                let response = to_io_result(raft.pre_vote(request.into()).await)?;
                connection.send(&VoteResponse::from(response)).await?;
            }
            Request::Vote(request) => {
                let response = to_io_result(raft.vote(request.into()).await)?;
                connection.send(&VoteResponse::from(response)).await?;
            }
            Request::Transfer(request) => {
                let response = to_io_result(raft.handle_transfer_leader(request.into()).await)?;
                connection.send(&TransferResponse::from(response)).await?;
            }
            Request::SnapshotChunk(chunk) => {
                let (log_store, file) = (Arc::clone(&node.log_store), incoming.take());
                let appended = run_snapshot_step(move || {
                    let mut file =
                        file.map_or_else(|| log_store.log.create_incoming_snapshot(), Ok)?;
                    file.append(&chunk)?;
                    Ok((file, chunk))
                });
                // The chunk is freed on this thread, which allocated it and can then reuse it.
                let (file, _chunk) = appended.await?;
                incoming = Some(file);
                connection.send(&()).await?;
            }
            Request::SnapshotEnd(vote) => {
                let file = incoming.take().ok_or(io::ErrorKind::InvalidData)?;
                let snapshot = run_snapshot_step(|| verify_snapshot(file)).await?;
                info!("received a snapshot of {} bytes from the leader", snapshot.file.size());
                let snapshot = SnapshotOf::<Types, _> { meta: snapshot.meta.clone(), snapshot };
                let response =
                    to_io_result(raft.install_full_snapshot(vote.into(), snapshot).await)?;
                connection.send(&format::Vote::from(response.vote)).await?;
            }
        }
    }
}

/// Returns the instance of Raft that acts as the member `storage_id`.
async fn wait_for_raft(node: &NodeState, storage_id: u32) -> io::Result<Raft> {
    let is_member = |raft: &Raft| raft.node_id().storage_id == storage_id;
    let mut instances = node.raft.subscribe();
    let started = instances.wait_for(|raft| raft.as_ref().is_some_and(is_member));
    let raft = to_io_result(tokio::time::timeout(START_TIMEOUT, started).await?)?.clone();
    Ok(raft.expect("the instance has started"))
}

/// Adopts the sender's feature version before anything that depends on it can be written.
async fn receive_request(node: &NodeState, connection: &mut Connection) -> io::Result<Request> {
    let (request, sender_version) = connection.receive_extended().await?;
    let sender_version = sender_version.map_or(Version::V1, Version);
    if connection.version() < node.feature_version() {
        return Err(io::Error::other(Rejection::VersionMismatch(connection.version().0)));
    } else if connection.version() < sender_version {
        return Err(io::ErrorKind::InvalidData.into());
    }
    to_io_result(adopt_version(node, sender_version).await).map(|()| request)
}

async fn handle_append_entries(
    raft: &Raft,
    request: AppendEntriesRequest<Types>,
    heartbeat_interval: Duration,
) -> io::Result<Option<AppendResponse>> {
    let is_heartbeat = request.entries.is_empty();
    let appended = raft.append_entries(request);
    // Raft answers a heartbeat only after the preceding syncs, and the leader sends no other until
    // then. Without this timeout, a slow disk would cause an election.
    let result = if is_heartbeat {
        tokio::time::timeout(heartbeat_interval, appended).await.ok()
    } else {
        Some(appended.await)
    };
    Ok(to_io_result(result.transpose())?.map(AppendResponse::from))
}

/// Corruption must be detected here: once Raft has accepted the snapshot, it would stop the node.
fn verify_snapshot(file: IncomingSnapshot) -> crate::error::Result<PublishedSnapshot> {
    let snapshot = PublishedSnapshot::new(file.finish()?)?;
    snapshot.visit_records(|_| Ok(())).map(|()| snapshot)
}

/// Runs `step`, which blocks on disk I/O, on another thread.
async fn run_snapshot_step<T: Send + 'static>(
    step: impl FnOnce() -> crate::error::Result<T> + Send + 'static,
) -> io::Result<T> {
    let result = spawn_blocking(step).await?;
    if let Err(cause) = &result {
        warn!("cannot receive the leader's snapshot: {cause}");
        tokio::time::sleep(SNAPSHOT_RETRY_DELAY).await;
    }
    to_io_result(result)
}

/// The error closes the connection. If Raft has stopped, the supervisor reports the cause.
fn to_io_result<T, E: std::fmt::Display>(result: Result<T, E>) -> io::Result<T> {
    result.map_err(|cause| io::Error::other(cause.to_string()))
}
