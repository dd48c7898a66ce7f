//! Creates a database in a data directory that has none.

use std::hash::{BuildHasher, RandomState};

use latchdb_version::Version;

use crate::directory::DataDirectory;
use crate::error::{Error, Result};
use crate::format::{FileHeader, FrameHeader, Salt};
use crate::scan::is_uninitialized;
use crate::segment::Segment;
use crate::snapshot_file::{FIRST_SNAPSHOT, SNAPSHOT, SnapshotWriter};
use crate::{Disk, Options};

/// Whether the directory contains a database, valid or corrupt.
pub fn has_data(disk: impl Disk) -> bool {
    matches!(
        is_uninitialized(&DataDirectory::new(disk)),
        Ok(false) | Err(Error::MissingSnapshot { .. })
    )
}

/// Whether the directory contains log segments, and so possibly data that its snapshot lacks.
pub fn has_segments(disk: impl Disk) -> bool {
    Segment::list(&DataDirectory::new(disk)).is_ok_and(|segments| !segments.is_empty())
}

/// Creates a database whose first snapshot consists of `chunks`. The operation is atomic: an error
/// or a crash leaves no database. It has the latest version, so `chunks` may contain any record.
pub fn create(disk: impl Disk, chunks: impl IntoIterator<Item = Vec<u8>>) -> Result {
    let directory = DataDirectory::new(disk);
    directory.create()?;
    let _lock = directory.lock()?;
    if !is_uninitialized(&directory)? {
        return Err(Error::HasData { directory: directory.path().to_owned() });
    }
    // Files from an interrupted attempt may occupy the disk space that this attempt needs.
    remove_partial_files(&directory)?;
    initialize(&directory, &Options::default(), Version::LATEST, chunks)
        .inspect_err(|_| _ = remove_partial_files(&directory))?;
    directory.sync()
}

/// Writes the first snapshot and segment. `directory` must be locked and uninitialized. The
/// database is durable once the caller has synced the directory.
pub(crate) fn initialize(
    directory: &DataDirectory,
    options: &Options,
    version: Version,
    chunks: impl IntoIterator<Item = Vec<u8>>,
) -> Result {
    remove_segments(directory)?;
    let salt = Salt(RandomState::new().hash_one(directory.path()));
    let mut snapshot = SnapshotWriter::new(
        directory.create_temp_file("snapshot")?.without_incremental_sync(),
        FileHeader { version, salt, position: 0 },
    );
    chunks.into_iter().try_for_each(|chunk| snapshot.write(&chunk))?;
    snapshot.finish()?.publish(FIRST_SNAPSHOT)?;
    directory.sync()?;
    let first_segment = Segment::create(directory, salt, 0, options.min_segment_bytes)?;
    first_segment.write_part(0, &FrameHeader::end_mark(0, 0).encode(salt))?;
    first_segment.file.sync()?;
    directory.sync()?;
    directory.rename(FIRST_SNAPSHOT, SNAPSHOT)
}

/// Removes the files of an interrupted [`initialize`].
fn remove_partial_files(directory: &DataDirectory) -> Result {
    remove_segments(directory)?;
    // Sync first: segments without a snapshot would look like a database whose snapshot was lost.
    directory.sync()?;
    directory.discard(FIRST_SNAPSHOT);
    directory.discard_temp_files()
}

fn remove_segments(directory: &DataDirectory) -> Result {
    Segment::list(directory)?.iter().try_for_each(|unused| directory.remove(&unused.name()))
}
