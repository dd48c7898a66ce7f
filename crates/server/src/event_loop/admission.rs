//! Opens and closes client connections, and enforces their limits and timeouts.

use std::io::{self, ErrorKind, Write};
use std::mem;
use std::os::fd::AsRawFd;
use std::time::Duration;

use latchdb_engine::{ClientKey, Engine};
use tracing::{debug, warn};

use super::user_checks::UserCheck;
use super::{CLOSE_TIMEOUT_SECONDS, EventLoop};
use crate::backend::RaftBackend;
use crate::network::{self, Connection, Incoming, IncomingConnection, MAX_CLIENTS_REPLY, Origin};

const TLS_HANDSHAKE_TIMEOUT_SECONDS: u32 = 10;
const PROTECTED_MODE_ERROR: &str = "DENIED latchdb is in protected mode: the default user has no password, so \
    only loopback and Unix clients are served. Set a password with requirepass or ACL rules or, if \
    everyone who can reach this address may read and change the data, set protected-mode to no.";

impl EventLoop {
    /// Admits the pending connections of a standalone server's listeners.
    pub(super) fn accept_connections(&mut self, engine: &mut Engine) {
        let listeners = mem::take(&mut self.listeners);
        for listener in &listeners {
            let result = network::accept_pending(listener, usize::MAX, |stream, endpoints| {
                let (received, origin) = (Vec::new(), Origin::Local);
                let incoming = IncomingConnection { stream, endpoints, received, origin };
                // An error means that the client has already disconnected.
                let _ = self.admit_connection(incoming, engine);
            });
            if let Err(error) = result
                && error.kind() != ErrorKind::WouldBlock
            {
                warn!("cannot accept a connection: {error}");
            }
        }
        self.listeners = listeners;
    }

    /// Admits the connections that a group node's router has queued.
    pub(super) fn admit_routed_connections(&mut self, engine: &mut Engine) {
        let may_execute = !self.drain.is_transferring();
        while let Some(router) = &self.router
            && let leader = self.persistence.raft().and_then(RaftBackend::leader)
            && let Some(incoming) = router.pop_incoming(leader.filter(|_| may_execute))
        {
            match incoming {
                // An error means that the client has already disconnected.
                Incoming::Connection(incoming) => _ = self.admit_connection(incoming, engine),
                Incoming::DrainRequest { follower_id } => self.drain_follower(follower_id),
            }
        }
    }

    /// Registers a connection with the engine and the poller, unless a limit rejects it.
    fn admit_connection(
        &mut self,
        incoming: IncomingConnection,
        engine: &mut Engine,
    ) -> io::Result<()> {
        let IncomingConnection { mut stream, endpoints, received, origin } = incoming;
        if self.connections.open_count() >= self.max_connections {
            self.network_stats.rejected_connections += 1;
            return stream.write_all(MAX_CLIENTS_REPLY);
        }
        debug!("accepted {}", endpoints.peer());
        stream.set_keepalive(Duration::from_secs(engine.settings().tcp_keepalive))?;
        let proxy_node_id = match origin {
            Origin::Proxied { follower_id } => Some(follower_id),
            Origin::Local | Origin::Direct => None,
        };
        proxy_node_id.inspect(|&id| self.follower_liveness.record_connection(id));
        let key = engine.connect(latchdb_engine::Endpoints {
            peer: endpoints.peer(),
            local: endpoints.local(),
            descriptor: stream.as_raw_fd(),
            is_unix: endpoints.is_unix(),
            proxy_node_id,
            is_direct: origin == Origin::Direct,
        });
        let registration = self.poller.register_stream(&mut stream, key);
        self.connections.insert(key, stream, received, origin);
        if let Some(deadline) = self.drain.deadline() {
            self.drain_connection(key, deadline);
        }
        if !endpoints.is_loopback()
            && engine.settings().protected_mode
            && engine.allows_unauthenticated()
        {
            self.network_stats.rejected_connections += 1;
            engine.close_client(key, Some(PROTECTED_MODE_ERROR), self);
        }
        registration.inspect_err(|_| self.disconnect_client(key, engine))
    }

    pub(super) fn disconnect_client(&mut self, key: ClientKey, engine: &mut Engine) {
        if let Some(connection) = self.connections.remove(key)
            && (connection.drain_deadline.is_some() || self.is_stopping)
        {
            self.close_drained_socket(key, connection);
        }
        self.user_checks.cancel_check(key);
        engine.disconnect(key, self);
    }

