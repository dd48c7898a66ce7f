//! Non-blocking TCP, Unix and TLS streams, and the listeners configured by the settings.
//! This crate is independent of the application protocol.

mod async_stream;
mod credentials;
mod endpoints;
mod listener;
mod session;
mod stream;
#[cfg(test)]
mod tests;
mod tls;

use std::io;
use std::path::PathBuf;

pub use async_stream::AsyncStream;
pub use endpoints::{Endpoints, ParseEndpointsError};
pub use listener::Listener;
pub use stream::Stream;
pub use tls::Tls;

/// A failure to open the configured listeners or to load the TLS configuration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("none of the addresses in bind exists on this host")]
    NoAddress,
    #[error("{0}")]
    Incomplete(&'static str),
    #[error("cannot use {setting} {path:?}: {cause}")]
    TlsFile { setting: &'static str, path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}
