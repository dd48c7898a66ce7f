//! All-or-nothing execution: the first error rolls back the whole transaction.

use super::Context;
use super::authorization::authorize_queued;
use super::dispatch::{call_command, with_call_stats};
use crate::command::{ATOMIC, Call, Flags, NO_UNDO};
use crate::error::{Error, Result};

pub const UNDO_TOO_LARGE: &str = "ERR the transaction's undo is larger than tx-undo-limit";
const CANNOT_ROLL_BACK: Error = Error::new("ERR the command cannot be rolled back");

/// Runs the calls of an `EXEC` or `TX.EXEC` atomically. `flags` is the union of their flags. `before_commit`
/// receives the offset of the first call's reply, and rolls the transaction back if it fails.
pub fn call_all_atomically<'a>(
    cx: &mut Context,
    calls: impl ExactSizeIterator<Item = Call<'a>>,
    flags: Flags,
    before_commit: impl FnOnce(&mut Context, usize) -> Result,
) -> Result {
    let to_abort_error = |number: usize, call: Call, cause: &Error| {
        let name = &call.command.name;
        format!("EXECABORT Transaction rolled back: command {number} ({name}) failed: {cause}")
            .into()
    };
    cx.reply.array(calls.len());
    let reply_start = cx.reply.len();
    with_rollback(cx, |cx| {
        let mut calls = calls.zip(1..);
        if flags.contains(NO_UNDO) {
            let (call, number) = calls
                .find(|(call, _)| call.collect_flags().is_ok_and(|flags| flags.contains(NO_UNDO)))
                .expect("one of the calls has NO_UNDO");
            return Err(to_abort_error(number, call, &CANNOT_ROLL_BACK));
        }
        calls.try_for_each(|(call, number)| {
            let result = with_call_stats(cx, call, |cx| {
                authorize_queued(cx, call).and_then(|()| call_atomic_step(cx, call))
            });
            result.map_err(|cause| to_abort_error(number, call, &cause))
        })?;
        before_commit(cx, reply_start)
    })
}

/// Runs a single command, such as a script, as an atomic transaction.
#[inline(never)]
pub fn call_atomically(cx: &mut Context, call: Call, flags: Flags) -> Result {
    if flags.contains(ATOMIC | NO_UNDO) {
        return Err(CANNOT_ROLL_BACK);
    }
    with_rollback(cx, |cx| call_atomic_step(cx, call))
}

/// Runs `body` under a savepoint, and rolls it back if it fails.
#[inline]
fn with_rollback(cx: &mut Context, body: impl FnOnce(&mut Context) -> Result) -> Result {
    let (savepoint, db) = (cx.store.open_savepoint(), cx.session.db);
    let result = body(cx);
    if result.is_ok() {
        cx.store.release_savepoint(savepoint);
    } else {
        cx.store.roll_back(savepoint);
        cx.select_db(db);
        cx.state.stats.rollbacks += 1;
    }
    result
}

/// Runs one command of an atomic transaction. Also fails if its reply is an error or overflows the
/// output buffer, or if the undo log exceeds `tx-undo-limit`.
#[inline(always)]
pub fn call_atomic_step(cx: &mut Context, call: Call) -> Result {
    let start = cx.reply.len();
    call_command(cx, call)?;
    if cx.reply.has_overflowed() {
        return Err(Error::new("ERR unread replies would exceed client-reply-buffer-limit"));
    }
    // A script can return an error reply without failing.
    if let [b'-', line @ ..] = &cx.reply.as_bytes()[start..] {
        return Err(String::from_utf8_lossy(line.trim_ascii_end()).into_owned().into());
    }
    if cx.store.is_undo_too_large() { Err(Error::new(UNDO_TOO_LARGE)) } else { Ok(()) }
}
