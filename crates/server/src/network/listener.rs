//! Operations on listeners that the client, Sentinel and metrics ports share.

use std::io::{self, ErrorKind};

use latchdb_engine::Engine;
use latchdb_net::{Endpoints, Listener, Stream};
use mio::{Interest, Registry, Token};
use tracing::{info, warn};

pub const MAX_CLIENTS_REPLY: &[u8] = b"-ERR max number of clients reached\r\n";

pub fn register_listeners(
    listeners: &mut [Listener],
    registry: &Registry,
    token: Token,
) -> io::Result<()> {
    listeners
        .iter_mut()
        .try_for_each(|listener| registry.register(listener, token, Interest::READABLE))
}

/// Passes up to `max_count` pending connections to `on_accept`, skipping any that the peer aborted.
///
/// Fails with `WouldBlock` once the backlog is empty. After any other result, connections may
/// remain for which no further readiness event will be raised.
pub fn accept_pending(
    listener: &Listener,
    max_count: usize,
    mut on_accept: impl FnMut(Stream, Endpoints),
) -> io::Result<()> {
    for _ in 0..max_count {
        match listener.accept() {
            Ok((stream, endpoints)) => on_accept(stream, endpoints),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Logs that the server is ready, and warns about listeners that are exposed without a password.
pub fn log_listeners(listeners: &[Listener], engine: &mut Engine) {
    for listener in listeners {
        let is_exposed = !listener.is_loopback() && engine.allows_unauthenticated();
        if is_exposed && engine.settings().protected_mode {
            warn!("{listener} rejects other hosts until a password is set: see protected-mode");
        } else if is_exposed {
            warn!("anyone who can reach {listener} can read and change the data");
        }
        info!("latchdb {} is ready to accept connections on {listener}", env!("CARGO_PKG_VERSION"));
    }
}
