//! Atomic file creation through a temporary file and a rename.

use std::fs::File;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::Error;
use crate::path::split_path;

/// A file being written, readable only by its owner. Dropping it before `commit` removes it.
pub struct AtomicFile<'a> {
    pub temp_file: NamedTempFile,
    pub path: &'a Path,
}

impl<'a> AtomicFile<'a> {
    pub fn create(path: &'a Path) -> Result<Self, Error> {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::InvalidOutputFile(path.into()));
        }
        let (directory, name) = split_path(path)?;
        let prefix = format!(".{name}.");
        let temp_file =
            tempfile::Builder::new().prefix(&prefix).suffix(".partial").tempfile_in(directory);
        Ok(Self { temp_file: temp_file.map_err(Error::wrap_io("create", path))?, path })
    }

    /// Syncs the file and renames it to `path`, replacing any existing file. Returns its size.
    pub fn commit(self) -> Result<u64, Error> {
        let directory = split_path(self.path)?.0;
        let sync_and_rename = || {
            self.temp_file.as_file().sync_all()?;
            let file = self.temp_file.persist(self.path)?;
            File::open(directory)?.sync_all()?;
            Ok(file.metadata()?.len())
        };
        sync_and_rename().map_err(Error::wrap_io("write", self.path))
    }
}
