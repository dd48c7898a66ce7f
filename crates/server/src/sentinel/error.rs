//! The error replies of the Sentinel port.

use latchdb_engine::protocol::{AUTH_REQUIRED_ERROR, WRONG_PASSWORD_ERROR};

/// Displays as the text of the reply. An argument of the request is truncated to 128 characters.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("{AUTH_REQUIRED_ERROR}")]
    AuthRequired,
    #[error("{WRONG_PASSWORD_ERROR}")]
    WrongPassword,
    #[error(
        "ERR AUTH <password> called without any password configured for the default user. \
         The Sentinel port has its own, sentinel-password."
    )]
    NoPasswordConfigured,
    #[error("NOAUTH HELLO must come after AUTH, or have its AUTH option")]
    UnauthenticatedHello,
    #[error("NOPROTO unsupported protocol version")]
    UnsupportedProtocol,
    #[error("ERR Syntax error in HELLO option '{0:.128}'")]
    InvalidHelloOption(String),
    #[error("ERR Unrecognized option '{0:.128}'")]
    UnrecognizedOption(String),
    #[error("ERR wrong number of arguments for '{0}' command")]
    WrongArity(String),
    #[error("ERR unknown command '{0:.128}' on the Sentinel port")]
    UnknownCommand(String),
    #[error("ERR unknown subcommand '{0:.128}' on the Sentinel port")]
    UnknownClientSubcommand(String),
    #[error("ERR unknown subcommand '{0:.128}'. Try SENTINEL HELP.")]
    UnknownSentinelSubcommand(String),
    #[error(
        "ERR Can't execute '{0}': only (P)SUBSCRIBE / (P)UNSUBSCRIBE / PING / QUIT \
         are allowed in this context"
    )]
    NotAllowedWhileSubscribed(String),
    #[error("ERR a connection may have {max_count} subscriptions")]
    TooManySubscriptions { max_count: usize },
    #[error("ERR a name on the Sentinel port may have {max_bytes} bytes")]
    NameTooLong { max_bytes: usize },
    #[error("ERR No such master with that name")]
    UnknownMaster,
    #[error("TRYAGAIN This node has not heard of a leader yet.")]
    NoLeader,
    /// The connection is closed instead of receiving this text. Some clients fail on a nil or error
    /// reply, and try their next sentinel only if they cannot connect.
    #[error("no leader is reachable")]
    MasterUnavailable,
    #[error("NOQUORUM {usable_count} usable Sentinels. An election needs {quorum}")]
    NoQuorum { usable_count: usize, quorum: usize },
    #[error(
        "ERR The Sentinel port changes nothing. To move the leader, \
         send GROUP TRANSFER to a node's client port."
    )]
    FailoverUnsupported,
}

pub type CommandResult = Result<(), CommandError>;

/// Decodes an argument for an error message, or for comparison with a keyword.
pub fn decode_argument(argument: &[u8]) -> String {
    String::from_utf8_lossy(argument).into_owned()
}
