//! Changing a connection's identity, by authentication or because its user has changed.

use std::sync::Arc;

use super::Context;
use super::authorization::{authorize_call, get_call_context, log_denial};
use super::blocking::unblock_client;
use super::connection::close_client;
use crate::acl::{CallContext, DEFAULT_USER, Denial, DenialReason, Identity, User};
use crate::client::Session;
use crate::client_id::ClientKey;
use crate::command::Call;
use crate::error::{Error, Result};
use crate::lock::build_acquire_argv;
use crate::protocol::WRONG_PASSWORD_ERROR;
use crate::pubsub::Topic;

const STALE_USERS: Error = Error::new(
    "TRYAGAIN This node cannot confirm that its users are current, so it accepts only the user default.",
);

/// Authenticates the current client. On failure its identity is unchanged, and the ACL log records
/// the command name of `call`.
pub fn authenticate(cx: &mut Context, call: Call, user_name: &[u8], password: &[u8]) -> Result {
    reject_stale_user(cx.session, user_name)?;
    let user = cx.store.config.users::<User>().get(user_name);
    let is_valid = User::verify_password(user.map(Arc::as_ref), password);
    let Some(user) = user.filter(|_| is_valid) else {
        let denial = Denial { reason: DenialReason::Auth, object: call.argv[0], position: 0 };
        log_denial(cx, denial, get_call_context(cx), user_name);
        return Err(Error::new(WRONG_PASSWORD_ERROR));
    };
    set_identity(cx, Identity::authenticated(Arc::clone(user)));
    Ok(())
}

/// Fails if the group may have deleted `user_name` without this node's knowledge. The default user
/// cannot be deleted, and so remains available during an outage.
pub fn reject_stale_user(session: &Session, user_name: &[u8]) -> Result {
    if session.has_stale_users && user_name != DEFAULT_USER { Err(STALE_USERS) } else { Ok(()) }
}

/// Updates those of `clients` whose user has been replaced, and closes those whose user was deleted.
pub fn refresh_identities(cx: &mut Context, clients: Vec<ClientKey>) {
    let users = cx.store.config.users::<User>();
    let connections = clients.into_iter().filter_map(|key| cx.find_connection(key));
    let changes = connections.filter_map(|(Session { key, identity, .. }, _)| {
        match users.get(&identity.user.name) {
            Some(user) if Arc::ptr_eq(user, &identity.user) => None,
            user => Some((*key, user.map(|user| identity.with_user(Arc::clone(user))))),
        }
    });
    for (client, identity) in changes.collect::<Vec<_>>() {
        cx.with_client(client, |cx| match identity {
            Some(identity) => set_identity(cx, identity),
            None => {
                // The client may be in the middle of a transaction, whose remaining commands must
                // fail.
                let user = User::without_permissions(&cx.session.identity.user.name);
                cx.state.clients.set_identity(cx.session, Identity::authenticated(Arc::new(user)));
                close_client(cx, client);
            }
        });
    }
}

/// Sets the current client's identity, and ends any subscription, lock wait or lock watch that it
/// does not permit.
fn set_identity(cx: &mut Context, identity: Identity) {
    cx.state.clients.set_identity(cx.session, identity);
    if cx.session.identity.is_unrestricted() {
        return;
    }
    let client = cx.session.key;
    if !can_keep_listening(cx.session) {
        close_client(cx, client);
    }
    // Neither command runs again when it is served, so this is its only other check.
    let waiter = cx.state.lock_waiters.find_by_client(client);
    let watched = cx.state.lock_watchers.find_by_client(client);
    let argv = match (waiter, watched) {
        (Some(waiter), _) => build_acquire_argv(waiter.request.get()),
        (None, Some((name, _))) => vec![b"LOCK.WATCH", name, b"0"],
        (None, None) => return,
    };
    let arguments: Vec<_> = argv.into_iter().map(Vec::from).collect();
    let argv: Vec<&[u8]> = arguments.iter().map(Vec::as_slice).collect();
    let call = Call::new(&argv).expect("argv is a valid request");
    if let Err(error) = authorize_call(cx, call, CallContext::TopLevel) {
        unblock_client(cx, client, Some(error));
    }
}

/// Whether the session's user permits all of its subscriptions, and `MONITOR` if it is a monitor.
fn can_keep_listening(session: &Session) -> bool {
    let user = &session.identity.user;
    let is_permitted = |topic, name: &[u8]| {
        user.selectors().iter().any(|selector| match topic {
            Topic::Pattern => selector.permits_pattern(name),
            Topic::Channel | Topic::ShardChannel => selector.permits_channel(name),
        })
    };
    let can_subscribe = session.subscriptions.as_ref().is_none_or(|subscriptions| {
        (Topic::ALL.into_iter())
            .all(|topic| subscriptions.names(topic).iter().all(|name| is_permitted(topic, name)))
    });
    let can_monitor = || Call::new(&[b"monitor"]).is_ok_and(|call| user.check_call(call).is_ok());
    !session.is_listening()
        || !session.identity.is_unauthenticated()
            && can_subscribe
            && (!session.is_monitor || can_monitor())
}
