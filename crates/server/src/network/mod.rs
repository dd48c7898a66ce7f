//! Client networking: listeners, connection buffers and, in a group, routing to the leader.
//!
//! A standalone server accepts on the event loop's thread. In a group, clients and other nodes
//! share one port, so a [`ConnectionRouter`] accepts on its own thread and queues the clients that
//! this node serves.

mod acceptor;
mod connection;
mod incoming;
mod linger;
mod listener;
mod proxy;
mod router;
mod upstream;

use std::time::Duration;

pub use acceptor::{AcceptedConnection, Acceptor, reject_connection};
pub use connection::{Connection, InputBuffer};
pub use incoming::{Incoming, IncomingConnection, Origin};
pub use linger::LingeringSockets;
pub use listener::{MAX_CLIENTS_REPLY, accept_pending, log_listeners, register_listeners};
pub use router::ConnectionRouter;

/// How long a connection has to finish its transaction before a leader transfer or a shutdown.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
