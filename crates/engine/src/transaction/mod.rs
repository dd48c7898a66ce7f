//! The per-client state of a transaction, and the predicates that guard one.

mod assertion;
mod queue;
mod request;
mod watch;

pub use assertion::{Assertion, ReplyValue};
pub use queue::TransactionQueue;
pub use request::{
    ExecRequest, ReserveRequest, compute_digest, format_entry_kind, parse_duration_ms, validate_id,
};
pub use watch::{add_watch, unwatch_all};
