//! Routes each connection to a group node by its first bytes: to Raft, to the event loop, or
//! through a proxy to the leader.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use latchdb_net::{AsyncStream, Endpoints, Listener};
use latchdb_raft::{
    FollowerRequest, LeaderState, NodeHandle, PEER_GREETING, ProxiedConnection, Route,
    RuntimeThread,
};
use latchdb_settings::Settings;
use tokio::sync::{RwLock, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::acceptor::{AcceptedConnection, Acceptor, ClientLimits, reject_connection};
use super::incoming::{Incoming, IncomingConnection, IncomingQueue, Origin};
use super::linger::close_lingering;
use super::listener::MAX_CLIENTS_REPLY;
use super::upstream::{Upstream, UpstreamConnector};
use super::{DRAIN_TIMEOUT, proxy};
use crate::process::LoopWaker;

/// `GROUP DIRECT`, as a RESP array and as an inline command.
const DIRECT_REQUESTS: [&[u8]; 2] = [b"*2\r\n$5\r\nGROUP\r\n$6\r\nDIRECT\r\n", b"GROUP DIRECT"];
const MAX_GREETING_BYTES: usize = 64;
const FIRST_READ_BYTES: usize = 4 << 10;
/// How long a connection beyond `maxclients` has to identify itself as a node.
const EXCESS_CONNECTION_TIMEOUT: Duration = Duration::from_millis(500);
/// A drain request is repeated, for clients that connected after it and for a new leader.
const DRAIN_REQUEST_INTERVAL: Duration = Duration::from_millis(50);
/// Lets the last replies of a drain that ends at its timeout pass through the proxy.
const DRAIN_GRACE_PERIOD: Duration = Duration::from_millis(200);

/// The thread that accepts every connection to a group node, and runs the proxies and the Sentinel
/// port. It is separate from Raft's thread so that proxying cannot delay a heartbeat.
pub struct ConnectionRouter {
    thread: RuntimeThread,
    state: Arc<RouterState>,
    listener_tasks: Vec<AbortHandle>,
}

struct RouterState {
    node: NodeHandle,
    limits: Arc<ClientLimits>,
    incoming: IncomingQueue,
    connector: UpstreamConnector,
    /// Held for reading by each client that is being routed or proxied.
    routing_lock: RwLock<()>,
    is_stopping: watch::Sender<bool>,
}

impl ConnectionRouter {
    pub fn start(node: NodeHandle, waker: Arc<LoopWaker>) -> io::Result<Self> {
        let thread = RuntimeThread::spawn("router")?;
        let incoming = IncomingQueue::new(waker);
        let connector = UpstreamConnector::new(node.clone());
        let state = Arc::new(RouterState {
            node,
            limits: Arc::default(),
            incoming,
            connector,
            routing_lock: RwLock::default(),
            is_stopping: watch::Sender::new(false),
        });
        thread.handle().spawn(Arc::clone(&state).close_stale_connections());
        Ok(Self { thread, state, listener_tasks: Vec::new() })
    }

    /// Starts routing the connections of `listeners`, from clients and from other nodes.
    pub fn listen(&mut self, listeners: Vec<Listener>) {
        let state = Arc::clone(&self.state);
        self.listener_tasks = self
            .create_acceptor()
            .listen(listeners, move |accepted| Arc::clone(&state).route_connection(accepted));
    }

    /// Returns an acceptor that runs on the router's thread and has its own connection count.
    pub fn create_acceptor(&self) -> Arc<Acceptor> {
        let RouterState { node, limits, .. } = &*self.state;
        Acceptor::new(self.thread.handle().clone(), node.clone(), Arc::clone(limits))
    }

    pub fn update_limits(&self, max_clients: usize, settings: &Settings) {
        self.state.limits.update(max_clients, settings);
    }

    /// Returns the next item for the event loop. `leader` is set while it serves as the
    /// leader.
    pub fn pop_incoming(&self, leader: Option<&Arc<LeaderState>>) -> Option<Incoming> {
        self.state.incoming.pop(leader)
    }

    /// Closes the listeners, has the leader drain the proxied connections, and blocks until they have
    /// closed or the drain has timed out. Only the leader knows where their transactions end.
    pub fn drain_proxies(&self) {
        self.listener_tasks.iter().for_each(AbortHandle::abort);
        self.state.is_stopping.send_replace(true);
        let state = Arc::clone(&self.state);
        let task = self.thread.handle().spawn(async move {
            tokio::select! {
                biased;
                // Never released, so that no client starts a request that the exit would interrupt.
                guard = state.routing_lock.write() => mem::forget(guard),
                () = state.send_drain_requests() => {}
                () = sleep(DRAIN_TIMEOUT + DRAIN_GRACE_PERIOD) => {}
            }
        });
        let _ = self.thread.handle().block_on(task);
    }

    /// Closes the listeners and the proxied connections, and waits for the thread to exit.
    pub fn stop(self) {
        self.thread.stop();
    }
}

impl RouterState {
    async fn route_connection(self: Arc<Self>, accepted: AcceptedConnection) -> io::Result<()> {
        let AcceptedConnection { stream, endpoints, exceeds_max_clients } = accepted;
        let mut received = Vec::new();
        let read_timeout = if exceeds_max_clients {
            EXCESS_CONNECTION_TIMEOUT
        } else {
            self.limits.idle_timeout()
        };
        match timeout(read_timeout, classify_peer(&stream, &mut received)).await {
            Ok(Ok(PeerKind::Node)) => self.accept_node(stream, &received).await,
            Ok(Ok(PeerKind::DirectClient)) => {
                let (stream, origin) = (stream.into_stream(), Origin::Direct);
                self.incoming.push_direct(IncomingConnection {
                    stream,
                    endpoints,
                    received,
                    origin,
                });
                Ok(())
            }
            Ok(Ok(PeerKind::Client)) if !exceeds_max_clients => {
                self.route_client(stream, endpoints, received).await
            }
            Ok(Err(cause)) => Err(cause),
            Err(elapsed) if !exceeds_max_clients => Err(elapsed.into()),
            _ => reject_connection(stream, MAX_CLIENTS_REPLY).await,
        }
    }

    /// `received` holds the client's first bytes.
    async fn route_client(
        &self,
        client: AsyncStream,
        endpoints: Endpoints,
        mut received: Vec<u8>,
    ) -> io::Result<()> {
        let _guard = self.routing_lock.read().await;
        match self.connector.connect_client(&client, &endpoints, &mut received).await {
            // Closing after the error matters: later requests may depend on one that did not run.
            Err(error) => reject_connection(client, format!("-{error}\r\n").as_bytes()).await,
            Ok(Upstream::Local(leader)) => {
                let (stream, origin) = (client.into_stream(), Origin::Local);
                let connection = IncomingConnection { stream, endpoints, received, origin };
                self.incoming.push_for_leader(leader, connection);
                Ok(())
            }
            Ok(Upstream::Remote(leader, upstream)) => {
                let result =
                    proxy::forward_connection(&self.node, &leader, &client, upstream, received)
                        .await;
                let exit = async {
                    _ = self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await
                };
                result.and(close_lingering(client, exit).await)
            }
        }
    }

    /// Raft keeps the connection, unless it carries a follower's request to the event loop.
    async fn accept_node(&self, stream: AsyncStream, greeting: &[u8]) -> io::Result<()> {
        match (self.node.accept_peer(stream, greeting).await?, self.node.route()) {
            (Some(FollowerRequest::Proxy(proxied)), Route::Local(leader)) => {
                let ProxiedConnection { stream, endpoints, follower_id } = proxied;
                let (received, origin) = (Vec::new(), Origin::Proxied { follower_id });
                let connection = IncomingConnection { stream, endpoints, received, origin };
                self.incoming.push_for_leader(leader, connection);
            }
            (Some(FollowerRequest::Drain { follower_id }), _) => {
                self.incoming.push_drain_request(follower_id);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns only if the group cannot drain this node's clients: it has nodes of version 1, or
    /// this node is its leader and has found no successor.
    async fn send_drain_requests(&self) {
        while self.node.supports_drain_messages() {
            match self.node.route() {
                Route::Local(_) => return,
                Route::Remote(leader) => _ = self.node.request_drain(&leader).await,
                Route::NoLeader => {}
            }
            sleep(DRAIN_REQUEST_INTERVAL).await;
        }
    }

    /// Runs on this thread so that clients are released even if the event loop is stalled.
    async fn close_stale_connections(self: Arc<Self>) {
        let mut routes = self.node.watch_route();
        loop {
            self.incoming.close_stale();
            if routes.changed().await.is_err() {
                return;
            }
        }
    }
}

enum PeerKind {
    Node,
    DirectClient,
    Client,
}

/// Reads into `received` until the bytes determine the kind of peer.
async fn classify_peer(stream: &AsyncStream, received: &mut Vec<u8>) -> io::Result<PeerKind> {
    loop {
        if stream.read_into(received, FIRST_READ_BYTES).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let matches_so_far = |prefix: &&[u8]| {
            prefix
                .iter()
                .zip(&*received)
                .all(|(expected, actual)| expected.eq_ignore_ascii_case(actual))
        };
        if let Some(request) = DIRECT_REQUESTS.into_iter().find(matches_so_far) {
            if received.len() >= request.len() {
                return Ok(PeerKind::DirectClient);
            }
        } else if !matches_so_far(&PEER_GREETING) || received.len() > MAX_GREETING_BYTES {
            return Ok(PeerKind::Client);
        } else if received.ends_with(b"\n") {
            return Ok(PeerKind::Node);
        }
    }
}
