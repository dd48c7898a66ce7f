//! The open connections, and the queues through which they move in an iteration:
//! scheduled, executed, pending, and sendable.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use latchdb_engine::{ClientKey, Engine};
use latchdb_histogram::Histogram;
use latchdb_net::Stream;
use latchdb_wal::Position;
use mio::event::Event;

use super::pending_replies::{PendingReply, PendingReplyQueue};
use crate::network::{Connection, Origin};

#[derive(Default)]
pub struct ConnectionTable {
    /// Indexed by client key.
    slots: Vec<Option<Connection>>,
    open_count: usize,
    next_serial: u64,
    /// Connections that have input to read or execute.
    scheduled: VecDeque<ClientKey>,
    /// Connections that may have new output.
    executed: Vec<ClientKey>,
    /// The length of `executed` in the last iteration in which it was not empty.
    last_executed_count: usize,
    pending_replies: PendingReplyQueue,
    /// Connections that may have output to send, or be ready to close.
    pub sendable: Vec<ClientKey>,
    /// The connection whose requests are executing. While its script is busy, nested iterations
    /// serve the other connections and skip this one.
    pub executing: Option<ClientKey>,
    /// The time from the start of an iteration until a connection's replies from it are released.
    pub reply_latencies: Histogram,
}

impl ConnectionTable {
    pub fn open_count(&self) -> usize {
        self.open_count
    }

    /// A range that includes the key of every open connection.
    pub fn key_range(&self) -> Range<ClientKey> {
        0..self.slots.len()
    }

    #[inline]
    pub fn get_mut(&mut self, key: ClientKey) -> Option<&mut Connection> {
        self.slots.get_mut(key)?.as_mut()
    }

    /// `received` holds the bytes that have already been read from `stream`.
    pub fn insert(&mut self, key: ClientKey, stream: Stream, received: Vec<u8>, origin: Origin) {
        let mut connection = Connection::new(stream, self.next_serial, received, origin);
        // No readiness event will be raised for bytes that have already left the socket.
        if connection.is_readable || connection.input.len() > 0 {
            schedule_connection(&mut self.scheduled, key, &mut connection);
        }
        self.slots.resize_with(self.slots.len().max(key + 1), || None);
        self.slots[key] = Some(connection);
        self.next_serial += 1;
        self.open_count += 1;
    }

    pub fn remove(&mut self, key: ClientKey) -> Option<Connection> {
        self.open_count -= 1;
        self.slots[key].take()
    }

    /// Discards the scheduled work and the pending replies. Call it after closing every connection.
    pub fn clear_queues(&mut self) {
        self.pending_replies.clear();
        self.scheduled.clear();
    }

    #[inline]
    pub fn handle_event(&mut self, key: ClientKey, event: &Event) {
        let Some(connection) = &mut self.slots[key] else { return };
        connection.is_peer_closed |= event.is_read_closed() || event.is_error();
        if event.is_readable() || connection.is_peer_closed {
            connection.is_readable = true;
            schedule_connection(&mut self.scheduled, key, connection);
        }
        if connection.has_unsent_output() {
            self.sendable.push(key);
        }
    }

    pub fn schedule(&mut self, key: ClientKey) {
        if let Some(connection) = &mut self.slots[key] {
            schedule_connection(&mut self.scheduled, key, connection);
        }
    }

    pub fn scheduled_count(&self) -> usize {
        self.scheduled.len()
    }

    #[inline]
    pub fn pop_scheduled(&mut self) -> Option<ClientKey> {
        self.scheduled.pop_front()
    }

    /// Removes and returns the scheduled connections that began with `GROUP DIRECT`.
    pub fn take_scheduled_direct(&mut self) -> Vec<ClientKey> {
        let is_direct = |&key: &ClientKey| {
            self.slots[key].as_ref().is_some_and(|connection| connection.origin == Origin::Direct)
        };
        let (direct, others): (Vec<_>, Vec<_>) = self.scheduled.drain(..).partition(is_direct);
        self.scheduled.extend(others);
        direct
    }

