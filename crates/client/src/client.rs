//! The async client.

use std::sync::Arc;

use redis::IntoConnectionInfo;
use redis::aio::MultiplexedConnection;

use crate::pool::ConnectionPool;
use crate::{Guard, Lock, Owner, Result, Servers};

/// A client of one server or group. It reconnects automatically. Clones share its connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) pool: Arc<ConnectionPool>,
}

impl Client {
    /// Connects to one URL, such as `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`.
    pub async fn connect(url: impl IntoConnectionInfo) -> Result<Self> {
        Self::connect_to(&Servers::new([url])?).await
    }

    /// Connects to any of the addresses. It retries during an election, but not if no server is up.
    pub async fn connect_to(servers: &Servers) -> Result<Self> {
        Ok(Self { pool: Arc::new(ConnectionPool::open(servers).await?) })
    }

    /// Creates an owner that is distinct from every other, whatever its `label`. The label only
    /// identifies the holder to operators.
    pub fn owner(&self, label: &str) -> Owner {
        Owner::new(self.clone(), label)
    }

    /// Waits for a lock as a new owner, so any two calls exclude each other. See [`Owner::lock`].
    pub async fn lock(&self, lock: impl Into<Lock>) -> Result<Guard> {
        self.owner(&format!("pid-{}", std::process::id())).lock(lock).await
    }

    /// Opens a separate connection for ordinary commands, so that they cannot delay a renewal. It
    /// does not reconnect: after a failover, open another.
    pub async fn connection(&self) -> Result<MultiplexedConnection> {
        self.pool.connect().await
    }
}
