//! Checks and repairs a data directory. Both replay every record, so they find every error that
//! would stop a server from starting, not only checksum mismatches.

use std::path::Path;

use latchdb_wal::{CheckReport, Error, OsDisk, Recovery, RepairReport, SnapshotFile};

use crate::environment::Environment;
use crate::replay::{EntryVisitor, ReplayEvent, replay_entries};

/// Returns the sizes of the snapshot and the log if `directory` is valid. Changes nothing.
pub fn check_directory(
    directory: &Path,
    environment: Environment,
    observe: impl FnMut(ReplayEvent),
) -> Result<Recovery, Error> {
    let scan = |visit: &mut EntryVisitor| {
        let CheckReport { contents, error } = latchdb_wal::check(OsDisk::new(directory), visit);
        error.map_or(Ok(contents), Err)
    };
    Ok(replay_entries(directory, environment, scan, observe)?.1)
}

/// Whether `directory` belongs to a node of a group.
pub fn is_node_directory(directory: &Path) -> bool {
    let first_chunk = SnapshotFile::open_published(OsDisk::new(directory))
        .and_then(|file| file.read_first_chunk());
    first_chunk.is_ok_and(|chunk| chunk.is_some_and(|chunk| latchdb_raft::is_group_header(&chunk)))
}

/// Truncates the log after its last valid batch. Returns `None` if it was already valid.
///
/// A node's directory is only checked, and its error is returned: a node that has lost synced
/// entries would vote as if it had never acknowledged them.
pub fn repair_directory(
    directory: &Path,
    environment: Environment,
    observe: impl FnMut(ReplayEvent),
) -> Result<Option<RepairReport>, Error> {
    if is_node_directory(directory) {
        return check_directory(directory, environment, observe).map(|_| None);
    }
    let scan = |visit: &mut EntryVisitor| latchdb_wal::repair(OsDisk::new(directory), visit);
    Ok(replay_entries(directory, environment, scan, observe)?.1)
}
