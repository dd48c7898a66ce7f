//! The services that the engine needs from the process that runs it, one trait for each.

mod clock;
mod error;
mod files;
mod memory;
mod persistence;
mod replication;

use latchdb_store::Store;

pub use clock::ClockHost;
pub use error::HostError;
pub use files::FileHost;
pub use memory::MemoryHost;
pub use persistence::{PersistenceHost, reserve_log_space};
pub use replication::{
    GroupChange, GroupChangeResult, GroupView, Peer, ReplicationHost, ReplicationRole,
};

use crate::engine::Engine;
use crate::stats::StatsHost;

/// All of the services, and control of the host's event loop.
pub trait Host:
    ClockHost + MemoryHost + PersistenceHost + ReplicationHost + FileHost + StatsHost
{
    /// Runs one iteration for the other connections while a script is busy. Returns whether the
    /// script must stop because the host is shutting down.
    fn serve_other_clients(&mut self, engine: &mut Engine) -> bool;

    /// Applies the changed settings of `store`. After an error, `CONFIG SET` restores the previous
    /// settings. `appendonly` changes only between transactions.
    fn apply_settings(&mut self, store: &mut Store) -> Result<(), HostError>;

    /// Stops serving after this iteration. `save` selects whether to take a snapshot first; if it
    /// is `None`, the settings decide.
    fn shut_down(&mut self, store: &mut Store, save: Option<bool>) -> Result<(), HostError>;
}
