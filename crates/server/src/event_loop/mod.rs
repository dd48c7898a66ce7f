//! The thread that owns the engine.
//!
//! [`EventLoop`] calls the engine and is also its [`Host`], because a busy script re-enters the
//! loop. Its methods are therefore those that pass the loop to the engine: `iteration` executes
//! requests and sends replies, `admission` opens and closes connections, `leadership` follows a
//! group's role changes, `drain` ends connections at transaction boundaries, and `shutdown` stops
//! the server. The other modules are self-contained types that it owns.

mod admission;
mod busy_poll;
mod connection_table;
mod drain;
mod follower_liveness;
mod follower_waits;
mod group_changes;
mod host;
mod iteration;
mod lazy_free;
mod leadership;
mod memory_release;
mod pending_replies;
mod poller;
mod readiness;
mod shutdown;
mod user_checks;

use std::mem;
use std::time::{Duration, Instant};

use latchdb_engine::stats::NetworkInfo;
use latchdb_engine::{Engine, Host};
use latchdb_net::Listener;
use latchdb_settings::Settings;
use tracing::warn;

use self::busy_poll::BusyPollPolicy;
use self::connection_table::ConnectionTable;
use self::drain::Drain;
use self::follower_liveness::FollowerLiveness;
use self::follower_waits::FollowerWaits;
use self::group_changes::GroupChanges;
use self::lazy_free::LazyFree;
use self::memory_release::MemoryRelease;
pub use self::poller::Poller;
use self::readiness::StartupCatchUp;
use self::shutdown::Shutdown;
use self::user_checks::UserChecks;
use crate::backend::Persistence;
use crate::error::Error;
use crate::metrics::MetricsHandle;
use crate::network::{ConnectionRouter, LingeringSockets};
use crate::process::{
    SystemClock, TimerThread, generate_random_u64, get_available_bytes, logging, resources,
};

/// How long a closing connection may leave its last replies unread before it is dropped.
const CLOSE_TIMEOUT_SECONDS: u32 = 5;
/// How often to check whether the background release of memory has finished.
const RELEASE_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What start-up prepares for the event loop.
pub struct LoopComponents {
    pub poller: Poller,
    pub persistence: Persistence,
    /// Present in a group.
    pub router: Option<ConnectionRouter>,
    pub metrics: Option<MetricsHandle>,
    pub clock: SystemClock,
    pub settings: Settings,
    pub used_memory: fn() -> usize,
}

pub struct EventLoop {
    poller: Poller,
    busy_poll: BusyPollPolicy,
    /// Empty in a group, where `router` owns the listeners.
    listeners: Vec<Listener>,
    router: Option<ConnectionRouter>,
    connections: ConnectionTable,
    max_connections: usize,
    /// Lent to a connection while its requests execute, so that an idle connection holds no buffer.
    read_buffer: Vec<u8>,
    iteration_started_us: u64,
    is_stopping: bool,
    shutdown: Shutdown,
    drain: Drain,
    lingering_sockets: LingeringSockets,

    persistence: Persistence,
    follower_waits: FollowerWaits,
    group_changes: GroupChanges,
    follower_liveness: FollowerLiveness,
    user_checks: UserChecks,
    /// Set until a group node has reported that it is ready.
    startup_catch_up: Option<StartupCatchUp>,
    /// The settings for the new engine when a group node reloads its snapshot.
    startup_settings: Settings,
    clock: SystemClock,
    timer_thread: TimerThread,
    used_memory: fn() -> usize,
    available_memory: usize,

    metrics: Option<MetricsHandle>,
    network_stats: NetworkInfo,
    started_at: Instant,
    run_id: String,
    /// The first TCP port, or 0 if there is none.
    tcp_port: u16,
}

