//! The `latchdb` command line.

mod completions;
mod connect;
mod data;
mod group;
mod lock;
mod serve;
mod text;
mod top;
mod tx;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Counts allocated bytes for `maxmemory`. It enforces no limit itself.
#[global_allocator]
static ALLOCATOR: cap::Cap<mimalloc::MiMalloc> = cap::Cap::new(mimalloc::MiMalloc, usize::MAX);

const EXAMPLES: &str = "\
Examples:
  latchdb serve                       Serve on 127.0.0.1:6379, with every write synced
  latchdb serve redis.conf            Serve with Redis's configuration file
  latchdb lock run nightly -- ./job   Run a job on one machine at a time";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Flags>),
    /// Check a data directory, or repair its log. Exits 0 if it is valid or repaired, 1 if corrupt
    CheckAof(data::check::Flags),
    /// Import the files of Redis or Valkey into a data directory, or restore a backup
    Import(data::import::Flags),
    /// Export a data directory's keys and functions as an RDB file, for Redis or Valkey
    Export(data::export::Flags),
    /// Save a point-in-time backup of a running server's data, locks and reservations
    Backup(data::backup::Flags),
    /// Run a command under a lock, or inspect and break locks
    #[command(subcommand)]
    Lock(Box<lock::Command>),
    /// List pending reservations, inspect a transaction id, or confirm or cancel a reservation
    #[command(subcommand)]
    Tx(Box<tx::Command>),
    /// Inspect and reconfigure a replicated group, or run one on this machine
    #[command(subcommand)]
    Group(Box<group::Command>),
    /// Monitor a server: throughput, latency, locks, WATCH conflicts and the group. q quits
    Top(top::Flags),
    /// Print a shell completion script for latchdb's commands and flags
    Completions(completions::Flags),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Serve(flags) => serve::run(*flags),
        Command::CheckAof(flags) => data::check::run(&flags),
        Command::Import(flags) => data::print_result(data::import::run(&flags)),
        Command::Export(flags) => data::print_result(data::export::run(&flags)),
        Command::Backup(flags) => data::print_result(data::backup::run(&flags)),
        Command::Lock(command) => lock::run(*command),
        Command::Tx(command) => tx::run(*command),
        Command::Group(command) => group::run(*command),
        Command::Top(flags) => top::run(flags),
        Command::Completions(flags) => completions::run(&flags, Cli::command()),
    }
}
