//! Temporary directories for tests.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A temporary directory, removed on drop.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    #[track_caller]
    pub fn new() -> Self {
        Self(TempDir::with_prefix("latchdb-").expect("creating a temporary directory"))
    }

    /// Copies the files of `source`, which must have no subdirectory, into a new directory.
    #[track_caller]
    pub fn from_copy(source: &Path) -> Self {
        let directory = Self::new();
        replace_files(directory.path(), Some(source));
        directory
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, relative_path: impl AsRef<Path>) -> PathBuf {
        self.path().join(relative_path)
    }

    /// Writes a file, and creates its parent directories if necessary.
    #[track_caller]
    pub fn write_file(&self, relative_path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.join(relative_path);
        fs::create_dir_all(path.parent().expect("a file path")).expect("creating a directory");
        fs::write(path, contents).expect("writing a file");
    }

    /// See [`read_files`].
    pub fn read_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        read_files(self.path())
    }

    /// Builds a command with this working directory. `arguments` is split at spaces.
    pub fn build_command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(self);
        command
    }
}

impl Default for TestDirectory {
    fn default() -> Self {
        Self::new()
    }
}

impl AsRef<Path> for TestDirectory {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

/// Empties `directory`, and copies the files of `source` into it.
#[track_caller]
pub(crate) fn replace_files(directory: &Path, source: Option<&Path>) {
    fs::remove_dir_all(directory)
        .and_then(|()| fs::create_dir(directory))
        .expect("emptying a directory");
    for (name, contents) in source.map(read_files).unwrap_or_default() {
        fs::write(directory.join(name), contents).expect("copying a file");
    }
}

/// Reads `directory` recursively, indexed by relative path. A subdirectory or an unreadable file
/// has empty contents.
pub fn read_files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory).expect("listing a directory") {
        let name = PathBuf::from(entry.expect("listing a directory").file_name());
        let path = directory.join(&name);
        if path.is_dir() {
            let nested_files = read_files(&path).into_iter();
            files.extend(nested_files.map(|(nested, contents)| (name.join(nested), contents)));
        }
        files.insert(name, fs::read(&path).unwrap_or_default());
    }
    files
}
