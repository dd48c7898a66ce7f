//! The backend of a standalone server: a local write-ahead log.

use std::time::Instant;

use latchdb_settings::{AppendFsync, Settings};
use latchdb_store::Store;
use latchdb_wal::{Disk, Log, Options, Position, SyncPolicy, Version};
use tracing::warn;

use super::recovery::log_recovery;
use crate::error::Error;

pub struct StandaloneBackend {
    pub log: Log,
    pub is_logging: bool,
    /// Whether the next batch must be synced before its replies are sent, whatever the sync policy.
    pub is_sync_required: bool,
    /// Until this position is durable, replies are released only up to the durable position.
    forced_sync_position: Position,
}

fn get_sync_policy(settings: &Settings) -> SyncPolicy {
    match settings.appendfsync {
        AppendFsync::Always => SyncPolicy::Always,
        AppendFsync::EverySecond => SyncPolicy::EverySecond,
        AppendFsync::No => SyncPolicy::Never,
    }
}

impl StandaloneBackend {
    pub fn open(
        disk: impl Disk,
        store: &mut Store,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let settings = store.settings();
        let options = Options {
            sync: get_sync_policy(settings),
            allow_torn_tail: settings.aof_load_truncated,
            ..Options::default()
        };
        let (started_at, mut is_group_node) = (Instant::now(), false);
        let result = Log::open(disk, options, wake, |records| {
            is_group_node = latchdb_raft::is_group_header(records);
            Ok(store.replay(records)?)
        });
        if is_group_node {
            return Err(Error::GroupDataDirectory);
        }
        let (log, recovery) = result?;
        log_recovery(recovery, started_at.elapsed());
        match log.raise_version(Version::LATEST) {
            // On a copy-on-write file system even this write needs space, and reads must be served.
            Err(error) if error.is_disk_full() => warn!(
                "the data directory stays at version {} until a restart: {error}",
                log.version()
            ),
            result => result?,
        }
        let is_logging = store.settings().appendonly;
        Ok(Self {
            is_logging,
            is_sync_required: false,
            forced_sync_position: log.durable_position(),
            log,
        })
    }

    pub fn seal_batch(&mut self, store: &mut Store, write_inline: bool) {
        store.seal_batch(|batch| {
            _ = if write_inline { self.log.append_and_write(batch) } else { self.log.append(batch) }
        });
        if self.is_sync_required {
            // A busy script may have required the sync, and its records will be in a later batch.
            self.is_sync_required = store.journal.has_open_transaction();
            self.forced_sync_position = self.log.appended_position();
            self.log.request_sync();
        }
    }

    pub fn released_position(&self) -> Result<Position, latchdb_wal::Error> {
        let (released, durable) = (self.log.released_position()?, self.log.durable_position());
        Ok(if durable < self.forced_sync_position { durable } else { released })
    }

    pub fn apply_settings(&mut self, store: &mut Store) {
        self.is_logging = store.settings().appendonly;
        store.journal.set_logging(self.is_logging);
        self.log.set_policy(get_sync_policy(store.settings()));
    }
}
