//! The transport between nodes. It shares the port that clients use.

mod client;
mod connection;
#[cfg(test)]
mod golden;
mod handshake;
mod keys;
mod negotiation;
mod service;
mod wire;

pub use client::NetworkFactory;
pub use connection::Connection;
pub use handshake::{AcceptedPeer, Purpose, Rejection, accept, connect};
pub use negotiation::PEER_GREETING;
pub use service::{SNAPSHOT_RETRY_DELAY, serve_rpcs};
