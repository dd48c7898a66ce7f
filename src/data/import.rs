//! `latchdb import`.

use std::path::PathBuf;
use std::time::Instant;

use latchdb_migrate::{ImportOptions, ImportReport, LoadReport, SourceReport, import_data};

use super::format::{format_count, format_keyspace, format_torn_tail, format_transactions};
use super::progress::PhaseBar;
use super::{Error, with_environment};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  latchdb import --dir /var/lib/latchdb /var/lib/redis
  latchdb import --dir /var/lib/latchdb dump.rdb
  latchdb import --dir /var/lib/latchdb --replace monday.backup")]
pub struct Flags {
    /// The data directory to import into. It is created if it does not exist
    #[arg(long)]
    dir: PathBuf,
    /// Discard any existing data in the directory
    #[arg(long)]
    replace: bool,
    /// Grant only fencing tokens greater than TOKEN
    #[arg(long, value_name = "TOKEN", value_parser = clap::value_parser!(u64).range(..7 << 50))]
    tokens_above: Option<u64>,
    /// A data directory, RDB file, AOF or AOF manifest of Redis or Valkey, or a latchdb backup
    source: PathBuf,
}

pub fn run(flags: &Flags) -> Result<String, Error> {
    let started_at = Instant::now();
    let options = ImportOptions {
        source: &flags.source,
        directory: &flags.dir,
        may_replace: flags.replace,
        tokens_above: flags.tokens_above.unwrap_or(0),
    };
    let ImportReport { source, equivalent_sources, outdated_sources, summary, expired_key_count } =
        with_environment(|environment| {
            import_data(&options, environment, &mut PhaseBar::default())
        })?;

    let mut lines = format_source(source);
    for path in equivalent_sources {
        lines.push(format!("{} holds the same data.", path.display()));
    }
    for path in outdated_sources {
        lines
            .push(format!("{} was not read, since the append-only file is newer.", path.display()));
    }
    if expired_key_count > 0 {
        let keys = format_count(expired_key_count, "key", "keys");
        lines.push(format!("Left out {keys} that had expired."));
    }
    if summary.hyperloglog_count > 0 {
        let strings = format_count(summary.hyperloglog_count, "HyperLogLog", "HyperLogLogs");
        lines.push(format!("Warning: {strings} can be read and exported as strings, but latchdb has no PF commands."));
    }
    if summary.grant_count > 0 {
        let locks = format_count(summary.grant_count, "held lock", "held locks");
        lines.push(format!("Kept {locks}. Leases restart when the server starts."));
    }
    lines.extend(format_transactions(&summary).map(|ids| format!("Kept {ids}.")));
    let (contents, directory) = (format_keyspace(&summary), flags.dir.display());
    let elapsed_seconds = started_at.elapsed().as_secs_f64();
    lines.push(format!("Imported {contents} into {directory} in {elapsed_seconds:.2} s."));
    Ok(lines.join("\n"))
}

fn format_source(source: SourceReport) -> Vec<String> {
    let mut lines = Vec::new();
    match source {
        SourceReport::Redis { files, truncated_tail, contents } => {
            lines.push(format_files_read(&files, &contents));
            if let Some((path, tail)) = truncated_tail {
                lines.push(format!(
                    "Warning: dropped a torn {} of {} bytes at the end of {}, from offset {}.",
                    tail.unit_name(),
                    tail.byte_count,
                    path.display(),
                    tail.offset
                ));
            }
            for module_type in contents.module_types {
                lines.push(format!("Warning: left out data of the module type {module_type} that belongs to no key."));
            }
            if contents.empty_key_count > 0 {
                let keys = format_count(contents.empty_key_count, "key", "keys");
                lines.push(format!("Left out {keys} without elements, as Redis does."));
            }
        }
        SourceReport::Latchdb { torn_tail, last_token } => {
            lines.extend(torn_tail.map(format_torn_tail));
            lines.push(format!("Fencing tokens continue from {last_token}."));
        }
    }
    lines
}

fn format_files_read(files: &[PathBuf], contents: &LoadReport) -> String {
    let names: Vec<_> = files.iter().map(|path| path.display().to_string()).collect();
    let mut text = format!("Read {}", names.join(", "));
    if let Some(writer) = &contents.writer {
        text += &format!(", written by {writer}");
    }
    if contents.command_count > 0 {
        text += ", and replayed ";
        text += &format_count(contents.command_count, "command", "commands");
    }
    text + "."
}
