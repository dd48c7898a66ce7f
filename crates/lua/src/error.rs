//! Error types.

pub type Result<T = (), E = LuaError> = std::result::Result<T, E>;

/// The error of a public operation. It displays as the text of an error reply, code included.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ScriptError {
    /// The `#!` line is missing or invalid.
    #[error("ERR {0}")]
    Header(String),
    #[error(
        "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long"
    )]
    InvalidName,
    #[error("ERR Error compiling {kind}: {message}")]
    Compile { kind: &'static str, message: String },
    #[error("ERR No functions registered")]
    NoFunctions,
    /// A library's code failed while it was loading.
    #[error("ERR Error registering functions: {0}")]
    Registration(String),
    /// A script or function raised or returned an error, or was stopped. The text has its own code.
    #[error("{0}")]
    Runtime(String),
}

/// An error that Rust code raises in Lua.
#[derive(Debug)]
pub enum LuaError {
    /// Raised as a string, prefixed with the source location of the call.
    Message(String),
    /// Raised as Lua's `bad argument #1 to 'name' (reason)`.
    Argument(usize, String),
    /// Raised as the table `{err = text}`. The text starts with its code.
    Reply(String),
    /// The value on top of the stack is raised.
    Raised,
    /// Raised as Lua's memory error, for which no `xpcall` handler runs.
    OutOfMemory,
}

impl LuaError {
    #[cold]
    pub fn message(text: impl Into<String>) -> Self {
        Self::Message(text.into())
    }

    #[cold]
    pub fn argument(position: usize, reason: impl Into<String>) -> Self {
        Self::Argument(position, reason.into())
    }

    #[cold]
    pub fn reply(text: impl Into<String>) -> Self {
        Self::Reply(text.into())
    }
}
