//! The write-ahead log and snapshots.

use std::io::Read;

use latchdb_store::Store;

use super::HostError;

pub trait PersistenceHost {
    /// Tries to reserve log space for a batch of `bytes`. Returns the number of available bytes.
    fn reserve_log(&mut self, bytes: usize) -> usize;

    /// Delays this iteration's replies until the log is synced, regardless of `appendfsync`.
    fn require_sync(&mut self);

    /// Takes a snapshot and waits until it is durable. Called only between transactions.
    fn save(&mut self, store: &mut Store) -> Result<(), HostError>;

    /// Schedules a snapshot, which begins as soon as no other is running.
    fn save_in_background(&mut self);

    /// Whether a background snapshot is running or scheduled.
    fn is_saving(&self) -> bool;

    /// Opens the latest snapshot, unless taking it failed, and returns its size in bytes. The
    /// reader remains valid after a newer snapshot has been taken.
    fn open_snapshot(&self) -> Result<(Box<dyn Read + Send>, u64), HostError> {
        Err(HostError::NoSnapshot)
    }

    /// The time of the latest snapshot, or of start-up if none has been taken.
    fn last_save_unix_seconds(&self) -> i64;
}

/// Ensures that the log has space for the open batch plus `additional_bytes`. Returns `false` if
/// the disk is full.
pub fn reserve_log_space(
    store: &mut Store,
    host: &mut (impl PersistenceHost + ?Sized),
    additional_bytes: usize,
) -> bool {
    let journal = &mut store.journal;
    if !journal.has_log_space(additional_bytes) {
        let available_bytes = host.reserve_log(journal.batch_bytes_with(additional_bytes));
        journal.set_log_capacity(available_bytes);
    }
    journal.has_log_space(additional_bytes)
}
