//! A transaction as one `TX.EXEC`, whose id resolves a lost reply.

use std::time::Duration;

use redis::{Cmd, Pipeline, Value};

use super::id::generate_id;
use super::iter_arguments;
use crate::boot_time::BootTime;
use crate::pool::ConnectionPool;
use crate::request::to_millis;
use crate::resend::{Delivery, send_until_answered};
use crate::{Error, Result};

/// The `KEEP` of a first copy. It is short because every transaction uses memory for this long.
const FIRST_KEEP: Duration = Duration::from_secs(30);
/// The `KEEP` of a resent copy or a cancellation. It must outlast the unanswered copy, which a hung
/// node may deliver much later.
const RESENT_KEEP: Duration = Duration::from_hours(1);
/// How long after its creation the server is certain to remember an id that has committed. The
/// margin to [`FIRST_KEEP`] covers the transit time of a request.
const RESEND_WINDOW: Duration = Duration::from_secs(20);

/// Builds `TX.EXEC`, with the id and its `KEEP` if given.
pub fn build_exec_command(commands: &Pipeline, id: Option<(&[u8], Duration)>) -> Cmd {
    let mut request = redis::cmd("TX.EXEC");
    if let Some((id, keep)) = id {
        request.arg("ID").arg(id).arg("KEEP").arg(to_millis(keep));
    }
    for command in commands.cmd_iter() {
        request.arg(command.args_iter().len());
        iter_arguments(command).for_each(|argument| _ = request.arg(argument));
    }
    request
}

/// Whether `error` rejects the form of a `TX.EXEC`, so that a simpler form may succeed. The causes
/// are a rolling upgrade, ACL rules, and no memory or disk space for the id or its reply.
pub fn is_rejection(error: &Error) -> bool {
    let Error::Redis(cause) = error else { return false };
    match cause.code() {
        Some("EXECABORT") => {
            !cause.detail().is_some_and(|text| text.starts_with("Transaction rolled back: command"))
        }
        code => matches!(code, Some("ERR" | "NOPERM" | "OOM" | "MISCONF")),
    }
}

/// A transaction with an id. It commits at most once, however many copies are sent.
pub struct IdempotentTransaction<'a> {
    pool: &'a ConnectionPool,
    commands: &'a Pipeline,
    id: Vec<u8>,
    created_at: BootTime,
}

impl<'a> IdempotentTransaction<'a> {
    pub fn new(pool: &'a ConnectionPool, commands: &'a Pipeline) -> Self {
        Self { pool, commands, id: generate_id(commands), created_at: BootTime::now() }
    }

    /// Returns the array of replies. After an error, other than an unknown outcome, no copy has
    /// committed or will commit.
    pub async fn commit(&self) -> Result<Value> {
        let build_copy = |is_resent| match is_resent {
            false => Some(self.build_first_copy()),
            true => self.build_resent_copy(),
        };
        match send_until_answered(self.pool, build_copy).await {
            // A rollback leaves no record, so the unanswered copy could still commit.
            Delivery { result: Err(error), has_unanswered_copy: true } => {
                Box::pin(self.resolve_outcome()).await?.ok_or(error)
            }
            Delivery { result, .. } => result,
        }
    }

    pub fn build_first_copy(&self) -> Cmd {
        build_exec_command(self.commands, Some((&self.id, FIRST_KEEP)))
    }

    /// Cancels the id after a lost reply. Returns the array of replies if it has committed, and
    /// `None` if it never will. Every error is an unknown outcome.
    pub async fn resolve_outcome(&self) -> Result<Option<Value>> {
        let mut cancel = redis::cmd("TX.CANCEL");
        cancel.arg(self.id.as_slice()).arg("KEEP").arg(to_millis(RESENT_KEEP));
        let result = match self.pool.send_with_retry::<()>(&cancel).await {
            Ok(()) if self.is_within_resend_window() => Ok(None),
            // The server may have forgotten that the id committed.
            Ok(()) => Err(Error::timed_out()),
            Err(error) if error.code() == Some("TXCOMMITTED") => {
                send_until_answered(self.pool, |_| self.build_resent_copy()).await.result.map(Some)
            }
            Err(error) => Err(error),
        };
        result.map_err(|cause| Error::outcome_unknown(&cause))
    }

    /// Returns `None` once a copy could commit a second time, as after this process was suspended.
    fn build_resent_copy(&self) -> Option<Cmd> {
        let build_copy = || build_exec_command(self.commands, Some((&self.id, RESENT_KEEP)));
        self.is_within_resend_window().then(build_copy)
    }

    fn is_within_resend_window(&self) -> bool {
        self.created_at.elapsed() < RESEND_WINDOW
    }
}
