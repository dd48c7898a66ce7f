//! The file in which a group node keeps its [`StartupHistory`].

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use latchdb_engine::StartupHistory;
use latchdb_settings::Settings;
use tracing::warn;

const FILE_NAME: &str = "startup-settings";

/// Adds this start to the history in the data directory, which must be locked. A full disk must not
/// prevent startup, so an error is only logged: the next start then detects the same changes.
pub fn record_start(
    settings: &Settings,
    configured_names: &BTreeSet<String>,
    unix_ms: u64,
) -> StartupHistory {
    let path = settings.dir.join(FILE_NAME);
    let text = fs::read_to_string(&path).unwrap_or_else(|cause| {
        if cause.kind() != io::ErrorKind::NotFound {
            warn!("cannot read {path:?}, so changed settings are not detected: {cause}");
        }
        String::new()
    });
    let previous = StartupHistory::parse(&text);
    let history = previous.record_start(settings, configured_names, unix_ms);
    if history != previous
        && let Err(cause) = replace_file(&settings.dir, &history.to_string())
    {
        warn!("cannot write {path:?}: {cause}");
    }
    history
}

fn replace_file(directory: &Path, text: &str) -> io::Result<()> {
    let path = directory.join(FILE_NAME);
    let temp_path = path.with_extension("tmp");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&temp_path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(temp_path, path)?;
    File::open(directory)?.sync_all()
}
