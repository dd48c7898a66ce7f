//! The text of summaries and errors.

use std::path::Path;

use indicatif::HumanCount;
use latchdb_migrate::{Error, KeyspaceSummary, LoadReport, is_node_directory, quote_path};
use latchdb_wal::TornTail;

/// For example `1 key` or `1,024 keys`.
pub fn format_count(count: u64, singular: &str, plural: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { singular } else { plural })
}

/// For example `3 keys in 1 database (hash 1, string 2; 1 with an expiry)`.
pub fn format_keyspace(summary: &KeyspaceSummary) -> String {
    let mut text = format_count(summary.key_count_by_type.values().sum(), "key", "keys");
    if summary.database_count > 0 {
        let types = summary.key_count_by_type.iter();
        let types: Vec<_> =
            types.map(|(name, &count)| format!("{name} {}", HumanCount(count))).collect();
        text += &format!(
            " in {} ({}; {} with an expiry)",
            format_count(summary.database_count, "database", "databases"),
            types.join(", "),
            HumanCount(summary.expiring_key_count),
        );
    }
    if summary.library_count > 0 {
        text += " and ";
        text += &format_count(summary.library_count, "function library", "function libraries");
    }
    text
}

/// For example `1 pending reservation and 2 finished transaction ids`. `None` if there is neither.
pub fn format_transactions(summary: &KeyspaceSummary) -> Option<String> {
    let counts = [
        (summary.pending_reservation_count, "pending reservation", "pending reservations"),
        (summary.finished_id_count, "finished transaction id", "finished transaction ids"),
    ];
    let counts = counts.into_iter().filter(|&(count, ..)| count > 0);
    let parts = counts.map(|(count, singular, plural)| format_count(count, singular, plural));
    parts.reduce(|first, second| format!("{first} and {second}"))
}

pub fn format_torn_tail(tail: TornTail) -> String {
    format!("Warning: {tail}, which was left out.")
}

/// Formats `error`, with the way to repair `directory` if there is one.
pub fn format_wal_error(error: &latchdb_wal::Error, directory: &Path) -> String {
    if !error.is_repairable() {
        error.to_string()
    } else if !is_node_directory(directory) {
        format!(
            "{error}. To truncate the log after its last valid transaction, run: \
             latchdb check-aof --fix {}",
            quote_path(directory)
        )
    } else if matches!(error, latchdb_wal::Error::TornTail(_)) {
        format!("{error}. A group's node drops it at startup if aof-load-truncated is yes")
    } else {
        format!(
            "{error}. The log of a group's node cannot be repaired, because truncating it could \
             undo a commit. Move the directory away and start the node with an empty data \
             directory, to copy the data from the leader"
        )
    }
}

/// Formats `error`, with the flag or command that resolves it if there is one.
pub fn format_migrate_error(error: &Error) -> String {
    match error {
        Error::SourceDirectory { directory, cause } => format_wal_error(cause, directory),
        Error::UnsupportedData(report) => format_rejections(report),
        Error::UnimportedRedisData { directory, import_source, .. } => format!(
            "{error}. Run: latchdb import --dir {} {}",
            quote_path(directory),
            quote_path(import_source),
        ),
        Error::TargetNotEmpty { directory, summary } => format!(
            "{} already holds {}, {}and {}. To discard them, add --replace",
            directory.display(),
            format_keyspace(summary),
            format_transactions(summary).map(|text| text + ", ").unwrap_or_default(),
            format_count(summary.grant_count, "lock", "locks"),
        ),
        Error::PendingReservations { directory, count } => format!(
            "{} has {}, which Redis and Valkey cannot hold. Start the server, find each with \
             `latchdb tx list`, and confirm or cancel it",
            directory.display(),
            format_count(*count, "pending reservation", "pending reservations"),
        ),
        _ => error.to_string(),
    }
}

fn format_rejections(report: &LoadReport) -> String {
    let mut lines = vec!["nothing was imported, because of these:".to_owned()];
    lines.extend(report.rejections.iter().map(|rejection| format!("  {rejection}")));
    if report.unlisted_rejection_count > 0 {
        lines.push(format!("  and {} more", report.unlisted_rejection_count));
    }
    lines.push("Delete or convert them in Redis, run SAVE there, and import the RDB file.".into());
    if report.command_count > 0 {
        lines.push("An RDB file holds values and no commands, so SAVE alone may be enough.".into());
    }
    lines.join("\n")
}
