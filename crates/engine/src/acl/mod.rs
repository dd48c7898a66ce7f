//! Access control lists: users, their rules, and the identity of each connection.
//!
//! A [`User`] is immutable. A change replaces it in the store, after which every
//! connection's [`Identity`] is refreshed. The identity caches whether its user has all
//! permissions, so that such a connection skips every check.

mod command_rules;
mod denial;
mod file;
mod identity;
mod log;
mod selector;
mod unsupported;
mod user;

pub use denial::{CallContext, Denial, DenialReason};
pub use file::{UserConfigError, configure_users, load_initial_users, parse_acl_file};
pub use identity::{AuthState, Identity};
pub use latchdb_store::DEFAULT_USER;
pub use log::AclLog;
pub use selector::Selector;
pub use user::{InvalidRule, User, Users};

/// Why a rule was rejected. The messages are Redis's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownCommand,
    #[error("Allowing first-arg of a subcommand is not supported")]
    ArgumentOfSubcommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
         have any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    KeyAfterAll,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does \
         not have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    ChannelAfterAll,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    InvalidHash,
    #[error("Unmatched parenthesis in selector definition")]
    UnclosedSelector,
}

/// Whether `text` round-trips as a single token of an ACL file.
fn is_single_token(text: &[u8]) -> bool {
    !text.iter().any(|byte| matches!(byte, 0 | b'\t'..=b'\r' | b' '))
}

/// Splits a line of rules at whitespace. As in Redis, quotes have no special meaning.
fn split_tokens(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|token| !token.is_empty())
}
