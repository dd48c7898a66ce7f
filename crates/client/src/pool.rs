//! One shared connection for non-blocking commands, and dedicated ones for lock waits and `MULTI`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, RedisError, Value};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use crate::backoff::{retry_if, retry_transient};
use crate::nodes::{NodeConnection, Nodes, ping};
use crate::timeout::{REQUEST_TIMEOUT, with_cancellation, with_timeout};
use crate::{Error, Result, Servers};

/// How long a node may be unresponsive before the other nodes are tried.
const FAILOVER_TIMEOUT: Duration = Duration::from_millis(250);
/// How long the current node may still reply after another has. A slow leader delays all nodes.
const FAILOVER_GRACE_PERIOD: Duration = Duration::from_millis(100);
/// The interval between health checks of the node during a long-running request.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long a connection error is cached, so that many locks do not each try to reconnect.
const CONNECT_ERROR_TTL: Duration = Duration::from_millis(10);
/// A connection that has answered this recently is as likely to be open as after another ping.
const MAX_IDLE_TIME: Duration = Duration::from_millis(1);
/// Of those that need `MULTI`, and so a dedicated connection. Further ones wait.
const MAX_CONCURRENT_TRANSACTIONS: usize = 64;
const MAX_IDLE_CONNECTIONS: usize = MAX_CONCURRENT_TRANSACTIONS;

pub struct ConnectionPool {
    nodes: Nodes,
    /// The node of the latest shared connection. Dedicated connections use it too.
    current_node: AtomicUsize,
    shared: Mutex<Option<Arc<NodeConnection>>>,
    /// When a request on the shared connection last succeeded.
    last_reply_at: Mutex<Option<Instant>>,
    /// Locked while connecting. Holds the last connection error and its time.
    connecting: tokio::sync::Mutex<Option<(Instant, Error)>>,
    idle: Mutex<Vec<NodeConnection>>,
    transaction_permits: Semaphore,
}

