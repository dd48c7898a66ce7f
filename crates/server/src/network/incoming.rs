//! Accepted client connections that the event loop has not registered yet.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use latchdb_net::{Endpoints, Stream};
use latchdb_raft::LeaderState;

use crate::process::LoopWaker;

/// How a client reached the event loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It connected to this server, which is standalone or the leader.
    Local,
    /// It connected to a follower, which proxies it.
    Proxied { follower_id: u64 },
    /// It sent `GROUP DIRECT`, so this node serves it in any role.
    Direct,
}

pub struct IncomingConnection {
    pub stream: Stream,
    /// The endpoints of the client's own connection, also when it is proxied.
    pub endpoints: Endpoints,
    /// Bytes that have already been read from `stream`.
    pub received: Vec<u8>,
    pub origin: Origin,
}

pub enum Incoming {
    Connection(IncomingConnection),
    /// A follower is stopping, and waits for the connections that it proxies to close.
    DrainRequest {
        follower_id: u64,
    },
}

/// Passes connections from the router's thread to the event loop.
pub struct IncomingQueue {
    queues: Mutex<Queues>,
    waker: Arc<LoopWaker>,
}

#[derive(Default)]
struct Queues {
    /// Each connection is served only in the term of leadership for which it was routed.
    for_leader: VecDeque<(Arc<LeaderState>, IncomingConnection)>,
    direct: VecDeque<IncomingConnection>,
    stopping_followers: BTreeSet<u64>,
}

impl IncomingQueue {
    pub fn new(waker: Arc<LoopWaker>) -> Self {
        Self { queues: Mutex::default(), waker }
    }

    pub fn push_direct(&self, connection: IncomingConnection) {
        self.lock().direct.push_back(connection);
        self.waker.wake();
    }

    /// Closes `connection` instead if `leader` has stepped down.
    pub fn push_for_leader(&self, leader: Arc<LeaderState>, connection: IncomingConnection) {
        let mut queues = self.lock();
        // Checked under the lock, so that `close_stale` cannot miss the connection.
        if !leader.has_stepped_down() {
            queues.for_leader.push_back((leader, connection));
        }
        drop(queues);
        self.waker.wake();
    }

    pub fn push_drain_request(&self, follower_id: u64) {
        self.lock().stopping_followers.insert(follower_id);
        self.waker.wake();
    }

    /// Returns the next connection routed to `leader`, or else the next direct one. A drain request
    /// comes last, so that it covers the connections that were queued before it.
    pub fn pop(&self, leader: Option<&Arc<LeaderState>>) -> Option<Incoming> {
        let mut queues = self.lock();
        let for_leader = leader.filter(|current| !current.has_stepped_down()).and_then(|leader| {
            let index = queues
                .for_leader
                .iter()
                .position(|(queue_leader, _)| Arc::ptr_eq(queue_leader, leader))?;
            queues.for_leader.remove(index)
        });
        match for_leader.map(|(_, connection)| connection).or_else(|| queues.direct.pop_front()) {
            Some(connection) => Some(Incoming::Connection(connection)),
            None => {
                Some(Incoming::DrainRequest { follower_id: queues.stopping_followers.pop_first()? })
            }
        }
    }

    /// Closes the connections that were routed to a leader that has stepped down.
    pub fn close_stale(&self) {
        self.lock().for_leader.retain(|(leader, _)| !leader.has_stepped_down());
    }

    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
