//! Execution of one request: validation, the command's handler, and the commit.

use super::Context;
use super::atomic::call_atomically;
use super::authentication::reject_stale_user;
use super::authorization::authorize_request;
use super::blocking::serve_blocked_clients;
use super::effects::deliver_effects;
use super::lock_keys::{call_with_masked_keys, with_lock_key_caps};
use super::locks::{serve_lock_waiters, serve_lock_watchers};
use super::log_space::with_log_space;
use super::memory::check_out_of_memory;
use super::observe::call_observed;
use super::request::Request;
use super::reservations::{may_change_reserved_key, with_reserved_key_guard};
use super::timing::{read_clock, record_call};
use super::transaction::{abort_transaction, queue_command};
use crate::client::ReplyMode;
use crate::command::{
    ALLOW_DIRECT, ALLOW_SUBSCRIBED, ATOMIC, Args, BULK_WRITE, Call, CommandGroup, CommandSpec,
    EXECUTES_TRANSACTION, Flags, NO_AUTH, PUBLISHES, READONLY, UNQUEUED, WRITE,
};
use crate::error::{Error, Result};

const REPLY_TOO_LARGE: Error = Error::new(
    "ERR the command ran, but unread replies would exceed client-reply-buffer-limit, so the connection is closed",
);

/// Rejects, queues or executes a request, and then commits.
#[inline]
pub fn dispatch_request(cx: &mut Context, request: Request) {
    let start = cx.reply.len();
    cx.session.last_command = request.command;
    let has_mode = cx.session.transaction.is_some() | cx.session.is_restricted();
    let flags = request.flags.unwrap_or_default();
    match request.as_call() {
        None => reject_malformed(cx, request),
        Some(call) if let Err(error) = authorize_request(cx, call) => {
            reject_request(cx, request.command, &error);
        }
        Some(call)
            if cx.is_out_of_memory()
                && let Err(error) = check_out_of_memory(cx, &request, call) =>
        {
            reject_request(cx, request.command, &error);
        }
        Some(call) if has_mode && let Err(error) = check_connection_mode(cx, call.command) => {
            reject_request(cx, request.command, &error);
        }
        Some(call)
            if has_mode && cx.session.transaction.is_some() && !call.command.has_flag(UNQUEUED) =>
        {
            if let Err(error) = queue_command(cx, call, flags, request.bytes) {
                reject_request(cx, request.command, &error);
            }
        }
        Some(call) => run_and_reply(cx, call, |cx| call_top_level(cx, call, flags, request.bytes)),
    }
    finish_reply(cx, start);
    commit(cx);
}

/// Fails if `command` is not allowed for a subscriber, a monitor or a `GROUP DIRECT` connection.
#[inline]
pub fn check_connection_mode(cx: &Context, command: &CommandSpec) -> Result {
    let name = &command.name;
    if !cx.session.is_listening() {
        if cx.session.endpoints.is_direct && !command.has_flag(ALLOW_DIRECT) {
            return Err(format!("ERR Can't execute '{name}' after GROUP DIRECT").into());
        }
        if !command.has_flag(NO_AUTH) {
            reject_stale_user(cx.session, &cx.session.identity.user.name)?;
        }
    } else if cx.is_in_subscribed_mode() && !command.has_flag(ALLOW_SUBSCRIBED) {
        let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed";
        return Err(format!("ERR Can't execute '{name}': {allowed} in this context").into());
    } else if cx.session.is_monitor && command.has_flag(READONLY | WRITE | BULK_WRITE | PUBLISHES) {
        return Err(Error::new("ERR Replica can't interact with the keyspace"));
    }
    Ok(())
}

#[cold]
fn reject_malformed(cx: &mut Context, request: Request) {
    // Cross-protocol scripting: a web page can make a browser send HTTP with commands in the body.
    if [&b"post"[..], b"host:"].iter().any(|token| request.argv[0].eq_ignore_ascii_case(token)) {
        cx.session.is_closing = true;
    } else if let Err(error) = Call::new(request.argv).and_then(Call::collect_flags) {
        reject_request(cx, request.command, &error);
    }
}

/// Replies with `error` without running the request, and aborts any open transaction.
#[cold]
pub fn reject_request(cx: &mut Context, command: Option<&CommandSpec>, error: &Error) {
    if let Some(command) = command {
        cx.state.stats.commands[command.id].rejected_calls += 1;
    }
    if command.is_some_and(|command| command.has_flag(EXECUTES_TRANSACTION)) {
        let error = abort_transaction(cx, error);
        return cx.reply_error(&error);
    }
    if let Some(queue) = &mut cx.session.transaction {
        queue.mark_aborted();
    }
    cx.reply_error(error);
}