    #[cold]
    fn close_drained_socket(&mut self, key: ClientKey, mut connection: Connection) {
        if self.poller.deregister_stream(&mut connection.stream).is_err() {
            return;
        }
        if self.shutdown.client.take_if(|client| *client == key).is_some() {
            self.shutdown.client_stream = Some(connection.stream);
        } else {
            let has_sent_input = connection.has_unexecuted_input();
            self.lingering_sockets.add(connection.stream, has_sent_input);
        }
    }

    /// Disconnects the clients whose buffers the engine has discarded.
    #[inline]
    pub(super) fn disconnect_evicted_clients(&mut self, engine: &mut Engine) {
        while let Some(key) = engine.pop_evicted_client() {
            self.disconnect_client(key, engine);
        }
    }

    pub(super) fn disconnect_all_clients(&mut self, engine: &mut Engine) {
        for key in self.connections.key_range() {
            if self.connections.get_mut(key).is_some() {
                self.disconnect_client(key, engine);
            }
        }
        self.connections.clear_queues();
    }

    /// Closes the connections that a follower proxied before it went down. Call it before anything
    /// that can serve a blocked client.
    pub(super) fn disconnect_down_followers(&mut self, engine: &mut Engine) {
        while let Some(raft) = self.persistence.raft()
            && let Some(follower_id) = self.follower_liveness.pop_down_follower(&raft.node)
        {
            let (origin, open_count) =
                (Origin::Proxied { follower_id }, self.connections.open_count());
            for key in self.connections.key_range() {
                if self
                    .connections
                    .get_mut(key)
                    .is_some_and(|connection| connection.origin == origin)
                {
                    self.disconnect_client(key, engine);
                }
            }
            if let closed_count @ 1.. = open_count - self.connections.open_count() {
                warn!("node {follower_id} is down: closed its {closed_count} proxied connections");
            }
        }
    }

    /// Tells the engine whether it may trust its users for the direct connection `key`. Returns
    /// false if the connection's requests must wait until that is known.
    #[cold]
    pub(super) fn check_direct_users(&mut self, key: ClientKey, engine: &mut Engine) -> bool {
        let result = match self.persistence.raft() {
            Some(raft) if engine.has_named_users() => self.user_checks.poll_check(key, raft),
            _ => {
                self.user_checks.cancel_check(key);
                UserCheck::Current
            }
        };
        engine.set_stale_users(key, result != UserCheck::Current, self);
        result != UserCheck::Pending
    }

    /// Runs once per second: shrinks buffers, enforces timeouts, and logs a leader's clock.
    pub(super) fn run_maintenance(&mut self, engine: &mut Engine) {
        for key in self.connections.key_range() {
            let Some(connection) = self.connections.get_mut(key) else { continue };
            // Buffers shrink here instead of after each request, since a client that needed large
            // buffers will likely need them again.
            connection.shrink_buffers(key, engine);
            let is_idle = !connection.is_awaiting_reply() && !engine.is_waiting(key);
            connection.idle_seconds = if is_idle { connection.idle_seconds + 1 } else { 0 };
            if (1..connection.idle_seconds).contains(&engine.settings().timeout) {
                debug!("closing an idle connection: timeout is {} s", engine.settings().timeout);
                self.disconnect_client(key, engine);
            } else if connection.stream.is_handshaking() {
                connection.stalled_seconds += 1;
                if connection.stalled_seconds > TLS_HANDSHAKE_TIMEOUT_SECONDS {
                    warn!(
                        "dropped a connection that did not finish its TLS handshake \
                        in {TLS_HANDSHAKE_TIMEOUT_SECONDS} s"
                    );
                    self.disconnect_client(key, engine);
                }
            } else if connection.has_unsent_output() && engine.is_closing(key) {
                connection.stalled_seconds += 1;
                if connection.stalled_seconds > CLOSE_TIMEOUT_SECONDS {
                    warn!(
                        "dropped a closing connection that did not read its replies \
                        for {CLOSE_TIMEOUT_SECONDS} s"
                    );
                    self.disconnect_client(key, engine);
                }
            }
        }
        if self.persistence.raft().and_then(RaftBackend::leader).is_some() {
            engine.log_clock();
        }
        // Connections left in the backlog by an accept error raise no further event.
        self.accept_connections(engine);
    }
}
