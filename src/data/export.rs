//! `latchdb export`.

use std::path::PathBuf;

use indicatif::HumanBytes;
use latchdb_migrate::{ExportReport, export_rdb};

use super::format::{format_count, format_keyspace, format_torn_tail, format_transactions};
use super::progress::PhaseBar;
use super::{Error, with_environment};

#[derive(clap::Args)]
#[command(after_help = "Example:
  latchdb export --dir /var/lib/latchdb /var/lib/redis/dump.rdb")]
pub struct Flags {
    /// The data directory of a server that is not running
    #[arg(long)]
    dir: PathBuf,
    /// 9 for Redis 6, 10 for Redis 7.0, 11 for later Redis and Valkey [default: the lowest that
    /// can represent all of the data]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(9..=11))]
    rdb_version: Option<u16>,
    /// The RDB file to write. An existing file is replaced once the new one is complete
    file: PathBuf,
}

pub fn run(flags: &Flags) -> Result<String, Error> {
    let Flags { dir, rdb_version, file } = flags;
    let result = with_environment(|environment| {
        export_rdb(dir, file, *rdb_version, environment, &mut PhaseBar::default())
    });
    let ExportReport { summary, file_bytes, rdb_version, min_rdb_version, torn_tail } =
        result.map_err(to_export_error)?;

    let mut lines = Vec::from_iter(torn_tail.map(format_torn_tail));
    if summary.grant_count > 0 {
        let locks = format_count(summary.grant_count, "native lock", "native locks");
        lines.push(format!("Warning: left out {locks}, which Redis and Valkey cannot hold."));
    }
    if let Some(ids) = format_transactions(&summary) {
        lines.push(format!("Warning: left out {ids}, which Redis and Valkey cannot hold."));
    }
    if rdb_version < min_rdb_version {
        lines.push(format!("Warning: left out the statistics of streams that RDB version {rdb_version} cannot represent."));
    }
    let min_reader = match rdb_version {
        9 => "Redis 6",
        10 => "Redis 7.0",
        _ => "Redis 7.2",
    };
    lines.push(format!("Exported {} to {}.", format_keyspace(&summary), file.display()));
    lines.push(format!(
        "It has {} in RDB version {rdb_version}, for {min_reader} and later, and Valkey.",
        HumanBytes(file_bytes)
    ));
    Ok(lines.join("\n"))
}

fn to_export_error(error: latchdb_migrate::Error) -> Error {
    match &error {
        latchdb_migrate::Error::SourceDirectory { cause, .. }
            if matches!(**cause, latchdb_wal::Error::Locked { .. }) =>
        {
            Error::ExportSourceLocked(error)
        }
        _ => error.into(),
    }
}
