//! The Sentinel protocol, through which standard Redis clients discover the leader.
//!
//! It only reports what Raft has decided, and safety does not depend on it: a client that is given
//! a stale address is proxied or rejected.

mod commands;
mod error;
mod events;
mod service;
mod session;
mod view;

use std::sync::Arc;

use latchdb_net::{Listener, Tls};
use latchdb_settings::Settings;
use tracing::info;

use self::service::Sentinel;
use crate::error::Error;
use crate::network::ConnectionRouter;

/// Opens the listeners of `sentinel-port`. There are none if it is 0.
pub fn open_listeners(settings: &Settings, tls: Option<&Tls>) -> Result<Vec<Listener>, Error> {
    if settings.sentinel_port == 0 {
        return Ok(Vec::new());
    }
    // Events separate their fields with spaces, and `INFO` with commas.
    let is_allowed = |character: char| character.is_ascii_graphic() && character != ',';
    if settings.sentinel_name.is_empty() || !settings.sentinel_name.chars().all(is_allowed) {
        return Err(Error::InvalidSentinelName { name: settings.sentinel_name.clone() });
    }
    // Clients have one TLS setting for Sentinel and for the addresses that it reports, so this port
    // is encrypted if those are.
    let tls = tls.filter(|_| settings.tls_replication);
    Ok(Listener::open_port(&settings.bind, settings.sentinel_port, tls)?)
}

/// Serves the Sentinel protocol on `listeners`, on the router's thread.
pub fn start_service(listeners: Vec<Listener>, router: &ConnectionRouter, settings: &Settings) {
    if listeners.is_empty() {
        return;
    }
    for listener in &listeners {
        info!("answering the Sentinel protocol for {} on {listener}", settings.sentinel_name);
    }
    let acceptor = router.create_acceptor();
    let sentinel = Arc::new(Sentinel::new(Arc::clone(&acceptor), settings));
    acceptor.runtime().spawn(Arc::clone(&sentinel).publish_changes());
    acceptor.listen(listeners, move |connection| {
        session::serve_connection(Arc::clone(&sentinel), connection)
    });
}
