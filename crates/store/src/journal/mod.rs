//! The redo records of the open batch, and the undo steps and staged effects of the running transaction.

mod effect;
mod watch;

pub use effect::{Effect, PublishedMessage};
pub use watch::{Watch, Watches};

use latchdb_version::Version;

use crate::clock::Clock;
use crate::database::Database;
use crate::error::{Error, Result};
use crate::record::Record;
use crate::types::Entry;

/// The space reserved for the records that end a transaction and a batch.
const CLOSING_BYTES: usize = 64;
/// The capacity that a buffer retains after an unusually large transaction.
const RETAINED_CAPACITY: usize = 1 << 20;

/// One undo step. A replaced entry or database is moved here, never copied.
pub(crate) enum Undo {
    /// Replay [`Journal::inverses`] from this offset to the end.
    Records {
        start: usize,
    },
    Entry {
        db: usize,
        old: Entry,
    },
    Database {
        db: usize,
        old: Box<Database>,
    },
}

/// A state to which [`crate::Store::roll_back`] can return.
#[must_use]
pub struct Savepoint {
    redo_len: usize,
    undo_len: usize,
    staged_len: usize,
    change_count: u64,
    /// Whether another savepoint encloses this one.
    pub(crate) is_nested: bool,
}

pub struct Journal {
    /// The latest version whose records may be written: that of the data directory.
    version: Version,
    /// Whether redo records are kept.
    is_log_enabled: bool,
    /// Whether a savepoint is open, so that undo steps are kept.
    pub(crate) is_undo_enabled: bool,
    /// Whether changes come from records, and so are neither logged nor staged as effects.
    pub(crate) is_replaying: bool,
    /// The records of the open batch.
    redo: Vec<u8>,
    /// Where the running transaction starts in `redo`.
    committed_len: usize,
    /// The length of the prefix of `redo` that is already in the log.
    sealed_len: usize,
    /// The maximum batch size that the log can accept.
    log_capacity: usize,
    undo: Vec<Undo>,
    pub(crate) inverses: Vec<u8>,
    /// The size of the entries created under a savepoint: an upper bound on the memory that undo retains.
    pub(crate) installed_bytes: usize,
    staged: Vec<Effect>,
    /// The size of the effects staged under a savepoint. A script can accumulate them without writing.
    staged_bytes: usize,
    pub watches: Watches,
    change_count: u64,
}

/// Recording changes.
impl Journal {
    pub(crate) fn new(version: Version, is_log_enabled: bool, seed: u64) -> Self {
        Self {
            version,
            is_log_enabled,
            is_undo_enabled: false,
            is_replaying: false,
            redo: Vec::new(),
            committed_len: 0,
            sealed_len: 0,
            log_capacity: 0,
            undo: Vec::new(),
            inverses: Vec::new(),
            installed_bytes: 0,
            staged: Vec::new(),
            staged_bytes: 0,
            watches: Watches::new(seed),
            change_count: 0,
        }
    }

    #[inline]
    pub(crate) fn is_logging(&self) -> bool {
        self.is_log_enabled && !self.is_replaying
    }

    #[inline(always)]
    pub(crate) fn record_redo(&mut self, record: Record) {
        debug_assert!(
            self.is_replaying || self.supports(record.since()),
            "{record} exceeds version {}",
            self.version
        );
        self.change_count += 1;
        if self.is_logging() {
            record.write(&mut self.redo);
        }
    }

    /// Selects the key that the following redo records change.
    #[inline]
    pub(crate) fn record_key(&mut self, db: usize, name: &[u8]) {
        if self.is_logging() {
            Record::Key { db, name }.write(&mut self.redo);
        }
    }

    /// Keeps the record that reverts one change.
    #[inline(always)]
    pub(crate) fn record_undo(&mut self, inverse: Record) {
        if self.is_undo_enabled {
            self.undo.push(Undo::Records { start: self.inverses.len() });
            inverse.write(&mut self.inverses);
        }
    }

