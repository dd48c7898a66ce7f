//! The commands that take a transaction id: `TX.EXEC` and the reservations.

mod exec;
mod inspect;
mod reservation;

use latchdb_store::Version;
use latchdb_store::transactions::{IdState, TransactionResult};

use super::prelude::*;
use crate::error::format_argument;

pub fn commands() -> Vec<CommandSpec> {
    let specs = [exec::commands(), reservation::commands(), inspect::commands()];
    specs.into_iter().flatten().map(|spec| spec.since(Version::V2)).collect()
}

/// Prepares a command that may change `id`. Its reply may reveal the id's state, so it is synced.
fn open_id(cx: &mut Context, id: &[u8]) -> Result {
    cx.store.journal.require_version(Version::V2)?;
    cx.host.require_sync();
    execution::time_out_if_due(cx, id)
}

/// Classifies a request to begin the transaction `id`. Returns the state of the first attempt if the
/// request is a repeat, and `None` if the id is unknown.
fn find_first_attempt<'a>(
    id: &[u8],
    state: IdState<'a>,
    is_same_request: impl FnOnce(IdState) -> bool,
) -> Result<Option<IdState<'a>>> {
    match state {
        IdState::Unknown => Ok(None),
        _ if let Some(error) = to_aborted_error(id, state) => Err(error),
        _ if is_same_request(state) => Ok(Some(state)),
        _ => Err(id_error("TXMISMATCH", id, "was used for other commands or entries")),
    }
}

/// The error for an id that was cancelled or has timed out.
fn to_aborted_error(id: &[u8], state: IdState) -> Option<Error> {
    let IdState::Finished(finished) = state else { return None };
    match finished.result {
        TransactionResult::Cancelled => Some(id_error("TXCANCELLED", id, "was cancelled")),
        TransactionResult::Expired => {
            Some(id_error("TXEXPIRED", id, "was cancelled at its timeout"))
        }
        TransactionResult::Executed | TransactionResult::Confirmed => None,
    }
}

#[cold]
fn id_error(code: &str, id: &[u8], predicate: &str) -> Error {
    format!("{code} the transaction id '{}' {predicate}", format_argument(id)).into()
}
