//! An in-memory disk that tracks durable data separately from data that is only written.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use super::{DirectoryLock, Disk, DiskFile, PAGE_BYTES};
use crate::sync::lock;

const SECTOR_BYTES: usize = 512;

/// An in-memory directory. Clones share the same state.
#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

#[derive(Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    unsynced_names: Vec<NameChange>,
    locked: bool,
    capacity_bytes: Option<u64>,
    failing_syncs: bool,
    operation_count: u64,
    halt_at_operation: Option<u64>,
}

/// The index of each file's inode.
type Names = BTreeMap<String, usize>;

/// A creation, a removal or, with both names, a rename.
#[derive(Clone)]
struct NameChange {
    inode: usize,
    from: Option<String>,
    to: Option<String>,
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// The offset and content of each version of each sector since the last sync, oldest first.
    unsynced: Vec<(usize, Vec<u8>)>,
}

impl FakeDisk {
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a copy of the disk as the next process would find it if this one were killed.
    pub fn after_kill(&self) -> Self {
        let state = self.state().clone();
        let state = State { locked: false, failing_syncs: false, halt_at_operation: None, ..state };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Returns a copy of the disk after a power loss. `seed` selects which unsynced sectors and
    /// directory changes persist.
    pub fn after_power_loss(&self, seed: u64) -> Self {
        let disk = self.after_kill();
        disk.state().lose_power(&mut Rng::with_seed(seed));
        disk
    }

    /// Allows `operation_count` more operations (a page write, a sync or a directory change), and
    /// fails all later ones. This selects the crash point.
    pub fn halt_after(&self, operation_count: u64) {
        let mut state = self.state();
        state.halt_at_operation = Some(state.operation_count + operation_count);
    }

    /// The number of operations attempted so far.
    pub fn operation_count(&self) -> u64 {
        self.state().operation_count
    }

    /// Makes file syncs fail. As on Linux, a later sync does not persist the affected pages.
    pub fn fail_syncs(&self, failing: bool) {
        self.state().failing_syncs = failing;
    }

    /// Limits the total size of the files.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state().capacity_bytes = bytes;
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used_bytes()
    }

    /// The content of every file, by name.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        let content = |inode: usize| state.inodes[inode].cached.clone();
        state.names.iter().map(|(name, &inode)| (name.clone(), content(inode))).collect()
    }

    /// Modifies a file durably, bypassing the log. Panics if the file does not exist.
    pub fn edit_file(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.state();
        let inode = &mut state.inodes[state.names[name]];
        change(&mut inode.cached);
        inode.durable.clone_from(&inode.cached);
        inode.unsynced.clear();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    fn open_inode(&self, inode: usize, writable: bool) -> Box<dyn DiskFile> {
        Box::new(FakeFile { disk: self.clone(), inode, writable })
    }
}

impl State {
    fn begin_operation(&mut self) -> io::Result<()> {
        self.operation_count += 1;
        match self.halt_at_operation {
            Some(last) if self.operation_count > last => {
                Err(io::Error::other("the disk has halted"))
            }
            _ => Ok(()),
        }
    }

    fn find_inode(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn change_name(
        &mut self,
        inode: usize,
        from: Option<&str>,
        to: Option<&str>,
    ) -> io::Result<()> {
        self.begin_operation()?;
        let change = NameChange { inode, from: from.map(Into::into), to: to.map(Into::into) };
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].cached.len() as u64).sum()
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        // Include the extremes: losing almost all or almost no writes exposes different bugs.
        let percent = [0, 10, 50, 90, 100][rng.usize(..5)];
        let mut persists = || rng.u32(..100) < percent;
        for change in self.unsynced_names.drain(..).filter(|_| persists()) {
            change.apply(&mut self.durable_names);
        }
        self.names.clone_from(&self.durable_names);
        for inode in &mut self.inodes {
            inode.persist(&mut persists);
            inode.cached.clone_from(&inode.durable);
        }
    }
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = self.from.as_ref().filter(|&from| names.get(from) == Some(&self.inode))
        {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.inode);
        }
    }
}

impl Inode {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        overwrite(&mut self.cached, offset, bytes);
        for start in (offset - offset % SECTOR_BYTES..offset + bytes.len()).step_by(SECTOR_BYTES) {
            let end = self.cached.len().min(start + SECTOR_BYTES);
            self.unsynced.push((start, self.cached[start..end].to_vec()));
        }
    }

    fn persist(&mut self, mut persists: impl FnMut() -> bool) {
        for (offset, sector) in self.unsynced.drain(..).filter(|_| persists()) {
            overwrite(&mut self.durable, offset, &sector);
        }
    }
}

fn overwrite(content: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    content.extend_from_slice(&vec![0; end.saturating_sub(content.len())]);
    content[offset..end].copy_from_slice(bytes);
}

impl Disk for FakeDisk {
    fn path(&self) -> &Path {
        Path::new("fake")
    }

    fn create_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self) -> io::Result<DirectoryLock> {
        if std::mem::replace(&mut self.state().locked, true) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(FakeLock(self.clone())))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        if state.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = state.inodes.len();
        state.change_name(inode, None, Some(name))?;
        state.inodes.push(Inode::default());
        Ok(self.open_inode(inode, true))
    }

    fn open(&self, name: &str, writable: bool) -> io::Result<Box<dyn DiskFile>> {
        Ok(self.open_inode(self.state().find_inode(name)?, writable))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.find_inode(from)?;
        state.change_name(inode, Some(from), Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = state.find_inode(name)?;
        state.change_name(inode, Some(name), None)
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut state = self.state();
        state.begin_operation()?;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }
}

struct FakeLock(FakeDisk);

impl Drop for FakeLock {
    fn drop(&mut self) {
        self.0.state().locked = false;
    }
}

struct FakeFile {
    disk: FakeDisk,
    inode: usize,
    writable: bool,
}

impl DiskFile for FakeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state();
        let range = offset as usize..offset as usize + buffer.len();
        let bytes = state.inodes[self.inode].cached.get(range).ok_or(ErrorKind::UnexpectedEof)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }

    fn write_at(&self, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        if !self.writable {
            return Err(ErrorKind::PermissionDenied.into());
        }
        // Write page by page, since a kill or a full disk can interrupt a real write between pages.
        while !bytes.is_empty() {
            let in_page = bytes.len().min((PAGE_BYTES - offset % PAGE_BYTES) as usize);
            let end = offset + in_page as u64;
            let mut state = self.disk.state();
            state.begin_operation()?;
            let growth = end.saturating_sub(state.inodes[self.inode].cached.len() as u64);
            if growth > 0
                && state
                    .capacity_bytes
                    .is_some_and(|capacity| state.used_bytes() + growth > capacity)
            {
                return Err(ErrorKind::StorageFull.into());
            }
            state.inodes[self.inode].write(offset as usize, &bytes[..in_page]);
            (offset, bytes) = (end, &bytes[in_page..]);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state();
        state.begin_operation()?;
        let failing = state.failing_syncs;
        state.inodes[self.inode].persist(|| !failing);
        if failing { Err(io::Error::other("the sync failed")) } else { Ok(()) }
    }
}
