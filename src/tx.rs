//! `latchdb tx`.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use latchdb_client::blocking::Client;
use latchdb_client::{ReservationEntry, TransactionState, TransactionStatus};
use serde_json::{Value, json};

use crate::connect;
use crate::text::{escape_unprintable, format_rounded, format_table, print_line, quote_bytes};

/// `list` abbreviates a reservation with more entries than this.
const MAX_LISTED_ENTRIES: usize = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pending reservations, oldest first
    List(ListFlags),
    /// Show the state of a transaction id, and a pending reservation's entries
    Status(IdFlags),
    /// Commit a reservation, and add its credits. Exits 1 if it is unknown or was cancelled
    Confirm(IdFlags),
    /// Cancel a reservation, and add back its debits. Exits 1 if it has committed
    Cancel(IdFlags),
}

#[derive(clap::Args)]
pub struct CommonFlags {
    /// Print JSON, with times in milliseconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: connect::Options,
}

#[derive(clap::Args)]
pub struct ListFlags {
    /// List only the ids that match this glob
    #[arg(long = "match", default_value = "*", value_name = "PATTERN")]
    pattern: OsString,
    /// List only the reservations that have been pending for at least this long
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    min_age: Duration,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(clap::Args)]
pub struct IdFlags {
    /// The transaction id
    id: OsString,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Connect(#[from] connect::Error),
    #[error(transparent)]
    Request(#[from] latchdb_client::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Error {
    /// 69 and 71 are `EX_UNAVAILABLE` and `EX_OSERR` of `sysexits.h`.
    fn exit_status(&self) -> u8 {
        match self {
            Self::Connect(error) => error.exit_status(),
            Self::Request(latchdb_client::Error::Reservation(_)) => 1,
            Self::Request(_) => 69,
            Self::Output(_) => 71,
        }
    }
}

pub fn run(command: Command) -> ExitCode {
    let output = match command {
        Command::List(flags) => list_reservations(&flags),
        Command::Status(flags) => describe_id(&flags),
        Command::Confirm(flags) => confirm_reservation(&flags),
        Command::Cancel(flags) => cancel_reservation(&flags),
    };
    let Err(error) = output.and_then(|output| Ok(print_line(output)?)) else {
        return ExitCode::SUCCESS;
    };
    _ = writeln!(io::stderr(), "latchdb: {}", escape_unprintable(&error.to_string()));
    error.exit_status().into()
}

fn connect_client(flags: &CommonFlags) -> Result<Client, Error> {
    let servers = flags.server.resolve_servers()?;
    Client::connect_to(&servers).map_err(|error| connect::convert_connect_error(&servers, error))
}

fn list_reservations(ListFlags { pattern, min_age, common }: &ListFlags) -> Result<String, Error> {
    let (client, mut reservations) = (connect_client(common)?, Vec::new());
    for id in client.list_pending_reservations(pattern.as_bytes(), *min_age)? {
        // It may have finished since it was listed.
        let status = client.get_transaction_status(&id)?;
        let status = status.filter(|status| status.state == TransactionState::Pending);
        reservations.extend(status.map(|status| (id, status)));
    }
    reservations.sort_by_key(|(_, status)| Reverse(status.age));
    if common.json {
        let objects = reservations.iter().map(|(id, status)| to_json(id, status));
        return Ok(Value::from_iter(objects).to_string());
    }
    if reservations.is_empty() {
        return Ok("No pending reservation was found.".into());
    }
    let rows = reservations.iter().map(|(id, TransactionStatus { age, ttl, entries, .. })| {
        let mut listed = Vec::from_iter(entries.iter().take(MAX_LISTED_ENTRIES).map(format_entry));
        if entries.len() > MAX_LISTED_ENTRIES {
            listed.push(format!("and {} more", entries.len() - MAX_LISTED_ENTRIES));
        }
        let timeout = ttl.map_or("-".into(), format_rounded);
        [quote_bytes(id), format_rounded(*age), timeout, listed.join(", ")]
    });
    Ok(format_table(["ID", "AGE", "TIMEOUT", "ENTRIES"], rows))
}

fn describe_id(IdFlags { id, common }: &IdFlags) -> Result<String, Error> {
    let id = id.as_bytes();
    let status = connect_client(common)?.get_transaction_status(id)?;
    if common.json {
        return Ok(status.map_or(Value::Null, |status| to_json(id, &status)).to_string());
    }
    let Some(TransactionStatus { state, age, ttl, entries, .. }) = status else {
        return Ok(format!("{} is unknown.", quote_bytes(id)));
    };
    let ttl = match (state, ttl.map(format_rounded)) {
        (_, None) => "no timeout".into(),
        (TransactionState::Pending, Some(ttl)) => format!("times out in {ttl}"),
        (_, Some(ttl)) => format!("forgotten in {ttl}"),
    };
    let (id, state, age) = (quote_bytes(id), state.as_str(), format_rounded(age));
    let mut lines = vec![format!("{id}: {state}, {age} old, {ttl}")];
    lines.extend(entries.iter().map(format_entry));
    Ok(lines.join("\n"))
}

fn confirm_reservation(flags: &IdFlags) -> Result<String, Error> {
    let has_changed = connect_client(&flags.common)?.confirm_reservation(flags.id.as_bytes())?;
    let predicate = if has_changed { "is confirmed" } else { "had already committed" };
    Ok(format_settlement(flags, has_changed, predicate))
}

fn cancel_reservation(flags: &IdFlags) -> Result<String, Error> {
    let has_changed = connect_client(&flags.common)?.cancel_reservation(flags.id.as_bytes())?;
    let predicate =
        if has_changed { "is cancelled" } else { "was not pending, and can no longer commit" };
    Ok(format_settlement(flags, has_changed, predicate))
}

fn format_settlement(
    IdFlags { id, common }: &IdFlags,
    has_changed: bool,
    predicate: &str,
) -> String {
    if common.json {
        json!({"id": id.to_string_lossy(), "changed": has_changed}).to_string()
    } else {
        format!("{} {predicate}.", quote_bytes(id.as_bytes()))
    }
}

fn format_entry(entry: &ReservationEntry) -> String {
    let counter = [&entry.key].into_iter().chain(&entry.field).map(|name| quote_bytes(name));
    format!("{} {} {}", entry.keyword(), Vec::from_iter(counter).join(" "), entry.amount)
}

fn to_json(id: &[u8], status: &TransactionStatus) -> Value {
    let entries = status.entries.iter().map(|entry| {
        json!({
            "kind": if entry.is_credit { "credit" } else { "debit" },
            "key": String::from_utf8_lossy(&entry.key),
            "field": entry.field.as_deref().map(String::from_utf8_lossy),
            "amount": entry.amount,
        })
    });
    json!({
        "id": String::from_utf8_lossy(id),
        "state": status.state.as_str(),
        "age_ms": status.age.as_millis(),
        "ttl_ms": status.ttl.map(|ttl| ttl.as_millis()),
        "entries": Value::from_iter(entries),
    })
}
