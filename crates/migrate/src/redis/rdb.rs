//! Loads the keys and function libraries of an RDB file.

use latchdb_engine::OfflineEngine;
use latchdb_engine::command::Call;
use latchdb_rdb::{Decoder, Error, Item};
use latchdb_store::{DATABASE_COUNT, Timestamp};

use super::report::{LoadError, LoadErrorKind, LoadReport};
use crate::quote::{Quoted, describe_key, sanitize_error};

/// Loads every item between the file's header and its end marker.
pub fn load_items(
    engine: &mut OfflineEngine,
    decoder: &mut Decoder,
    version: u16,
    report: &mut LoadReport,
) -> Result<(), LoadError> {
    let (mut db, mut name) = (0, Vec::new());
    loop {
        let offset = decoder.reader.offset();
        let item = decoder.read_item(version, &mut name);
        let header = match item.map_err(|cause| LoadError::new(offset, cause))? {
            Item::Key(header) => header,
            Item::Database(index) => {
                db = index;
                continue;
            }
            Item::End => return Ok(()),
            item => {
                load_auxiliary_item(engine, item, report);
                continue;
            }
        };
        let store = engine.store();
        let to_load_error = |cause| {
            let key_description = describe_key(db, &name);
            LoadError::new(offset, LoadErrorKind::InvalidKey { key_description, cause })
        };
        match decoder.read_key_value(header, |raw| store.build_collection(raw)) {
            Ok(_) if db >= DATABASE_COUNT as u64 => {
                let reason = format!("latchdb has only {DATABASE_COUNT} databases");
                report.add_rejection(describe_key(db, &name), reason);
            }
            Ok(value) => {
                let expires_at =
                    header.expires_at_unix_ms.map(|ms| store.clock.unix_ms_to_timestamp(ms));
                let mut key = store.open_key_in(db as usize, &name);
                if key.exists() {
                    return Err(to_load_error(Error::Corrupt("the file holds it twice")));
                }
                key.put_decoded(value, expires_at.unwrap_or(Timestamp::NEVER));
            }
            Err(Error::Empty) => report.empty_key_count += 1,
            Err(reason @ Error::Unsupported(_)) => {
                report.add_rejection(describe_key(db, &name), reason)
            }
            Err(cause) => return Err(to_load_error(cause)),
        }
    }
}

fn load_auxiliary_item(engine: &mut OfflineEngine, item: Item, report: &mut LoadReport) {
    match item {
        Item::Library(source) => {
            let argv = [b"FUNCTION", &b"LOAD"[..], &source];
            if let Err(error) = Call::new(&argv).and_then(|call| engine.execute(call)) {
                let first_line = source.split(|&byte| byte == b'\n').next().unwrap_or_default();
                let subject = format!("library {}", Quoted(first_line));
                report.add_rejection(subject, sanitize_error(&error));
            }
        }
        Item::Property(name, version) if matches!(&name[..], b"redis-ver" | b"valkey-ver") => {
            let product = if name == b"redis-ver" { "Redis" } else { "Valkey" };
            report.writer = Some(format!("{product} {}", version.escape_ascii()));
        }
        Item::ModuleData(name) => _ = report.module_types.insert(name),
        _ => {}
    }
}
