//! Counts of a store's contents, for the report of an import or an export.

use std::collections::BTreeMap;

use latchdb_store::{DATABASE_COUNT, EntryExt, Store, expiry};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct KeyspaceSummary {
    pub key_count_by_type: BTreeMap<&'static str, u64>,
    /// The number of databases that have at least one key.
    pub database_count: u64,
    pub expiring_key_count: u64,
    /// The number of strings in Redis's HyperLogLog format.
    pub hyperloglog_count: u64,
    pub library_count: u64,
    /// The number of grants of native locks.
    pub grant_count: u64,
    pub pending_reservation_count: u64,
    /// The number of transaction ids that have committed or were cancelled.
    pub finished_id_count: u64,
}

impl KeyspaceSummary {
    /// Visits every key.
    pub(crate) fn from_store(store: &Store) -> Self {
        let mut summary = Self {
            library_count: store.libraries.sources().len() as u64,
            grant_count: store.locks().table().grants().len() as u64,
            pending_reservation_count: store.transactions().pending_count() as u64,
            finished_id_count: store.transactions().finished_count() as u64,
            ..Self::default()
        };
        let mut string_count = 0;
        for db in 0..DATABASE_COUNT {
            summary.database_count += u64::from(!store.entries(db).is_empty());
            summary.expiring_key_count += store.expiring_key_count(db) as u64;
            for entry in store.entries(db).iter() {
                if let Ok(text) = entry.string() {
                    string_count += 1;
                    summary.hyperloglog_count += u64::from(text.starts_with(b"HYLL"));
                } else {
                    *summary.key_count_by_type.entry(entry.type_name()).or_default() += 1;
                }
            }
        }
        summary.key_count_by_type.extend((string_count > 0).then_some(("string", string_count)));
        summary
    }
}

/// Deletes every expired key from a store that does not log. Returns the number deleted.
pub fn delete_expired_keys(store: &mut Store) -> usize {
    let mut expired_count = 0;
    for db in 0..DATABASE_COUNT {
        while let Some(stats) = expiry::sweep_segment(store, db) {
            expired_count += stats.expired;
        }
    }
    expired_count
}
