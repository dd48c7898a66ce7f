//! Connects a follower's clients to the leader, with a bounded number of handshakes in progress.
//!
//! Without the bound, a reconnect storm would divide the CPU among so many handshakes that all of
//! them time out.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use latchdb_net::{AsyncStream, Endpoints};
use latchdb_raft::{LeaderState, NodeHandle, RemoteLeader, Route};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

/// Enough to keep a core busy across a round trip of several milliseconds.
const MAX_CONCURRENT_HANDSHAKES: usize = 32;
const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How much of a queued client's input is read in order to notice its disconnection.
const MAX_READ_AHEAD_BYTES: usize = 4 << 10;

/// Where a client's requests execute.
pub enum Upstream {
    /// This node is the leader.
    Local(Arc<LeaderState>),
    Remote(RemoteLeader, AsyncStream),
}

/// Why a client was not connected. Displays as the text of its error reply.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("TRYAGAIN This node has no word from a leader with a majority. Nothing was run.")]
    NoLeader,
    #[error(
        "TRYAGAIN This node is waiting to join its group. If the group is new, run \
         `latchdb group bootstrap`. Nothing was run."
    )]
    NotJoined,
    #[error("TRYAGAIN This node cannot connect to the leader. Nothing was run.")]
    LeaderUnreachable,
    /// Connecting clients that have timed out would delay the rest until they time out too.
    #[error("TRYAGAIN The input ended while the connection was queued. Nothing was run.")]
    InputEnded,
}

pub struct UpstreamConnector {
    node: NodeHandle,
    /// Its queue is first in, first out, and is bounded by `maxclients`.
    handshake_permits: Semaphore,
    /// The leader's term if the latest handshake failed, and otherwise 0.
    failed_term: AtomicU64,
}

impl UpstreamConnector {
    pub fn new(node: NodeHandle) -> Self {
        let handshake_permits = Semaphore::new(MAX_CONCURRENT_HANDSHAKES);
        Self { node, handshake_permits, failed_term: AtomicU64::new(0) }
    }

    /// Waits for a leader and, if it is another node, connects to it on behalf of `client`. Input
    /// that is read from `client` meanwhile is appended to `received`.
    pub async fn connect_client(
        &self,
        client: &AsyncStream,
        endpoints: &Endpoints,
        received: &mut Vec<u8>,
    ) -> Result<Upstream, ConnectError> {
        if let Route::Local(leader) = self.node.route()
            && !self.node.is_draining()
        {
            return Ok(Upstream::Local(leader));
        }
        let connect = async {
            let _permit = tokio::select! {
                biased;
                permit = self.handshake_permits.acquire() => permit,
                _ = read_until_end(client, received) => return Err(ConnectError::InputEnded),
            };
            Ok(self.connect_to_leader(endpoints).await)
        };
        tokio::select! {
            biased;
            result = connect => result,
            error = self.wait_for_outage() => Err(error),
        }
    }

    /// Retries indefinitely.
    async fn connect_to_leader(&self, client: &Endpoints) -> Upstream {
        let mut routes = self.node.watch_route();
        loop {
            let route = routes.borrow_and_update().clone();
            match route {
                Route::Local(leader) if !self.node.is_draining() => return Upstream::Local(leader),
                Route::Local(_) | Route::NoLeader => _ = routes.changed().await,
                Route::Remote(leader) => {
                    let result = tokio::select! {
                        result = self.node.connect_proxy(&leader, client) => result,
                        _ = routes.changed() => continue,
                    };
                    // A drain is bounded, so its duration does not count as an outage.
                    let has_failed =
                        result.as_ref().is_err_and(|error| error.kind() != ErrorKind::ResourceBusy);
                    self.failed_term.store(if has_failed { leader.term } else { 0 }, Relaxed);
                    match result {
                        Ok(stream) => return Upstream::Remote(leader, stream),
                        Err(_) => _ = timeout(CONNECT_RETRY_INTERVAL, routes.changed()).await,
                    }
                }
            }
        }
    }

    /// Returns once the leader has been unavailable for long enough for an election to complete.
    /// Time spent in the queue for an available leader does not count.
    async fn wait_for_outage(&self) -> ConnectError {
        let outage_timeout = self.node.config().contact_timeout();
        let mut available_at = Instant::now();
        loop {
            sleep(outage_timeout / 4).await;
            match self.check_leader() {
                Ok(()) => available_at = Instant::now(),
                Err(_) if available_at.elapsed() < outage_timeout => {}
                Err(_) if !self.node.has_joined() => return ConnectError::NotJoined,
                Err(error) => return error,
            }
        }
    }

    fn check_leader(&self) -> Result<(), ConnectError> {
        match self.node.route() {
            Route::NoLeader => Err(ConnectError::NoLeader),
            Route::Remote(RemoteLeader { node_id, term, .. })
                if self.failed_term.load(Relaxed) == term || !self.node.is_peer_up(node_id) =>
            {
                Err(ConnectError::LeaderUnreachable)
            }
            Route::Local(_) | Route::Remote(_) => Ok(()),
        }
    }
}

/// Returns when the input of `client` ends or fails, and never once `received` is full.
async fn read_until_end(client: &AsyncStream, received: &mut Vec<u8>) -> io::Result<()> {
    while let reserve_bytes @ 1.. = MAX_READ_AHEAD_BYTES.saturating_sub(received.len()) {
        if client.read_into(received, reserve_bytes).await? == 0 {
            return Ok(());
        }
    }
    std::future::pending().await
}
