//! Backup files. A backup is a copy of a server's snapshot file.

use std::io::Write;
use std::path::Path;

use latchdb_wal::{OsDisk, SnapshotFile};

use crate::atomic_file::AtomicFile;
use crate::environment::Environment;
use crate::error::Error;
use crate::path::split_path;
use crate::replay::{ReplayEvent, ReplayedData, replay_entries};

/// Writes a backup as its chunks arrive. The file appears only once it is complete and verified.
pub struct BackupWriter<'a>(AtomicFile<'a>);

impl<'a> BackupWriter<'a> {
    pub fn create(path: &'a Path) -> Result<Self, Error> {
        AtomicFile::create(path).map(Self)
    }

    pub fn write_chunk(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.0.temp_file.write_all(chunk).map_err(Error::wrap_io("write", self.0.path))
    }

    /// Verifies the checksums, and atomically replaces any existing file.
    pub fn commit(self) -> Result<(), Error> {
        open_backup(self.0.temp_file.path())?.visit(|_| Ok(())).map_err(to_backup_error)?;
        self.0.commit().map(drop)
    }
}

pub fn load_backup(
    file: &Path,
    environment: Environment,
    observe: impl FnMut(ReplayEvent),
) -> Result<ReplayedData, Error> {
    let backup = open_backup(file)?;
    let result = replay_entries(file, environment, |visit| backup.visit(visit), observe);
    Ok(result.map_err(to_backup_error)?.0)
}

fn open_backup(file: &Path) -> Result<SnapshotFile, Error> {
    let (directory, name) = split_path(file)?;
    SnapshotFile::open(OsDisk::new(directory), name).map_err(to_backup_error)
}

fn to_backup_error(error: latchdb_wal::Error) -> Error {
    match error {
        latchdb_wal::Error::CorruptSnapshot { file, offset, reason } => {
            Error::CorruptBackup { file, offset, reason }
        }
        error => error.into(),
    }
}
