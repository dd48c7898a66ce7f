//! Atomic rejection of writes when the disk is full.

use super::Context;
use super::blocking::cancel_blocking;
use crate::command::{BULK_WRITE, Flags, WRITE};
use crate::error::{Error, Result};
use crate::host::reserve_log_space;

pub const DISK_FULL: Error = Error::new(
    "MISCONF The disk has no room for the log, so nothing was written. Writes resume when there is room.",
);

/// Unless it is a `BULK_WRITE`, a request logs at most twice its size plus this margin.
const LOG_MARGIN_BYTES: usize = 16 << 10;

/// Fails unless the log has space for `additional_bytes` beyond the open batch. For a command whose
/// records depend on stored data, and not only on its request.
#[inline]
pub fn ensure_log_space(cx: &mut Context, additional_bytes: usize) -> Result {
    let has_space = reserve_log_space(cx.store, cx.host, additional_bytes + LOG_MARGIN_BYTES);
    if has_space { Ok(()) } else { Err(DISK_FULL) }
}

/// Runs `body`, whose commands have `flags`, and rolls it back if the log has no space for its
/// records.
#[inline(always)]
pub fn with_log_space(
    cx: &mut Context,
    flags: Flags,
    request_bytes: usize,
    body: impl FnOnce(&mut Context) -> Result,
) -> Result {
    let is_guaranteed_to_fit = !flags.intersects(WRITE | BULK_WRITE)
        || cx.store.journal.has_log_space(if flags.contains(BULK_WRITE) {
            usize::MAX / 2
        } else {
            request_bytes * 2 + LOG_MARGIN_BYTES
        });
    let savepoint = (!is_guaranteed_to_fit).then(|| (cx.store.open_savepoint(), cx.session.db));
    let result = body(cx);
    let Some((savepoint, db)) = savepoint else { return result };
    if cx.store.journal.has_logged_since(&savepoint) && !reserve_log_space(cx.store, cx.host, 0) {
        cx.store.roll_back(savepoint);
        cx.select_db(db);
        cancel_blocking(cx);
        return Err(DISK_FULL);
    }
    cx.store.release_savepoint(savepoint);
    result
}
