//! The steps between a signal or `SHUTDOWN` and the exit.

use std::thread;
use std::time::{Duration, Instant};

use latchdb_engine::{ClientKey, Engine};
use latchdb_net::Stream;
use latchdb_raft::RaftNode;

use super::{CLOSE_TIMEOUT_SECONDS, EventLoop};
use crate::backend::RaftBackend;
use crate::error::Error;

/// How long a leader that is shutting down waits for another node to be elected.
const TRANSFER_TIMEOUT: Duration = Duration::from_millis(1500);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Shutdown {
    /// Whether the request took a snapshot, which must also cover the writes of the drain.
    pub should_save: bool,
    /// The client that sent `SHUTDOWN`, until it is disconnected.
    pub client: Option<ClientKey>,
    /// Closed last, since that client takes the end of its connection to mean success.
    pub client_stream: Option<Stream>,
}

impl EventLoop {
    /// Drains the connections, transfers any leadership, and closes the log.
    pub(super) fn drain_and_close(mut self, engine: &mut Engine) -> Result<(), Error> {
        self.accept_connections(engine);
        self.listeners.clear();
        self.drain_server(engine);
        while !self.drain.is_complete() {
            self.run_iteration(engine, POLL_INTERVAL)?;
        }
        self.send_last_replies(engine)?;
        self.disconnect_all_clients(engine);
        if self.shutdown.should_save && self.persistence.has_unlogged_changes(engine.store()) {
            self.persistence.save(engine.store())?;
        }
        // The transfer needs the router to accept the other nodes' connections. Clients that have
        // been waiting for the next leader are then proxied to it, and drained in turn.
        if let (Some(raft), Some(router)) = (self.persistence.raft(), &self.router) {
            transfer_leadership(&raft.node);
            router.drain_proxies();
        }
        let result = self.persistence.close();
        if let Some(router) = self.router {
            router.stop();
        }
        self.lingering_sockets.close_all();
        result
    }

    /// Waits for the replies whose batches were not durable when the drain ended.
    fn send_last_replies(&mut self, engine: &mut Engine) -> Result<(), Error> {
        self.persistence.require_sync();
        self.finish_iteration(engine)?;
        let deadline = Instant::now() + Duration::from_secs(CLOSE_TIMEOUT_SECONDS.into());
        while self.connections.has_pending_replies()
            && !self.persistence.raft().is_some_and(RaftBackend::must_step_down)
            && Instant::now() < deadline
        {
            self.poll_events(engine, POLL_INTERVAL)?;
            self.send_replies(engine)?;
        }
        Ok(())
    }
}

/// If `node` leads and another node can, blocks until that one has been elected.
fn transfer_leadership(node: &RaftNode) {
    if let Some(leader) = node.leader_state()
        && node.select_transferee(None).is_ok()
    {
        leader.transfer_leadership();
        let deadline = Instant::now() + TRANSFER_TIMEOUT;
        while !node.is_following() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
