//! The data directory: a [`Disk`] whose errors name the operation and the file.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::{DirectoryLock, Disk, DiskFile};

/// The suffix of a file that is still being written. Recovery removes such files.
const TEMP_FILE_SUFFIX: &str = ".latchdb-draft";

/// Bulk writes are synced at this interval, which bounds the dirty data ahead of a log sync.
const SYNC_INTERVAL_BYTES: u64 = 2 << 20;

/// Small, because a write's size sets the size of its page-cache folios, and some file systems
/// write back a whole folio when one byte of it changes.
static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

pub struct DataDirectory(Box<dyn Disk>);

impl DataDirectory {
    pub fn new(disk: impl Disk) -> Self {
        Self(Box::new(disk))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn create(&self) -> Result {
        self.0.create_directory().map_err(|cause| Error::io("create", self.path(), cause))
    }

    pub fn lock(&self) -> Result<DirectoryLock> {
        self.0.lock().map_err(|cause| self.convert_error("lock", cause))
    }

    pub fn list(&self) -> Result<Vec<String>> {
        self.0.list().map_err(|cause| self.convert_error("list", cause))
    }

    pub fn sync(&self) -> Result {
        self.0.sync_directory().map_err(|cause| self.convert_error("sync", cause))
    }

    pub fn open_read_only(&self, name: &str) -> Result<File> {
        self.wrap_file("open", name, self.0.open(name, false))
    }

    pub fn open_writable(&self, name: &str) -> Result<File> {
        self.wrap_file("open", name, self.0.open(name, true))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result {
        self.0.rename(from, to).map_err(|cause| Error::io("rename", self.path_of(from), cause))
    }

    pub fn remove(&self, name: &str) -> Result {
        self.0.remove(name).map_err(|cause| Error::io("remove", self.path_of(name), cause))
    }

    /// Removes an obsolete file and ignores errors, since a leftover file only wastes disk space.
    pub fn discard(&self, name: &str) {
        let _ = self.remove(name);
    }

    pub fn create_temp_file(&self, stem: &str) -> Result<TempFile<'_>> {
        let name = format!("{stem}{TEMP_FILE_SUFFIX}");
        self.discard(&name);
        let file = self.wrap_file("create", &name, self.0.create(&name))?;
        Ok(TempFile {
            name: TempName { directory: self, name, is_renamed: false },
            file,
            size: 0,
            synced_size: 0,
            syncs_incrementally: true,
        })
    }

    pub fn discard_temp_files(&self) -> Result {
        for name in self.list()?.iter().filter(|name| name.ends_with(TEMP_FILE_SUFFIX)) {
            self.discard(name);
        }
        Ok(())
    }

    fn wrap_file(
        &self,
        action: &'static str,
        name: &str,
        opened: std::io::Result<Box<dyn DiskFile>>,
    ) -> Result<File> {
        let path = self.path_of(name);
        Ok(File { inner: opened.map_err(|cause| Error::io(action, &path, cause))?, path })
    }

    fn convert_error(&self, action: &'static str, cause: std::io::Error) -> Error {
        let directory = self.path().to_owned();
        match cause.kind() {
            ErrorKind::WouldBlock => Error::Locked { directory },
            ErrorKind::NotFound => Error::MissingDirectory { directory },
            _ => Error::io(action, directory, cause),
        }
    }
}

pub struct File {
    inner: Box<dyn DiskFile>,
    pub path: PathBuf,
}

impl File {
    pub fn size(&self) -> Result<u64> {
        self.inner.size().map_err(|cause| Error::io("stat", &self.path, cause))
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result {
        self.inner.read_at(offset, buffer).map_err(|cause| Error::io("read", &self.path, cause))
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result {
        self.inner.write_at(offset, bytes).map_err(|cause| Error::io("write", &self.path, cause))
    }

    pub fn write_zeros(&self, from: u64, to: u64) -> Result {
        iter_zeros(to.saturating_sub(from)).try_fold(from, |offset, zeros| {
            self.write_at(offset, zeros).map(|()| offset + zeros.len() as u64)
        })?;
        Ok(())
    }

    pub fn sync(&self) -> Result {
        self.inner.sync().map_err(|cause| Error::io("sync", &self.path, cause))
    }
}

/// Returns slices of zeros with a total length of `bytes`.
pub fn iter_zeros(bytes: u64) -> impl Iterator<Item = &'static [u8]> {
    let starts = (0..bytes).step_by(ZEROS.len());
    starts.map(move |start| &ZEROS[..(bytes - start).min(ZEROS.len() as u64) as usize])
}

/// A new file that gets its final name from [`Self::publish`], and is removed if dropped before.
pub struct TempFile<'a> {
    name: TempName<'a>,
    file: File,
    size: u64,
    synced_size: u64,
    syncs_incrementally: bool,
}

impl TempFile<'_> {
    /// Syncs only at the end, which is faster. Use it only while no open log shares the directory.
    pub fn without_incremental_sync(self) -> Self {
        Self { syncs_incrementally: false, ..self }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result {
        for chunk in bytes.chunks(SYNC_INTERVAL_BYTES as usize) {
            self.file.write_at(self.size, chunk)?;
            self.size += chunk.len() as u64;
            if self.syncs_incrementally && self.size - self.synced_size >= SYNC_INTERVAL_BYTES {
                self.sync()?;
            }
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result {
        if self.synced_size < self.size {
            self.file.sync()?;
            self.synced_size = self.size;
        }
        Ok(())
    }

    /// Unlinks the file. Its data remains accessible until it is closed.
    pub fn into_unlinked(self) -> File {
        self.file
    }

    /// Syncs and renames the file. The name is durable once the caller has synced the directory.
    pub fn publish(mut self, name: &str) -> Result<File> {
        self.sync()?;
        let directory = self.name.directory;
        directory.rename(&self.name.name, name)?;
        self.name.is_renamed = true;
        Ok(File { path: directory.path_of(name), ..self.file })
    }
}

struct TempName<'a> {
    directory: &'a DataDirectory,
    name: String,
    is_renamed: bool,
}

impl Drop for TempName<'_> {
    fn drop(&mut self) {
        if !self.is_renamed {
            self.directory.discard(&self.name);
        }
    }
}
