//! The real file system.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use super::{DirectoryLock, Disk, DiskFile};

/// The files contain every key and value, so they are not world-readable.
const FILE_MODE: u32 = 0o640;
/// Applies only to a data directory that this crate creates, and not to its parents.
const DIRECTORY_MODE: u32 = 0o700;

/// A directory on the real file system.
#[derive(Clone, Debug)]
pub struct OsDisk {
    directory: PathBuf,
}

impl OsDisk {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }
}

impl Disk for OsDisk {
    fn path(&self) -> &Path {
        &self.directory
    }

    fn create_directory(&self) -> io::Result<()> {
        let directory = path::absolute(&self.directory)?;
        let missing_count = directory.ancestors().take_while(|path| !path.exists()).count();
        directory.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(&directory)?;
        let mut modified_parents = directory.ancestors().skip(1).take(missing_count);
        modified_parents.try_for_each(|parent| File::open(parent)?.sync_all())
    }

    fn lock(&self) -> io::Result<DirectoryLock> {
        // Locking the directory itself needs no disk space and no lock file that could be deleted.
        let directory = File::open(&self.directory)?;
        directory.try_lock()?;
        Ok(Box::new(directory))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.directory)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(FILE_MODE);
        Ok(Box::new(options.open(self.directory.join(name))?))
    }

    fn open(&self, name: &str, writable: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).write(writable).open(self.directory.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.directory.join(from), self.directory.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.directory.join(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        File::open(&self.directory)?.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        // `fdatasync` on Linux, `F_FULLFSYNC` on macOS.
        self.sync_data()
    }
}
