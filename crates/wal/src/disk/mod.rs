//! The file system interface. All disk access in this crate goes through it.

#[cfg(feature = "fake-disk")]
mod fake;
mod os;

use std::io;
use std::path::Path;

#[cfg(feature = "fake-disk")]
pub use fake::FakeDisk;
pub use os::OsDisk;

/// The smallest page size of any kernel. A kill can interrupt a write only between pages.
pub(crate) const PAGE_BYTES: u64 = 4096;

/// An exclusive lock on a directory, released on drop.
pub type DirectoryLock = Box<dyn Send + Sync>;

/// One directory of files. A creation, rename or removal is durable only after `sync_directory`.
pub trait Disk: Send + Sync + 'static {
    /// The directory's path, for messages.
    fn path(&self) -> &Path;
    /// Creates the directory durably, unless it exists.
    fn create_directory(&self) -> io::Result<()>;
    /// Fails with `WouldBlock` if the directory is already locked.
    fn lock(&self) -> io::Result<DirectoryLock>;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Creates an empty file. Fails if `name` exists.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, name: &str, writable: bool) -> io::Result<Box<dyn DiskFile>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_directory(&self) -> io::Result<()>;
}

/// An open file. Its bytes and size are durable only after `sync`.
pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all the bytes. After a failure, any prefix of them may have been written.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}
