//! Exporting the keys and function libraries as an RDB file.

use std::io::{self, Write};

use latchdb_collections::Keyed;
use latchdb_rdb::{FileWriter, MIN_VERSION_WITH_LIBRARIES, WRITABLE_VERSIONS};

use crate::database::DATABASE_COUNT;
use crate::keyspace::Store;
use crate::types::EntryExt;

/// The oldest RDB version that represents all keys and libraries without loss.
pub fn find_min_rdb_version(store: &Store) -> u16 {
    let has_libraries = !store.libraries.sources().is_empty();
    let min_version =
        if has_libraries { MIN_VERSION_WITH_LIBRARIES } else { *WRITABLE_VERSIONS.start() };
    let entries = (0..DATABASE_COUNT).flat_map(|db| store.entries(db).iter());
    entries.map(|entry| entry.as_rdb().find_min_version()).fold(min_version, u16::max)
}

/// A `version` below [`find_min_rdb_version`] omits the stream statistics that it cannot represent,
/// and fails if there are libraries that it cannot represent.
pub fn write_rdb_file(store: &Store, version: u16, output: &mut dyn Write) -> io::Result<()> {
    let mut writer = FileWriter::new(output, version);
    let libraries = store.libraries.sources();
    if version < MIN_VERSION_WITH_LIBRARIES && !libraries.is_empty() {
        return Err(io::Error::other(format!("RDB version {version} cannot hold functions")));
    }
    writer.write_property("latchdb-ver", env!("CARGO_PKG_VERSION"));
    writer.write_property("ctime", &(store.clock.unix_us() / 1_000_000).to_string());
    libraries.values().for_each(|source| writer.write_library(source));
    for db in (0..DATABASE_COUNT).filter(|&db| !store.entries(db).is_empty()) {
        writer.begin_database(db, store.entries(db).len(), store.expiring_key_count(db));
        for entry in store.entries(db).iter() {
            let expires_at = entry.expiry();
            let unix_ms = expires_at.is_set().then(|| store.clock.to_unix_ms(expires_at));
            writer.write_key(entry.key(), entry.as_rdb(), unix_ms)?;
        }
    }
    writer.finish()
}
