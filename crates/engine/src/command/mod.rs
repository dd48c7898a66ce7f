//! The command table and argument parsing.
//!
//! Dispatch, `MULTI`'s validation, ACL checks, `COMMAND` and the docs all derive from the table.

mod args;
mod call;
mod categories;
mod flags;
mod keys;
mod redact;
mod resources;
mod spec;
mod table;
pub mod usage;
mod wrapper;

pub(crate) use args::{
    Args, Keyword, parse_float, parse_integer_argument, resolve_index_range, timeout_to_deadline,
};
pub use call::Call;
pub use categories::CATEGORIES;
pub use flags::*;
pub use keys::{KeyAccess, KeySpec};
pub use redact::SecretSpec;
pub(crate) use redact::redact_secrets;
pub use resources::ResourceSpec;
pub(crate) use spec::Handler;
pub use spec::{CommandGroup, CommandSpec};
pub use table::{
    all_commands, find_by_full_name, find_command, lookup_command, top_level_commands,
};
pub use wrapper::{InnerCommands, Wrapped};
