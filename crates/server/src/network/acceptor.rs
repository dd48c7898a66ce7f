//! Accepts connections on the router's thread within `maxclients`, for the client and Sentinel
//! ports.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use latchdb_net::{AsyncStream, Endpoints, Listener, Stream};
use latchdb_raft::NodeHandle;
use latchdb_settings::Settings;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::listener::accept_pending;

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const REJECT_TIMEOUT: Duration = Duration::from_secs(1);
const DRAIN_BYTES: usize = 4 << 10;
/// Connections accepted beyond `maxclients`, to send them an error or to identify them as nodes.
const MAX_EXCESS_CONNECTIONS: usize = 32;

/// The settings that apply to connections outside the event loop. `CONFIG SET` can change them.
#[derive(Default)]
pub struct ClientLimits {
    max_clients: AtomicUsize,
    keepalive_seconds: AtomicU64,
    idle_timeout_seconds: AtomicU64,
}

impl ClientLimits {
    /// `max_clients` is `maxclients`, reduced to what the open file limit allows.
    pub fn update(&self, max_clients: usize, settings: &Settings) {
        self.max_clients.store(max_clients, Relaxed);
        self.keepalive_seconds.store(settings.tcp_keepalive, Relaxed);
        self.idle_timeout_seconds.store(settings.timeout, Relaxed);
    }

    pub fn max_clients(&self) -> usize {
        self.max_clients.load(Relaxed)
    }

    /// The `timeout` setting, or `Duration::MAX` if it is disabled.
    pub fn idle_timeout(&self) -> Duration {
        match self.idle_timeout_seconds.load(Relaxed) {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds),
        }
    }

    fn keepalive(&self) -> Duration {
        Duration::from_secs(self.keepalive_seconds.load(Relaxed))
    }
}

/// A connection whose TLS handshake, if any, has completed.
pub struct AcceptedConnection {
    pub stream: AsyncStream,
    pub endpoints: Endpoints,
    pub exceeds_max_clients: bool,
}

/// Accepts the connections of one port, and counts them against `maxclients`.
pub struct Acceptor {
    runtime: Handle,
    node: NodeHandle,
    limits: Arc<ClientLimits>,
    open_count: AtomicUsize,
}

impl Acceptor {
    pub(super) fn new(runtime: Handle, node: NodeHandle, limits: Arc<ClientLimits>) -> Arc<Self> {
        Arc::new(Self { runtime, node, limits, open_count: AtomicUsize::new(0) })
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub fn node(&self) -> &NodeHandle {
        &self.node
    }

    pub fn limits(&self) -> &ClientLimits {
        &self.limits
    }

    pub fn open_count(&self) -> usize {
        self.open_count.load(Relaxed)
    }

    /// Runs `handler` in a task for each connection, which counts as open until `handler` returns.
    /// Aborting the returned tasks closes the listeners.
    pub fn listen<F: Future<Output = io::Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        listeners: Vec<Listener>,
        handler: impl Fn(AcceptedConnection) -> F + Clone + Send + Sync + 'static,
    ) -> Vec<AbortHandle> {
        let spawn_listener = |listener| {
            let (acceptor, handler) = (Arc::clone(self), handler.clone());
            let task = self.runtime.spawn(async move {
                let on_accept =
                    |stream, endpoints| acceptor.spawn_handler(stream, endpoints, handler.clone());
                let Err(cause) = accept_forever(listener, on_accept).await;
                acceptor.node.fail(latchdb_raft::Error::Thread(Arc::new(cause)));
            });
            task.abort_handle()
        };
        listeners.into_iter().map(spawn_listener).collect()
    }

    fn spawn_handler<F: Future<Output = io::Result<()>> + Send>(
        self: &Arc<Self>,
        stream: Stream,
        endpoints: Endpoints,
        handler: impl FnOnce(AcceptedConnection) -> F + Send + 'static,
    ) {
        let excess_count = self.open_count().checked_sub(self.limits.max_clients());
        if excess_count >= Some(MAX_EXCESS_CONNECTIONS) {
            return;
        }
        self.open_count.fetch_add(1, Relaxed);
        let (acceptor, peer) = (Arc::clone(self), endpoints.peer());
        tokio::spawn(async move {
            let serve = async {
                stream.set_keepalive(acceptor.limits.keepalive())?;
                let stream = timeout(TLS_HANDSHAKE_TIMEOUT, AsyncStream::new(stream)).await??;
                let exceeds_max_clients = excess_count.is_some();
                handler(AcceptedConnection { stream, endpoints, exceeds_max_clients }).await
            };
            if let Err(cause) = serve.await {
                debug!("dropped {peer}: {cause}");
            }
            acceptor.open_count.fetch_sub(1, Relaxed);
        });
    }
}

/// Fails only if `listener` cannot be registered with the runtime.
async fn accept_forever(
    listener: Listener,
    on_accept: impl Fn(Stream, Endpoints),
) -> io::Result<Infallible> {
    #[expect(deprecated, reason = "a listener owns its descriptor, and never changes it")]
    let listener = AsyncFd::new(listener)?;
    loop {
        // One connection per call lets the runtime schedule other tasks during a burst.
        let accept_one = |listener: &Listener| accept_pending(listener, 1, &on_accept);
        if let Err(error) = listener.async_io(Interest::READABLE, accept_one).await {
            warn!("cannot accept a connection on {}: {error}", listener.get_ref());
            sleep(ACCEPT_RETRY_INTERVAL).await;
        }
    }
}

/// Sends a final `reply` and closes the connection. It drains the input first, because closing with
/// unread bytes would reset the connection and lose the reply.
pub async fn reject_connection(stream: AsyncStream, reply: &[u8]) -> io::Result<()> {
    let reply_and_drain = async {
        stream.write_all(reply).await?;
        stream.shutdown_write().await?;
        while stream.read_into(&mut Vec::new(), DRAIN_BYTES).await? > 0 {}
        Ok(())
    };
    timeout(REJECT_TIMEOUT, reply_and_drain).await?
}
