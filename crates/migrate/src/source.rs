//! Finds the sources at the path given to an import, and lists their files.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use latchdb_resp::split_arguments;
use latchdb_wal::{OsDisk, SNAPSHOT, SnapshotFile};

use crate::error::{Error, ManifestError};
use crate::path::{has_extension, split_path};

/// One complete copy of a database.
pub enum Source {
    /// Redis's files, in load order.
    Redis(Vec<PathBuf>),
    Backup(PathBuf),
    DataDirectory(PathBuf),
}

impl Source {
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        if !path.metadata().map_err(Error::wrap_io("read", path))?.is_file() {
            return Err(Error::InvalidSourceType(path.into()));
        }
        let (directory, name) = split_path(path)?;
        if name == SNAPSHOT && latchdb_wal::has_segments(OsDisk::new(directory)) {
            // The snapshot alone would lack every write since the last compaction.
            return Ok(Self::DataDirectory(directory.into()));
        }
        let mut prefix = Vec::new();
        let read = File::open(path).and_then(|file| file.take(16).read_to_end(&mut prefix));
        read.map_err(Error::wrap_io("read", path))?;
        if SnapshotFile::has_magic(&prefix) {
            return Ok(Self::Backup(path.into()));
        } else if has_extension(path, "manifest") {
            return read_manifest(path).map(Self::Redis);
        } else if prefix.is_empty() && !has_extension(path, "aof") {
            return Err(Error::EmptySource(path.into()));
        }
        for manifest in list_files(directory, "manifest") {
            let parts = read_manifest(&manifest).unwrap_or_default();
            if parts.len() > 1 && parts.iter().any(|part| part.file_name() == path.file_name()) {
                return Err(Error::PartialSource { file: path.into(), manifest });
            }
        }
        Ok(Self::Redis(vec![path.into()]))
    }
}

/// The source to import, and the other sources in the same directory.
pub struct SourceSelection {
    pub source: Source,
    /// The path that selects `source` alone.
    pub path: PathBuf,
    /// Sources that may be more recent. The import fails unless they hold the same data.
    pub alternatives: Vec<PathBuf>,
    /// Sources that Redis last wrote before `source`.
    pub outdated: Vec<PathBuf>,
}

impl SourceSelection {
    /// Selects the source at `path`. If that is also the directory `target`, its own data is the
    /// data to be replaced, and cannot be the source.
    pub fn from_path(path: &Path, target: &Path, may_replace: bool) -> Result<Self, Error> {
        if !path.is_dir() {
            return Self::from_file(path);
        }
        fs::read_dir(path).map_err(Error::wrap_io("read", path))?;
        let files = RedisFiles::scan_directory(path);
        if !latchdb_wal::has_data(OsDisk::new(path)) {
            return Self::from_redis_files(path, files);
        }
        let snapshot = path.join(SNAPSHOT);
        let alternatives = [&files.manifests[..], &files.aofs, &files.rdbs].concat();
        match alternatives.first().filter(|_| is_same_directory(path, target)) {
            Some(other) if may_replace => {
                Err(Error::ConflictingSources { selected: snapshot, other: other.clone() })
            }
            // Without `may_replace`, the import continues only if the target is empty.
            Some(_) => Self::from_redis_files(path, files),
            None => Ok(Self {
                source: Source::DataDirectory(path.into()),
                path: snapshot,
                alternatives,
                outdated: Vec::new(),
            }),
        }
    }

    fn from_file(path: &Path) -> Result<Self, Error> {
        let source = Source::from_file(path)?;
        Ok(Self { source, path: path.into(), alternatives: Vec::new(), outdated: Vec::new() })
    }

    /// Selects as Redis does with `appendonly yes`. With `appendonly no` it leaves its old
    /// append-only file in place, so any file that it wrote afterwards is an alternative.
    fn from_redis_files(directory: &Path, files: RedisFiles) -> Result<Self, Error> {
        let RedisFiles { manifests, aofs, rdbs } = files;
        if manifests.is_empty()
            && let Some(part) = aofs.iter().find(|aof| has_part_suffix(aof, "incr"))
        {
            return Err(Error::MissingManifest(part.clone()));
        }
        let preferred = [&manifests, &aofs, &rdbs].into_iter().find(|files| !files.is_empty());
        let mut selection = match &preferred.ok_or(Error::NoSourceFile(directory.into()))?[..] {
            [file] => Self::from_file(file)?,
            files => return Err(Error::AmbiguousSource(files.to_vec())),
        };
        if let Source::Redis(parts) = &selection.source {
            let is_part = |file: &PathBuf| {
                parts.contains(file)
                    || has_part_suffix(file, "base")
                    || has_part_suffix(file, "incr")
            };
            let modified_at = parts.iter().filter_map(|part| get_mtime(part)).max();
            let others = aofs.into_iter().chain(rdbs).filter(|file| !is_part(file));
            (selection.alternatives, selection.outdated) =
                others.partition(|file| get_mtime(file) > modified_at);
        }
        Ok(selection)
    }
}

