//! The blocking API. One background thread serves all of a client's locks. Each method behaves
//! like its async counterpart, and panics if called from async code.
//!
//! ```no_run
//! use latchdb_client::{blocking::Client, redis};
//!
//! let client = Client::connect("redis://127.0.0.1:6379")?;
//! let guard = client.lock("report")?;
//! guard.commit::<()>(redis::pipe().set("report", "done"))?;
//! # Ok::<(), latchdb_client::Error>(())
//! ```

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, IntoConnectionInfo, Pipeline, RedisError, ToRedisArgs};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::pool::query;
use crate::transaction::OptimisticTransaction;
use crate::{
    HolderChange, Lease, Lock, LockInfo, Loss, Reservation, Result, Servers, TransactionStatus,
};

/// A runtime on a dedicated thread, which exits when the last clone is dropped.
#[derive(Clone)]
struct BackgroundRuntime {
    handle: Handle,
    _stop: Arc<oneshot::Sender<()>>,
}

impl BackgroundRuntime {
    fn start() -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("latchdb-client".into());
        thread.spawn(move || runtime.block_on(stopped))?;
        Ok(Self { handle, _stop: Arc::new(stop) })
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.handle.block_on(future)
    }
}

/// See [`crate::Client`].
#[derive(Clone)]
pub struct Client {
    client: crate::Client,
    runtime: BackgroundRuntime,
}

impl Client {
    pub fn connect(url: impl IntoConnectionInfo) -> Result<Self> {
        Self::connect_to(&Servers::new([url])?)
    }

    pub fn connect_to(servers: &Servers) -> Result<Self> {
        let runtime = BackgroundRuntime::start().map_err(RedisError::from)?;
        Ok(Self { client: runtime.block_on(crate::Client::connect_to(servers))?, runtime })
    }

    pub fn owner(&self, label: &str) -> Owner {
        Owner { owner: self.client.owner(label), runtime: self.runtime.clone() }
    }

    pub fn lock(&self, lock: impl Into<Lock>) -> Result<Guard> {
        Guard::acquire(self.client.lock(lock), &self.runtime)
    }

    pub fn connection(&self) -> Result<Connection> {
        Ok(self.wrap_connection(self.runtime.block_on(self.client.connection())?, None))
    }

    pub fn commit<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.runtime.block_on(self.client.commit(commands))
    }

    pub fn watch<T: FromRedisValue>(
        &self,
        keys: impl ToRedisArgs,
        mut prepare: impl FnMut(&mut Connection) -> Result<Pipeline>,
    ) -> Result<T> {
        let mut transaction =
            self.runtime.block_on(OptimisticTransaction::start(&self.client, keys))?;
        loop {
            let node_connection = transaction.node_connection.clone();
            let commands = prepare(
                &mut self.wrap_connection(node_connection.connection, Some(node_connection.node)),
            );
            if let Some(replies) = self.runtime.block_on(transaction.commit(commands))? {
                return Ok(replies);
            }
        }
    }

    pub fn reserve(&self, reservation: &Reservation) -> Result<bool> {
        self.runtime.block_on(self.client.reserve(reservation))
    }

    pub fn confirm_reservation(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.runtime.block_on(self.client.confirm_reservation(id))
    }

    pub fn cancel_reservation(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.runtime.block_on(self.client.cancel_reservation(id))
    }

    pub fn persist_reservation(&self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.runtime.block_on(self.client.persist_reservation(id))
    }

    pub fn get_transaction_status(
        &self,
        id: impl AsRef<[u8]>,
    ) -> Result<Option<TransactionStatus>> {
        self.runtime.block_on(self.client.get_transaction_status(id))
    }

    pub fn list_pending_reservations(
        &self,
        pattern: impl AsRef<[u8]>,
        min_age: Duration,
    ) -> Result<Vec<Vec<u8>>> {
        self.runtime.block_on(self.client.list_pending_reservations(pattern, min_age))
    }

    pub fn lock_info(&self, name: impl AsRef<[u8]>) -> Result<Option<LockInfo>> {
        self.runtime.block_on(self.client.lock_info(name))
    }

    pub fn lock_names(&self) -> Result<Vec<Vec<u8>>> {
        self.runtime.block_on(self.client.lock_names())
    }

    pub fn watch_lock(&self, name: impl AsRef<[u8]>) -> LockWatcher {
        LockWatcher { watcher: self.client.watch_lock(name), runtime: self.runtime.clone() }
    }

    pub fn break_lock(&self, name: impl AsRef<[u8]>) -> Result<u64> {
        self.runtime.block_on(self.client.break_lock(name))
    }

    fn wrap_connection(
        &self,
        connection: MultiplexedConnection,
        node: Option<usize>,
    ) -> Connection {
        let failover_monitor = node.map(|node| (self.client.clone(), node));
        Connection { connection, failover_monitor, runtime: self.runtime.clone() }
    }
}

