//! Connecting to an available node.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{AsyncConnectionConfig, ConnectionInfo};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::timeout::{REQUEST_TIMEOUT, with_timeout};
use crate::{Error, Result, Servers};

/// The delay before a concurrent connection attempt to the next address starts.
const CONNECT_STAGGER: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// A connection, and the index of its node.
#[derive(Clone)]
pub struct NodeConnection {
    pub node: usize,
    pub connection: MultiplexedConnection,
}

pub struct Nodes(Vec<redis::Client>);

impl Nodes {
    pub fn new(servers: &Servers) -> Result<Self> {
        servers.nodes().iter().cloned().map(configure_client).collect::<Result<_>>().map(Self)
    }

    pub fn has_multiple(&self) -> bool {
        self.0.len() > 1
    }

    /// Connects to one node and pings it. A successful connect is not enough: a node without a
    /// leader accepts connections, and so does the kernel of a hung node.
    pub fn connect_node(
        &self,
        node: usize,
    ) -> impl Future<Output = Result<NodeConnection>> + use<> {
        let client = self.0[node].clone();
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        with_timeout(REQUEST_TIMEOUT, async move {
            let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
            ping(connection.clone()).await?;
            Ok::<_, Error>(NodeConnection { node, connection })
        })
    }

    /// Connects to the first node that responds, starting with index `first`. Fails once every node
    /// has failed. Until then failed nodes are retried, since an election may be about to end.
    pub async fn connect_any(&self, first: usize) -> Result<NodeConnection> {
        let node_count = self.0.len();
        let mut untried = (first..first + node_count).map(|node| node % node_count).peekable();
        let mut failures: Vec<Option<Error>> = vec![None; node_count];
        let (mut attempts, mut next_attempt_at) = (JoinSet::new(), Instant::now());
        while failures.iter().any(Option::is_none) {
            if attempts.is_empty() || Instant::now() >= next_attempt_at {
                next_attempt_at = Instant::now() + CONNECT_STAGGER;
                if let Some(node) = untried.next() {
                    let connecting = self.connect_node(node);
                    attempts.spawn(async move { (node, connecting.await) });
                }
            }
            tokio::select! {
                Some(Ok((node, result))) = attempts.join_next() => match result {
                    Ok(node_connection) => return Ok(node_connection),
                    Err(error) => {
                        if error.is_transient() {
                            let connecting = self.connect_node(node);
                            attempts.spawn(async move {
                                sleep(RETRY_DELAY).await;
                                (node, connecting.await)
                            });
                        }
                        (failures[node], next_attempt_at) = (Some(error), Instant::now());
                    }
                },
                () = sleep_until(next_attempt_at), if untried.peek().is_some() => {}
                else => break,
            }
        }
        let error = failures.into_iter().flatten().max_by_key(rank_error);
        Err(error.unwrap_or_else(Error::timed_out))
    }
}

/// Checks that the node responds. `NOPERM`, `BUSY` and `LOADING` count as responses.
pub async fn ping(mut connection: MultiplexedConnection) -> Result<()> {
    match redis::cmd("PING").exec_async(&mut connection).await {
        Err(error) if !matches!(error.code(), Some("NOPERM" | "BUSY" | "LOADING")) => {
            Err(error.into())
        }
        _ => Ok(()),
    }
}

/// Ranks an error by how much it reveals about the group. One node being down ranks lowest.
fn rank_error(error: &Error) -> u8 {
    match error {
        _ if !error.is_transient() => 4,
        Error::Redis(_) => 3,
        _ if error.indicates_election() => 2,
        Error::Unreachable(cause) if cause.is_connection_refusal() || cause.is_timeout() => 0,
        _ => 1,
    }
}

fn configure_client(node: ConnectionInfo) -> Result<redis::Client> {
    let mut tcp = node.tcp_settings().clone().set_nodelay(true);
    if tcp.keepalive().is_none() {
        // A waiter sends nothing, so only keepalive detects that the server is gone.
        tcp = tcp.set_keepalive(
            TcpKeepalive::new().with_time(REQUEST_TIMEOUT).with_interval(REQUEST_TIMEOUT),
        );
    }
    let mut settings = node.redis_settings().clone();
    if settings.lib_name().is_none() {
        // `redis` ignores replies to `CLIENT SETINFO`, which would hide why a node rejects us.
        settings = settings.set_skip_set_lib_name();
    }
    Ok(redis::Client::open(node.set_tcp_settings(tcp).set_redis_settings(settings))?)
}
