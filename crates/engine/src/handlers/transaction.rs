//! `MULTI`, `EXEC`, `DISCARD` and `WATCH`.

use super::prelude::*;
use crate::execution::execute_transaction;
use crate::transaction::{TransactionQueue, add_watch, unwatch_all};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("MULTI", 1, multi)
            .flags(STARTS_TRANSACTION | UNQUEUED | NOSCRIPT | FAST | ALLOW_BUSY)
            .summary("Starts queueing a transaction."),
        CommandSpec::new("EXEC", 1, exec)
            .flags(EXECUTES_TRANSACTION | UNQUEUED | NOSCRIPT)
            .summary("Runs the queued commands in isolation."),
        CommandSpec::new("DISCARD", 1, discard)
            .flags(UNQUEUED | NOSCRIPT | FAST | ALLOW_BUSY)
            .summary("Discards the queued commands."),
        CommandSpec::new("WATCH key [key ...]", -2, watch)
            .flags(UNQUEUED | NOSCRIPT | FAST | ALLOW_BUSY)
            .inspects(KeySpec::ALL)
            .summary("Makes the next EXEC fail if one of the keys changes first."),
        CommandSpec::new("UNWATCH", 1, unwatch)
            .flags(NOSCRIPT | FAST | ALLOW_BUSY)
            .summary("Stops watching all keys."),
    ]
}

fn multi(cx: &mut Context, _: &mut Args) -> Result {
    if cx.session.transaction.is_some() {
        return Err(Error::new("ERR MULTI calls can not be nested"));
    }
    cx.session.transaction = Some(TransactionQueue::default());
    cx.reply.ok();
    Ok(())
}

fn exec(cx: &mut Context, _: &mut Args) -> Result {
    let queue = cx.session.transaction.take().ok_or(Error::new("ERR EXEC without MULTI"))?;
    if queue.is_aborted() {
        unwatch_all(cx.store, &mut cx.session.watches);
        return Err(Error::new("EXECABORT Transaction discarded because of previous errors."));
    }
    let arguments = queue.collect_arguments();
    execute_transaction(cx, queue.iter_calls(&arguments), queue.flags(), queue.bytes())
}

fn discard(cx: &mut Context, _: &mut Args) -> Result {
    cx.session.transaction.take().ok_or(Error::new("ERR DISCARD without MULTI"))?;
    unwatch_all(cx.store, &mut cx.session.watches);
    cx.reply.ok();
    Ok(())
}

fn watch(cx: &mut Context, args: &mut Args) -> Result {
    if cx.session.transaction.is_some() {
        return Err(Error::new("ERR WATCH inside MULTI is not allowed"));
    }
    for key in args.take_rest() {
        add_watch(cx.store, &mut cx.session.watches, key);
    }
    cx.reply.ok();
    Ok(())
}

fn unwatch(cx: &mut Context, _: &mut Args) -> Result {
    unwatch_all(cx.store, &mut cx.session.watches);
    cx.reply.ok();
    Ok(())
}
