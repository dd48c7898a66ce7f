//! The write-ahead log and its snapshots. Batches and snapshot chunks are opaque bytes.
//!
//! The log is one stream of frames, stored in preallocated segment files. A [`Position`] is an
//! offset in that stream. The data directory always contains one snapshot, whose checkpoint
//! position is where replay starts. `docs/durability.md` has the formats and the fault model.
//!
//! ```
//! use latchdb_wal::{Log, Options, OsDisk};
//!
//! # let directory = tempfile::tempdir()?;
//! let disk = OsDisk::new(directory.path());
//! let (log, _) = Log::open(disk.clone(), Options::default(), || {}, |_| Ok(()))?;
//! assert!(log.reserve(5));
//! let position = log.append(b"hello");
//! log.sync()?; // An event loop would wait for `wake` instead.
//! assert!(log.released_position()? >= position);
//! log.close()?;
//!
//! let (_, recovery) = Log::open(disk, Options::default(), || {}, |_| Ok(()))?;
//! assert_eq!(recovery.batch_count, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod creation;
mod directory;
mod disk;
mod error;
mod format;
mod log;
mod options;
mod preallocator;
mod queue;
mod recovery;
mod repair;
mod scan;
mod segment;
mod segment_reader;
mod shared;
mod snapshot;
mod snapshot_file;
mod sync;
mod syncer;
mod types;
mod writer;

pub use creation::{create, has_data, has_segments};
#[cfg(feature = "fake-disk")]
pub use disk::FakeDisk;
pub use disk::{DirectoryLock, Disk, DiskFile, OsDisk};
pub use error::{Corruption, Error};
pub use latchdb_version::Version;
pub use log::{Log, Sizes};
pub use options::{Options, SyncPolicy};
pub use repair::{CheckReport, RepairReport, check, repair};
pub use snapshot::Snapshot;
pub use snapshot_file::{IncomingSnapshot, SNAPSHOT, SnapshotFile};
pub use types::{Entry, EntryKind, Position, Recovery, ReplayError, TornTail};
