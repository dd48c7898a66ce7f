//! Exports a data directory as an RDB file.

use std::path::Path;

use latchdb_store::export::{find_min_rdb_version, write_rdb_file};
use latchdb_wal::TornTail;

use crate::atomic_file::AtomicFile;
use crate::environment::Environment;
use crate::error::Error;
use crate::progress::{Phase, Progress, ProgressStream};
use crate::replay::{ReplayedData, load_directory, track_progress};
use crate::summary::{KeyspaceSummary, delete_expired_keys};

pub struct ExportReport {
    pub summary: KeyspaceSummary,
    pub file_bytes: u64,
    pub rdb_version: u16,
    /// The lowest version that can represent all of the data. Lower ones omit stream statistics.
    pub min_rdb_version: u16,
    /// An incomplete batch at the end of the log, which was not exported.
    pub torn_tail: Option<TornTail>,
}

/// Writes the keys and libraries of `directory` to `file`, atomically. `rdb_version` defaults to
/// the lowest that can represent the data. Fails if any reservation is pending.
///
/// On success the loaded data is leaked: freeing it key by key could take seconds, and the
/// process is expected to exit.
pub fn export_rdb(
    directory: &Path,
    file: &Path,
    rdb_version: Option<u16>,
    environment: Environment,
    progress: &mut dyn Progress,
) -> Result<ExportReport, Error> {
    let mut output = AtomicFile::create(file)?;
    progress.begin_phase(Phase::Reading, None);
    let ReplayedData { mut engine, torn_tail, .. } =
        load_directory(directory, environment, track_progress(progress))
            .map_err(Error::wrap_source_directory(directory))?;

    let store = engine.store();
    if let count @ 1.. = store.transactions().pending_count() as u64 {
        return Err(Error::PendingReservations { directory: directory.into(), count });
    }
    delete_expired_keys(store);
    let (summary, min_rdb_version) =
        (KeyspaceSummary::from_store(store), find_min_rdb_version(store));
    let rdb_version = rdb_version.unwrap_or(min_rdb_version);
    progress.begin_phase(Phase::Writing, None);
    let mut writer = ProgressStream { inner: output.temp_file.as_file_mut(), progress };
    write_rdb_file(store, rdb_version, &mut writer).map_err(Error::wrap_io("write", file))?;
    let file_bytes = output.commit()?;
    std::mem::forget(engine);
    Ok(ExportReport { summary, file_bytes, rdb_version, min_rdb_version, torn_tail })
}
