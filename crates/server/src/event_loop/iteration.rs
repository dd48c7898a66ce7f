//! An iteration reads every ready socket once, executes the requests, seals the batch, releases the
//! replies whose state is durable, and writes each socket once. The log syncs on its own thread
//! meanwhile, so the next batch executes while this one is being written.

use std::cell::LazyCell;
use std::time::Duration;
use std::{io, mem};

use latchdb_engine::{ClientKey, Engine};

use super::EventLoop;
use crate::backend::RaftBackend;
use crate::error::Error;
use crate::network::{InputBuffer, Origin};

const QUERY_BUFFER_LIMIT_ERROR: &str =
    "ERR Protocol error: waiting requests exceed client-query-buffer-limit";
/// How long to sleep while a leader has too many unconfirmed proposals to execute requests.
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(4);

impl EventLoop {
    /// Waits up to `timeout` for events, and executes the requests that have arrived.
    pub(super) fn serve_connections(
        &mut self,
        engine: &mut Engine,
        timeout: Duration,
    ) -> Result<(), Error> {
        let is_backlogged = self.persistence.raft().is_some_and(RaftBackend::is_backlogged);
        self.wait_for_batch_window(engine)?;
        if is_backlogged {
            self.poll_events(engine, BACKLOG_POLL_INTERVAL)?;
        } else if self.connections.scheduled_count() == 0 && !timeout.is_zero() {
            self.wait_while_idle(engine, timeout)?;
        } else {
            self.poll_events(engine, Duration::ZERO)?;
        }
        self.iteration_started_us = self.clock.monotonic_us();
        // Clients that are answered first can send their next requests while this iteration runs.
        self.send_replies(engine)?;
        // A busy script's own connection must stay open, and it serves no blocked client anyway.
        if !self.follower_liveness.is_empty() && self.connections.executing.is_none() {
            self.disconnect_down_followers(engine);
        }
        self.user_checks.iter_pending().for_each(|key| self.connections.schedule(key));
        if is_backlogged {
            // Direct connections propose nothing. The others stay scheduled.
            for key in self.connections.take_scheduled_direct() {
                self.serve_connection(key, engine);
            }
            return Ok(());
        }
        for _ in 0..self.connections.scheduled_count() {
            let Some(key) = self.connections.pop_scheduled() else { break };
            self.serve_connection(key, engine);
        }
        Ok(())
    }

    /// Busy-polls for as long as the policy allows, and then sleeps for up to `timeout`.
    fn wait_while_idle(&mut self, engine: &mut Engine, timeout: Duration) -> io::Result<()> {
        let start_us = self.clock.monotonic_us();
        let (mut now_us, mut has_activity) = (start_us, false);
        while !has_activity && self.busy_poll.should_poll(start_us, now_us) {
            // The log's thread may need this CPU.
            std::thread::yield_now();
            self.poll_events(engine, Duration::ZERO)?;
            has_activity = self.poller.has_activity();
            now_us = self.clock.monotonic_us();
        }
        self.busy_poll.record_poll(start_us, now_us);
        if !has_activity {
            self.poll_events(engine, timeout)?;
            self.busy_poll.record_sleep(start_us, self.clock.monotonic_us());
        }
        Ok(())
    }

    /// Schedules the connections that are ready, and accepts new ones.
    pub(super) fn poll_events(&mut self, engine: &mut Engine, timeout: Duration) -> io::Result<()> {
        if self
            .poller
            .poll_events(timeout, |key, event| self.connections.handle_event(key, event))?
        {
            self.accept_connections(engine);
        }
        Ok(())
    }

