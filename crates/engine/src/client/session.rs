//! The engine's state for one connection.

use latchdb_store::{Timestamp, Watch};

use super::{Backup, BlockedCall, Tracking};
use crate::acl::Identity;
use crate::client_id::{ClientId, ClientKey};
use crate::command::CommandSpec;
use crate::pubsub::{Subscriptions, Topic};
use crate::transaction::TransactionQueue;

/// The addresses and transport of a connection, for `CLIENT LIST`.
#[derive(Debug, Clone, Default)]
pub struct Endpoints {
    pub peer: String,
    pub local: String,
    pub descriptor: i32,
    pub is_unix: bool,
    /// In a group, the follower that proxies this connection.
    pub proxy_node_id: Option<u64>,
    /// In a group, whether `GROUP DIRECT` has pinned the connection to this node, which may be a
    /// follower.
    pub is_direct: bool,
}

/// Set by `CLIENT REPLY`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// Off for this many more requests.
    Skip(u8),
}

pub struct Session {
    pub key: ClientKey,
    pub id: ClientId,
    pub endpoints: Endpoints,
    pub identity: Identity,
    /// Set on a direct connection while its node cannot confirm that its users are current.
    pub has_stale_users: bool,
    pub connected_at: Timestamp,
    pub active_at: Timestamp,
    pub last_command: Option<&'static CommandSpec>,
    pub name: String,
    pub library_name: String,
    pub library_version: String,
    pub db: usize,
    pub reply_mode: ReplyMode,
    pub no_touch: bool,
    /// Whether `TX.EXEC` is running its commands.
    pub is_in_tx_exec: bool,
    pub no_evict: bool,
    /// The bytes that the client has allocated beyond `maxmemory` while eviction had a backlog.
    pub memory_debt_bytes: usize,
    /// `Some` between `MULTI` and `EXEC` or `DISCARD`.
    pub transaction: Option<TransactionQueue>,
    pub watches: Vec<Watch>,
    /// `Some` while the client is blocked in a command.
    pub blocked: Option<Box<BlockedCall>>,
    /// `Some` while the client has at least one subscription.
    pub subscriptions: Option<Box<Subscriptions>>,
    pub is_monitor: bool,
    pub tracking: Option<Box<Tracking>>,
    pub backup: Option<Box<Backup>>,
    /// No further requests run. The connection closes once its replies have been sent.
    pub is_closing: bool,
}

impl Session {
    pub fn new(
        key: ClientKey,
        id: ClientId,
        endpoints: Endpoints,
        identity: Identity,
        now: Timestamp,
    ) -> Self {
        Self {
            key,
            id,
            endpoints,
            identity,
            has_stale_users: false,
            connected_at: now,
            active_at: now,
            last_command: None,
            name: String::new(),
            library_name: String::new(),
            library_version: String::new(),
            db: 0,
            reply_mode: ReplyMode::On,
            no_touch: false,
            is_in_tx_exec: false,
            no_evict: false,
            memory_debt_bytes: 0,
            transaction: None,
            watches: Vec::new(),
            blocked: None,
            subscriptions: None,
            is_monitor: false,
            tracking: None,
            backup: None,
            is_closing: false,
        }
    }

    /// Whether the client is a subscriber or a monitor.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.subscriptions.is_some() | self.is_monitor
    }

    /// Whether the connection's mode excludes some commands.
    #[inline]
    pub fn is_restricted(&self) -> bool {
        self.is_listening() | self.endpoints.is_direct
    }

    pub fn subscription_count(&self, topic: Topic) -> usize {
        self.subscriptions.as_ref().map_or(0, |subscriptions| subscriptions.names(topic).len())
    }

    /// Whether the client is blocked or closing, so that its next request cannot run.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.is_closing || self.blocked.is_some()
    }
}
