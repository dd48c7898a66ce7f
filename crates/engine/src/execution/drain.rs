//! Ending a connection at a transaction boundary, before a leader transfer or a shutdown.
//!
//! A boundary is a point between requests with no open `MULTI` and no watched key. A client that
//! reconnects elsewhere may send the rest of its transaction without the part that protects it.

use latchdb_resp::{Parsed, RequestParser};

use super::Context;
use super::connection::close_client;
use crate::client::{BlockedCall, Session};
use crate::command::CommandGroup;
use crate::error::Error;

const WAIT_CANCELLED: Error = Error::new(
    "TRYAGAIN The server is stopping or transferring leadership. The waiting request did not run.",
);

#[derive(Clone, Copy, PartialEq, Eq)]
enum TransactionState {
    Boundary,
    Watching,
    Queueing,
}

impl TransactionState {
    fn from_session(session: &Session) -> Self {
        match session.transaction {
            Some(_) => Self::Queueing,
            None if session.watches.is_empty() => Self::Boundary,
            None => Self::Watching,
        }
    }

    /// The state after `command`, assuming that the engine accepts it.
    fn predict_next(self, command: &[u8]) -> Self {
        let is = |name: &str| command.eq_ignore_ascii_case(name.as_bytes());
        match self {
            _ if is("MULTI") => Self::Queueing,
            _ if is("RESET") => Self::Boundary,
            Self::Queueing if is("EXEC") || is("DISCARD") => Self::Boundary,
            Self::Watching if is("UNWATCH") => Self::Boundary,
            Self::Boundary if is("WATCH") => Self::Watching,
            _ => self,
        }
    }
}

/// Returns the end offset of the last request in `input` that is expected to leave the current
/// client at a boundary.
pub fn find_last_boundary(cx: &Context, input: &[u8]) -> Option<usize> {
    let mut state = TransactionState::from_session(cx.session);
    let (mut parser, mut argv) = (RequestParser::default(), Vec::new());
    let (mut offset, mut boundary) = (0, None);
    loop {
        argv.clear();
        let parsed =
            parser.parse(&input[offset..], cx.store.settings.proto_max_bulk_len, &mut argv);
        let (len, command) = match &parsed {
            Ok(Parsed::Request { len }) => (len, argv.first().copied()),
            Ok(Parsed::Inline { len, argv }) => (len, argv.first().map(Vec::as_slice)),
            Ok(Parsed::Incomplete) | Err(_) => return boundary,
        };
        offset += len;
        state = state.predict_next(command.unwrap_or_default());
        if state == TransactionState::Boundary {
            boundary = Some(offset);
        }
    }
}

/// Closes the current client unless it has a transaction or, with `has_unfinished_request`, a
/// request to finish. A request that waits for other clients is answered with an error.
pub fn close_at_boundary(cx: &mut Context, has_unfinished_request: bool) {
    let state = TransactionState::from_session(cx.session);
    let is_paused = cx.state.paused_clients.contains(&cx.session.id);
    match &cx.session.blocked {
        _ if cx.session.is_closing => return,
        Some(blocked) if !is_cancellable(blocked) => return,
        Some(_) => cx.reply_error(&WAIT_CANCELLED),
        None if is_paused && state != TransactionState::Queueing => cx.reply_error(&WAIT_CANCELLED),
        None if has_unfinished_request || state != TransactionState::Boundary => return,
        None => {}
    }
    close_client(cx, cx.session.key);
}

/// Whether the call waits for a key or a lock, and so has had no effect. `WAIT` and the group
/// changes wait for the result of work that has begun.
fn is_cancellable(blocked: &BlockedCall) -> bool {
    !blocked.argv.is_empty() || blocked.command.group == CommandGroup::Lock
}
