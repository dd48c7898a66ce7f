//! The state that all clients share, other than the store.

use std::collections::BTreeSet;

use crate::acl::AclLog;
use crate::client::{BlockedClients, ClientPause, ClientRegistry, Monitors, Trackers};
use crate::client_id::ClientId;
use crate::command::all_commands;
use crate::lock::{CappedKeys, DeadlockDetector, LockWaiters, LockWatchers};
use crate::memory::MemoryState;
use crate::pubsub::Subscribers;
use crate::scripting::Scripting;
use crate::stats::{CommandClock, SlowLog, Stats};

pub struct ServerState {
    pub clients: ClientRegistry,
    pub blocked: BlockedClients,
    pub lock_waiters: LockWaiters,
    pub lock_watchers: LockWatchers,
    pub deadlock_detector: DeadlockDetector,
    pub capped_keys: CappedKeys,
    pub subscribers: Subscribers,
    pub trackers: Trackers,
    pub monitors: Monitors,
    pub acl_log: AclLog,
    pub stats: Stats,
    pub command_clock: CommandClock,
    pub slow_log: SlowLog,
    pub memory: MemoryState,
    pub scripting: Scripting,
    pub pause: Option<ClientPause>,
    /// The clients whose next request is waiting for `pause` to end.
    pub paused_clients: BTreeSet<ClientId>,
    /// `Some` while other clients are being served in the middle of a script.
    pub busy: Option<BusyScript>,
}

#[derive(Default)]
pub struct BusyScript {
    pub is_killed: bool,
}

impl ServerState {
    pub fn new() -> Self {
        Self {
            clients: ClientRegistry::default(),
            blocked: BlockedClients::default(),
            lock_waiters: LockWaiters::default(),
            lock_watchers: LockWatchers::default(),
            deadlock_detector: DeadlockDetector::default(),
            capped_keys: CappedKeys::default(),
            subscribers: Subscribers::default(),
            trackers: Trackers::default(),
            monitors: Monitors::default(),
            acl_log: AclLog::default(),
            stats: Stats::new(all_commands().count()),
            command_clock: CommandClock::default(),
            slow_log: SlowLog::default(),
            memory: MemoryState::default(),
            scripting: Scripting::default(),
            pause: None,
            paused_clients: BTreeSet::new(),
            busy: None,
        }
    }

    pub fn end_pause(&mut self) {
        self.pause = None;
        for id in std::mem::take(&mut self.paused_clients) {
            if let Some(key) = self.clients.find_key(id) {
                self.clients.mark_ready(key);
            }
        }
    }
}
