//! `TX.EXEC`: an atomic transaction in one command, which with an id commits at most once.

use latchdb_resp::Protocol;
use latchdb_store::transactions::{Finished, IdState, StoredReply, TransactionResult};

use super::{find_first_attempt, id_error, open_id};
use crate::handlers::prelude::*;
use crate::transaction::{ExecRequest, compute_digest};

/// The limit on the reply that is stored under an id.
const MAX_STORED_REPLY_BYTES: usize = 16 << 20;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "TX.EXEC [ID id [KEEP ms]] argc command [arg [arg ...]] [argc command [arg [arg ...]] ...]",
            -3,
            tx_exec,
        )
        .flags(NO_NESTING)
        .wraps(|argv| Ok(ExecRequest::parse(argv)?.to_wrapped()))
        .resources(ResourceSpec::OptionalId(|argv| ExecRequest::find_id(argv)))
        .summary("Runs commands as an atomic transaction. With an id, it commits at most once."),
    ]
}

fn tx_exec(cx: &mut Context, args: &mut Args) -> Result {
    // The flags reject direct nesting, but cannot see into a script.
    if std::mem::replace(&mut cx.session.is_in_tx_exec, true) {
        return Err(args.command().nesting_error());
    }
    let was_nested = std::mem::replace(&mut cx.is_nested, true);
    let result = run_request(cx, args.call().argv);
    (cx.is_nested, cx.session.is_in_tx_exec) = (was_nested, false);
    result
}

fn run_request(cx: &mut Context, argv: &[&[u8]]) -> Result {
    let request = ExecRequest::parse(argv)?;
    let (mut calls, mut flags) = (smallvec::SmallVec::<[Call; 8]>::new(), Flags::empty());
    for argv in request.commands {
        let call = Call::new(argv?)?;
        flags |= call.collect_flags()?;
        calls.push(call);
    }
    match request.id {
        None => execution::call_all_atomically(cx, calls.iter().copied(), flags, |_, _| Ok(()))?,
        Some(id) => {
            open_id(cx, id)?;
            let digest = compute_digest(&calls);
            if reply_to_repeat(cx, id, digest, calls.len())? {
                return Ok(());
            }
            let keep_ms = request.keep_ms.unwrap_or(cx.store.settings.tx_id_retention);
            cx.reply.begin_variants();
            let result =
                execution::call_all_atomically(cx, calls.iter().copied(), flags, |cx, start| {
                    store_reply(cx, id, digest, keep_ms, start)
                });
            cx.reply.end_variants();
            result?;
        }
    }
    cx.state.stats.commits += 1;
    Ok(())
}

/// Returns whether `id` has committed already, in which case its first reply is written again.
fn reply_to_repeat(cx: &mut Context, id: &[u8], digest: u64, command_count: usize) -> Result<bool> {
    let is_same_request = |state: IdState| {
        matches!(state, IdState::Finished(first)
            if (first.result, first.digest) == (TransactionResult::Executed, digest))
    };
    let state = find_first_attempt(id, cx.store.get_id_state(id), is_same_request)?;
    let Some(IdState::Finished(first)) = state else { return Ok(false) };
    cx.reply.array(command_count);
    cx.reply.write_raw_checked(first.reply.get_encoding(cx.reply.protocol));
    cx.state.stats.transaction_repeats += 1;
    Ok(true)
}

/// Records `id` as committed, with the replies that begin at offset `start`.
fn store_reply(cx: &mut Context, id: &[u8], digest: u64, keep_ms: u64, start: usize) -> Result {
    if !matches!(cx.store.get_id_state(id), IdState::Unknown) {
        return Err(id_error("TXMISMATCH", id, "is also used by one of its own commands"));
    }
    let reply_bytes = cx.reply.len() - start;
    if reply_bytes > MAX_STORED_REPLY_BYTES {
        return Err(format!(
            "EXECABORT Transaction rolled back: its reply has {reply_bytes} bytes, and an id stores \
             at most {MAX_STORED_REPLY_BYTES}"
        )
        .into());
    }
    let other_encoding = cx.reply.encode_in_other_protocol(start);
    let encoding = &cx.reply.as_bytes()[start..];
    let reply = match (cx.reply.protocol, other_encoding.as_deref()) {
        (_, None) => StoredReply { resp2: encoding, resp3: &[] },
        (Protocol::Resp2, Some(resp3)) => StoredReply { resp2: encoding, resp3 },
        (Protocol::Resp3, Some(resp2)) => StoredReply { resp2, resp3: encoding },
    };
    let now = cx.store.transactions().now(&cx.store.clock);
    let (result, forget_at) = (TransactionResult::Executed, now.add_ms(keep_ms));
    cx.store
        .transactions_mut()
        .finish(id, Finished { result, created_at: now, forget_at, digest, reply });
    execution::ensure_log_space(cx, 0)
}
