//! Blocking and unblocking clients. A blocked client is served by running its command again.

use latchdb_resp::Reply;
use latchdb_store::{Effect, EntryExt, Timestamp};

use super::Context;
use super::authorization::authorize_call;
use super::connection::enforce_buffer_limit;
use super::dispatch::{call_top_level, finish_reply};
use super::effects::deliver_effects;
use super::timing::log_if_slow;
use crate::acl::CallContext;
use crate::client::WakeCondition;
use crate::client_id::ClientKey;
use crate::command::{Args, Call};
use crate::error::Error;
use crate::lock::NewestHolder;

/// Blocks the current client, which must not have replied, until one of `keys` meets `condition`.
/// Then `call` runs again. At `deadline`, or immediately in a nested call, the reply is a nil
/// array.
pub fn block_on_keys(
    cx: &mut Context,
    call: Call,
    keys: &[&[u8]],
    condition: WakeCondition,
    deadline: Timestamp,
) {
    if cx.is_nested {
        cx.reply.nil_array();
    } else if let Some(blocked) = &mut cx.session.blocked {
        blocked.has_blocked_again = true;
    } else {
        let blocked =
            cx.state.blocked.add(cx.store, cx.session.key, call, keys, condition, deadline);
        cx.session.blocked = Some(blocked);
    }
}

/// Blocks the current client until `deadline`, when `on_timeout` writes the reply. A nested call
/// times out immediately.
pub fn block_until(
    cx: &mut Context,
    args: &Args,
    deadline: Timestamp,
    on_timeout: impl Fn(&mut Reply) + Send + 'static,
) {
    if cx.is_nested {
        return on_timeout(cx.reply);
    }
    // The command is never retried, so its arguments are not stored.
    let call = Call { command: args.command(), argv: &[] };
    block_on_keys(cx, call, &[], WakeCondition::Never, deadline);
    cx.session.blocked.as_mut().expect("the client is blocked").on_timeout = Box::new(on_timeout);
}

/// Removes the current client from every wait queue, without a reply.
pub fn cancel_blocking(cx: &mut Context) {
    let Some(blocked) = cx.session.blocked.take() else { return };
    cx.state.lock_waiters.remove(cx.session.key);
    cx.state.lock_watchers.remove(cx.session.key);
    cx.state.blocked.remove(cx.store, cx.session.key, *blocked);
}

/// Unblocks `client` with `error`, or with its timeout reply if that is `None`. Returns whether it
/// was blocked.
pub fn unblock_client(cx: &mut Context, client: ClientKey, error: Option<Error>) -> bool {
    let Some(blocked) = &cx.session_of(client).blocked else { return false };
    let command = blocked.command;
    cx.state.stats.lock_timeouts +=
        u64::from(cx.state.lock_waiters.find_by_client(client).is_some());
    unblock_with_reply(cx, client, |cx| match &error {
        Some(error) => {
            cx.state.stats.commands[command.id].failed_calls += 1;
            cx.reply_error(error);
        }
        None => reply_timeout(cx),
    });
    true
}

fn reply_timeout(cx: &mut Context) {
    // If the tick is late, the watched lease may have expired before the wait timed out.
    if let Some((name, known_token)) = cx.state.lock_watchers.find_by_client(cx.session.key)
        && let holder = NewestHolder::find(cx.store.locks(), name)
        && holder.token != known_token
    {
        return holder.write_reply(cx.reply);
    }
    (cx.session.blocked.as_ref().expect("the client is blocked").on_timeout)(cx.reply);
}

/// Unblocks `client`, which must be blocked, with the reply that `write_reply` produces.
pub fn unblock_with_reply(
    cx: &mut Context,
    client: ClientKey,
    write_reply: impl FnOnce(&mut Context),
) {
    cx.with_client(client, |cx| {
        let start = cx.reply.len();
        write_reply(cx);
        cancel_blocking(cx);
        finish_reply(cx, start);
    });
}

pub fn time_out_blocked_clients(cx: &mut Context) {
    while let Some((deadline, client)) = cx.state.blocked.first_deadline()
        && cx.store.clock.has_passed(deadline)
    {
        unblock_client(cx, client, None);
    }
}

/// Retries the clients blocked on `key` when the transaction commits, without invalidating its
/// watches.
pub fn wake_blocked_clients(cx: &mut Context, key: &[u8]) {
    cx.store.journal.stage_effect(Effect::Wake { db: cx.session.db, key: key.into() });
}

/// Serves the clients blocked on each ready key, including keys that become ready as a result.
pub fn serve_blocked_clients(cx: &mut Context) {
    while let Some((db, key)) = cx.state.blocked.pop_ready_key() {
        // Merges the queues of the conditions, so that clients are served in arrival order.
        let mut heads = cx.state.blocked.list_conditions(db, &key);
        while let Some((min_sequence, condition)) = heads.pop_first() {
            let find_next = |cx: &Context, min_sequence| {
                cx.state.blocked.find_next(db, &key, &condition, min_sequence)
            };
            if condition.is_met(cx.store.peek_key_in(db, &key).map(EntryExt::type_name))
                && let Some((sequence, client)) = find_next(cx, min_sequence)
            {
                cx.with_client(client, retry_blocked_call);
                let is_exhausted =
                    condition.is_competitive() && cx.session_of(client).blocked.is_some();
                if !is_exhausted && let Some((next_sequence, _)) = find_next(cx, sequence + 1) {
                    heads.insert(next_sequence, condition);
                }
                cx.record_buffers(client);
                enforce_buffer_limit(cx);
            }
        }
    }
}

/// Runs the current client's blocked command again, as a transaction of its own.
fn retry_blocked_call(cx: &mut Context) {
    let blocked = cx.session.blocked.as_mut().expect("the client is blocked");
    let (command, owned_argv) = (blocked.command, std::mem::take(&mut blocked.argv));
    let argv: Vec<&[u8]> = owned_argv.iter().map(AsRef::as_ref).collect();
    let request_bytes = argv.iter().map(|argument| argument.len() + 8).sum();
    let (call, start) = (Call { command, argv: &argv }, cx.reply.len());
    let started_us = cx.host.monotonic_us();
    let result = authorize_call(cx, call, CallContext::TopLevel)
        .and_then(|()| call_top_level(cx, call, command.flags, request_bytes));
    if let Err(error) = result {
        cx.state.stats.commands[command.id].failed_calls += 1;
        cx.reply.truncate(start);
        cx.reply_error(&error);
    }
    match &mut cx.session.blocked {
        Some(blocked) if blocked.has_blocked_again => {
            (blocked.has_blocked_again, blocked.argv) = (false, owned_argv);
        }
        _ => {
            cancel_blocking(cx);
            finish_reply(cx, start);
            log_if_slow(cx, call, cx.host.monotonic_us() - started_us);
        }
    }
    if let Some(effects) = cx.store.commit() {
        deliver_effects(cx, effects);
    }
}
