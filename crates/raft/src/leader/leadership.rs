//! The single record of who leads. The supervisor makes every transition, and other threads read
//! or watch the resulting [`Route`].

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::state::LeaderState;
use crate::sync::lock;
use crate::types::LeaderId;

/// Where client requests are executed.
#[derive(Clone)]
pub enum Route {
    NoLeader,
    /// This node is the leader, and has committed an entry in its term.
    Local(Arc<LeaderState>),
    Remote(RemoteLeader),
}

/// Another node, in one term of its leadership.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteLeader {
    pub node_id: u64,
    pub address: String,
    pub term: u64,
}

impl Route {
    pub fn is_remote(&self, leader: &RemoteLeader) -> bool {
        matches!(self, Self::Remote(current) if current == leader)
    }
}

pub struct Leadership {
    route: watch::Sender<Route>,
    /// Whether the local leader admits no further clients. Changed only under the lock of `route`.
    is_draining: AtomicBool,
    observed: Mutex<ObservedLeader>,
}

/// The latest leader that Raft has reported, whether or not it is reachable.
struct ObservedLeader {
    id: Option<LeaderId>,
    since: Instant,
    change_count: u64,
}

impl Leadership {
    pub fn new() -> Self {
        let observed = ObservedLeader { id: None, since: Instant::now(), change_count: 0 };
        Self {
            route: watch::Sender::new(Route::NoLeader),
            is_draining: AtomicBool::new(false),
            observed: Mutex::new(observed),
        }
    }

    /// The borrow blocks transitions, so it must be short.
    pub fn route(&self) -> watch::Ref<'_, Route> {
        self.route.borrow()
    }

    pub fn watch_route(&self) -> watch::Receiver<Route> {
        self.route.subscribe()
    }

    pub fn leader_change_count(&self) -> u64 {
        lock(&self.observed).change_count
    }

    pub fn time_since_leader_change(&self) -> Duration {
        lock(&self.observed).since.elapsed()
    }

    pub fn observe_leader(&self, leader_id: LeaderId) {
        let mut observed = lock(&self.observed);
        if observed.id.replace(leader_id) != Some(leader_id) {
            observed.since = Instant::now();
            observed.change_count += 1;
        }
    }

    /// Routes clients to `leader`, or nowhere. Returns whether the route changed.
    pub fn become_follower(&self, leader: Option<&RemoteLeader>) -> bool {
        self.route.send_if_modified(|route| {
            let is_unchanged = match leader {
                Some(leader) => route.is_remote(leader),
                None => matches!(route, Route::NoLeader),
            };
            if !is_unchanged {
                *route = leader.cloned().map_or(Route::NoLeader, Route::Remote);
            }
            !is_unchanged
        })
    }

    pub fn become_leader(&self, state: Arc<LeaderState>) {
        self.route.send_modify(|route| {
            *route = Route::Local(state);
            self.is_draining.store(false, SeqCst);
        });
    }

    /// Admits no further clients in the period of leadership `state`, unless that has ended.
    pub fn start_draining(&self, state: &Arc<LeaderState>) {
        if let Route::Local(current) = &*self.route()
            && Arc::ptr_eq(current, state)
        {
            self.is_draining.store(true, SeqCst);
        }
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(SeqCst)
    }

    /// Returns whether this node was serving as the leader. A watcher that sees the new route also
    /// sees [`LeaderState::has_stepped_down`].
    pub fn step_down(&self) -> bool {
        let mut was_leader = false;
        self.route.send_modify(|route| {
            if let Route::Local(state) = std::mem::replace(route, Route::NoLeader) {
                state.mark_stepped_down();
                was_leader = true;
            }
        });
        was_leader
    }
}
