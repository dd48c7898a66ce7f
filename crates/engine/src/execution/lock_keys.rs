//! The caps on keys that match `lock-keys`. [`CappedKeys`](crate::lock::CappedKeys) describes how
//! they apply to scripts.

use latchdb_store::Error as StoreError;

use super::Context;
use super::log_space::with_log_space;
use crate::command::{Args, BULK_WRITE, Call, INCREMENTS, READONLY, WRITE};
use crate::error::Result;
use crate::lock::CapAction;

/// Runs `body`, which executes `call`, and rolls it back if it renews a lock key beyond a cap.
pub fn with_lock_key_caps(
    cx: &mut Context,
    call: Call,
    body: impl FnOnce(&mut Context) -> Result,
) -> Result {
    // A script is not itself a `WRITE`: each of its commands is checked separately.
    let may_write_lock_key = call.command.has_flag(WRITE)
        && call.command.find_keys(call.argv).any(|(key, _)| cx.store.is_lock_key(key));
    if !may_write_lock_key {
        return body(cx);
    }
    // The records of a key hold can be much larger than the request.
    with_log_space(cx, BULK_WRITE, 0, |cx| {
        let savepoint = cx.store.open_savepoint();
        cx.store.track_lock_keys();
        let result = body(cx);
        if let Err(error) = cx.store.enforce_lock_key_caps(call.command.has_flag(INCREMENTS)) {
            let action = match &error {
                StoreError::LockKeyMaxHold(name) | StoreError::LockKeyMaxRenewals(name) => {
                    cx.state.capped_keys.record_renewal(cx.session.db, name)
                }
                _ => CapAction::Reject,
            };
            cx.state.stats.lock_caps_reached += u64::from(action != CapAction::RejectAgain);
            if action != CapAction::RerunScript {
                cx.store.roll_back(savepoint);
                return Err(error.into());
            }
        }
        cx.store.release_savepoint(savepoint);
        result
    })
}

/// Runs a command's handler. To a script that is being rerun, its capped keys appear to belong to
/// another owner.
pub fn call_with_masked_keys(cx: &mut Context, call: Call) -> Result {
    let call_handler = |cx: &mut Context| (call.command.handler)(cx, &mut Args::new(call));
    if cx.state.capped_keys.is_empty() {
        return call_handler(cx);
    }
    let keys = call.command.find_keys(call.argv).map(|(key, _)| key);
    let masked_keys: Vec<_> =
        keys.filter(|key| cx.state.capped_keys.refresh_mask(cx.store, key)).collect();
    if masked_keys.is_empty() {
        return call_handler(cx);
    }

    let (savepoint, reply_start) = (cx.store.open_savepoint(), cx.reply.len());
    masked_keys.iter().for_each(|key| cx.store.open_key(key).mask_owner());
    let change_count = cx.store.journal.change_count();
    let result = call_handler(cx);
    let has_written =
        !call.command.has_flag(READONLY) && cx.store.journal.change_count() != change_count;
    cx.store.roll_back(savepoint);
    if !has_written {
        return result;
    }

    // The command writes whoever the owner is, as `DEL` and `PEXPIRE` do, so it gets the real values.
    cx.reply.truncate(reply_start);
    call_handler(cx)
}
