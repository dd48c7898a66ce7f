//! Replays snapshots and write-ahead logs without a server.

use std::io::ErrorKind;
use std::path::Path;

use latchdb_engine::Engine;
use latchdb_raft::OfflineReader;
use latchdb_settings::Settings;
use latchdb_wal::{Corruption, Disk, Entry, Error, OsDisk, ReplayError, TornTail, Version};

use crate::environment::Environment;
use crate::progress::Progress;

pub type EntryVisitor<'a> = dyn FnMut(Entry) -> Result<(), ReplayError> + 'a;

/// A step of a replay. In the data directory of a group's node, `Records` may follow several
/// entries after the `Entry` that contains them.
pub enum ReplayEvent<'a> {
    /// A snapshot chunk or a log batch has been read.
    Entry(Entry<'a>),
    /// These encoded records are about to be applied.
    Records(&'a [u8]),
}

pub struct ReplayedData {
    pub engine: Engine,
    pub is_group_node: bool,
    pub torn_tail: Option<TornTail>,
}

/// Applies the entries that `scan` visits, of a standalone server or of a group's node, to a new
/// engine. `path` names the input in errors. Also returns the result of `scan`.
pub fn replay_entries<T>(
    path: &Path,
    environment: Environment,
    scan: impl FnOnce(&mut EntryVisitor) -> Result<T, Error>,
    mut observe: impl FnMut(ReplayEvent),
) -> Result<(ReplayedData, T), Error> {
    let settings = Settings { appendonly: false, ..Settings::default() };
    let mut engine = Engine::new(settings, (environment.read_clocks)(), environment.seed);
    let mut apply = |records: &[u8], observe: &mut dyn FnMut(ReplayEvent)| {
        observe(ReplayEvent::Records(records));
        drop(engine.store().lazy_free.take_all());
        engine.store().replay(records).map_err(ReplayError::from)
    };
    let mut reader = OfflineReader::default();
    let (mut file, mut offset, mut version) = (path.to_owned(), 0, Version::OLDEST);
    let scan_result = scan(&mut |entry| {
        observe(ReplayEvent::Entry(entry));
        entry.file.clone_into(&mut file);
        (offset, version) = (entry.offset, entry.version);
        reader.visit(entry, |records| apply(records, &mut observe))
    })?;
    let result = reader.finish(|records| apply(records, &mut observe));
    result.map_err(|cause| {
        Error::from_newer_payload(&cause, &file, offset, version).unwrap_or_else(|| {
            Error::CorruptLog { file, offset, reason: Corruption::Rejected(cause.into()) }
        })
    })?;
    Ok((
        ReplayedData { engine, is_group_node: reader.is_group_node(), torn_tail: None },
        scan_result,
    ))
}

/// Loads the state that a server would recover from `directory`. A directory that a server has
/// locked is rejected, since its files are still changing.
pub fn load_directory(
    directory: &Path,
    environment: Environment,
    observe: impl FnMut(ReplayEvent),
) -> Result<ReplayedData, Error> {
    let disk = OsDisk::new(directory);
    if disk.lock().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        return Err(Error::Locked { directory: directory.into() });
    }
    let scan = |visit: &mut EntryVisitor| {
        let report = latchdb_wal::check(disk, visit);
        match report.error {
            None | Some(Error::TornTail(_)) => Ok(report.contents.torn_tail),
            Some(error) => Err(error),
        }
    };
    let (data, torn_tail) = replay_entries(directory, environment, scan, observe)?;
    Ok(ReplayedData { torn_tail, ..data })
}

/// Returns an observer that advances `progress` by the size of each entry.
pub fn track_progress(progress: &mut dyn Progress) -> impl FnMut(ReplayEvent) {
    |event| {
        if let ReplayEvent::Entry(entry) = event {
            progress.advance(entry.payload.len() as u64);
        }
    }
}
