//! The [`Store`], and the handles through which its keys change.
//!
//! This layer coordinates the journal, the snapshot and the databases. Rollback and replay belong
//! here because they apply records through the same primitives as commands.

mod editor;
mod key;
mod leases;
mod lock_keys;
mod lock_libraries;
mod primitives;
mod replay;
mod reservations;
mod reserved_keys;
mod store;
mod transaction;

pub use editor::Editor;
pub use key::Key;
pub use lock_libraries::{count_key_owners, iter_key_owners};
pub use primitives::StreamMetadataEditor;
pub use reservations::TransactionEditor;
pub use reserved_keys::ReservedKeyGuard;
pub use store::{KeyspaceStats, Store};
