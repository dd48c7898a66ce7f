//! The result of a failed permission check, and its error messages.

use crate::error::{Error, format_argument};

/// What was denied. The variants are in the order in which a request is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DenialReason {
    Auth,
    Command,
    Key,
    Channel,
}

impl DenialReason {
    /// The `reason` field of `ACL LOG`.
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel"][self as usize]
    }
}

/// Where a command is called from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallContext {
    TopLevel,
    Transaction,
    Script,
}

impl CallContext {
    /// The `context` field of `ACL LOG`.
    pub fn name(self) -> &'static str {
        ["toplevel", "multi", "lua"][self as usize]
    }
}

/// The part of a request that a selector does not permit.
#[derive(Clone, Copy)]
pub struct Denial<'a> {
    pub reason: DenialReason,
    /// The name of the command, key or channel.
    pub object: &'a [u8],
    /// The number of permitted keys or channels that precede it.
    pub position: usize,
}

impl Denial<'_> {
    /// The error reply. It omits the name of a key or channel, because clients often log errors.
    pub fn to_error(self, user_name: &[u8], context: CallContext) -> Error {
        let prefix =
            if context == CallContext::Script { "ERR ACL failure in script:" } else { "NOPERM" };
        match self.reason {
            DenialReason::Key | DenialReason::Channel => {
                format!("{prefix} No permissions to access a {}", self.reason.name()).into()
            }
            _ => format!("{prefix} {}", self.to_full_message(user_name)).into(),
        }
    }

    pub fn to_full_message(self, user_name: &[u8]) -> String {
        let verb = if self.reason == DenialReason::Command { "run" } else { "access" };
        let (user, object) = (format_argument(user_name), format_argument(self.object));
        format!("User {user} has no permissions to {verb} the '{object}' {}", self.reason.name())
    }
}