impl ConnectionPool {
    pub async fn open(servers: &Servers) -> Result<Self> {
        let pool = Self {
            nodes: Nodes::new(servers)?,
            current_node: AtomicUsize::new(0),
            shared: Mutex::default(),
            last_reply_at: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            idle: Mutex::default(),
            transaction_permits: Semaphore::new(MAX_CONCURRENT_TRANSACTIONS),
        };
        retry_if(Error::indicates_election, REQUEST_TIMEOUT, || pool.get_or_connect_shared())
            .await?;
        Ok(pool)
    }

    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        let connect = || self.nodes.connect_any(self.current_node());
        Ok(retry_if(Error::indicates_election, REQUEST_TIMEOUT, connect).await?.connection)
    }

    fn current_node(&self) -> usize {
        self.current_node.load(Ordering::Relaxed)
    }

    fn get_shared(&self) -> Option<Arc<NodeConnection>> {
        self.shared.lock().unwrap().clone()
    }

    fn set_shared(&self, node_connection: NodeConnection) -> Arc<NodeConnection> {
        self.current_node.store(node_connection.node, Ordering::Relaxed);
        self.shared.lock().unwrap().insert(Arc::new(node_connection)).clone()
    }

    async fn get_or_connect_shared(&self) -> Result<Arc<NodeConnection>> {
        if let Some(node_connection) = self.get_shared() {
            return Ok(node_connection);
        }
        let mut last_failure = self.connecting.lock().await;
        match (self.get_shared(), &*last_failure) {
            (Some(node_connection), _) => return Ok(node_connection),
            (None, Some((failed_at, error))) if failed_at.elapsed() < CONNECT_ERROR_TTL => {
                return Err(error.clone());
            }
            (None, _) => {}
        }
        // The connect future is boxed, or every request's future would include its several kilobytes.
        let node_connection = Box::pin(self.nodes.connect_any(self.current_node())).await;
        *last_failure = node_connection.as_ref().err().map(|error| (Instant::now(), error.clone()));
        node_connection.map(|node_connection| self.set_shared(node_connection))
    }

    /// Runs concurrently with a request on `shared_connection`, and completes once that connection
    /// has been replaced. Replaces it after `FAILOVER_TIMEOUT`, if a new connection succeeds.
    async fn replace_if_unresponsive(&self, shared_connection: &Arc<NodeConnection>) {
        if !self.nodes.has_multiple() {
            return std::future::pending().await;
        }
        sleep(FAILOVER_TIMEOUT).await;
        loop {
            let _connecting = self.connecting.lock().await;
            if !self.get_shared().is_some_and(|current| Arc::ptr_eq(&current, shared_connection)) {
                return;
            }
            let node_connection = Box::pin(self.nodes.connect_any(shared_connection.node)).await;
            sleep(FAILOVER_GRACE_PERIOD).await;
            if let Ok(node_connection) = node_connection {
                self.set_shared(node_connection);
                return;
            }
        }
    }

    /// Awaits a reply on `shared_connection`, and discards the connection if it failed.
    async fn await_reply<T>(
        &self,
        shared_connection: &Arc<NodeConnection>,
        timeout: Duration,
        reply: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let reply = with_timeout(timeout, reply).await;
        *self.last_reply_at.lock().unwrap() = reply.is_ok().then(Instant::now);
        if reply.as_ref().is_err_and(Error::requires_reconnect) {
            self.shared.lock().unwrap().take_if(|current| Arc::ptr_eq(current, shared_connection));
        }
        reply
    }

    /// Makes one attempt at an idempotent exchange. Fails after `timeout`, or as soon as the
    /// shared connection is replaced.
    pub async fn run_on_shared<T, F>(
        &self,
        timeout: Duration,
        exchange: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let shared_connection = with_timeout(timeout, self.get_or_connect_shared()).await?;
        let reply = exchange(shared_connection.connection.clone());
        let reply = with_cancellation(self.replace_if_unresponsive(&shared_connection), reply);
        self.await_reply(&shared_connection, timeout, reply).await
    }

    /// Makes one attempt at an idempotent command.
    pub async fn send<T: FromRedisValue>(&self, command: &Cmd, timeout: Duration) -> Result<T> {
        self.run_on_shared(timeout, |shared| query(shared, command)).await
    }

    /// Sends an idempotent command, and retries on transient errors.
    pub async fn send_with_retry<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        retry_transient(REQUEST_TIMEOUT, || self.send(command, REQUEST_TIMEOUT)).await
    }

    /// Sends a command at most once. It retries until a node is reachable, but after sending only
    /// if the server's error shows that nothing was executed.
    pub async fn send_at_most_once<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.run_at_most_once(|shared| query(shared, command)).await
    }

    /// Like [`Self::send_at_most_once`], for any exchange.
    pub async fn run_at_most_once<T, F>(
        &self,
        exchange: impl Fn(MultiplexedConnection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = || async {
            self.check_health().await?;
            let shared_connection = self.get_or_connect_shared().await?;
            let reply = self
                .await_reply(
                    &shared_connection,
                    REQUEST_TIMEOUT,
                    exchange(shared_connection.connection.clone()),
                )
                .await;
            reply.map_err(Error::into_outcome_unknown)
        };
        retry_transient(REQUEST_TIMEOUT, attempt).await
    }

    /// Pings the shared connection, which replaces it if it is closed or unresponsive.
    async fn check_health(&self) -> Result<()> {
        self.run_on_shared(REQUEST_TIMEOUT, ping).await
    }

    /// Detects a connection that has closed while idle. A request that is written to it would have
    /// an unknown outcome, although no server received it.
    pub async fn check_health_if_idle(&self) -> Result<()> {
        let last_reply_at = *self.last_reply_at.lock().unwrap();
        if last_reply_at.is_some_and(|time| time.elapsed() < MAX_IDLE_TIME) {
            return Ok(());
        }
        Box::pin(self.check_health()).await
    }

    /// Awaits `reply` on a dedicated connection to `node`. Fails if the client fails over.
    pub async fn await_unless_failover<T>(
        &self,
        node: usize,
        reply: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if !self.nodes.has_multiple() {
            return reply.await;
        }
        let failed_over = async {
            while self.current_node() == node {
                sleep(HEALTH_CHECK_INTERVAL).await;
                _ = self.check_health().await;
            }
        };
        with_cancellation(failed_over, reply).await
    }

    pub async fn acquire_transaction_permit(&self) -> Result<SemaphorePermit<'_>> {
        let permit =
            tokio::time::timeout(REQUEST_TIMEOUT, self.transaction_permits.acquire()).await;
        permit.ok().and_then(Result::ok).ok_or_else(Error::timed_out)
    }

    /// Returns a dedicated connection on which `initialize` has succeeded. That exchange also
    /// detects an idle connection that has failed, and is then repeated on a new one.
    pub async fn take_dedicated<F>(
        &self,
        initialize: impl Fn(MultiplexedConnection) -> F,
    ) -> Result<NodeConnection>
    where
        F: Future<Output = Result<()>>,
    {
        let node = self.current_node();
        let dedicated = {
            let mut idle = self.idle.lock().unwrap();
            idle.retain(|dedicated| dedicated.node == node);
            idle.pop()
        };
        let initialize = |dedicated: NodeConnection| async {
            with_timeout(REQUEST_TIMEOUT, initialize(dedicated.connection.clone())).await?;
            Ok::<_, Error>(dedicated)
        };
        let reuse_or_connect = async {
            if let Some(dedicated) = dedicated {
                match initialize(dedicated).await {
                    Err(error) if error.requires_reconnect() => {}
                    result => return result,
                }
            }
            initialize(self.nodes.connect_node(node).await?).await
        };
        let dedicated = self.await_unless_failover(node, reuse_or_connect).await;
        if dedicated.is_err() && self.nodes.has_multiple() {
            // Fail over, so that the next attempt uses an available node.
            _ = self.check_health().await;
        }
        dedicated
    }

    /// Returns a connection to the pool. It must have no pending reply, and watch no keys.
    pub fn return_dedicated(&self, dedicated: NodeConnection) {
        let mut idle = self.idle.lock().unwrap();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(dedicated);
        }
    }
}

pub async fn query<T: FromRedisValue>(
    mut connection: MultiplexedConnection,
    command: &Cmd,
) -> Result<T> {
    Ok(command.query_async(&mut connection).await?)
}

/// Unlike [`query`], does not fail on an error inside an array, which a committed script can return.
pub async fn query_raw(mut connection: MultiplexedConnection, command: &Cmd) -> Result<Value> {
    extract_reply_error(connection.send_packed_command(command).await?)
}

/// Fails if `reply` itself is an error.
pub fn extract_reply_error(reply: Value) -> Result<Value> {
    match reply {
        Value::ServerError(error) => Err(RedisError::from(error).into()),
        reply => Ok(reply),
    }
}
