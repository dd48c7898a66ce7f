//! Delivery of a committed transaction's effects to other clients.

use std::cell::LazyCell;

use latchdb_resp::Reply;
use latchdb_settings::Events;
use latchdb_store::{Effect, PublishedMessage};

use super::Context;
use super::connection::push_message;
use super::tracking::{
    PendingInvalidations, flush_invalidations, invalidate_all_keys, invalidate_key, record_read,
};
use crate::protocol::MessageSource;
use crate::pubsub::Topic;

/// The current client must be the one that ran the transaction, and its reply must be complete.
pub fn deliver_effects(cx: &mut Context, effects: Vec<Effect>) {
    let mut invalidations = PendingInvalidations::default();
    for effect in effects {
        match effect {
            Effect::Changed { db, key, expired } => {
                if !expired {
                    cx.store.journal.watches.invalidate(db, &key);
                }
                invalidate_key(cx, &key, expired, &mut invalidations);
                cx.state.blocked.mark_key_ready(db, key);
            }
            Effect::Event { db, event, key } => publish_keyspace_event(cx, db, event, &key),
            Effect::Published(message) => deliver_message(cx, &message),
            Effect::SubscriptionReply(encoded) => {
                push_message(cx, cx.session.key, |reply| reply.write_raw(&encoded));
            }
            Effect::MonitorLine(line) => {
                for monitor in cx.state.monitors.clients.clone() {
                    push_message(cx, monitor, |reply| reply.status(&line));
                }
            }
            Effect::Read(key) => record_read(cx, &key),
            Effect::Flushed => invalidate_all_keys(cx, &mut invalidations),
            Effect::Emptied { db } => cx.state.blocked.mark_db_flushed(db),
            // Staged so that `flush_invalidations` enforces a lowered `tracking-table-max-keys`.
            Effect::Reconfigured => {}
            Effect::Wake { db, key } => cx.state.blocked.mark_key_ready(db, key),
        }
    }
    flush_invalidations(cx, invalidations);
}

fn deliver_message(cx: &mut Context, message: &PublishedMessage) {
    let PublishedMessage { is_sharded, channel, payload, recipients } = message;
    // Recipients with the same pattern, or with none, share one encoding.
    for same_source in recipients.chunk_by(|a, b| a.1 == b.1) {
        let source = match &same_source[0].1 {
            Some(pattern) => MessageSource::Pattern(pattern),
            None if *is_sharded => MessageSource::ShardChannel,
            None => MessageSource::Channel,
        };
        // Encoded lazily, so that a closed subscriber with many patterns costs no copies.
        let items = LazyCell::new(|| {
            let mut items = Reply::default();
            source.write_items(&mut items, channel, payload);
            items
        });
        for &(id, _) in same_source {
            // A subscriber can disconnect, or run `RESET`, while a script is busy.
            let is_subscribed = |&client: &_| cx.session_of(client).subscriptions.is_some();
            if let Some(client) = cx.state.clients.find_key(id).filter(is_subscribed) {
                push_message(cx, client, |reply| {
                    reply.push(source.item_count());
                    reply.write_raw_checked(items.as_bytes());
                });
            }
        }
    }
}

/// Publishes an event on the channels that `notify-keyspace-events` enables.
fn publish_keyspace_event(cx: &mut Context, db: usize, event: &str, key: &[u8]) {
    for (class, prefix, suffix, payload) in [
        (Events::KEYSPACE_CHANNEL, "keyspace", key, event.as_bytes()),
        (Events::KEYEVENT_CHANNEL, "keyevent", event.as_bytes(), key),
    ] {
        if cx.store.settings.notify_keyspace_events.contains(class) {
            let channel = [format!("__{prefix}@{db}__:").as_bytes(), suffix].concat();
            if let Some(message) =
                cx.state.subscribers.build_message(Topic::Channel, &channel, payload)
            {
                deliver_message(cx, &message);
            }
        }
    }
}
