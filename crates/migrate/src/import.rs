//! Fills a data directory from Redis's files, a backup, or another data directory.

use std::fs::File;
use std::path::{Path, PathBuf};

use latchdb_engine::Engine;
use latchdb_wal::TornTail;

use crate::backup::load_backup;
use crate::digest::KeyspaceDigest;
use crate::environment::Environment;
use crate::error::Error;
use crate::progress::{Phase, Progress, ProgressStream};
use crate::redis::{LoadReport, RedisLoader, TruncatedTail};
use crate::replay::{ReplayedData, load_directory, track_progress};
use crate::source::{Source, SourceSelection};
use crate::summary::{KeyspaceSummary, delete_expired_keys};
use crate::target::Target;

pub struct ImportOptions<'a> {
    /// A directory, RDB file, AOF or AOF manifest of Redis, or latchdb's backup or data directory.
    pub source: &'a Path,
    /// The data directory to fill. It is created if it does not exist.
    pub directory: &'a Path,
    /// Whether existing data in `directory` may be discarded.
    pub may_replace: bool,
    /// Every fencing token granted afterwards is greater than this.
    pub tokens_above: u64,
}

pub struct ImportReport {
    pub source: SourceReport,
    /// Other sources in the source directory, which hold the same data.
    pub equivalent_sources: Vec<PathBuf>,
    /// Other sources in the source directory, which are older and were not read.
    pub outdated_sources: Vec<PathBuf>,
    pub summary: KeyspaceSummary,
    /// The number of keys omitted because they had expired.
    pub expired_key_count: u64,
}

/// What an import has read.
pub enum SourceReport {
    Redis {
        files: Vec<PathBuf>,
        /// The incomplete end of the last non-empty file, which was discarded.
        truncated_tail: Option<(PathBuf, TruncatedTail)>,
        contents: LoadReport,
    },
    Latchdb {
        torn_tail: Option<TornTail>,
        /// The token counter, raised past every token that the source's server may have granted.
        last_token: u64,
    },
}

/// Imports all of the source, or leaves the target directory unchanged.
///
/// On success the loaded data is leaked: freeing it key by key could take seconds, and the
/// process is expected to exit.
pub fn import_data(
    options: &ImportOptions,
    environment: Environment,
    progress: &mut dyn Progress,
) -> Result<ImportReport, Error> {
    let selection =
        SourceSelection::from_path(options.source, options.directory, options.may_replace)?;
    let target = Target::lock(options.directory, options.may_replace, environment)?;
    let (mut engine, source) = load_selection(&selection, environment, progress)?;
    let store = engine.store();
    store.locks_mut().raise_tokens(options.tokens_above);
    let expired_key_count = delete_expired_keys(store) as u64;
    let summary = KeyspaceSummary::from_store(store);
    target.write_snapshot(store, progress)?;
    std::mem::forget(engine);
    let SourceSelection { alternatives: equivalent_sources, outdated: outdated_sources, .. } =
        selection;
    Ok(ImportReport { source, equivalent_sources, outdated_sources, summary, expired_key_count })
}

/// Loads the selected source, and fails unless every alternative holds the same data.
fn load_selection(
    SourceSelection { source, path, alternatives, .. }: &SourceSelection,
    environment: Environment,
    progress: &mut dyn Progress,
) -> Result<(Engine, SourceReport), Error> {
    let now_unix_ms = (environment.read_clocks)().unix_us / 1000;
    // Each alternative is loaded and freed first, so that only one copy is in memory at a time.
    let compute_digest = |file: &PathBuf| {
        let (mut engine, _) = load_source(&Source::from_file(file)?, environment, progress)?;
        Ok(KeyspaceDigest::from_store(engine.store(), now_unix_ms))
    };
    let other_digests: Vec<Result<_, Error>> = alternatives.iter().map(compute_digest).collect();

    let (mut engine, report) = load_source(source, environment, progress)?;
    if !alternatives.is_empty() {
        let digest = KeyspaceDigest::from_store(engine.store(), now_unix_ms);
        for (other, other_digest) in alternatives.iter().zip(other_digests) {
            // A source that does not load may still be the most recent one.
            if !other_digest.is_ok_and(|other_digest| other_digest.matches(&digest)) {
                return Err(Error::ConflictingSources {
                    selected: path.clone(),
                    other: other.clone(),
                });
            }
        }
    }
    Ok((engine, report))
}

fn load_source(
    source: &Source,
    environment: Environment,
    progress: &mut dyn Progress,
) -> Result<(Engine, SourceReport), Error> {
    match source {
        Source::Redis(files) => load_redis_files(files, environment, progress),
        Source::Backup(file) => {
            progress
                .begin_phase(Phase::Reading, file.metadata().ok().map(|metadata| metadata.len()));
            load_backup(file, environment, track_progress(progress)).map(prepare_restore)
        }
        Source::DataDirectory(directory) => {
            progress.begin_phase(Phase::Reading, None);
            let result = load_directory(directory, environment, track_progress(progress));
            result.map(prepare_restore).map_err(Error::wrap_source_directory(directory))
        }
    }
}

fn load_redis_files(
    files: &[PathBuf],
    environment: Environment,
    progress: &mut dyn Progress,
) -> Result<(Engine, SourceReport), Error> {
    // Open all files first, since a running Redis deletes the parts that it has rewritten.
    let open_with_len = |path: &PathBuf| {
        let result = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        result.map_err(Error::wrap_io("read", path))
    };
    let open_files = files.iter().map(open_with_len).collect::<Result<Vec<_>, _>>()?;
    let mut unread_bytes: u64 = open_files.iter().map(|(len, _)| len).sum();
    progress.begin_phase(Phase::Reading, Some(unread_bytes));

    let (mut loader, mut truncated_tail) = (RedisLoader::new(environment), None);
    for (path, (len, file)) in files.iter().zip(open_files) {
        let result = loader.load_file(&mut ProgressStream { inner: file, progress }, len);
        unread_bytes -= len;
        match result.map_err(|cause| Error::Load { path: path.clone(), cause })? {
            Some(tail) if unread_bytes > 0 => {
                return Err(Error::TruncatedPart { path: path.clone(), tail });
            }
            Some(tail) => truncated_tail = Some((path.clone(), tail)),
            None => {}
        }
    }

    let (engine, contents) = loader.finish();
    if !contents.rejections.is_empty() {
        return Err(Error::UnsupportedData(Box::new(contents)));
    }
    Ok((engine, SourceReport::Redis { files: files.into(), truncated_tail, contents }))
}

/// Raises the token counter, since the source's server may have granted more tokens afterwards.
fn prepare_restore(data: ReplayedData) -> (Engine, SourceReport) {
    let ReplayedData { mut engine, torn_tail, .. } = data;
    engine.store().locks_mut().skip_tokens_since_backup();
    let last_token = engine.store().locks().last_token();
    (engine, SourceReport::Latchdb { torn_tail, last_token })
}
