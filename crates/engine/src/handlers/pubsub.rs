//! Publishing and subscribing.

use latchdb_resp::Reply;
use latchdb_store::{Effect, glob};

use super::prelude::*;
use crate::client::ReplyMode;
use crate::handlers::shared::too_many_arguments;
use crate::protocol::write_subscription_reply;
use crate::pubsub::Topic::{self, Channel, Pattern, ShardChannel};

pub fn commands() -> Vec<CommandSpec> {
    let subscribe_spec = |usage, handler| {
        CommandSpec::new(usage, -2, handler).flags(DENYOOM | NOSCRIPT | NO_UNDO | ALLOW_SUBSCRIBED)
    };
    let unsubscribe_spec = |usage, handler| {
        CommandSpec::new(usage, -1, handler).flags(NOSCRIPT | NO_UNDO | ALLOW_SUBSCRIBED)
    };
    vec![
        subscribe_spec("SUBSCRIBE channel [channel ...]", |cx, args| subscribe(cx, args, Channel))
            .resources(ResourceSpec::Channels)
            .summary("Subscribes to channels."),
        subscribe_spec("PSUBSCRIBE pattern [pattern ...]", |cx, args| subscribe(cx, args, Pattern))
            .resources(ResourceSpec::Patterns)
            .summary("Subscribes to the channels that match patterns."),
        subscribe_spec("SSUBSCRIBE shardchannel [shardchannel ...]", ssubscribe)
            .resources(ResourceSpec::Channels)
            .summary("Subscribes to shard channels."),
        unsubscribe_spec("UNSUBSCRIBE [channel ...]", |cx, args| unsubscribe(cx, args, Channel))
            .summary("Unsubscribes from some channels, or from all."),
        unsubscribe_spec("PUNSUBSCRIBE [pattern ...]", |cx, args| unsubscribe(cx, args, Pattern))
            .summary("Unsubscribes from some patterns, or from all."),
        unsubscribe_spec("SUNSUBSCRIBE [shardchannel ...]", |cx, args| {
            unsubscribe(cx, args, ShardChannel)
        })
        .summary("Unsubscribes from some shard channels, or from all."),
        CommandSpec::new("PUBLISH channel message", 3, |cx, args| publish(cx, args, Channel))
            .flags(FAST | PUBLISHES)
            .resources(ResourceSpec::Channel)
            .summary("Sends a message to a channel's subscribers, and counts them."),
        CommandSpec::new("SPUBLISH shardchannel message", 3, |cx, args| {
            publish(cx, args, ShardChannel)
        })
        .flags(FAST | PUBLISHES)
        .resources(ResourceSpec::Channel)
        .summary("Sends a message to a shard channel's subscribers, and counts them."),
        CommandSpec::container("PUBSUB")
            .summary("Inspects subscriptions.")
            .subcommands([
                CommandSpec::new("PUBSUB CHANNELS [pattern]", -2, |cx, args| {
                    channels(cx, args, Channel)
                })
                .summary("Lists the channels that have subscribers."),
                CommandSpec::new("PUBSUB SHARDCHANNELS [pattern]", -2, |cx, args| {
                    channels(cx, args, ShardChannel)
                })
                .summary("Lists the shard channels that have subscribers."),
                CommandSpec::new("PUBSUB NUMSUB [channel ...]", -2, |cx, args| {
                    numsub(cx, args, Channel)
                })
                .summary("Counts each channel's subscribers."),
                CommandSpec::new("PUBSUB SHARDNUMSUB [shardchannel ...]", -2, |cx, args| {
                    numsub(cx, args, ShardChannel)
                })
                .summary("Counts each shard channel's subscribers."),
                CommandSpec::new("PUBSUB NUMPAT", 2, numpat)
                    .summary("Counts the patterns that have subscribers."),
            ])
            .with_uncategorized_help(),
    ]
}

fn subscribe(cx: &mut Context, args: &mut Args, topic: Topic) -> Result {
    let names = args.take_rest();
    if topic == Pattern {
        names.iter().try_for_each(|pattern| glob::validate_pattern(pattern).map(drop))?;
    }
    for (index, name) in names.iter().enumerate() {
        cx.state.subscribers.subscribe(cx.session.id, &mut cx.session.subscriptions, topic, name);
        send_confirmation(cx, args.command(), topic, Some(name), index);
    }
    Ok(())
}

fn ssubscribe(cx: &mut Context, args: &mut Args) -> Result {
    if cx.is_nested {
        return Err(Error::new("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    subscribe(cx, args, ShardChannel)
}

fn unsubscribe(cx: &mut Context, args: &mut Args, topic: Topic) -> Result {
    let subscriptions = cx.session.subscriptions.as_ref().filter(|_| args.is_empty());
    let all =
        subscriptions.map(|subscriptions| subscriptions.names(topic).clone()).unwrap_or_default();
    if args.is_empty() && all.is_empty() {
        send_confirmation(cx, args.command(), topic, None, 0);
    }
    let names = args.take_rest().iter().copied().chain(all.iter().map(AsRef::as_ref));
    for (index, name) in names.enumerate() {
        cx.state.subscribers.unsubscribe(cx.session.id, &mut cx.session.subscriptions, topic, name);
        send_confirmation(cx, args.command(), topic, Some(name), index);
    }
    Ok(())
}

/// Sends the confirmation for the command's `index`th subscription change.
fn send_confirmation(
    cx: &mut Context,
    command: &CommandSpec,
    topic: Topic,
    name: Option<&[u8]>,
    index: usize,
) {
    let count = |topic| cx.session.subscription_count(topic);
    let remaining =
        if topic == ShardChannel { count(topic) } else { count(Channel) + count(Pattern) };
    let write = |reply: &mut Reply| write_subscription_reply(reply, &command.name, name, remaining);
    // `EXEC`'s array has one element per command, and `CLIENT REPLY` does not suppress
    // confirmations. In those cases the confirmation is sent after the reply.
    if cx.session.reply_mode == ReplyMode::On && (index == 0 || !cx.is_nested) {
        write(cx.reply);
    } else {
        let mut deferred = Reply::from_bytes(Vec::new(), cx.reply.protocol);
        write(&mut deferred);
        cx.store.journal.stage_effect(Effect::SubscriptionReply(deferred.into_bytes()));
    }
}

fn publish(cx: &mut Context, args: &mut Args, topic: Topic) -> Result {
    let message = cx.state.subscribers.build_message(topic, args.next_bytes()?, args.next_bytes()?);
    cx.reply.count(message.as_ref().map_or(0, |message| message.recipients.len()));
    if let Some(message) = message {
        cx.store.journal.stage_effect(Effect::Published(Box::new(message)));
    }
    Ok(())
}

fn channels(cx: &mut Context, args: &mut Args, topic: Topic) -> Result {
    let pattern = glob::validate_pattern(args.next_optional().unwrap_or(b"*"))?;
    args.expect_end().map_err(|_| too_many_arguments(args))?;
    let names = cx.state.subscribers.by_name(topic).keys();
    let names: Vec<_> = names.filter(|name| glob::matches(pattern, name)).collect();
    cx.reply.bulks(names.len(), names);
    Ok(())
}

fn numsub(cx: &mut Context, args: &mut Args, topic: Topic) -> Result {
    cx.reply.array(args.len() * 2);
    for &name in args.take_rest() {
        cx.reply.bulk(name);
        cx.reply.count(
            cx.state.subscribers.by_name(topic).get(name).map_or(0, |clients| clients.len()),
        );
    }
    Ok(())
}

fn numpat(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.count(cx.state.subscribers.by_name(Pattern).len());
    Ok(())
}
