//! Applies records through the same primitives that wrote them.

use latchdb_collections::stream::Stream;
use latchdb_collections::{Hash, List, Set, SortedSet};
use latchdb_rdb::{Decoder, Dialect, Reader};

use super::{Key, Store};
use crate::clock::{ClockRecord, ClockSample};
use crate::database::{DATABASE_COUNT, KeyHold};
use crate::record::{Record, RecordError, codes};

/// Decodes stored records. Rejects the undo-only records, which refer to a value's memory layout.
fn read_stored(records: &[u8]) -> impl Iterator<Item = Result<Record<'_>, RecordError>> {
    Record::read_all(records).map(|record| match record? {
        inverse @ (Record::Truncate { .. }
        | Record::HashRestore { .. }
        | Record::SetRestore { .. }
        | Record::StreamRetract { .. }
        | Record::StreamRevive { .. }) => Err(RecordError::Inapplicable(inverse.name())),
        other => Ok(other),
    })
}

impl Store {
    /// Applies a log batch or a snapshot chunk. No key expires during replay: expiry has its own records.
    pub fn replay(&mut self, records: &[u8]) -> Result<(), RecordError> {
        self.replay_each(read_stored(records))
    }

    /// Applies inverses, which this process generated and which are therefore trusted.
    pub(crate) fn replay_undo(&mut self, records: &[u8]) -> Result<(), RecordError> {
        self.replay_each(Record::read_all(records))
    }

    /// As [`Self::replay`], for records from another machine, whose clock samples are meaningless here.
    /// Their time is anchored to their arrival, so this clock can lag the sender's but never lead it.
    pub fn replay_received(
        &mut self,
        records: &[u8],
        ClockSample { boot, monotonic_us, unix_us }: ClockSample,
    ) -> Result<(), RecordError> {
        self.replay_each(read_stored(records).map(|record| match record? {
            Record::Clock { now_us, .. } => {
                let wall_offset_ms = unix_us.saturating_sub_unsigned(now_us) / 1000;
                Ok(Record::Clock { now_us, wall_offset_ms, boot, monotonic_us })
            }
            other => Ok(other),
        }))
    }

    fn replay_each<'a>(
        &mut self,
        mut records: impl Iterator<Item = Result<Record<'a>, RecordError>>,
    ) -> Result<(), RecordError> {
        self.journal.is_replaying = true;
        let mut current_key = None;
        let result = records.try_for_each(|record| self.apply_record(record?, &mut current_key));
        self.journal.is_replaying = false;
        result
    }

    fn apply_record<'a>(
        &mut self,
        record: Record<'a>,
        current_key: &mut Option<(usize, &'a [u8])>,
    ) -> Result<(), RecordError> {
        let inapplicable = || RecordError::Inapplicable(record.name());
        let validate_db = |db| if db < DATABASE_COUNT { Ok(db) } else { Err(inapplicable()) };
        match record {
            Record::Commit {} => {}
            Record::Clock { now_us, wall_offset_ms, boot, monotonic_us } => {
                let record = ClockRecord { now_us, wall_offset_ms, boot, monotonic_us };
                self.clock.resume(record).ok_or_else(inapplicable)?
            }
            Record::Flush { db } => self.flush_db(validate_db(db)?),
            Record::Swap { first, second } => {
                self.swap_dbs(validate_db(first)?, validate_db(second)?)
            }
            Record::KeyLocksExtend { extension_ms } => _ = self.extend_key_locks(extension_ms),
            Record::LibraryPut { name, source } => self.put_library(name, source.into()),
            Record::LibraryRemove { name } => {
                self.remove_library(name).then_some(()).ok_or_else(inapplicable)?
            }
            Record::Key { db, name } => *current_key = Some((validate_db(db)?, name)),
            _ if codes::LOCK.contains(&record.code()) => {
                self.locks_mut().replay(record).ok_or_else(inapplicable)?
            }
            _ if codes::TRANSACTION.contains(&record.code()) => {
                self.transactions_mut().replay(record).ok_or_else(inapplicable)?
            }
            _ if codes::CONFIG.contains(&record.code()) => {
                // A standalone server that loads a group's data keeps its own configuration.
                if self.is_in_group() {
                    self.config.replay(record, &mut self.settings)?
                }
            }
            _ => {
                let (db, name) = current_key.ok_or_else(inapplicable)?;
                let mut key = Key::open_raw(self, db, name);
                match record {
                    Record::Delete {} if key.exists() => _ = key.delete(),
                    Record::Expire { expires_at } if key.exists() => key.set_expiry(expires_at),
                    Record::Rename { db, name } if key.exists() => {
                        key.rename(validate_db(db)?, name)
                    }
                    Record::Copy { db, name } if key.exists() => key.copy(validate_db(db)?, name),
                    Record::KeyLock {} if key.exists() => key.mark_as_lock(),
                    Record::Hold { acquired_at, renewals, is_leased } => {
                        key.set_hold(Some(KeyHold { acquired_at, renewals, is_leased }));
                    }
                    Record::HoldEnd {} => key.set_hold(None),
                    Record::Put { rdb, expires_at } => {
                        let mut decoder = Decoder::new(Reader::from_bytes(rdb, 0), Dialect::Redis);
                        let value =
                            decoder.read_single_value(|raw| key.store.build_collection(raw));
                        key.put_decoded(value.map_err(|_| inapplicable())?, expires_at);
                    }
                    Record::Set { value, expires_at } => key.set_string(value, expires_at),
                    Record::Write { offset, bytes } => {
                        _ = key.write_string(offset, bytes).map_err(|_| inapplicable())?
                    }
                    Record::Truncate { len } => {
                        key.truncate_string(len).ok_or_else(inapplicable)?
                    }
                    _ => replay_edit(key, record).ok_or_else(inapplicable)?,
                }
            }
        }
        Ok(())
    }
}

/// Dispatches a record to its collection type. An edit of a missing key creates it.
fn replay_edit(key: Key, record: Record) -> Option<()> {
    match record.code() {
        code if codes::HASH.contains(&code) => key.edit_or_create::<Hash>().ok()?.replay(record),
        code if codes::LIST.contains(&code) => key.edit_or_create::<List>().ok()?.replay(record),
        code if codes::SET.contains(&code) => key.edit_or_create::<Set>().ok()?.replay(record),
        code if codes::SORTED_SET.contains(&code) => {
            key.edit_or_create::<SortedSet>().ok()?.replay(record)
        }
        code if codes::STREAM.contains(&code) => {
            key.edit_or_create::<Stream>().ok()?.replay(record)
        }
        _ => None,
    }
}
