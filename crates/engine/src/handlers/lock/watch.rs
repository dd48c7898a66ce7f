//! `LOCK.WATCH`: reports a change of a lock's newest holder.

use latchdb_resp::Reply;

use crate::handlers::prelude::*;
use crate::lock::{NewestHolder, WatchRequest};

pub fn watch(cx: &mut Context, args: &mut Args) -> Result {
    let WatchRequest { name, known_token, deadline } = WatchRequest::parse(&cx.store.clock, args)?;
    let holder = NewestHolder::find(cx.store.locks(), name);
    if holder.token != known_token {
        holder.write_reply(cx.reply);
    } else if let Some(deadline) = deadline.filter(|_| !cx.is_nested) {
        cx.state.lock_watchers.add(cx.session.key, name, holder.token, holder.lease_end);
        execution::block_until(cx, args, deadline, Reply::nil);
    } else {
        cx.reply.nil();
    }
    Ok(())
}