/// See [`crate::LockWatcher`].
pub struct LockWatcher {
    watcher: crate::LockWatcher,
    runtime: BackgroundRuntime,
}

impl LockWatcher {
    pub fn wait_for_change(&mut self, timeout: Duration) -> Result<Option<HolderChange>> {
        self.runtime.block_on(self.watcher.wait_for_change(timeout))
    }
}

/// A connection for ordinary commands.
pub struct Connection {
    connection: MultiplexedConnection,
    /// During a `watch`: the client that detects failover, and the index of the connected node.
    failover_monitor: Option<(crate::Client, usize)>,
    runtime: BackgroundRuntime,
}

impl Connection {
    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        let reply = query(self.connection.clone(), command);
        match &self.failover_monitor {
            Some((client, node)) => {
                self.runtime.block_on(client.pool.await_unless_failover(*node, reply))
            }
            None => self.runtime.block_on(reply),
        }
    }
}

/// See [`crate::Owner`].
pub struct Owner {
    owner: crate::Owner,
    runtime: BackgroundRuntime,
}

impl Owner {
    pub fn name(&self) -> &str {
        self.owner.name()
    }

    pub fn lock(&mut self, lock: impl Into<Lock>) -> Result<Guard> {
        Guard::acquire(self.owner.lock(lock), &self.runtime)
    }

    pub fn wait_for_cleanup(&mut self) {
        self.runtime.block_on(self.owner.wait_for_cleanup());
    }
}

/// See [`crate::Guard`]. Dropping it blocks until the release completes, so the program may exit
/// immediately afterwards.
#[must_use = "dropping a guard releases its lock"]
pub struct Guard {
    guard: Option<crate::Guard>,
    runtime: BackgroundRuntime,
}

impl Guard {
    fn acquire(
        guard: impl Future<Output = Result<crate::Guard>>,
        runtime: &BackgroundRuntime,
    ) -> Result<Self> {
        Ok(Self { guard: Some(runtime.block_on(guard)?), runtime: runtime.clone() })
    }

    fn inner(&self) -> &crate::Guard {
        self.guard.as_ref().expect("the guard is present until it is released")
    }

    pub fn token(&self) -> u64 {
        self.inner().token()
    }

    pub fn lease(&self) -> Lease {
        self.inner().lease()
    }

    pub fn is_lost(&self) -> bool {
        self.inner().is_lost()
    }

    /// Blocks until the lock is lost or `timeout` has elapsed.
    pub fn wait_until_lost(&self, timeout: Duration) -> Option<Loss> {
        self.runtime
            .block_on(async { tokio::time::timeout(timeout, self.inner().lost()).await.ok() })
    }

    pub fn commit<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.runtime.block_on(self.inner().commit(commands))
    }

    pub fn release(mut self) -> Result<()> {
        self.release_once()
    }

    fn release_once(&mut self) -> Result<()> {
        self.guard.take().map_or(Ok(()), |guard| self.runtime.block_on(guard.release()))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Blocking would panic in async code, so there the release runs in the background.
        if Handle::try_current().is_err() {
            _ = self.release_once();
        }
    }
}
