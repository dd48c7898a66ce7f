//! `latchdb check-aof`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use latchdb_migrate::{ReplayEvent, check_directory, repair_directory};
use latchdb_store::Record;
use latchdb_wal::{EntryKind, Recovery, RepairReport};

use super::format::format_wal_error;
use super::with_environment;

#[derive(clap::Args)]
pub struct Flags {
    /// Truncate the log after its last valid transaction, and save the removed bytes in a backup file
    #[arg(long)]
    fix: bool,
    /// Print every record of the snapshot and the log
    #[arg(long)]
    dump: bool,
    /// The server's data directory
    dir: PathBuf,
}

pub fn run(flags: &Flags) -> ExitCode {
    let mut output = BufWriter::new(io::stdout().lock());
    let mut is_dumping = flags.dump;
    // A closed pipe, as with `head`, ends the dump but not the check.
    let observe =
        |event: ReplayEvent| is_dumping = is_dumping && dump_event(&mut output, event).is_ok();
    let directory = &flags.dir;
    let result = with_environment(|environment| {
        if flags.fix {
            let repair = repair_directory(directory, environment, observe)?;
            Ok(format_repair(directory, repair))
        } else {
            let contents = check_directory(directory, environment, observe)?;
            Ok(format!("{} is whole: {}.", directory.display(), format_sizes(&contents)))
        }
    });
    let (text, exit_code) = match result {
        Ok(text) => (text, ExitCode::SUCCESS),
        Err(error) => (format_wal_error(&error, directory), ExitCode::FAILURE),
    };
    // A closed output does not change the exit code.
    let _ = writeln!(output, "{text}").and_then(|()| output.flush());
    exit_code
}

fn format_repair(directory: &Path, repair: Option<RepairReport>) -> String {
    let directory = directory.display();
    match repair {
        None => format!("{directory} is whole, and nothing was changed."),
        Some(repair) => format!(
            "Found: {}.\nDropped {} bytes in {} batches of transactions, and kept them in {}.\n{directory} is repaired: {}.",
            repair.error,
            repair.dropped_bytes,
            repair.dropped_batches,
            repair.backup.display(),
            format_sizes(&repair.retained),
        ),
    }
}

fn format_sizes(contents: &Recovery) -> String {
    let Recovery { snapshot_bytes, batch_count, log_bytes, .. } = contents;
    format!(
        "{snapshot_bytes} bytes of snapshot, and {log_bytes} bytes of log in {batch_count} batches"
    )
}

fn dump_event(output: &mut impl Write, event: ReplayEvent) -> io::Result<()> {
    match event {
        ReplayEvent::Entry(entry) => {
            let kind = if entry.kind == EntryKind::Chunk { "snapshot chunk" } else { "batch" };
            writeln!(output, "# {kind} in {} at offset {}", entry.file.display(), entry.offset)
        }
        ReplayEvent::Records(records) => Record::read_all(records)
            .map_while(Result::ok)
            .try_for_each(|record| writeln!(output, "{record}")),
    }
}
