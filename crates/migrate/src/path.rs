//! Path helpers.

use std::path::Path;

use crate::error::Error;

/// Splits `file` into its directory, which is `.` for a bare name, and its name.
pub fn split_path(file: &Path) -> Result<(&Path, &str), Error> {
    let name = file.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| Error::InvalidFileName(file.into()))?;
    let directory = file.parent().filter(|parent| *parent != Path::new(""));
    Ok((directory.unwrap_or(Path::new(".")), name))
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}
