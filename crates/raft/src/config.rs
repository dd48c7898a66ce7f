//! A node's validated settings, and the timeouts derived from them.

use std::time::Duration;

use latchdb_settings::{AppendFsync, Settings};
use openraft::SnapshotPolicy;

use crate::peers::PROBE_TIMEOUT;
use crate::types::Addresses;

pub const MAX_NODES: usize = 9;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("node-id and sentinel-port need group to be set")]
    MissingGroup,
    #[error("node-id must be one of the ids in group, but is {0}")]
    UnknownNodeId(u64),
    #[error("a group has {MAX_NODES} nodes at most, but the group setting lists {0}")]
    TooManyNodes(usize),
    #[error("a node of a group syncs every write: set appendonly yes and appendfsync always")]
    NotDurable,
    #[error("a node that listens beyond loopback needs group-secret, with one value on all nodes")]
    MissingSecret,
}

pub struct Config {
    pub node_id: u64,
    pub sentinel_port: u16,
    /// The `group` setting. It applies only until the node has joined and knows the membership.
    pub(crate) initial_addresses: Addresses,
    pub(crate) secret: String,
    /// Without `secret`, a node must know one of these to join.
    pub(crate) password_hashes: Vec<String>,
    pub(crate) allow_torn_tail: bool,
    election_timeout_ms: u64,
}

impl Config {
    /// Validates the group settings. Returns `None` for a standalone server.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, ConfigError> {
        let is_durable = settings.appendonly && settings.appendfsync == AppendFsync::Always;
        let is_exposed = !settings.bind.iter().all(|address| address.ip.is_loopback());
        if settings.group.is_empty() {
            let has_node_settings = settings.node_id > 0 || settings.sentinel_port > 0;
            if has_node_settings { Err(ConfigError::MissingGroup) } else { Ok(None) }
        } else if !settings.group.contains_key(&settings.node_id) {
            Err(ConfigError::UnknownNodeId(settings.node_id))
        } else if settings.group.len() > MAX_NODES {
            Err(ConfigError::TooManyNodes(settings.group.len()))
        } else if !is_durable {
            Err(ConfigError::NotDurable)
        } else if is_exposed && settings.group_secret.is_empty() {
            Err(ConfigError::MissingSecret)
        } else {
            Ok(Some(Self {
                node_id: settings.node_id,
                sentinel_port: settings.sentinel_port,
                initial_addresses: settings.group.clone(),
                secret: settings.group_secret.clone(),
                password_hashes: Vec::new(),
                allow_torn_tail: settings.aof_load_truncated,
                election_timeout_ms: settings.group_election_timeout,
            }))
        }
    }

    /// Sets the configured passwords that stand in for a missing `group-secret`.
    pub fn with_password_hashes(self, password_hashes: Vec<String>) -> Self {
        Self { password_hashes, ..self }
    }

    /// The longest time without a heartbeat before an election. The shortest is 3/4 of it.
    pub fn election_timeout(&self) -> Duration {
        Duration::from_millis(self.election_timeout_ms)
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.election_timeout() / 12
    }

    /// After this long without contact with the leader, or on a leader with a quorum, the node
    /// reports that there is no leader. It is long enough for an election to complete.
    pub fn contact_timeout(&self) -> Duration {
        self.election_timeout() * 2
    }

    /// After a follower has answered no probe for this long, the leader closes its proxied
    /// connections.
    pub fn down_timeout(&self) -> Duration {
        self.election_timeout().max(PROBE_TIMEOUT)
    }

    pub(crate) fn to_openraft(&self) -> openraft::Config {
        let heartbeat_ms = self.heartbeat_interval().as_millis() as u64;
        openraft::Config {
            // A follower waits for the leader lease, which equals the maximum, plus one timeout.
            election_timeout_min: self.election_timeout_ms / 4,
            election_timeout_max: self.election_timeout_ms / 2,
            heartbeat_interval: heartbeat_ms,
            backoff: Some(format!("{heartbeat_ms}ms ..{heartbeat_ms}ms")),
            // The log store limits each read in bytes.
            max_payload_entries: 1 << 16,
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: 0,
            broadcast_submitted_on_append: Some(true),
            enable_pre_vote: Some(true),
            // A restarted leader must win an election again, so that it cannot disrupt a new
            // leader.
            enable_leader_restore: Some(false),
            ..openraft::Config::default()
        }
    }
}
