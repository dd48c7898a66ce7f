//! `latchdb lock run`: acquires the lock, and runs the command through a supervisor.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use latchdb_client::{Client, Error, Guard, Lock, LockInfo, Loss, Owner};
use latchdb_supervisor::{JobResult, RunError, Supervisor};

use super::{
    CommandLine, ExitError, LOST, NOT_GRANTED, SYSTEM_ERROR, UNAVAILABLE, build_self_command,
    connect_client, print_diagnostic,
};
use crate::connect;
use crate::text::{format_rounded, quote_bytes};

/// How long the exit is delayed to withdraw a request from a server that does not respond.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Flags {
    /// The lock's name
    name: OsString,
    #[command(flatten)]
    server: connect::Options,
    /// How long the lock stays held if this process dies. It is renewed at a third of this
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_positive_duration)]
    lease: Duration,
    /// The timeout for acquiring the lock; 0s tries once [default: no timeout]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// Keep other runs out until this long after the grant, even if the command ends earlier
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    min_hold: Option<Duration>,
    /// The maximum time to hold the lock, before which the command is stopped
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    max_hold: Option<Duration>,
    /// The maximum number of renewals. The command is stopped before the last lease expires
    #[arg(long, value_name = "N")]
    max_renewals: Option<u64>,
    /// Share the lock with other holders that use --shared
    #[arg(long, conflicts_with = "limit")]
    shared: bool,
    /// Allow at most N concurrent holders, which must all use the same N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    line: CommandLine,
}

fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("must be more than zero".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

impl Flags {
    fn to_lock(&self) -> Lock {
        let mut lock = Lock::new(self.name.as_bytes()).lease(self.lease);
        if let Some(wait) = self.wait {
            lock = lock.wait(wait);
        }
        if let Some(min_hold) = self.min_hold {
            lock = lock.min_hold(min_hold);
        }
        if let Some(max_hold) = self.max_hold {
            lock = lock.max_hold(max_hold);
        }
        if let Some(max_renewals) = self.max_renewals {
            lock = lock.max_renewals(max_renewals);
        }
        match self.limit {
            Some(limit) => lock.limit(limit),
            None if self.shared => lock.shared(),
            None => lock,
        }
    }
}

pub async fn run(flags: Flags) -> Result<ExitCode, ExitError> {
    let client = connect_client(&flags.server).await?;
    // Spawned before the wait, so that the command starts promptly after the grant.
    let mut supervisor = Supervisor::spawn(build_self_command("supervise", &flags.line.command)?)?;
    let system = rustix::system::uname();
    let label = format!("{}:{}", system.nodename().to_string_lossy(), std::process::id());
    let mut owner = client.owner(&label);
    let acquisition = tokio::select! {
        result = acquire_lock(&client, &mut owner, &flags) => Ok(result),
        error = supervisor.wait_for_failure() => Err(error),
    };
    if !matches!(acquisition, Ok(Ok(_))) {
        // The server may have granted the request at the moment that it was abandoned.
        _ = tokio::time::timeout(CLEANUP_TIMEOUT, owner.wait_for_cleanup()).await;
    }
    let guard = acquisition.map_err(handle_run_error)??;
    let job_result = supervisor.run_job(&guard).await;
    let loss = guard.lease().loss().unwrap_or(Loss::NotRenewed);
    let release_result = guard.release().await;

    let name = quote_bytes(flags.name.as_bytes());
    match (job_result.map_err(handle_run_error)?, release_result) {
        (JobResult::Stopped, _) => {
            Err(ExitError::new(LOST, format!("lost lock {name}: {loss}. The command was stopped")))
        }
        (JobResult::Exited(_), Err(Error::Lost(loss))) => {
            Err(ExitError::new(LOST, format!("lost lock {name} before the command ended: {loss}")))
        }
        (JobResult::Exited(status), release_result) => {
            if let Err(error) = release_result {
                print_diagnostic(&format!("lock {name} is left to expire: {error}"));
            }
            Ok(status.into())
        }
    }
}

/// After an interruption this process terminates by the same signal, as its parent expects.
fn handle_run_error(error: RunError) -> ExitError {
    if let RunError::Interrupted(signal) = error {
        _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    ExitError::new(SYSTEM_ERROR, error)
}

async fn acquire_lock(
    client: &Client,
    owner: &mut Owner,
    flags: &Flags,
) -> Result<Guard, ExitError> {
    let (name, owner_name) = (flags.name.as_bytes(), owner.name().to_owned());
    let error = tokio::select! {
        guard = owner.lock(flags.to_lock()) => match guard {
            Ok(guard) => return Ok(guard),
            Err(error) => error,
        },
        never = print_wait_progress(client, name, &owner_name) => match never {},
    };
    let (status, reason) = match error {
        Error::NotGranted => {
            let info = client.lock_info(name).await.ok().flatten();
            (NOT_GRANTED, info.map_or("it was in use".into(), |info| format_holders(&info)))
        }
        Error::Unreachable(_) | Error::Lost(_) => (NOT_GRANTED, error.to_string()),
        _ => (UNAVAILABLE, error.to_string()),
    };
    Err(ExitError::new(status, format!("did not get lock {}: {reason}", quote_bytes(name))))
}

/// Prints the lock's holders while this process waits, and again whenever they change.
async fn print_wait_progress(
    client: &Client,
    name: &[u8],
    owner_name: &str,
) -> std::convert::Infallible {
    let (mut interval, mut last_tokens) = (Duration::from_millis(100), None);
    loop {
        tokio::time::sleep(interval).await;
        interval = (interval * 2).min(Duration::from_secs(10));
        let (tokens, state) = match client.lock_info(name).await {
            Ok(Some(info))
                if info.waiters.iter().any(|waiter| waiter.owner == owner_name.as_bytes()) =>
            {
                (
                    Some(Vec::from_iter(info.holders.iter().map(|holder| holder.token))),
                    format_holders(&info),
                )
            }
            Ok(_) => continue,
            Err(error) => (None, error.to_string()),
        };
        if last_tokens.as_ref() != Some(&tokens) {
            print_diagnostic(&format!("waiting for lock {}: {state}", quote_bytes(name)));
            last_tokens = Some(tokens);
        }
    }
}

fn format_holders(info: &LockInfo) -> String {
    let Some((first, others)) = info.holders.split_first() else {
        return info.min_hold_left.map_or("it was in use".into(), |left| {
            format!("its minimum hold ends in {}", format_rounded(left))
        });
    };
    let held = format!("held by {} for {}", quote_bytes(&first.owner), format_rounded(first.held));
    if others.is_empty() { held } else { format!("{held}, and by {} more", others.len()) }
}