    /// Keeps the record that reverts one change to a key.
    #[inline(always)]
    pub(crate) fn record_key_undo(&mut self, db: usize, name: &[u8], inverse: Record) {
        if self.is_undo_enabled {
            self.record_undo(Record::Key { db, name });
            inverse.write(&mut self.inverses);
        }
    }

    #[inline]
    pub(crate) fn push_undo(&mut self, step: Undo) {
        self.undo.push(step);
    }

    #[inline]
    pub(crate) fn stage_change(&mut self, db: usize, name: &[u8], expired: bool) {
        if self.watches.contains(db, name) && !self.is_replaying {
            self.staged.push(Effect::Changed { db, key: name.into(), expired });
        }
    }

    /// Defers `effect` until the transaction commits.
    pub fn stage_effect(&mut self, effect: Effect) {
        if !self.is_replaying {
            if self.is_undo_enabled {
                self.staged_bytes += effect.measure_bytes();
            }
            self.staged.push(effect);
        }
    }

    /// The total number of changes since the store was created.
    #[inline]
    pub fn change_count(&self) -> u64 {
        self.change_count
    }
}

/// Versions.
impl Journal {
    /// The host must first raise the version of the data directory durably.
    #[inline]
    pub fn set_version(&mut self, version: Version) {
        self.version = version;
    }

    /// Whether the records that `version` introduced may be written to the log and to snapshots.
    #[inline]
    pub fn supports(&self, version: Version) -> bool {
        version <= self.version
    }

    /// A command that needs the records of `required` calls this before it changes anything.
    #[inline]
    pub fn require_version(&self, required: Version) -> Result {
        if self.supports(required) {
            Ok(())
        } else {
            Err(Error::FeatureVersion { required, active: self.version })
        }
    }
}

/// Savepoints and commit.
impl Journal {
    /// Whether a savepoint is open. The host observes that only when a busy script calls it.
    #[inline]
    pub fn has_open_transaction(&self) -> bool {
        self.is_undo_enabled
    }

    #[inline]
    pub fn has_logged_since(&self, savepoint: &Savepoint) -> bool {
        self.redo.len() > savepoint.redo_len
    }

    pub(crate) fn get_redo_since(&self, savepoint: &Savepoint) -> &[u8] {
        &self.redo[savepoint.redo_len..]
    }

    pub(crate) fn discard_redo_since(&mut self, savepoint: &Savepoint) {
        self.redo.truncate(savepoint.redo_len);
    }

    #[inline]
    pub(crate) fn open_savepoint(&mut self) -> Savepoint {
        Savepoint {
            redo_len: self.redo.len(),
            undo_len: self.undo.len(),
            staged_len: self.staged.len(),
            change_count: self.change_count,
            is_nested: std::mem::replace(&mut self.is_undo_enabled, true),
        }
    }

    /// Removes the newest undo step, unless it predates `savepoint`.
    #[inline]
    pub(crate) fn pop_undo(&mut self, savepoint: &Savepoint) -> Option<Undo> {
        if self.undo.len() > savepoint.undo_len { self.undo.pop() } else { None }
    }

    /// Drops the redo records and the effects that follow `savepoint`.
    pub(crate) fn truncate_to(&mut self, savepoint: &Savepoint) {
        self.redo.truncate(savepoint.redo_len);
        self.staged.truncate(savepoint.staged_len);
        self.change_count = savepoint.change_count;
    }

    /// Resets the undo buffers once the outermost savepoint's steps have been removed.
    #[inline]
    pub(crate) fn reset_undo(&mut self) {
        self.undo.shrink_to(RETAINED_CAPACITY / size_of::<Undo>());
        (self.installed_bytes, self.staged_bytes) = (0, 0);
        self.inverses.clear();
        self.inverses.shrink_to(RETAINED_CAPACITY);
    }

    #[inline]
    pub(crate) fn measure_undo_bytes(&self) -> usize {
        size_of_val(&self.undo[..]) + self.inverses.len() + self.installed_bytes + self.staged_bytes
    }

