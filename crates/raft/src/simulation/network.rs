//! The links between simulated nodes. Each connection passes through a proxy that can cut or
//! throttle it.

use std::collections::BTreeSet;
use std::io;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use latchdb_net::{AsyncStream, Stream};

use crate::handle::NodeHandle;
use crate::sync::lock;

const READ_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Links {
    /// The nodes that can reach no other node.
    pub isolated_ids: BTreeSet<u64>,
    /// The bandwidth of each connection, in each direction.
    pub bytes_per_second: Option<u32>,
}

/// Passes `socket`, on which another node has connected, to `callee`.
pub async fn accept_connection(
    links: Arc<Mutex<Links>>,
    callee: NodeHandle,
    socket: TcpStream,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let outer = AsyncStream::new(Stream::tcp(socket)?).await?;
    let mut greeting = Vec::new();
    outer.read_into(&mut greeting, READ_BYTES).await?;
    let text = String::from_utf8_lossy(&greeting);
    let caller_id = text.split_whitespace().nth(2).and_then(|id| id.parse().ok());
    let node_ids = [caller_id.ok_or(io::ErrorKind::InvalidData)?, callee.config().node_id];

    let (inner, accepted) = UnixStream::pair()?;
    let (inner, accepted) = (register_socket(inner).await?, register_socket(accepted).await?);
    tokio::spawn(async move { callee.accept_peer(accepted, &greeting).await.map(drop) });
    tokio::select! {
        result = copy_stream(&links, node_ids, &outer, &inner) => result,
        result = copy_stream(&links, node_ids, &inner, &outer) => result,
    }
}

async fn register_socket(socket: UnixStream) -> io::Result<AsyncStream> {
    socket.set_nonblocking(true)?;
    AsyncStream::new(Stream::unix(socket)?).await
}

async fn copy_stream(
    links: &Mutex<Links>,
    node_ids: [u64; 2],
    source: &AsyncStream,
    destination: &AsyncStream,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    while source.read_into(&mut bytes, READ_BYTES).await? > 0 {
        if node_ids.iter().any(|id| lock(links).isolated_ids.contains(id)) {
            break;
        }
        let bytes_per_second = lock(links).bytes_per_second;
        if let Some(bytes_per_second) = bytes_per_second {
            tokio::time::sleep(Duration::from_secs(bytes.len() as u64) / bytes_per_second).await;
        }
        destination.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}
