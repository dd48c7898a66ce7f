//! A TCP proxy that injects network faults.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread;

/// Identifies the origin of a connection, so that a fault can apply to some origins only.
pub(crate) type SourceId = u64;
/// Extracts the [`SourceId`] from the first line that a connection sends.
pub(crate) type SourceParser = fn(&[u8]) -> Option<SourceId>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    ToServer,
    ToClient,
}

/// A proxy from a free loopback port to a server. Dropping it closes the port and all connections.
pub struct FaultProxy {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    server_port: u16,
    parse_source: Option<SourceParser>,
    state: Mutex<State>,
    unblocked: Condvar,
}

#[derive(Default)]
struct State {
    connections: Vec<Weak<Connection>>,
    blocked_flows: HashSet<(SourceId, Direction)>,
    drops_replies_on_new_connections: bool,
    disconnect_trigger: Option<String>,
    delay_trigger: Option<String>,
    /// The arguments of [`FaultProxy::truncate_next_reply`].
    truncation_trigger: Option<(String, usize)>,
    is_closed: bool,
}

struct Connection {
    client: TcpStream,
    drops_replies: AtomicBool,
    delays_requests: AtomicBool,
}

impl FaultProxy {
    #[track_caller]
    pub fn start(server_port: u16) -> Self {
        Self::start_with_source_parser(server_port, None)
    }

    #[track_caller]
    pub(crate) fn start_with_source_parser(
        server_port: u16,
        parse_source: Option<SourceParser>,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("binding a proxy port");
        let port = listener.local_addr().expect("binding a proxy port").port();
        let (state, unblocked) = Default::default();
        let shared = Arc::new(Shared { server_port, parse_source, state, unblocked });
        let acceptor = Arc::clone(&shared);
        thread::spawn(move || acceptor.accept_connections(&listener));
        Self { port, shared }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Discards all further replies on the open connections. New connections are unaffected.
    pub fn drop_replies_on_open_connections(&self) {
        for connection in self.shared.lock_state().connections.iter().filter_map(Weak::upgrade) {
            connection.drops_replies.store(true, Ordering::SeqCst);
        }
    }

    /// Discards all further replies on the most recently opened connection.
    pub fn drop_replies_on_newest_connection(&self) {
        let newest = self.shared.lock_state().connections.last().and_then(Weak::upgrade);
        newest.expect("a connection is open").drops_replies.store(true, Ordering::SeqCst);
    }

    /// Discards replies on open and new connections, until [`Self::restore_service`].
    pub fn drop_all_replies(&self) {
        self.shared.lock_state().drops_replies_on_new_connections = true;
        self.drop_replies_on_open_connections();
    }

    /// Ends [`Self::drop_all_replies`], and closes the connections that it affected.
    pub fn restore_service(&self) {
        self.shared.lock_state().drops_replies_on_new_connections = false;
        self.reset_connections();
    }

    /// Disconnects any client whose request contains `text`, and then forwards that request.
    pub fn disconnect_on_request(&self, text: &str) {
        self.shared.lock_state().disconnect_trigger = Some(text.to_owned());
    }

    /// Closes the connection of the next reply that contains `text`, `len` bytes into `text`.
    pub fn truncate_next_reply(&self, text: &str, len: usize) {
        self.shared.lock_state().truncation_trigger = Some((text.to_owned(), len));
    }

    /// Buffers requests on the open connections, as a hung server's socket does, until
    /// [`Self::deliver_delayed_requests`]. New connections are unaffected.
    pub fn delay_requests_on_open_connections(&self) {
        self.set_request_delay(true);
    }

    /// Buffers the next request that contains `text`, and the later ones on its connection, until
    /// [`Self::deliver_delayed_requests`].
    pub fn delay_request_containing(&self, text: &str) {
        self.shared.lock_state().delay_trigger = Some(text.to_owned());
    }

    pub fn deliver_delayed_requests(&self) {
        self.set_request_delay(false);
        self.shared.unblocked.notify_all();
    }

    fn set_request_delay(&self, delays_requests: bool) {
        for connection in self.shared.lock_state().connections.iter().filter_map(Weak::upgrade) {
            connection.delays_requests.store(delays_requests, Ordering::SeqCst);
        }
    }

    /// Closes the open connections. New connections are unaffected.
    pub fn reset_connections(&self) {
        let connections = std::mem::take(&mut self.shared.lock_state().connections);
        for connection in connections.iter().filter_map(Weak::upgrade) {
            _ = connection.client.shutdown(Shutdown::Both);
        }
    }

    /// Delays one direction of `source`'s connections until [`Self::unblock_flows`]. As with packet
    /// loss under TCP, neither end gets an error, and no bytes are lost.
    pub(crate) fn block_flow(&self, source: SourceId, direction: Direction) {
        self.shared.lock_state().blocked_flows.insert((source, direction));
    }

    pub(crate) fn unblock_flows(&self) {
        self.shared.lock_state().blocked_flows.clear();
        self.shared.unblocked.notify_all();
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        {
            // The connection wakes the accept loop. The lock keeps the listener open until then,
            // so the port cannot have been reassigned to another process.
            let mut state = self.shared.lock_state();
            state.is_closed = true;
            _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        }
        self.deliver_delayed_requests();
        self.reset_connections();
        self.unblock_flows();
    }
}

impl Shared {
    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn accept_connections(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            let mut state = self.lock_state();
            if state.is_closed {
                return;
            }
            let drops_replies = state.drops_replies_on_new_connections.into();
            let connection =
                Arc::new(Connection { client, drops_replies, delays_requests: false.into() });
            state.connections.retain(|connection| connection.strong_count() > 0);
            state.connections.push(Arc::downgrade(&connection));
            let shared = Arc::clone(&self);
            thread::spawn(move || shared.serve_connection(&connection));
        }
    }