/// Whether `file` is named like a part of a multi-part AOF, such as `appendonly.aof.1.incr.aof`.
fn has_part_suffix(file: &Path, suffix: &str) -> bool {
    has_extension(&file.with_extension(""), suffix)
}

fn get_mtime(file: &Path) -> Option<SystemTime> {
    file.metadata().and_then(|metadata| metadata.modified()).ok()
}

fn is_same_directory(first: &Path, second: &Path) -> bool {
    matches!((first.canonicalize(), second.canonicalize()), (Ok(first), Ok(second)) if first == second)
}

/// Fails if `directory` has Redis's data and none of latchdb's, where a server would silently start
/// empty. `configured_files` are the names in `directory` that Redis would load with the server's
/// configuration file, in order of precedence.
pub fn reject_redis_directory(directory: &Path, configured_files: &[PathBuf]) -> Result<(), Error> {
    if latchdb_wal::has_data(OsDisk::new(directory)) {
        return Ok(());
    }
    let RedisFiles { manifests, aofs, rdbs } = RedisFiles::scan_directory(directory);
    let recognized = [manifests, aofs, rdbs].concat();
    let configured_file =
        configured_files.iter().map(|name| directory.join(name)).find(|file| file.is_file());
    let (file, source) = match (&configured_file, recognized.first()) {
        // An import of the directory would not detect this file.
        (Some(file), _) if !recognized.contains(file) => (file, file.as_path()),
        (_, Some(file)) => (file, directory),
        (_, None) => return Ok(()),
    };
    Err(Error::UnimportedRedisData {
        file: file.clone(),
        directory: directory.into(),
        import_source: source.into(),
    })
}

struct RedisFiles {
    manifests: Vec<PathBuf>,
    aofs: Vec<PathBuf>,
    rdbs: Vec<PathBuf>,
}

impl RedisFiles {
    fn scan_directory(directory: &Path) -> Self {
        let mut manifests = list_files(directory, "manifest");
        if manifests.is_empty() {
            // `appenddirname` is a direct subdirectory of Redis's data directory.
            let is_aof_manifest =
                |manifest: &PathBuf| has_extension(&manifest.with_extension(""), "aof");
            manifests.extend(
                list_entries(directory)
                    .flat_map(|entry| list_files(&entry, "manifest"))
                    .filter(is_aof_manifest),
            );
        }
        // The default AOF directory counts as data even if its manifest is unreadable or missing.
        let default_aof_directory = directory.join("appendonlydir");
        if manifests.is_empty()
            && default_aof_directory
                .read_dir()
                .map_or(default_aof_directory.exists(), |children| children.count() > 0)
        {
            manifests.extend(
                list_files(&default_aof_directory, "manifest")
                    .pop()
                    .or(Some(default_aof_directory.join("appendonly.aof.manifest"))),
            );
        }
        Self { manifests, aofs: list_files(directory, "aof"), rdbs: list_files(directory, "rdb") }
    }
}

fn list_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Lists the files with `extension`, sorted, except hidden ones and Redis's temporary files.
fn list_files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let is_data_file = |name: &str| !name.starts_with("temp-") && !name.starts_with('.');
    let mut files: Vec<_> = list_entries(directory)
        .filter(|path| {
            has_extension(path, extension)
                && split_path(path).is_ok_and(|(_, name)| is_data_file(name))
        })
        .collect();
    files.sort();
    files
}

/// Returns the files of an AOF manifest in load order. Each line consists of name-value pairs,
/// such as `file appendonly.aof.1.base.rdb seq 1 type b`.
fn read_manifest(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let text = fs::read_to_string(path).map_err(Error::wrap_io("read", path))?;
    let (mut base, mut increments) = (None, Vec::new());
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let to_error = |cause| Error::InvalidManifest { path: path.into(), line: index + 1, cause };
        let argv = split_arguments(line.as_bytes())
            .ok_or_else(|| to_error(ManifestError::UnbalancedQuotes))?;
        let get_field = |name: &str| {
            let pair = argv
                .as_chunks()
                .0
                .iter()
                .find(|[key, _]| key.eq_ignore_ascii_case(name.as_bytes()));
            pair.and_then(|[_, value]| str::from_utf8(value).ok())
        };
        let name = get_field("file").filter(|name| !name.contains('/'));
        let file =
            path.with_file_name(name.ok_or_else(|| to_error(ManifestError::InvalidFileName))?);
        match get_field("type") {
            _ if increments.contains(&file) => return Err(to_error(ManifestError::DuplicateFile)),
            Some("b") if base.is_some() => return Err(to_error(ManifestError::DuplicateBase)),
            Some("b") => base = Some(file),
            Some("i") => increments.push(file),
            // A history file, which a rewrite has superseded.
            Some("h") => {}
            _ => return Err(to_error(ManifestError::InvalidType)),
        }
    }
    let files: Vec<_> = base.into_iter().chain(increments).collect();
    if files.is_empty() { Err(Error::EmptyManifest(path.into())) } else { Ok(files) }
}
