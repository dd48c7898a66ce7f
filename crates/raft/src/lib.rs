//! A log that is replicated with Raft. Batches and snapshot chunks are opaque bytes.
//!
//! In each iteration, the event loop must:
//! 1. Call [`RaftNode::check_health`].
//! 2. As a follower, call [`RaftNode::apply_committed`].
//! 3. Serve clients only while it has a [`RaftNode::leader_state`] with which the store
//!    [is caught up](LeaderState::is_caught_up), and which is not
//!    [backlogged](LeaderState::is_backlogged).
//! 4. After stepping down, close the client connections, and continue from
//!    [`LeaderState::create_apply_cursor`] or else from [`RaftNode::load_snapshot`].
//!
//! This crate opens no listener. The server accepts every connection, and passes those from other
//! nodes to [`NodeHandle::accept_peer`].
//!
//! Each module depends only on the rows below its own:
//!
//! | Modules | Responsibility |
//! |---|---|
//! | `raft_node`, `handle` | The interfaces to the event loop and to the accepting thread |
//! | `lifecycle` | Starting and restarting Raft |
//! | `supervisor`, `prober` | The tasks of the Raft thread |
//! | `bootstrap`, `membership` | Forming a group and changing its members |
//! | `transport`, `status`, `replication`, `progress` | Authentication and RPCs; status reports |
//! | `feature_version` | Raising the version that the group may use |
//! | `node` | The state that the threads share |
//! | `leader`, `peers` | Leadership and proposals; the peers' last reported status |
//! | `apply`, `reversion` | Passing committed batches to the store; detecting an outdated log |
//! | `log_store` | The persistent Raft state |

mod apply;
mod bootstrap;
mod config;
mod error;
mod feature_version;
mod handle;
mod leader;
mod lifecycle;
mod log_store;
mod membership;
mod node;
mod peers;
mod prober;
mod progress;
mod raft_node;
mod replication;
mod reversion;
mod runtime;
#[cfg(test)]
mod simulation;
mod status;
mod supervisor;
mod sync;
#[cfg(test)]
mod tests;
mod transport;
mod types;

pub use apply::{ApplyCursor, ApplyProgress, OfflineReader};
pub use bootstrap::BootstrapError;
pub use config::{Config, ConfigError};
pub use error::{Error, FormatError};
pub use handle::{FollowerRequest, NodeHandle, ProxiedConnection};
pub use leader::{LeaderState, RemoteLeader, Route};
pub use log_store::Checkpoint;
pub use log_store::format::{is_group_header, redact_group_key};
pub use membership::MembershipError;
pub use raft_node::{RaftNode, RecoveredNode};
pub use replication::FollowerWatch;
pub use runtime::RuntimeThread;
pub use status::{NodeStatus, Role, Status};
pub use transport::PEER_GREETING;
pub use types::ClockSample;
