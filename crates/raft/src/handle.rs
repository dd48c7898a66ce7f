//! The node's interface to the thread that accepts and proxies connections.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use latchdb_net::{AsyncStream, Endpoints, Stream};
use latchdb_version::Version;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::config::Config;
use crate::error::Error;
use crate::leader::{LeaderState, RemoteLeader, Route};
use crate::node::NodeState;
use crate::prober;
use crate::status::Status;
use crate::transport::{self, AcceptedPeer, Connection, Purpose, Rejection};

/// An authenticated connection on which a follower proxies one client.
pub struct ProxiedConnection {
    pub stream: Stream,
    /// The endpoints of the client's connection to the follower.
    pub endpoints: Endpoints,
    pub follower_id: u64,
}

/// What a follower asks of the leader's event loop.
pub enum FollowerRequest {
    Proxy(ProxiedConnection),
    /// The follower is stopping. Its proxied connections are to close at transaction boundaries.
    Drain {
        follower_id: u64,
    },
}

#[derive(Clone)]
pub struct NodeHandle {
    node: Arc<NodeState>,
    raft_runtime: Handle,
}

impl NodeHandle {
    pub(crate) fn new(node: Arc<NodeState>, raft_runtime: Handle) -> Self {
        Self { node, raft_runtime }
    }

    pub fn config(&self) -> &Config {
        &self.node.config
    }

    pub fn get_status(&self) -> Status {
        Status::collect(&self.node)
    }

    pub fn is_peer_up(&self, node_id: u64) -> bool {
        self.node.peers.is_up(node_id)
    }

    /// Whether the data directory belongs to a group, by bootstrapping or by joining it.
    pub fn has_joined(&self) -> bool {
        self.node.group_id().is_some()
    }

    pub fn route(&self) -> Route {
        self.node.leadership.route().clone()
    }

    pub fn watch_route(&self) -> watch::Receiver<Route> {
        self.node.leadership.watch_route()
    }

    /// Makes new clients wait for the successor of `leader`.
    pub fn start_draining(&self, leader: &Arc<LeaderState>) {
        self.node.leadership.start_draining(leader);
    }

    /// While the route is local, whether this node admits no further clients.
    pub fn is_draining(&self) -> bool {
        self.node.leadership.is_draining()
    }

    /// Whether every node understands drain requests and rejections.
    pub fn supports_drain_messages(&self) -> bool {
        self.node.feature_version() >= Version::V2
    }

    /// Authenticates a connection whose first line, `greeting`, starts with
    /// [`PEER_GREETING`](crate::PEER_GREETING). A follower's request is returned, or rejected if this
    /// node is not the leader. Any other connection moves to the Raft thread.
    pub async fn accept_peer(
        &self,
        stream: AsyncStream,
        greeting: &[u8],
    ) -> io::Result<Option<FollowerRequest>> {
        let node = Arc::clone(&self.node);
        let supports_drain_messages = self.supports_drain_messages();
        let authorize = |purpose: &Purpose| match (purpose, &*node.leadership.route()) {
            (Purpose::Proxy { .. } | Purpose::Drain, Route::NoLeader | Route::Remote(_)) => {
                Err(Rejection::NotLeader)
            }
            (Purpose::Proxy { .. }, Route::Local(_)) if self.is_draining() => {
                Err(if supports_drain_messages {
                    Rejection::Draining
                } else {
                    Rejection::NotLeader
                })
            }
            _ => Ok(()),
        };
        let AcceptedPeer { stream, node_id: peer_id, purpose, version } =
            transport::accept(&node, stream, greeting, authorize).await?;
        let stream = stream.into_stream();
        match &purpose {
            Purpose::Proxy { endpoints } => {
                let endpoints = endpoints.parse().map_err(io::Error::other)?;
                let connection = ProxiedConnection { stream, endpoints, follower_id: peer_id };
                return Ok(Some(FollowerRequest::Proxy(connection)));
            }
            Purpose::Drain => return Ok(Some(FollowerRequest::Drain { follower_id: peer_id })),
            Purpose::Probe | Purpose::Raft { .. } => {}
        }
        self.raft_runtime.spawn(async move {
            let connection =
                Connection::new(AsyncStream::new(stream).await?).into_authenticated(version);
            match purpose {
                Purpose::Raft { storage_id } => {
                    transport::serve_rpcs(&node, connection, peer_id, storage_id).await
                }
                _ => prober::serve_probes(&node, connection).await,
            }
        });
        Ok(None)
    }

    /// Opens an authenticated connection to `leader`, which serves it as the connection of
    /// `client`. Fails with `ResourceBusy` while `leader` is draining.
    pub async fn connect_proxy(
        &self,
        leader: &RemoteLeader,
        client: &Endpoints,
    ) -> io::Result<AsyncStream> {
        let purpose = Purpose::Proxy { endpoints: client.to_string() };
        let is_draining = |error: &io::Error| {
            matches!(
                error.get_ref().and_then(|cause| cause.downcast_ref()),
                Some(Rejection::Draining)
            )
        };
        match transport::connect(&self.node, leader.node_id, &leader.address, purpose).await {
            Ok(connection) => Ok(connection.stream),
            Err(error) if is_draining(&error) => Err(ErrorKind::ResourceBusy.into()),
            Err(error) => Err(error),
        }
    }

    /// Asks `leader` to drain the connections that this node has opened to it so far. Requires
    /// [`Self::supports_drain_messages`].
    pub async fn request_drain(&self, leader: &RemoteLeader) -> io::Result<()> {
        let RemoteLeader { node_id, address, .. } = leader;
        transport::connect(&self.node, *node_id, address, Purpose::Drain).await.map(drop)
    }

    /// Records a fatal error and wakes the event loop, whose next health check returns it.
    pub fn fail(&self, error: Error) {
        self.node.fail(error);
    }
}
