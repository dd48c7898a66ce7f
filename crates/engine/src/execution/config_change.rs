//! Changes to users and settings, which in a group are replicated through the log.

use latchdb_store::ConfigChange;

use super::Context;
use super::authentication::refresh_identities;
use super::log_space::DISK_FULL;
use crate::acl::User;
use crate::error::{Error, Result};
use crate::host::reserve_log_space;

/// A rollback would discard the log records, but could not reopen the connections that were closed.
const IN_TRANSACTION: Error =
    Error::new("ERR in a group, users and settings cannot change inside a transaction");

/// Checks that `change` can be logged, so that [`apply_config_change`] cannot fail.
pub fn prepare_config_change(cx: &mut Context, change: &ConfigChange<User>) -> Result {
    if !cx.store.is_in_group() {
        return Ok(());
    }
    if cx.is_nested {
        return Err(IN_TRANSACTION);
    }
    cx.store.journal.require_version(cx.store.config.find_min_version(change))?;
    let record_bytes = cx.store.config.measure_change(change);
    if reserve_log_space(cx.store, cx.host, record_bytes) { Ok(()) } else { Err(DISK_FULL) }
}

pub fn apply_config_change(cx: &mut Context, change: ConfigChange<User>) {
    let find_clients = |(name, _): &(Box<[u8]>, _)| cx.state.clients.find_keys_by_user(name);
    let affected_clients = change.users.iter().flat_map(find_clients).collect();
    cx.store.apply_config_change(change);
    refresh_identities(cx, affected_clients);
}

/// Applies the users and settings that the store has replayed from the log.
#[cold]
pub fn apply_replayed_config(cx: &mut Context) {
    if let Err(cause) = cx.host.apply_settings(cx.store) {
        tracing::warn!("cannot apply the group's replicated settings: {cause}");
    }
    let clients = cx.connections().map(|(session, _)| session.key).collect();
    refresh_identities(cx, clients);
}
