//! Client-side caching: recording reads, and sending invalidation messages.
//!
//! Reads are staged in the same list as changes, so at commit both apply in execution order. A
//! script that writes a key and then reads it therefore tracks it.

use std::collections::BTreeMap;

use latchdb_resp::{Protocol, Reply};
use latchdb_store::Effect;

use super::Context;
use super::connection::push_message;
use crate::client::{Tracking, TrackingMode};
use crate::client_id::{ClientId, ClientKey};
use crate::command::{Call, CommandGroup, KEEPS_CACHING, READONLY};
use crate::pubsub::{Name, iter_prefixes_of};

/// The invalidations that are batched until the end of a transaction's effects.
#[derive(Default)]
pub struct PendingInvalidations {
    /// The changed keys under each prefix, and for each key whether a change was an expiry.
    broadcasts: BTreeMap<Name, BTreeMap<Box<[u8]>, bool>>,
    has_flush: bool,
}

/// Replaces the current client's tracking options. New prefixes are added to the existing ones.
pub fn start_tracking(cx: &mut Context, mut tracking: Tracking) {
    cx.state.trackers.add_client(cx.store, cx.session.key, &tracking);
    if let Some(previous) = cx.session.tracking.take() {
        let added = std::mem::replace(&mut tracking.prefixes, previous.prefixes);
        tracking.prefixes.extend(added);
    }
    cx.session.tracking = Some(Box::new(tracking));
}

pub fn stop_tracking(cx: &mut Context) {
    if let Some(tracking) = cx.session.tracking.take() {
        cx.state.trackers.remove_client(cx.store, cx.session.key, &tracking);
    }
}

/// Stages the reads of a command that has just run.
pub fn stage_reads(cx: &mut Context, Call { command, argv }: Call) {
    let Some(tracking) = &mut cx.session.tracking else { return };
    // A script's reads are those of its commands, not the keys that it declares.
    if tracking.is_tracking_reads()
        && command.has_flag(READONLY)
        && command.group != CommandGroup::Scripting
    {
        for (key, _) in command.find_keys(argv) {
            cx.store.journal.stage_effect(Effect::Read(key.into()));
        }
    }
    let is_outside_transaction = !cx.is_nested && cx.session.transaction.is_none();
    if is_outside_transaction && !command.has_flag(KEEPS_CACHING) {
        tracking.has_caching_override = false;
    }
}

pub fn record_read(cx: &mut Context, key: &[u8]) {
    if cx.session.tracking.is_some() {
        let clients = &cx.state.clients;
        cx.state.trackers.record_read(key, cx.session.id, |id| clients.find_key(id).is_some());
    }
}

/// Invalidates a key that the current client has written, or that has expired.
#[inline]
pub fn invalidate_key(
    cx: &mut Context,
    key: &[u8],
    is_expiry: bool,
    pending: &mut PendingInvalidations,
) {
    let trackers = &cx.state.trackers;
    if trackers.clients().is_empty() {
        return;
    }
    for (prefix, _) in iter_prefixes_of(trackers.prefixes(), key) {
        let keys = pending.broadcasts.entry(prefix.clone()).or_default();
        *keys.entry(key.into()).or_default() |= is_expiry;
    }
    notify_readers(cx, key, !is_expiry);
}

pub fn invalidate_all_keys(cx: &mut Context, pending: &mut PendingInvalidations) {
    cx.state.trackers.clear_reads(cx.store);
    pending.has_flush = true;
}

/// Sends the batched invalidations, and shrinks the table to `tracking-table-max-keys`.
#[inline]
pub fn flush_invalidations(cx: &mut Context, pending: PendingInvalidations) {
    if cx.state.trackers.clients().is_empty() {
        return;
    }
    if pending.has_flush {
        for client in cx.state.trackers.clients().clone() {
            send_invalidation(cx, client, Reply::nil);
        }
    }
    for (prefix, keys) in pending.broadcasts {
        for client in cx.state.trackers.prefixes().get(&prefix).cloned().unwrap_or_default() {
            let (skips_writes, identity) =
                (is_noloop_writer(cx, client), &cx.session_of(client).identity);
            let visible_keys: Vec<_> = (keys.iter())
                .filter(|&(key, &is_expiry)| {
                    (is_expiry || !skips_writes) && identity.can_read_key(key)
                })
                .map(|(key, _)| key)
                .collect();
            if !visible_keys.is_empty() {
                send_invalidation(cx, client, |reply| {
                    reply.bulks(visible_keys.len(), visible_keys)
                });
            }
        }
    }
    while let Some(key) = cx.state.trackers.select_excess_key(cx.store) {
        notify_readers(cx, &key, false);
    }
}

/// Stops tracking `key`, and sends an invalidation to each client that has read it.
fn notify_readers(cx: &mut Context, key: &[u8], is_write: bool) {
    let Some(readers) = cx.state.trackers.take_readers(key) else { return };
    for id in readers {
        if let Some(client) = cx.state.clients.find_key(id)
            && let Some(tracking) = &cx.session_of(client).tracking
            && tracking.mode != TrackingMode::Broadcast
            && !(is_write && is_noloop_writer(cx, client))
        {
            send_invalidation(cx, client, |reply| reply.bulks(1, [key]));
        }
    }
}

/// Whether `client` is the current client and has set `NOLOOP`.
fn is_noloop_writer(cx: &Context, client: ClientKey) -> bool {
    client == cx.session.key
        && cx.session.tracking.as_ref().is_some_and(|tracking| tracking.is_noloop)
}

fn send_invalidation(cx: &mut Context, client: ClientKey, write_keys: impl FnOnce(&mut Reply)) {
    let Some(tracking) = &cx.session_of(client).tracking else { return };
    let redirect = tracking.redirect;
    let target = redirect.map_or(Some(client), |id| cx.state.clients.find_key(id));
    let Some(target) = target.filter(|&target| !cx.session_of(target).is_closing) else {
        if let Some(id) = redirect {
            report_broken_redirect(cx, client, id);
        }
        return;
    };
    // In RESP2 only a subscriber expects messages, so invalidations use a pseudo-channel.
    let is_subscriber = cx.session_of(target).subscriptions.is_some();
    push_message(cx, target, |reply| {
        let header: &[&str] = match reply.protocol {
            Protocol::Resp3 => &["invalidate"],
            Protocol::Resp2 if is_subscriber && redirect.is_some() => {
                &["message", "__redis__:invalidate"]
            }
            Protocol::Resp2 => return,
        };
        reply.push(header.len() + 1);
        header.iter().for_each(|item| reply.bulk(item));
        write_keys(reply);
    });
}

fn report_broken_redirect(cx: &mut Context, client: ClientKey, redirect: ClientId) {
    if let Some(tracking) = &mut cx.client_mut(client).0.tracking {
        tracking.is_redirect_broken = true;
    }
    push_message(cx, client, |reply| {
        if reply.protocol == Protocol::Resp3 {
            reply.push(2);
            reply.bulk("tracking-redir-broken");
            reply.integer(redirect);
        }
    });
}
