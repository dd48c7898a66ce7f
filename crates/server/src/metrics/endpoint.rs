//! The metrics thread: accepts HTTP connections, and requests snapshots from the event loop for
//! them.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use latchdb_engine::stats::StatsSnapshot;
use latchdb_net::Listener;
use mio::{Events, Interest, Poll, Token};

use super::exposition::render_metrics;
use super::http::{HttpConnection, OK, Page, UNAVAILABLE};
use crate::network;
use crate::process::LoopWaker;

/// A further connection evicts the oldest, so that stalled clients cannot block a health check.
const MAX_CONNECTIONS: usize = 16;
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(15);
/// The minimum interval between snapshot requests, however many clients there are.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(25);
/// How long `/metrics` waits for a snapshot: less than Prometheus's default scrape timeout.
const METRICS_TIMEOUT: Duration = Duration::from_secs(8);
/// How long `/ready` waits for a snapshot: less than Kubernetes's default probe timeout.
const READY_TIMEOUT: Duration = Duration::from_millis(900);

/// State shared between the metrics thread and the event loop.
#[derive(Default)]
pub struct SharedFlags {
    pub is_loaded: AtomicBool,
    pub is_snapshot_requested: AtomicBool,
}

pub struct Endpoint {
    poll: Poll,
    listeners: Vec<Listener>,
    /// Oldest first.
    connections: VecDeque<HttpConnection>,
    flags: Arc<SharedFlags>,
    loop_waker: Arc<LoopWaker>,
    snapshots: mpsc::Receiver<StatsSnapshot>,
    requested_at: Option<Instant>,
    is_awaiting_snapshot: bool,
}

impl Endpoint {
    pub fn new(
        poll: Poll,
        mut listeners: Vec<Listener>,
        flags: Arc<SharedFlags>,
        loop_waker: Arc<LoopWaker>,
        snapshots: mpsc::Receiver<StatsSnapshot>,
    ) -> io::Result<Self> {
        // There are so few sockets that every event retries all of them, so all share one token.
        network::register_listeners(&mut listeners, poll.registry(), Token(0))?;
        let (connections, requested_at, is_awaiting_snapshot) = (VecDeque::new(), None, false);
        Ok(Self {
            poll,
            listeners,
            connections,
            flags,
            loop_waker,
            snapshots,
            requested_at,
            is_awaiting_snapshot,
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(2 * MAX_CONNECTIONS);
        loop {
            let accept_delay = self.accept_connections();
            self.respond_from_snapshot();
            self.expire_requests();
            self.connections.retain_mut(|connection| {
                connection.advance() && connection.accepted_at.elapsed() < MAX_CONNECTION_TIME
            });
            self.request_snapshot();
            let timeout =
                accept_delay.or((!self.connections.is_empty()).then_some(SNAPSHOT_INTERVAL));
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }

    /// Accepts one connection from each listener. Returns the delay before the next attempt, or
    /// `None` if every backlog is empty.
    fn accept_connections(&mut self) -> Option<Duration> {
        let accept_one = |listener: &Listener| {
            let result = network::accept_pending(listener, 1, |mut stream, _| {
                let interest = Interest::READABLE | Interest::WRITABLE;
                if self.poll.registry().register(&mut stream, Token(0), interest).is_ok() {
                    if self.connections.len() == MAX_CONNECTIONS {
                        self.connections.pop_front();
                    }
                    self.connections.push_back(HttpConnection::new(stream));
                }
            });
            match result {
                Ok(()) => Some(Duration::ZERO),
                Err(error) => (error.kind() != ErrorKind::WouldBlock).then_some(SNAPSHOT_INTERVAL),
            }
        };
        self.listeners.iter().filter_map(accept_one).min()
    }

    fn request_snapshot(&mut self) {
        if !self.is_awaiting_snapshot
            && self
                .requested_at
                .is_none_or(|requested_at| requested_at.elapsed() >= SNAPSHOT_INTERVAL)
            && self.connections.iter().any(|connection| connection.pending_request().is_some())
        {
            (self.requested_at, self.is_awaiting_snapshot) = (Some(Instant::now()), true);
            self.flags.is_snapshot_requested.store(true, SeqCst);
            self.loop_waker.wake();
        }
    }

    fn respond_from_snapshot(&mut self) {
        let Ok(snapshot) = self.snapshots.try_recv() else { return };
        self.is_awaiting_snapshot = false;
        let metrics = LazyCell::new(|| render_metrics(&snapshot));
        for connection in &mut self.connections {
            // A request that arrived after the snapshot was requested waits for the next one, so
            // that no response is stale.
            let request =
                connection.pending_request().filter(|&(_, since)| Some(since) <= self.requested_at);
            match (request, snapshot.not_ready_reason()) {
                (Some((Page::Metrics, _)), _) => connection.respond(OK, &metrics),
                (Some((Page::Ready, _)), None) => connection.respond(OK, "ready\n"),
                (Some((Page::Ready, _)), Some(reason)) => {
                    connection.respond(UNAVAILABLE, &format!("{reason}\n"));
                }
                (None, _) => {}
            }
        }
    }

    fn expire_requests(&mut self) {
        for connection in &mut self.connections {
            let Some((page, since)) = connection.pending_request() else { continue };
            let timeout = if page == Page::Metrics { METRICS_TIMEOUT } else { READY_TIMEOUT };
            if !self.flags.is_loaded.load(SeqCst) {
                connection.respond(UNAVAILABLE, "loading the data\n");
            } else if since.elapsed() >= timeout {
                connection.respond(
                    UNAVAILABLE,
                    "the server is held up by a long command or by its disk\n",
                );
            }
        }
    }
}
