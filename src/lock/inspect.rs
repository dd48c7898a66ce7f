//! `latchdb lock list`, `info`, `watch` and `break`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use latchdb_client::{Holder, HolderChange, LockInfo};
use serde_json::{Value, json};

use super::{ExitError, connect_client, print_diagnostic};
use crate::connect;
use crate::text::{escape_unprintable, format_rounded, format_table, quote_bytes};

/// The number of concurrent `LOCK.INFO` requests of `list`.
const BATCH_SIZE: usize = 500;
/// The timeout of each wait of `watch`, and so how long an outage lasts before it is reported.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    server: connect::Options,
    /// Print JSON, with times in milliseconds
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct NamedFlags {
    /// The lock's name
    name: OsString,
    #[command(flatten)]
    common: Flags,
}

pub async fn list_locks(flags: Flags) -> Result<ExitCode, ExitError> {
    let client = connect_client(&flags.server).await?;
    let mut locks = Vec::new();
    for names in client.lock_names().await?.chunks(BATCH_SIZE) {
        let spawn_request = |name: &Vec<u8>| {
            let (client, name) = (client.clone(), name.clone());
            tokio::spawn(async move { client.lock_info(name).await })
        };
        for (name, info) in names.iter().zip(names.iter().map(spawn_request).collect::<Vec<_>>()) {
            // It may have been released since it was listed.
            locks.extend(info.await.map_err(io::Error::from)??.map(|info| (name.clone(), info)));
        }
    }
    if flags.json {
        return print_success(Value::from_iter(
            locks.iter().map(|(name, info)| to_json(name, info)),
        ));
    }
    if locks.is_empty() {
        return print_success("No lock is held.");
    }
    let rows = locks.iter().flat_map(|(name, info)| {
        format_holder_rows(info).into_iter().map(|[owner, token, held, left, _]| {
            let (mode, waiters) = (escape_unprintable(&info.mode), info.waiters.len().to_string());
            [quote_bytes(name), mode, owner, token, held, left, waiters]
        })
    });
    print_success(format_table(
        ["NAME", "MODE", "HOLDER", "TOKEN", "HELD", "LEFT", "WAITERS"],
        rows,
    ))
}

pub async fn show_lock(NamedFlags { name, common }: NamedFlags) -> Result<ExitCode, ExitError> {
    let name = name.as_bytes();
    let info = connect_client(&common.server).await?.lock_info(name).await?;
    if common.json {
        return print_success(info.map_or(Value::Null, |info| to_json(name, &info)));
    }
    let Some(info) = info else { return print_success(format!("{} is free.", quote_bytes(name))) };
    let holders = format_holder_rows(&info).into_iter();
    let mut parts = vec![
        format!("{}: {}", quote_bytes(name), escape_unprintable(&info.mode)),
        format_table(["HOLDER", "TOKEN", "HELD", "LEFT", "RENEWALS"], holders),
    ];
    if let Some(left) = info.min_hold_left {
        parts.push(format!("The minimum hold ends in {}.", format_rounded(left)));
    }
    if !info.waiters.is_empty() {
        let rows = info
            .waiters
            .iter()
            .map(|waiter| [quote_bytes(&waiter.owner), format_rounded(waiter.waited)]);
        parts.push(format_table(["WAITER", "WAITED"], rows));
    }
    print_success(parts.join("\n\n"))
}

/// Runs until it is interrupted, its output is closed, or the server rejects the request.
pub async fn watch_lock(NamedFlags { name, common }: NamedFlags) -> Result<ExitCode, ExitError> {
    let name = name.as_bytes();
    let mut watcher = connect_client(&common.server).await?.watch_lock(name);
    let mut is_outage_reported = false;
    loop {
        let change = match watcher.wait_for_change(WATCH_TIMEOUT).await {
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut is_outage_reported, true) {
                    print_diagnostic(&format!(
                        "cannot watch lock {}: {error}. Retrying",
                        quote_bytes(name)
                    ));
                }
                continue;
            }
            result => result?,
        };
        is_outage_reported = false;
        let Some(change) = change else { continue };
        match writeln!(io::stdout(), "{}", format_change(name, &change, common.json)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(ExitCode::SUCCESS);
            }
            result => result?,
        }
    }
}

fn format_change(name: &[u8], change: &HolderChange, is_json: bool) -> String {
    let json_name = String::from_utf8_lossy(name);
    match change {
        HolderChange::Held { token, owner } if is_json => {
            json!({"name": json_name, "owner": String::from_utf8_lossy(owner), "token": token})
                .to_string()
        }
        HolderChange::Vacant if is_json => {
            json!({"name": json_name, "owner": null, "token": null}).to_string()
        }
        HolderChange::Held { token, owner } => {
            format!("{} is held by {} with token {token}.", quote_bytes(name), quote_bytes(owner))
        }
        HolderChange::Vacant => format!("{} has no holder.", quote_bytes(name)),
    }
}

pub async fn break_lock(NamedFlags { name, common }: NamedFlags) -> Result<ExitCode, ExitError> {
    let name = name.as_bytes();
    match connect_client(&common.server).await?.break_lock(name).await? {
        ended if common.json => {
            print_success(json!({"name": String::from_utf8_lossy(name), "ended": ended}))
        }
        0 => print_success(format!("{} was not held.", quote_bytes(name))),
        1 => print_success(format!("Ended 1 grant of {}.", quote_bytes(name))),
        ended => print_success(format!("Ended {ended} grants of {}.", quote_bytes(name))),
    }
}

/// One row for each holder, or one for the minimum hold of a lock that has no holder.
fn format_holder_rows(info: &LockInfo) -> Vec<[String; 5]> {
    match info.min_hold_left {
        Some(left) if info.holders.is_empty() => {
            vec![["(minimum hold)", "-", "-", &format_rounded(left), "-"].map(String::from)]
        }
        _ => info.holders.iter().map(format_holder_cells).collect(),
    }
}

fn format_holder_cells(holder: &Holder) -> [String; 5] {
    [
        quote_bytes(&holder.owner),
        holder.token.map_or("-".into(), |token| token.to_string()),
        format_rounded(holder.held),
        holder.left.map_or("-".into(), format_rounded),
        holder.renewals.to_string(),
    ]
}

fn to_json(name: &[u8], info: &LockInfo) -> Value {
    let holders = info.holders.iter().map(|holder| {
        json!({
            "owner": String::from_utf8_lossy(&holder.owner),
            "token": holder.token,
            "held_ms": holder.held.as_millis(),
            "left_ms": holder.left.map(|left| left.as_millis()),
            "renewals": holder.renewals,
        })
    });
    let waiters = info.waiters.iter().map(|waiter| {
        json!({"owner": String::from_utf8_lossy(&waiter.owner), "waited_ms": waiter.waited.as_millis()})
    });
    json!({
        "name": String::from_utf8_lossy(name),
        "mode": info.mode,
        "holders": Value::from_iter(holders),
        "waiters": Value::from_iter(waiters),
        "min_hold_left_ms": info.min_hold_left.map(|left| left.as_millis()),
    })
}

fn print_success(output: impl ToString) -> Result<ExitCode, ExitError> {
    crate::text::print_line(output)?;
    Ok(ExitCode::SUCCESS)
}
