//! Closes connections at transaction boundaries, with every executed request answered.
//!
//! A leader drains all connections before a transfer, any server does before it stops, and a leader
//! drains those of a follower that is stopping. A draining connection is read once more, and then
//! only for as long as it has a transaction or request to finish.

use std::mem;
use std::time::{Duration, Instant};

use latchdb_engine::{ClientKey, Engine, Progress};
use tracing::warn;

use super::EventLoop;
use crate::backend::RaftBackend;
use crate::network::{DRAIN_TIMEOUT, InputBuffer, Origin};

/// How often to check the deadlines and the lingering sockets.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Serving,
    /// The server is draining. Connections that are still admitted share its deadline.
    Draining { deadline: Instant },
    /// Raft has been asked to transfer leadership, so the store must not change.
    Transferring,
}

#[derive(Default)]
pub struct Drain {
    phase: Phase,
    /// The connections whose `drain_deadline` is set. It may include keys that have closed.
    keys: Vec<ClientKey>,
}

impl Drain {
    pub fn is_transferring(&self) -> bool {
        self.phase == Phase::Transferring
    }

    /// Whether every connection of a draining server has closed or has passed its deadline.
    pub fn is_complete(&self) -> bool {
        self.phase != Phase::Serving && self.keys.is_empty()
    }

    /// The deadline for a connection that is admitted while the server drains.
    pub fn deadline(&self) -> Option<Instant> {
        let Phase::Draining { deadline } = self.phase else { return None };
        Some(deadline)
    }
}

impl EventLoop {
    /// Starts, advances and ends the drains. Returns how long the loop may sleep.
    #[inline]
    pub(super) fn advance_drain(&mut self, engine: &mut Engine) -> Duration {
        let leader = self.persistence.raft().and_then(RaftBackend::leader);
        if self.drain.phase == Phase::Serving
            && leader.is_some_and(|state| state.transferee().is_some())
        {
            self.drain_server(engine);
        }
        if self.drain.phase == Phase::Serving
            && self.drain.keys.is_empty()
            && self.lingering_sockets.is_empty()
        {
            return Duration::MAX;
        }
        self.poll_drain(engine)
    }

    #[cold]
    fn poll_drain(&mut self, engine: &mut Engine) -> Duration {
        self.lingering_sockets.discard_input();
        let (now, mut expired_count) = (Instant::now(), 0);
        let mut keys = mem::take(&mut self.drain.keys);
        keys.retain(|&key| {
            let Some(connection) = self.connections.get_mut(key) else { return false };
            let Some(deadline) = connection.drain_deadline else { return false };
            if now >= deadline {
                expired_count += 1;
                engine.time_out_client(key, self);
                engine.close_client(key, None, self);
                self.connections.mark_executed(key);
            } else if !connection.is_scheduled && !engine.is_closing(key) {
                // Its wait may have ended without any further input.
                let has_request = connection.input.len() > 0 || connection.is_awaiting_request();
                engine.close_at_boundary(key, has_request, self);
                if engine.is_closing(key) {
                    self.connections.schedule(key);
                }
            }
            now < deadline
        });
        self.drain.keys = keys;
        if expired_count > 0 {
            warn!("closing {expired_count} connections that did not drain in {DRAIN_TIMEOUT:?}");
            // The replies to the requests that timed out must be queued before a transfer.
            return Duration::ZERO;
        }
        if self.drain.is_complete()
            && !self.is_stopping
            && let Some(leader) = self.persistence.raft().and_then(RaftBackend::leader)
        {
            self.drain.phase = Phase::Transferring;
            leader.transfer_leadership();
        }
        POLL_INTERVAL
    }

    /// Stops admitting clients, and drains the open connections.
    pub(super) fn drain_server(&mut self, engine: &mut Engine) {
        if let Some(raft) = self.persistence.raft()
            && let Some(leader) = raft.leader()
        {
            raft.node.handle().start_draining(leader);
            // A pause ends with the leadership anyway, and would keep transactions open.
            engine.end_pause(self);
        }
        let deadline = self.drain.deadline().unwrap_or_else(|| Instant::now() + DRAIN_TIMEOUT);
        if self.drain.phase == Phase::Serving {
            self.drain.phase = Phase::Draining { deadline };
        }
        self.connections.key_range().for_each(|key| self.drain_connection(key, deadline));
    }

    /// Drains the connections that `follower_id` proxies.
    pub(super) fn drain_follower(&mut self, follower_id: u64) {
        let (origin, deadline) = (Origin::Proxied { follower_id }, Instant::now() + DRAIN_TIMEOUT);
        for key in self.connections.key_range() {
            if self.connections.get_mut(key).is_some_and(|connection| connection.origin == origin) {
                self.drain_connection(key, deadline);
            }
        }
    }

    pub(super) fn drain_connection(&mut self, key: ClientKey, deadline: Instant) {
        let Some(connection) = self.connections.get_mut(key) else { return };
        // A direct connection has no transactions, and is how an operator observes a transfer.
        let is_exempt = connection.origin == Origin::Direct && !self.is_stopping;
        if connection.drain_deadline.is_none() && !is_exempt {
            (connection.drain_deadline, connection.is_readable) = (Some(deadline), true);
            self.connections.schedule(key);
            self.drain.keys.push(key);
        }
    }

    /// Executes the requests of a draining connection up to the last transaction boundary in
    /// `input`, and closes the client once it is there. A client that pipelines continuously would
    /// otherwise always have begun its next transaction.
    #[cold]
    pub(super) fn execute_draining(
        &mut self,
        key: ClientKey,
        input: &mut InputBuffer,
        engine: &mut Engine,
    ) -> Progress {
        let bytes = &input.bytes[input.start..];
        let boundary = engine.find_last_boundary(key, bytes, self);
        let end = boundary.unwrap_or(bytes.len());
        let mut progress = engine.execute(key, &bytes[..end], &mut input.parser, self);
        let is_awaiting_request = self
            .connections
            .get_mut(key)
            .is_some_and(|connection| connection.is_awaiting_request());
        let has_unfinished_request =
            progress.consumed < end || is_awaiting_request && boundary.is_none();
        engine.close_at_boundary(key, has_unfinished_request, self);
        // If the engine rejected the request that was to end the transaction, continue behind it.
        progress.has_more |= progress.consumed == end && end < bytes.len();
        progress
    }
}
