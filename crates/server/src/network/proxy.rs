//! Proxies a follower's clients to the leader.
//!
//! Each client gets its own upstream connection, and bytes are copied in both directions, so
//! transactions, blocking commands and subscriptions need no special handling. A request is never
//! sent twice.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use latchdb_net::AsyncStream;
use latchdb_raft::{NodeHandle, RemoteLeader};
use tokio::time::{sleep, timeout};

use super::DRAIN_TIMEOUT;

/// How long a previous leader may be silent before its last replies are taken to have arrived.
const LAST_REPLY_TIMEOUT: Duration = Duration::from_millis(100);
const COPY_BUFFER_BYTES: usize = 64 << 10;

/// Copies bytes until `upstream` closes or `leader` is replaced. `received` holds the bytes that
/// have already been read from `client`.
pub async fn forward_connection(
    node: &NodeHandle,
    leader: &RemoteLeader,
    client: &AsyncStream,
    upstream: AsyncStream,
    received: Vec<u8>,
) -> io::Result<()> {
    let (requests, replies) = (Pipe::new(client, &upstream), Pipe::new(&upstream, client));
    let forward_requests = async {
        // Whichever side ended this direction, the leader's replies must still be forwarded.
        let _ = requests.copy_bytes(received).await;
        let _ = upstream.shutdown_write().await;
        std::future::pending().await
    };
    let leader_change = async {
        let _ = node.watch_route().wait_for(|route| !route.is_remote(leader)).await;
        let _ = timeout(DRAIN_TIMEOUT, replies.wait_until_idle()).await;
    };
    tokio::select! {
        result = replies.copy_bytes(Vec::new()) => result,
        () = forward_requests => Ok(()),
        () = leader_change => Ok(()),
    }
}

/// One direction of a proxied connection.
struct Pipe<'a> {
    source: &'a AsyncStream,
    destination: &'a AsyncStream,
    is_writing: AtomicBool,
    has_written: AtomicBool,
}

impl<'a> Pipe<'a> {
    fn new(source: &'a AsyncStream, destination: &'a AsyncStream) -> Self {
        Self { source, destination, is_writing: false.into(), has_written: false.into() }
    }

    /// Writes `bytes`, and then all input from the source. An idle connection holds no buffer.
    async fn copy_bytes(&self, mut bytes: Vec<u8>) -> io::Result<()> {
        loop {
            self.is_writing.store(true, Relaxed);
            self.destination.write_all(&bytes).await?;
            self.is_writing.store(false, Relaxed);
            self.has_written.store(true, Relaxed);
            bytes = Vec::new();
            if self.source.read_into(&mut bytes, COPY_BUFFER_BYTES).await? == 0 {
                return Ok(());
            }
        }
    }

    /// Returns once there has been nothing to copy for [`LAST_REPLY_TIMEOUT`].
    async fn wait_until_idle(&self) {
        loop {
            self.has_written.store(false, Relaxed);
            sleep(LAST_REPLY_TIMEOUT).await;
            if !self.is_writing.load(Relaxed) && !self.has_written.load(Relaxed) {
                return;
            }
        }
    }
}
