//! Reads and replaces the file that the `aclfile` setting names.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use latchdb_settings::Settings;
use tempfile::NamedTempFile;

use crate::error::{AclFileError, Error};

/// Validates the users in `settings` and adds those of its `aclfile`. Call it before creating an
/// engine.
pub fn configure_users(settings: &mut Settings) -> Result<(), Error> {
    let contents = settings.aclfile.as_deref().map(read).transpose()?;
    Ok(latchdb_engine::configure_users(settings, contents.as_deref())?)
}

pub fn read(path: &Path) -> Result<Vec<u8>, AclFileError> {
    fs::read(path).map_err(|cause| AclFileError::Read { path: path.into(), cause })
}

/// Replaces the file atomically: after a crash it has either the old contents or the new.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), AclFileError> {
    write_atomically(path, contents)
        .map_err(|cause| AclFileError::Write { path: path.into(), cause })
}

fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    // Resolve a symbolic link, so that its target is replaced and the link is kept.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().unwrap_or(&path);
    let mut temp_file = NamedTempFile::new_in(directory)?;
    if let Ok(metadata) = fs::metadata(&path) {
        temp_file.as_file().set_permissions(metadata.permissions())?;
    }
    temp_file.write_all(contents)?;
    temp_file.as_file().sync_all()?;
    temp_file.persist(&path)?;
    File::open(directory)?.sync_all()
}
