//! The clients that have run `MONITOR`, and the lines that they receive.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::Session;
use crate::client_id::ClientKey;
use crate::command::{Call, redact_secrets};

#[derive(Default)]
pub struct Monitors {
    pub clients: BTreeSet<ClientKey>,
    /// Whether the running commands are called by a script.
    pub is_in_script: bool,
}

impl Monitors {
    pub fn set_enabled(&mut self, session: &mut Session, is_enabled: bool) {
        session.is_monitor = is_enabled;
        if is_enabled {
            self.clients.insert(session.key);
        } else {
            self.clients.remove(&session.key);
        }
    }

    /// The line that reports `call`, which `session` ran at `unix_us`.
    pub fn format_line(&self, session: &Session, call: Call, unix_us: i64) -> String {
        let source = if self.is_in_script { "lua" } else { &session.endpoints.peer };
        let (seconds, microseconds) = (unix_us / 1_000_000, unix_us % 1_000_000);
        let mut line = format!("{seconds}.{microseconds:06} [{} {source}]", session.db);
        redact_secrets(call).for_each(|argument| write_quoted(&mut line, argument));
        line
    }
}

/// Appends a space and `argument`, quoted and escaped in the syntax of `redis-cli`.
fn write_quoted(line: &mut String, argument: &[u8]) {
    line.push_str(" \"");
    for &byte in argument {
        match byte {
            0x07 => line.push_str("\\a"),
            0x08 => line.push_str("\\b"),
            b'\'' => line.push('\''),
            _ => write!(line, "{}", byte.escape_ascii()).expect("writing to a String cannot fail"),
        }
    }
    line.push('"');
}
