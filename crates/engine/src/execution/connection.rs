//! Closing, evicting and resetting connections, and sending them out-of-band messages.

use latchdb_resp::Reply;

use super::Context;
use super::blocking::cancel_blocking;
use super::tracking::stop_tracking;
use crate::client::ReplyMode;
use crate::client_id::{ClientKey, INTERNAL_CLIENT};
use crate::transaction::unwatch_all;

/// Stops running a client's requests. The host closes it once its replies have been sent.
pub fn close_client(cx: &mut Context, client: ClientKey) {
    cx.with_client(client, |cx| {
        cx.session.is_closing = true;
        cx.state.paused_clients.remove(&cx.session.id);
        cancel_blocking(cx);
        stop_listening(cx);
    });
}

/// Evicts the largest clients if the buffers exceed `maxmemory-clients`. No reply may be partly
/// written.
#[inline]
pub fn enforce_buffer_limit(cx: &mut Context) {
    if cx.state.clients.buffers.is_over_limit() {
        evict_largest_clients(cx);
    }
}

#[cold]
fn evict_largest_clients(cx: &mut Context) {
    let mut evicted_count = 0;
    for client in cx.state.clients.buffers.rank_eviction_candidates() {
        if !cx.state.clients.buffers.is_near_limit() {
            break;
        }
        // A client whose script is busy is unavailable until the script ends.
        let is_available = client == cx.session.key || cx.state.clients.try_get(client).is_some();
        if is_available && client != INTERNAL_CLIENT {
            evict_client(cx, client);
            evicted_count += 1;
        }
    }
    if evicted_count > 0 {
        cx.state.stats.evicted_clients += evicted_count;
        tracing::warn!(
            "client buffers exceeded maxmemory-clients: disconnected the {evicted_count} largest"
        );
    }
}

/// Frees the client's buffers immediately, because one command can fill those of many clients.
fn evict_client(cx: &mut Context, client: ClientKey) {
    close_client(cx, client);
    cx.with_client(client, |cx| {
        tracing::debug!("evicting the client {}", cx.session.endpoints.peer);
        (*cx.reply, cx.session.transaction) = (Reply::default(), None);
        cx.state.clients.mark_evicted(cx.session);
        cx.record_buffers(client);
    });
}

/// Releases everything that the current client holds, for `RESET` and on disconnection.
pub fn reset_session(cx: &mut Context) {
    cx.session.transaction = None;
    cx.session.backup = None;
    cx.state.paused_clients.remove(&cx.session.id);
    cx.session.reply_mode = ReplyMode::On;
    cx.session.no_touch = false;
    cx.session.no_evict = false;
    cx.session.db = 0;
    unwatch_all(cx.store, &mut cx.session.watches);
    cancel_blocking(cx);
    stop_listening(cx);
    cx.apply_session();
}

fn stop_listening(cx: &mut Context) {
    cx.state.subscribers.unsubscribe_all(cx.session.id, &mut cx.session.subscriptions);
    stop_tracking(cx);
    cx.state.monitors.set_enabled(cx.session, false);
}

/// Sends `client` a message that is not the reply to a request. If the message would exceed the
/// client's output buffer limit, none of it is sent and the client is disconnected.
pub fn push_message(cx: &mut Context, client: ClientKey, write: impl FnOnce(&mut Reply)) {
    let settings = &cx.store.settings;
    let (default_limit, subscriber_limit) =
        (settings.client_reply_buffer_limit, settings.subscriber_buffer_limit);
    let (session, reply) = cx.client_mut(client);
    if session.is_closing {
        return;
    }
    let start = reply.len();
    reply.set_limit(if session.is_listening() { subscriber_limit } else { default_limit });
    write(reply);
    let has_overflowed = reply.has_overflowed();
    reply.set_limit(default_limit);
    if has_overflowed {
        reply.truncate(start);
        cx.state.stats.output_limit_disconnections += 1;
        close_client(cx, client);
    }
    cx.record_buffers(client);
    enforce_buffer_limit(cx);
}
