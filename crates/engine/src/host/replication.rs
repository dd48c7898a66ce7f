//! The state and membership of a replicated group.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use super::HostError;
use crate::client_id::ClientKey;
use crate::stats::GroupInfo;

/// The default methods are those of a standalone server.
pub trait ReplicationHost {
    /// The group as seen from the follower `proxy_node_id`, or from this node if that is `None`.
    fn get_group_view(&self, _proxy_node_id: Option<u64>) -> GroupView {
        GroupView::default()
    }

    /// The number of followers that must sync a write before it commits.
    fn majority_follower_count(&self) -> usize {
        0
    }

    /// While the engine holds a reference to `count`, keeps it at the number of followers that have
    /// synced every write made before this call. When it reaches `required`, calls
    /// [`Engine::time_out_client`](crate::Engine::time_out_client).
    fn watch_followers(&mut self, _client: ClientKey, _required: usize, _count: Arc<AtomicUsize>) {}

    /// Starts `change` in the background. When it ends, if the engine still holds `result`, sets that
    /// and calls [`Engine::time_out_client`](crate::Engine::time_out_client).
    fn start_group_change(
        &mut self,
        _client: ClientKey,
        _change: GroupChange,
        _result: &Arc<OnceLock<GroupChangeResult>>,
    ) -> Result<(), HostError> {
        Err(HostError::NotInGroup)
    }

    /// Transfers leadership to `transferee`, or else to the most up-to-date follower.
    fn transfer_leadership(&mut self, _transferee: Option<u64>) -> Result<(), HostError> {
        Err(HostError::NotInGroup)
    }
}

/// One node's view of its group. The default describes a standalone server.
#[derive(Default)]
pub struct GroupView {
    pub role: ReplicationRole,
    /// The index of the last entry in the group's log.
    pub last_index: u64,
    /// The `group` section of `INFO`.
    pub info: Option<GroupInfo>,
}

pub enum ReplicationRole {
    Leader { followers: Vec<Peer> },
    Follower { leader: Option<Peer> },
}

impl Default for ReplicationRole {
    fn default() -> Self {
        Self::Leader { followers: Vec::new() }
    }
}

/// Another node that is reachable.
#[derive(Default)]
pub struct Peer {
    pub host: String,
    pub port: u16,
    pub last_index: u64,
}

pub enum GroupChange {
    Bootstrap,
    Add { id: u64, address: String },
    Remove { id: u64 },
}

/// `Ok(false)` if there was nothing to bootstrap, because the group exists.
pub type GroupChangeResult = Result<bool, HostError>;
