//! `latchdb lock`.

mod inspect;
mod run;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, ExitCode};

use latchdb_client::{Client, Error};
use latchdb_supervisor::{ExecError, exec_command, supervise_command};

use crate::connect;
use crate::text::quote_bytes;

// Exit statuses, from `sysexits.h`.
const UNAVAILABLE: u8 = 69;
const SYSTEM_ERROR: u8 = 71;
const NOT_GRANTED: u8 = 75;
const LOST: u8 = 76;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command while holding a lock
    ///
    /// Waits for the lock, runs the command with its fencing token in LATCHDB_TOKEN, renews the
    /// lease, releases the lock, and exits with the command's status. Exits 75 if the lock was not
    /// acquired in time, 76 if it was lost or reached a cap, and 69 if the server is unreachable or
    /// rejects the request. The command and its children are stopped before the lease expires, and
    /// never outlive this process.
    Run(run::Flags),
    /// List the locks in use, with their holders
    List(inspect::Flags),
    /// Show a lock's holders and waiters
    Info(inspect::NamedFlags),
    /// Print a lock's newest holder, and then each change of it
    Watch(inspect::NamedFlags),
    /// End every grant of a lock, and grant it to the next waiter
    Break(inspect::NamedFlags),
    #[command(hide = true)]
    Supervise(CommandLine),
    #[command(hide = true)]
    Exec(CommandLine),
}

#[derive(clap::Args)]
pub struct CommandLine {
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

async fn connect_client(options: &connect::Options) -> Result<Client, ExitError> {
    let servers = options.resolve_servers()?;
    Client::connect_to(&servers)
        .await
        .map_err(|error| connect::convert_connect_error(&servers, error))
}

/// An exit status, and the error message to print.
struct ExitError {
    status: u8,
    message: String,
}

impl ExitError {
    fn new(status: u8, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }
}

impl From<Error> for ExitError {
    fn from(error: Error) -> Self {
        Self::new(UNAVAILABLE, error)
    }
}

impl From<connect::Error> for ExitError {
    fn from(error: connect::Error) -> Self {
        Self::new(error.exit_status(), error)
    }
}

impl From<io::Error> for ExitError {
    fn from(error: io::Error) -> Self {
        Self::new(SYSTEM_ERROR, error)
    }
}

pub fn run(command: Command) -> ExitCode {
    let result = match command {
        Command::Run(flags) => block_on(run::run(flags)),
        Command::List(flags) => block_on(inspect::list_locks(flags)),
        Command::Info(flags) => block_on(inspect::show_lock(flags)),
        Command::Watch(flags) => block_on(inspect::watch_lock(flags)),
        Command::Break(flags) => block_on(inspect::break_lock(flags)),
        Command::Supervise(line) => run_supervisor(&line.command),
        Command::Exec(line) => Err(exec_job(&line.command)),
    };
    result.unwrap_or_else(|error| {
        print_diagnostic(&error.message);
        error.status.into()
    })
}

/// Builds `latchdb lock SUBCOMMAND -- ARGV`, without passwords in its environment.
fn build_self_command(subcommand: &str, argv: &[OsString]) -> io::Result<process::Command> {
    // This path still works after an upgrade has replaced the executable.
    let is_linux = cfg!(target_os = "linux");
    let path = if is_linux { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut program = process::Command::new(path);
    program.arg0("latchdb").args(["lock", subcommand, "--"]).args(argv);
    connect::withhold_passwords(&mut program);
    Ok(program)
}

fn run_supervisor(argv: &[OsString]) -> Result<ExitCode, ExitError> {
    supervise_command(build_self_command("exec", argv)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Replaces this process with `argv`, or returns the status that a shell would.
fn exec_job(argv: &[OsString]) -> ExitError {
    match exec_command(argv) {
        ExecError::Exec(error) => {
            let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            let program = quote_bytes(argv[0].as_encoded_bytes());
            ExitError::new(status, format!("cannot run {program}: {error}"))
        }
        error => ExitError::new(SYSTEM_ERROR, error),
    }
}

fn block_on<T>(future: impl Future<Output = Result<T, ExitError>>) -> Result<T, ExitError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    // Avoids waiting for a DNS lookup that hangs.
    runtime.shutdown_background();
    result
}

/// Writes a line to standard error. Ignores errors, since a panic would abandon the lock.
fn print_diagnostic(message: &str) {
    let line = format!("latchdb: {}\n", crate::text::escape_unprintable(message));
    _ = io::stderr().write_all(line.as_bytes());
}