    /// Reads from the connection once, and executes its requests.
    fn serve_connection(&mut self, key: ClientKey, engine: &mut Engine) {
        let outer_client = self.connections.executing;
        let Some(connection) = self.connections.get_mut(key) else { return };
        connection.is_scheduled = false;
        if outer_client == Some(key) {
            return;
        }
        let is_draining = connection.drain_deadline.is_some();
        if engine.is_closing(key) {
            if is_draining {
                connection.discard_input();
                self.connections.mark_executed(key);
            }
            return;
        }
        if connection.origin == Origin::Direct && !self.check_direct_users(key, engine) {
            return;
        }
        let connection = self.connections.get_mut(key).expect("the connection was just found");
        let mut input = mem::take(&mut connection.input);
        let borrows_buffer = input.bytes.capacity() == 0;
        if borrows_buffer {
            input.bytes = mem::take(&mut self.read_buffer);
        }
        let should_read = connection.is_readable && !connection.has_backlog;
        let received = if should_read { connection.read(&mut input.bytes) } else { Some(0) };
        self.network_stats.total_net_input_bytes += received.unwrap_or(0) as u64;
        if !borrows_buffer {
            // Before the requests run, so that the growth of the buffer evicts no keys.
            engine.record_buffers(key, input.size());
        }

        self.connections.executing = Some(key);
        let progress = if is_draining {
            self.execute_draining(key, &mut input, engine)
        } else {
            engine.execute(key, &input.bytes[input.start..], &mut input.parser, self)
        };
        self.connections.executing = outer_client;
        input.start += progress.consumed;
        if borrows_buffer {
            self.read_buffer = input.bytes;
            (input.bytes, input.start) = (self.read_buffer[input.start..].to_vec(), 0);
            self.read_buffer.clear();
        } else {
            input.compact();
        }

        if input.len() > engine.settings().client_query_buffer_limit {
            input = InputBuffer::default();
            engine.close_client(key, Some(QUERY_BUFFER_LIMIT_ERROR), self);
        } else if received.is_none() && !progress.has_more {
            engine.close_client(key, None, self);
        }
        let connection = self.connections.get_mut(key).expect("an executing connection stays open");
        (connection.input, connection.has_backlog) = (input, progress.has_more);
        // If the input ended with requests still unexecuted, a later read must see the end again.
        connection.is_readable |= received.is_none();
        connection.record_buffers(key, engine);
        self.connections.mark_executed(key);
        engine.enforce_buffer_limit(self);
        self.disconnect_evicted_clients(engine);
    }

    /// Seals the iteration's batch, queues its replies behind it, and sends the released replies.
    pub(super) fn finish_iteration(&mut self, engine: &mut Engine) -> Result<(), Error> {
        while let Some(key) = engine.pop_ready_client() {
            self.connections.mark_ready(key);
        }
        self.persistence.seal_batch(engine.store(), self.connections.should_write_inline());
        let required_position = || self.persistence.required_position();
        let reply_count =
            self.connections.queue_replies(engine, self.iteration_started_us, required_position);
        if let Some(window) = self.persistence.raft_mut().and_then(RaftBackend::batch_window_mut) {
            window.record_requests(reply_count);
        }
        self.send_replies(engine)?;
        // This must follow `send_replies`, which clears the metrics thread's notification.
        if let Some(metrics) = self.metrics.take_if(|metrics| metrics.is_snapshot_requested()) {
            metrics.send_snapshot(engine.stats_snapshot(self));
            self.metrics = Some(metrics);
        }
        Ok(())
    }

    /// Releases the replies whose state is durable, and writes to each sendable connection.
    pub(super) fn send_replies(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.disconnect_evicted_clients(engine);
        self.poller.waker().clear_notification();
        let position = self.persistence.released_position()?;
        let now_us = LazyCell::new(|| self.clock.monotonic_us());
        let reply_count = self.connections.release_replies(position, || *now_us);
        if let Some(window) = self.persistence.raft_mut().and_then(RaftBackend::batch_window_mut) {
            window.record_confirmation(position, reply_count, || *now_us);
        }
        let mut sendable = mem::take(&mut self.connections.sendable);
        for key in sendable.drain(..) {
            if self.connections.executing == Some(key) {
                continue;
            }
            let Some(connection) = self.connections.get_mut(key) else { continue };
            let written = connection.write(engine.output(key));
            connection.record_buffers(key, engine);
            self.network_stats.total_net_output_bytes += written.as_ref().unwrap_or(&0);
            let is_drained = engine.output(key).is_empty() && !connection.has_unsent_output();
            if written.is_err() || is_drained && engine.is_closing(key) {
                self.disconnect_client(key, engine);
            }
        }
        self.connections.sendable = sendable;
        Ok(())
    }

    /// Answers the clients in `WAIT` or `WAITAOF` that have enough followers. It must follow
    /// [`Self::finish_iteration`], which seals their writes.
    #[inline]
    pub(super) fn complete_follower_waits(&mut self, engine: &mut Engine) -> Result<(), Error> {
        // Sending clears the waker's notification, so the last step must be a check that finds
        // nothing.
        while !self.follower_waits.is_empty() {
            let satisfied = self.follower_waits.take_satisfied(&mut self.persistence);
            if satisfied.is_empty() {
                break;
            }
            for client in satisfied {
                engine.time_out_client(client, self);
                self.connections.release_committed_output(client, engine);
            }
            self.finish_iteration(engine)?;
        }
        Ok(())
    }
}
