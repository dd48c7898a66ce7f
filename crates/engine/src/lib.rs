//! Command execution: transactions, locks, scripts, pub/sub and access control over a
//! [`latchdb_store::Store`].
//!
//! The engine uses no socket, file, thread or real clock. Its [`Host`] supplies requests and time,
//! and collects replies and log batches, so a test can drive it deterministically from a seed.
//!
//! # Layers
//!
//! A module depends only on modules in the rows below its own.
//!
//! | Modules | Responsibility |
//! |---|---|
//! | `engine`, `offline`, `startup_history` | The public entry points |
//! | `handlers` | The specification and handler of every command |
//! | `execution` | The `Context` of a request, and the functions that coordinate the subsystems |
//! | `client` | Sessions, blocked clients, tracking and monitors |
//! | `lock`, `memory` | Lock queues and deadlock detection; eviction and defragmentation |
//! | `acl`, `transaction`, `pubsub`, `scripting`, `host` | Subsystem state, and the host's traits |
//! | [`command`], [`stats`] | The command table and argument parsing; counters |
//! | `error`, `client_id`, [`protocol`] | Types that all layers share |
//!
//! There are two exceptions:
//!
//! - The command table is a static that holds function pointers, so that dispatch is one lookup
//!   and one call. `command` therefore names `execution::Context` in the handler type, and is
//!   initialized from `handlers::all_commands`.
//! - While a script is busy, the host re-enters the engine to serve other clients.
//!   [`Host::serve_other_clients`] and `execution::busy` therefore name [`Engine`].

mod acl;
mod client;
mod client_id;
pub mod command;
mod engine;
mod error;
mod execution;
mod handlers;
mod host;
mod lock;
mod memory;
mod offline;
pub mod protocol;
mod pubsub;
mod scripting;
mod startup_history;
pub mod stats;
mod transaction;

pub use acl::{UserConfigError, configure_users};
pub use client::Endpoints;
pub use client_id::ClientKey;
pub use engine::Engine;
pub use error::Error as ReplyError;
pub use execution::Progress;
pub use host::{
    ClockHost, FileHost, GroupChange, GroupChangeResult, GroupView, Host, HostError, MemoryHost,
    Peer, PersistenceHost, ReplicationHost, ReplicationRole,
};
pub use memory::BufferSize;
pub use offline::OfflineEngine;
pub use protocol::REDIS_VERSION;
pub use startup_history::StartupHistory;
pub use stats::SlowCommandTimer;