    fn serve_connection(&self, connection: &Connection) -> io::Result<()> {
        let Connection { client, drops_replies, delays_requests } = connection;
        let (mut requests, mut first_line, mut source) = (BufReader::new(client), Vec::new(), None);
        if let Some(parse_source) = self.parse_source {
            requests.read_until(b'\n', &mut first_line)?;
            source = parse_source(&first_line);
        }
        self.wait_while_blocked(source, Direction::ToServer);
        if self.lock_state().is_closed {
            // The server may have released its port already.
            return Ok(());
        }
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.server_port))?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        thread::scope(|scope| {
            scope.spawn(|| {
                forward_bytes(&server, client, |chunk| {
                    self.wait_while_blocked(source, Direction::ToClient);
                    if let Some(len) = self.take_truncation(chunk) {
                        _ = (&*client).write_all(&chunk[..len]);
                        _ = client.shutdown(Shutdown::Both);
                    }
                    !drops_replies.load(Ordering::SeqCst)
                });
            });
            forward_bytes(first_line.chain(requests), &server, |chunk| {
                self.wait_while_blocked(source, Direction::ToServer);
                let is_in_chunk =
                    |text: &mut String| String::from_utf8_lossy(chunk).contains(&**text);
                if self.lock_state().delay_trigger.take_if(is_in_chunk).is_some() {
                    delays_requests.store(true, Ordering::SeqCst);
                }
                let is_delayed = |_: &mut State| delays_requests.load(Ordering::SeqCst);
                drop(self.unblocked.wait_while(self.lock_state(), is_delayed));
                if self.triggers_disconnect(chunk) {
                    _ = client.shutdown(Shutdown::Both);
                }
                true
            });
        });
        Ok(())
    }

    /// A connection without a `source` is never blocked.
    fn wait_while_blocked(&self, source: Option<SourceId>, direction: Direction) {
        let Some(source) = source else { return };
        let is_blocked = |state: &mut State| state.blocked_flows.contains(&(source, direction));
        drop(self.unblocked.wait_while(self.lock_state(), is_blocked));
    }

    /// Returns how many bytes of `chunk` to forward, if it must be truncated.
    fn take_truncation(&self, chunk: &[u8]) -> Option<usize> {
        let trigger = &mut self.lock_state().truncation_trigger;
        let text = trigger.as_ref()?.0.as_bytes();
        let offset = chunk.windows(text.len()).position(|window| window == text)?;
        trigger.take().map(|(_, len)| chunk.len().min(offset + len))
    }

    fn triggers_disconnect(&self, chunk: &[u8]) -> bool {
        let trigger = &self.lock_state().disconnect_trigger;
        trigger.as_ref().is_some_and(|text| String::from_utf8_lossy(chunk).contains(text))
    }
}

/// Copies the chunks that `should_forward` accepts, and closes `writer` when either side fails.
/// `should_forward` also sees the end of the stream, as an empty chunk, so that it can delay it.
fn forward_bytes(
    mut reader: impl Read,
    mut writer: &TcpStream,
    should_forward: impl Fn(&[u8]) -> bool,
) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = reader.read(&mut buffer).unwrap_or(0);
        let chunk = &buffer[..len];
        if (should_forward(chunk) && writer.write_all(chunk).is_err()) || chunk.is_empty() {
            _ = writer.shutdown(Shutdown::Both);
            return;
        }
    }
}