    /// Records that the requests of `key` have executed, and schedules it again if it has more
    /// input.
    #[inline]
    pub fn mark_executed(&mut self, key: ClientKey) {
        let Some(connection) = &mut self.slots[key] else { return };
        if connection.is_readable || connection.has_backlog {
            schedule_connection(&mut self.scheduled, key, connection);
        }
        self.executed.push(key);
        if connection.has_unsent_output() {
            self.sendable.push(key);
        }
    }

    /// Records that the engine unblocked `key` or wrote to it while serving another client.
    pub fn mark_ready(&mut self, key: ClientKey) {
        let Some(Some(connection)) = self.slots.get_mut(key) else { return };
        if connection.input.len() > 0 {
            schedule_connection(&mut self.scheduled, key, connection);
        }
        self.executed.push(key);
    }

    /// Whether only a few connections are active, and all of them wait for this iteration's batch.
    /// No work could then overlap its sync, so passing it to the log's thread would only add
    /// latency. Call it once per iteration.
    pub fn should_write_inline(&mut self) -> bool {
        const MAX_ACTIVE_CONNECTIONS: usize = 4;
        if self.executed.is_empty() {
            return false;
        }
        // A single small iteration may be just the tail of a burst, so the previous one counts too.
        let previous_count = mem::replace(&mut self.last_executed_count, self.executed.len());
        previous_count.max(self.executed.len()) <= MAX_ACTIVE_CONNECTIONS
            && self.pending_replies.is_empty()
            && self.scheduled.is_empty()
    }

    /// Makes each connection's new output wait for `required_position`, which is called only if
    /// there is such output. Returns the number of pending replies added.
    #[inline]
    pub fn queue_replies(
        &mut self,
        engine: &mut Engine,
        started_at_us: u64,
        mut required_position: impl FnMut() -> Position,
    ) -> usize {
        let mut reply_count = 0;
        for client in self.executed.drain(..) {
            let Some(connection) = &mut self.slots[client] else { continue };
            if self.executing == Some(client) {
                continue;
            }
            match connection.queue_output(engine.output(client)) {
                // A direct connection sees only this node's own state, and there may be no quorum.
                Some(end_offset) if connection.origin == Origin::Direct => {
                    connection.released = end_offset;
                    self.sendable.push(client);
                }
                Some(end_offset) => {
                    let serial = connection.serial;
                    let reply = PendingReply { client, serial, end_offset, started_at_us };
                    self.pending_replies.push(required_position(), reply);
                    reply_count += 1;
                }
                None if engine.is_closing(client) => self.sendable.push(client),
                None => {}
            }
        }
        reply_count
    }

    pub fn has_pending_replies(&self) -> bool {
        !self.pending_replies.is_empty()
    }

    /// Releases the replies that wait for no more than `position`. Returns how many of them belong
    /// to connections that are still open.
    #[inline]
    pub fn release_replies(&mut self, position: Position, now_us: impl Fn() -> u64) -> usize {
        let previous_len = self.sendable.len();
        while let Some(reply) = self.pending_replies.pop_released(position) {
            self.reply_latencies.record(now_us() - reply.started_at_us);
            let slot = self.slots[reply.client].as_mut();
            if let Some(connection) = slot.filter(|occupant| occupant.serial == reply.serial) {
                connection.released = reply.end_offset;
                self.sendable.push(reply.client);
            }
        }
        self.sendable.len() - previous_len
    }

    /// Releases new output that reveals only committed state, unless an earlier reply is still due.
    pub fn release_committed_output(&mut self, key: ClientKey, engine: &mut Engine) {
        if let Some(connection) = &mut self.slots[key]
            && !connection.is_awaiting_reply()
            && let Some(end_offset) = connection.queue_output(engine.output(key))
        {
            connection.released = end_offset;
            self.sendable.push(key);
        }
    }
}

fn schedule_connection(
    scheduled: &mut VecDeque<ClientKey>,
    key: ClientKey,
    connection: &mut Connection,
) {
    if !mem::replace(&mut connection.is_scheduled, true) {
        scheduled.push_back(key);
    }
}