impl EventLoop {
    /// Starts accepting on `listeners`. `current_settings` are the engine's, after recovery.
    pub fn new(
        components: LoopComponents,
        listeners: Vec<Listener>,
        current_settings: &Settings,
    ) -> Result<Self, Error> {
        let mut event_loop = Self {
            poller: components.poller,
            busy_poll: BusyPollPolicy::default(),
            listeners: Vec::new(),
            router: components.router,
            connections: ConnectionTable::default(),
            max_connections: 0,
            read_buffer: Vec::new(),
            iteration_started_us: 0,
            is_stopping: false,
            shutdown: Shutdown::default(),
            drain: Drain::default(),
            lingering_sockets: LingeringSockets::default(),

            startup_catch_up: components.persistence.raft().map(|_| StartupCatchUp::start()),
            persistence: components.persistence,
            follower_waits: FollowerWaits::default(),
            group_changes: GroupChanges::default(),
            follower_liveness: FollowerLiveness::default(),
            user_checks: UserChecks::default(),
            startup_settings: components.settings,
            clock: components.clock,
            timer_thread: TimerThread::start()?,
            used_memory: components.used_memory,
            available_memory: get_available_bytes(),

            metrics: components.metrics,
            network_stats: NetworkInfo::default(),
            started_at: Instant::now(),
            run_id: [0; 5].map(|_| format!("{:08x}", generate_random_u64() as u32)).concat(),
            tcp_port: listeners.iter().find_map(Listener::port).unwrap_or(0),
        };
        event_loop.apply_process_settings(current_settings);
        match &mut event_loop.router {
            Some(router) => router.listen(listeners),
            None => event_loop.listeners = listeners,
        }
        event_loop.poller.register_listeners(&mut event_loop.listeners)?;
        Ok(event_loop)
    }

    pub fn router(&self) -> Option<&ConnectionRouter> {
        self.router.as_ref()
    }

    /// Runs until a signal or `SHUTDOWN` stops the server.
    pub fn run(mut self, engine: &mut Engine) -> Result<(), Error> {
        let (mut lazy_free, mut memory_release) = (LazyFree::default(), MemoryRelease::default());
        let (mut has_work, mut next_maintenance_us) = (false, 0);
        while !self.is_stopping {
            let mut timeout = if has_work { Duration::ZERO } else { Duration::from_secs(1) };
            if memory_release.is_running() {
                timeout = timeout.min(RELEASE_POLL_INTERVAL);
            }
            self.run_iteration(engine, timeout)?;
            has_work = self.persistence.advance_snapshot(engine.store());
            has_work |= lazy_free.run_step(engine.store().lazy_free.take_all());
            if self.clock.monotonic_us() >= next_maintenance_us {
                next_maintenance_us = self.clock.monotonic_us() + 1_000_000;
                self.run_maintenance(engine);
                memory_release.start_if_due((self.used_memory)());
            }
            memory_release.finish_if_ready(self.used_memory);
            if self.poller.take_shutdown_signal() {
                self.shut_down(engine.store(), None)
                    .unwrap_or_else(|error| warn!("not stopping: {error}"));
            }
        }
        self.drain_and_close(engine)
    }

    /// Waits up to `timeout` for events, and handles them.
    fn run_iteration(&mut self, engine: &mut Engine, mut timeout: Duration) -> Result<(), Error> {
        timeout = timeout.min(self.update_group_role(engine)?).min(self.advance_drain(engine));
        let is_leader = self.persistence.raft().is_none_or(|raft| raft.leader().is_some());
        if is_leader && !self.drain.is_transferring() {
            self.serve_connections(engine, timeout.min(engine.time_until_next_tick()))?;
            engine.tick(self);
        } else {
            self.serve_connections(engine, timeout)?;
            engine.tick_follower(self);
        }
        self.finish_iteration(engine)?;
        self.complete_follower_waits(engine)
    }

    /// Applies the settings that affect the process and its connections rather than the data.
    fn apply_process_settings(&mut self, settings: &Settings) {
        logging::set_level(settings.loglevel);
        resources::configure_huge_pages(settings.maxmemory);
        // A proxied client needs two sockets, and the Sentinel port has its own `maxclients`.
        let files_per_connection =
            if self.router.is_some() { 2 + u64::from(settings.sentinel_port != 0) } else { 1 };
        let maxclients = settings.maxclients;
        let allowed = resources::raise_open_file_limit(maxclients, files_per_connection);
        if mem::replace(&mut self.max_connections, allowed) != allowed && allowed < maxclients {
            warn!("the limit on open files allows only {allowed} of maxclients {maxclients}");
        }
        if let Some(router) = &self.router {
            router.update_limits(self.max_connections, settings);
        }
    }
}
