//! ACL checks on the current client's commands, and the logging of denials.

use latchdb_store::locks::{Grant, Token};
use latchdb_store::transactions::IdState;

use super::Context;
use crate::acl::{AuthState, CallContext, Denial, DenialReason};
use crate::client::describe_client;
use crate::command::{Call, KeyAccess, NO_AUTH};
use crate::error::{Error, Result};
use crate::protocol::AUTH_REQUIRED_ERROR;

/// Checks a request that has just arrived, before it is executed or queued.
#[inline]
pub fn authorize_request(cx: &mut Context, call: Call) -> Result {
    if cx.session.identity.is_unrestricted() {
        return Ok(());
    }
    let is_queueing = cx.session.transaction.is_some();
    authorize_call(
        cx,
        call,
        if is_queueing { CallContext::Transaction } else { CallContext::TopLevel },
    )
}

/// Checks a call that is about to run, and logs a denial.
#[inline(never)]
pub fn authorize_call(cx: &mut Context, call: Call, context: CallContext) -> Result {
    let result = match cx.session.identity.state {
        AuthState::Unrestricted => return Ok(()),
        AuthState::Unauthenticated if call.command.has_flag(NO_AUTH) => return Ok(()),
        AuthState::Unauthenticated => return Err(Error::new(AUTH_REQUIRED_ERROR)),
        AuthState::Restricted => cx.session.identity.user.check_call(call),
    };
    result.map_err(|denial| deny_call(cx, denial, context))
}

/// Checks a queued call again when `EXEC` reaches it, since the user or its rules may have changed.
#[inline]
pub fn authorize_queued(cx: &mut Context, call: Call) -> Result {
    if cx.session.identity.permits_call(call) { Ok(()) } else { Err(deny_queued_call(cx, call)) }
}

/// Checks a call that modifies the grant `token`, which may cover other locks besides `name`.
#[inline]
pub fn authorize_grant(cx: &mut Context, call: Call, name: &[u8], token: Token) -> Result {
    if cx.session.identity.is_unrestricted() {
        return Ok(());
    }
    let locks = cx.store.locks();
    let is_affected = |grant: &&Grant| locks.is_occupying(grant) && grant.request().includes(name);
    let Some(grant) = locks.table().grants().get(&token).filter(is_affected) else { return Ok(()) };
    let is_permitted = permits_writes(cx, call, || grant.request().names());
    deny_unless(cx, is_permitted, name)
}

/// Checks a call that may settle the reservation `id`, and so write to its counters.
#[inline]
pub fn authorize_reservation(cx: &mut Context, call: Call, id: &[u8]) -> Result {
    if cx.session.identity.is_unrestricted() {
        return Ok(());
    }
    let IdState::Pending(reservation) = cx.store.get_id_state(id) else { return Ok(()) };
    let is_permitted =
        permits_writes(cx, call, || reservation.entries.iter().map(|entry| entry.counter.key));
    deny_unless(cx, is_permitted, id)
}

fn permits_writes<'a, Names: Iterator<Item = &'a [u8]>>(
    cx: &Context,
    call: Call,
    iter_names: impl Fn() -> Names,
) -> bool {
    cx.session.identity.user.selectors().iter().any(|selector| {
        selector.permits_command(call)
            && iter_names().all(|name| selector.permits_key(name, KeyAccess::Write))
    })
}

fn deny_unless(cx: &mut Context, is_permitted: bool, name: &[u8]) -> Result {
    if is_permitted {
        return Ok(());
    }
    let denial = Denial { reason: DenialReason::Key, object: name, position: 0 };
    Err(deny_call(cx, denial, get_call_context(cx)))
}

/// The context of a denial that a handler raises.
pub fn get_call_context(cx: &Context) -> CallContext {
    if cx.is_nested { CallContext::Transaction } else { CallContext::TopLevel }
}

pub fn log_denial(cx: &mut Context, denial: Denial, context: CallContext, user_name: &[u8]) {
    cx.state.stats.acl_denials[denial.reason as usize] += 1;
    let client = describe_client(cx.session, cx.reply, cx.store.clock.now());
    let log = &mut cx.state.acl_log;
    log.record_denial(denial, context, user_name, client, cx.store.clock.unix_us() / 1000);
    log.entries.truncate(cx.store.settings.acllog_max_len);
}

#[cold]
fn deny_call(cx: &mut Context, denial: Denial, context: CallContext) -> Error {
    let user = cx.session.identity.user.clone();
    log_denial(cx, denial, context, &user.name);
    denial.to_error(&user.name, context)
}

#[cold]
fn deny_queued_call(cx: &mut Context, call: Call) -> Error {
    let action = match cx.session.identity.user.check_call(call).map_err(|denial| denial.reason) {
        Err(DenialReason::Key) => "touch the specified keys",
        Err(DenialReason::Channel) => "access one of the channels used as arguments",
        _ => "execute the command or subcommand",
    };
    // This logs the denial. Inside `EXEC`, Redis replies with a different error.
    _ = authorize_call(cx, call, CallContext::Transaction);
    format!(
        "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
         EXEC call. This command is no longer allowed for the following reason: no permission \
         to {action}"
    )
    .into()
}
