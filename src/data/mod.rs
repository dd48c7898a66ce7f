//! The subcommands that work on files: `import`, `export`, `backup` and `check-aof`.

pub mod backup;
pub mod check;
pub mod export;
pub mod format;
pub mod import;
mod progress;

use std::io::{self, Write};
use std::process::ExitCode;

use latchdb_migrate::Environment;
use latchdb_server::{SystemClock, generate_random_u64};

use crate::connect;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", format::format_migrate_error(.0))]
    Migrate(#[from] latchdb_migrate::Error),
    #[error("{0}: stop it first, or use latchdb backup")]
    ExportSourceLocked(latchdb_migrate::Error),
    #[error(transparent)]
    Connect(#[from] connect::Error),
    #[error("the server stopped sending the snapshot")]
    IncompleteSnapshot,
}

/// Prints a subcommand's summary or error, and returns its exit code.
pub fn print_result(result: Result<String, Error>) -> ExitCode {
    // A closed output does not change the exit code.
    let _ = match &result {
        Ok(summary) => writeln!(io::stdout(), "{summary}"),
        Err(error) => writeln!(io::stderr(), "error: {error}"),
    };
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Calls `operation` with the system clock and a random seed.
fn with_environment<T>(operation: impl FnOnce(Environment) -> T) -> T {
    let clock = SystemClock::default();
    operation(Environment { read_clocks: &|| clock.sample(), seed: generate_random_u64() })
}
