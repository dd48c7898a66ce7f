//! Queueing and executing the commands of `MULTI` and `EXEC`.

use super::Context;
use super::atomic::call_all_atomically;
use super::authorization::authorize_queued;
use super::dispatch::{call_command, commit, finish_reply, run_and_reply};
use super::log_space::with_log_space;
use super::request::Request;
use crate::client::ReplyMode;
use crate::command::{
    ATOMIC, Call, EXECUTES_TRANSACTION, Flags, NO_MULTI, STARTS_TRANSACTION, UNQUEUED,
};
use crate::error::{Error, Result};
use crate::transaction::unwatch_all;

const QUEUED: &[u8] = b"+QUEUED\r\n";

/// Adds a command to the current client's open transaction.
pub fn queue_command(cx: &mut Context, call: Call, flags: Flags, request_bytes: usize) -> Result {
    if call.command.has_flag(NO_MULTI) {
        return Err(Error::new("ERR Command not allowed inside a transaction"));
    }
    let queue = cx.session.transaction.as_mut().expect("a transaction is open");
    queue.push(call, flags, request_bytes, cx.store.settings.client_query_buffer_limit)?;
    cx.reply.write_raw(QUEUED);
    Ok(())
}

/// Discards the open transaction because `EXEC` itself failed with `cause`. Returns `EXEC`'s error.
pub fn abort_transaction(cx: &mut Context, cause: &Error) -> Error {
    cx.session.transaction = None;
    unwatch_all(cx.store, &mut cx.session.watches);
    let cause = cause.text().strip_prefix("ERR ").unwrap_or(cause.text());
    format!("EXECABORT Transaction discarded because of: {cause}").into()
}

/// If `requests` starts with a complete and valid transaction, executes it directly from the input
/// buffer, without copying it to a queue. Returns the number of requests that it consumed.
#[inline]
pub fn try_execute_in_place(cx: &mut Context, requests: &[Request]) -> Option<usize> {
    let multi = requests[0].as_call().filter(|call| call.command.has_flag(STARTS_TRANSACTION))?;
    let identity = &cx.session.identity;
    let needs_slow_path = cx.is_observed() | cx.session.is_restricted();
    if needs_slow_path
        || !identity.permits_call(multi)
        || cx.session.transaction.is_some()
        || cx.session.reply_mode != ReplyMode::On
        || cx.is_out_of_memory()
    {
        return None;
    }
    let (mut call_count, mut flags, mut bytes) = (0, Flags::empty(), 0);
    let exec = loop {
        let request = requests.get(1 + call_count)?;
        request.as_call().filter(|&call| identity.permits_call(call))?;
        let call = request.as_call()?;
        if call.command.has_flag(UNQUEUED | NO_MULTI) {
            break call;
        }
        (call_count, flags, bytes) =
            (call_count + 1, flags | request.flags?, bytes + request.bytes);
    };
    if !exec.command.has_flag(EXECUTES_TRANSACTION)
        || bytes > cx.store.settings.client_query_buffer_limit
    {
        return None;
    }
    cx.state.stats.commands[multi.command.id].calls += 1;
    cx.session.last_command = Some(exec.command);
    cx.reply.ok();
    (0..call_count).for_each(|_| cx.reply.write_raw(QUEUED));
    let start = cx.reply.len();
    let calls = (requests[1..=call_count].iter())
        .map(|request| request.as_call().expect("the request was validated above"));
    run_and_reply(cx, exec, |cx| execute_transaction(cx, calls, flags, bytes));
    finish_reply(cx, start);
    commit(cx);
    Some(call_count + 2)
}

/// Implements `EXEC`. `flags` is the union of the calls' flags, and `bytes` their total size.
#[inline]
pub fn execute_transaction<'a>(
    cx: &mut Context,
    calls: impl ExactSizeIterator<Item = Call<'a>>,
    flags: Flags,
    bytes: usize,
) -> Result {
    if !cx.session.watches.iter().all(|watch| cx.store.is_watch_valid(watch)) {
        cx.state.stats.count_watch_conflict(cx.store, &cx.session.watches);
        unwatch_all(cx.store, &mut cx.session.watches);
        cx.reply.nil_array();
        return Ok(());
    }
    unwatch_all(cx.store, &mut cx.session.watches);
    cx.is_nested = true;
    let result = with_log_space(cx, flags, bytes, |cx| {
        if flags.contains(ATOMIC) || cx.store.settings.multi_atomic {
            return call_all_atomically(cx, calls, flags, |_, _| Ok(()));
        }
        let (start, mut has_overflowed) = (cx.reply.len(), false);
        cx.reply.array(calls.len());
        for call in calls {
            run_and_reply(cx, call, |cx| {
                authorize_queued(cx, call).and_then(|()| call_command(cx, call))
            });
            // The reply is lost, but a later script needs buffer space for its commands' replies.
            if cx.reply.has_overflowed() {
                has_overflowed = true;
                cx.reply.truncate(start);
            }
        }
        if has_overflowed {
            cx.reply.mark_overflow();
        }
        Ok(())
    });
    cx.is_nested = false;
    cx.state.stats.commits += u64::from(result.is_ok());
    result.map_err(
        |error| {
            if error.code() == "EXECABORT" { error } else { abort_transaction(cx, &error) }
        },
    )
}
