//! Start-up: loads the data, opens the ports, and runs the event loop.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use latchdb_engine::Engine;
use latchdb_net::{Listener, Tls};
use latchdb_settings::Settings;
use latchdb_wal::OsDisk;
use tracing::info;

use crate::backend::{Persistence, history_file};
use crate::error::Error;
use crate::event_loop::{EventLoop, LoopComponents, Poller};
use crate::metrics::MetricsHandle;
use crate::network::{self, ConnectionRouter};
use crate::process::supervision::{self, Pidfile};
use crate::process::{LoopWaker, SystemClock, acl_file, generate_random_u64, resources};
use crate::sentinel;

/// Validates the group settings, the TLS files and the users, without opening the data directory or
/// any port.
pub fn validate_settings(settings: &Settings) -> Result<(), Error> {
    latchdb_raft::Config::from_settings(settings)?;
    Tls::from_settings(settings)?;
    acl_file::configure_users(&mut settings.clone())
}

/// Serves until a signal or `SHUTDOWN` stops the server. `configured_names` are the settings that the
/// operator has given. `used_memory` returns the number of bytes that the process has allocated.
pub fn serve(
    mut settings: Settings,
    configured_names: &BTreeSet<String>,
    used_memory: fn() -> usize,
) -> Result<(), Error> {
    let mut poller = Poller::new()?;
    acl_file::configure_users(&mut settings)?;
    let raft_config = latchdb_raft::Config::from_settings(&settings)?;
    resources::configure_huge_pages(settings.maxmemory);
    let tls = Tls::from_settings(&settings)?;
    let waker = Arc::clone(poller.waker());
    let metrics = MetricsHandle::start(&settings, &waker)?;
    let clock = SystemClock::default();
    let mut engine = Engine::new(settings.clone(), clock.sample(), generate_random_u64());
    let mut persistence = open_persistence(&mut engine, raft_config, tls.clone(), &clock, &waker)?;
    if let Some(raft) = persistence.raft_mut() {
        let unix_ms = clock.sample().unix_us.max(0) as u64 / 1000;
        raft.startup_history = history_file::record_start(&settings, configured_names, unix_ms);
    }
    let node = persistence.raft().map(|raft| raft.node.handle());
    let router = node.map(|node| ConnectionRouter::start(node, waker)).transpose()?;

    // Up to this point nothing has been acknowledged, so a signal may simply terminate the process.
    poller.catch_shutdown_signals()?;
    metrics.iter().for_each(MetricsHandle::set_loaded);
    let listeners = Listener::open_all(&settings, tls.as_ref())?;
    let sentinel_listeners = sentinel::open_listeners(&settings, tls.as_ref())?;
    let _pidfile = Pidfile::write(engine.settings());
    network::log_listeners(&listeners, &mut engine);
    // A group node loads its data in the event loop, so that it votes and proxies meanwhile.
    if router.is_none() {
        supervision::notify_ready(engine.settings());
    }

    let components =
        LoopComponents { poller, persistence, router, metrics, clock, settings, used_memory };
    let event_loop = EventLoop::new(components, listeners, engine.settings())?;
    if let Some(router) = event_loop.router() {
        sentinel::start_service(sentinel_listeners, router, engine.settings());
    }
    event_loop.run(&mut engine)?;
    // The kernel reclaims the memory at exit; dropping it key by key could take seconds.
    mem::forget(engine);
    info!("stopped");
    Ok(())
}

fn open_persistence(
    engine: &mut Engine,
    raft_config: Option<latchdb_raft::Config>,
    tls: Option<Tls>,
    clock: &SystemClock,
    waker: &Arc<LoopWaker>,
) -> Result<Persistence, Error> {
    let (disk, waker) = (OsDisk::new(&engine.settings().dir), Arc::clone(waker));
    let wake = move || waker.wake();
    if let Some(config) = raft_config {
        let config = config.with_password_hashes(engine.list_admin_password_hashes());
        return Persistence::open_raft(disk, engine.store(), config, tls, clock, wake);
    }
    let persistence = Persistence::open_standalone(disk, engine.store(), wake)?;
    engine.restart_leases(clock.sample());
    Ok(persistence)
}
