//! The command handlers, one module per family. Each module starts with its command specs.

mod acl;
mod atomic;
mod backup;
mod bitmap;
mod client;
mod command;
mod config;
mod connection;
mod databases;
mod diagnostics;
mod dump;
mod expiry;
mod float;
mod group;
mod hash;
mod info;
mod keys;
mod list;
mod lock;
mod object;
mod pubsub;
mod scan;
mod scripting;
mod server;
mod set;
mod shared;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod transaction;
mod transaction_id;
mod wait;

use crate::command::{CommandGroup, CommandSpec};
pub use info::collect_snapshot;

/// The imports that every handler module needs.
pub mod prelude {
    pub use latchdb_settings::Events;
    pub use latchdb_store::{EntryExt, Timestamp};

    pub use crate::command::*;
    pub use crate::error::{Error, Result};
    pub(crate) use crate::execution::{self, Context};
}

pub fn all_commands() -> Vec<CommandSpec> {
    let families = [
        (CommandGroup::Connection, client::commands()),
        (CommandGroup::Connection, connection::commands()),
        (CommandGroup::Connection, wait::commands()),
        (CommandGroup::PubSub, pubsub::commands()),
        (CommandGroup::Server, acl::commands()),
        (CommandGroup::Server, backup::commands()),
        (CommandGroup::Server, command::commands()),
        (CommandGroup::Server, config::commands()),
        (CommandGroup::Server, group::commands()),
        (CommandGroup::Server, info::commands()),
        (CommandGroup::Server, server::commands()),
        (CommandGroup::Server, diagnostics::commands()),
        (CommandGroup::Connection, databases::connection_commands()),
        (CommandGroup::Generic, databases::commands()),
        (CommandGroup::Generic, dump::commands()),
        (CommandGroup::Generic, expiry::commands()),
        (CommandGroup::Generic, keys::commands()),
        (CommandGroup::Generic, object::commands()),
        (CommandGroup::Generic, scan::commands()),
        (CommandGroup::Generic, sort::commands()),
        (CommandGroup::Hash, hash::commands()),
        (CommandGroup::List, list::commands()),
        (CommandGroup::Set, set::commands()),
        (CommandGroup::SortedSet, sorted_set::commands()),
        (CommandGroup::Stream, stream::commands()),
        (CommandGroup::String, string::commands()),
        (CommandGroup::String, float::string_commands()),
        (CommandGroup::Hash, float::hash_commands()),
        (CommandGroup::Bitmap, bitmap::commands()),
        (CommandGroup::Scripting, scripting::commands()),
        (CommandGroup::Lock, lock::commands()),
        (CommandGroup::Transactions, atomic::commands()),
        (CommandGroup::Transactions, transaction::commands()),
        (CommandGroup::Transactions, transaction_id::commands()),
    ];
    families
        .into_iter()
        .flat_map(|(group, specs)| specs.into_iter().map(move |spec| spec.in_group(group)))
        .collect()
}