/// Runs `body` as the execution of `call`. If it fails, the error replaces any partial reply.
#[inline]
pub fn run_and_reply(cx: &mut Context, call: Call, body: impl FnOnce(&mut Context) -> Result) {
    let start = cx.reply.len();
    if let Err(error) = with_call_stats(cx, call, body) {
        cx.reply.truncate(start);
        cx.reply_error(&error);
    }
}

/// Runs `body`, and records its result and duration in the statistics of `call`'s command.
#[inline]
pub fn with_call_stats(
    cx: &mut Context,
    call: Call,
    body: impl FnOnce(&mut Context) -> Result,
) -> Result {
    let is_timed = cx.state.stats.commands[call.command.id].is_sample_due()
        || cx.state.command_clock.timer.has_fired();
    let started_us = is_timed.then(|| read_clock(cx));
    let result = body(cx);
    let stats = &mut cx.state.stats.commands[call.command.id];
    stats.calls += 1;
    stats.failed_calls += u64::from(result.is_err());
    if is_timed || cx.state.command_clock.timer.has_fired() {
        record_call(cx, call, started_us);
    }
    result
}

/// Runs a command's handler within the current transaction.
#[inline]
pub fn call_command(cx: &mut Context, call: Call) -> Result {
    cx.store.is_read_only_command = call.command.has_flag(READONLY);
    if cx.is_observed()
        | !cx.store.settings.lock_keys.is_empty()
        | !cx.store.transactions().counters().is_empty()
    {
        return call_with_hooks(cx, call);
    }
    (call.command.handler)(cx, &mut Args::new(call))
}

/// The slow path of [`call_command`], for `lock-keys`, reservations, `MONITOR` and `CLIENT TRACKING`.
#[inline(never)]
fn call_with_hooks(cx: &mut Context, call: Call) -> Result {
    let run = |cx: &mut Context| {
        if cx.is_observed() { call_observed(cx, call) } else { call_with_masked_keys(cx, call) }
    };
    with_lock_key_caps(cx, call, |cx| {
        if may_change_reserved_key(cx.store, call) {
            with_reserved_key_guard(cx, run)
        } else {
            run(cx)
        }
    })
}

/// Runs a command as a transaction of its own.
#[inline(always)]
pub fn call_top_level(cx: &mut Context, call: Call, flags: Flags, request_bytes: usize) -> Result {
    let is_atomic = flags.contains(ATOMIC)
        || cx.store.settings.multi_atomic
            && call.command.group == CommandGroup::Scripting
            && flags.contains(BULK_WRITE);
    with_log_space(cx, flags, request_bytes, |cx| {
        if is_atomic { call_atomically(cx, call, flags) } else { call_command(cx, call) }
    })
}

/// Completes the reply that starts at offset `start`. Discards it if `CLIENT REPLY` suppresses it,
/// or if it exceeds the output buffer limit.
#[inline]
pub fn finish_reply(cx: &mut Context, start: usize) {
    if cx.session.reply_mode != ReplyMode::On || cx.reply.has_overflowed() {
        discard_reply(cx, start);
    }
}

#[cold]
fn discard_reply(cx: &mut Context, start: usize) {
    let has_overflowed = cx.reply.has_overflowed();
    cx.reply.truncate(start);
    match cx.session.reply_mode {
        ReplyMode::On if has_overflowed => {
            cx.reply_error(&REPLY_TOO_LARGE);
            cx.session.is_closing = true;
        }
        ReplyMode::On | ReplyMode::Off => {}
        // A blocked command has not yet produced the reply that must be skipped.
        ReplyMode::Skip(_) if cx.session.blocked.is_some() => {}
        ReplyMode::Skip(..=1) => cx.session.reply_mode = ReplyMode::On,
        ReplyMode::Skip(count) => cx.session.reply_mode = ReplyMode::Skip(count - 1),
    }
}

/// Commits the current transaction, delivers its effects, and serves the clients that it unblocks.
#[inline]
pub fn commit(cx: &mut Context) {
    if let Some(effects) = cx.store.commit() {
        deliver_effects(cx, effects);
        serve_blocked_clients(cx);
    }
    if cx.state.lock_waiters.has_candidates() {
        // The duration of a slow transaction must not be deducted from the next holder's lease.
        cx.store.clock.advance(cx.host.read_clocks());
        serve_lock_waiters(cx);
    }
    // After the waiters, so that a watcher sees a handover as one change.
    if cx.state.lock_watchers.has_changes() {
        serve_lock_watchers(cx);
    }
}
