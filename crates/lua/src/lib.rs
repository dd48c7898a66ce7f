//! Sandboxed Lua 5.1 with Redis's API and type conversions, independent of command semantics.
//!
//! An [`Interpreter`] compiles scripts and function libraries, and runs them against a [`Host`].
//! A script can access only its host, cannot leave state for another script, is bound by the
//! memory limit, and can always be stopped by the host.

mod api;
mod arguments;
mod convert;
mod error;
mod fields;
mod header;
mod host;
mod interpreter;
mod libraries;
#[allow(unsafe_code)]
mod raw;
mod registration;
mod run_state;
mod sandbox;
mod value;

pub use api::sha1_hex;
pub use error::ScriptError;
pub use header::{Flags, LibrarySource, ScriptSource};
pub use host::{Host, LogLevel};
pub use interpreter::{Interpreter, Invocation};
pub use raw::Callable;
pub use registration::Function;