    #[inline]
    pub(crate) fn commit(&mut self) -> Option<Vec<Effect>> {
        debug_assert!(!self.is_undo_enabled, "a savepoint outlived its transaction");
        if self.redo.len() > self.committed_len {
            Record::Commit {}.write(&mut self.redo);
            self.committed_len = self.redo.len();
        }
        (!self.staged.is_empty()).then(|| std::mem::take(&mut self.staged))
    }
}

/// The open batch.
impl Journal {
    /// Enables or disables redo records.
    pub fn set_logging(&mut self, is_enabled: bool) {
        self.is_log_enabled = is_enabled;
    }

    /// Sets the maximum batch size that the log can accept. Writes that would exceed it are rejected.
    #[inline]
    pub fn set_log_capacity(&mut self, bytes: usize) {
        self.log_capacity = bytes;
    }

    /// The size of the open batch if it were sealed after `additional_bytes` of records.
    #[inline]
    pub fn batch_bytes_with(&self, additional_bytes: usize) -> usize {
        self.redo.len() + additional_bytes + CLOSING_BYTES
    }

    #[inline]
    pub fn has_log_space(&self, additional_bytes: usize) -> bool {
        !self.is_log_enabled || self.batch_bytes_with(additional_bytes) <= self.log_capacity
    }

    /// While logging is disabled, commits the small record that `make_record` returns, if any.
    /// `make_record` is called only if there is space and no transaction is open.
    #[inline]
    pub(crate) fn force_record(&mut self, make_record: impl FnOnce() -> Option<Record<'static>>) {
        if !self.is_log_enabled
            && !self.is_undo_enabled
            && self.batch_bytes_with(CLOSING_BYTES) <= self.log_capacity
            && let Some(record) = make_record()
        {
            record.write(&mut self.redo);
            self.committed_len = self.redo.len();
        }
    }

    pub(crate) fn seal_batch(&mut self, clock: &mut Clock, append: impl FnOnce(&[u8])) {
        let records_clock = clock.needs_record && self.is_log_enabled && self.has_log_space(0);
        let committed = self.sealed_len..self.committed_len;
        if self.is_undo_enabled {
            // A script is running. Its savepoint holds offsets into `redo`, which must stay valid.
            if !committed.is_empty() {
                let mut batch = self.redo[committed].to_vec();
                Record::from(clock.record_time()).write(&mut batch);
                append(&batch);
                self.sealed_len = self.committed_len;
            }
            return;
        }
        if !committed.is_empty() || records_clock {
            Record::from(clock.record_time()).write(&mut self.redo);
            clock.needs_record = false;
            append(&self.redo[committed.start..]);
        }
        self.redo.clear();
        self.redo.shrink_to(RETAINED_CAPACITY);
        (self.sealed_len, self.committed_len) = (0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::RecordError;

    /// A node stops on a record that it does not know, so a new one must declare `since`.
    #[test]
    fn every_record_added_after_version_1_declares_its_version() {
        // This list never changes.
        let is_v1_code = |code| {
            matches!(code, 0x01..=0x04 | 0x08 | 0x09 | 0x10..=0x16 | 0x20..=0x22 | 0x30..=0x32
                | 0x40..=0x47 | 0x50..=0x53 | 0x60..=0x62 | 0x70..=0x7c | 0x90..=0x95
                | 0xa0 | 0xa1 | 0xb0..=0xb3)
        };
        let journal = Journal::new(Version::V1, true, 0);
        for code in 0..=u8::MAX {
            let bytes = [&[code][..], &[0; 64]].concat();
            let is_supported = match Record::read_all(&bytes).next().unwrap() {
                Err(RecordError::NewerVersion(_)) => false,
                result => journal.supports(result.unwrap().since()),
            };
            assert_eq!(is_supported, is_v1_code(code), "record code {code:#04x}");
        }
    }
}
