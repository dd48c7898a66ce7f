//! Deployment: configuration files, sockets, TLS and process supervision.

mod configuration;
mod sockets;
mod supervision;
mod tls;

use std::process::Command;

use latchdb_testkit::{ServerBuilder, run_command};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

fn create_builder() -> ServerBuilder {
    ServerBuilder::latchdb(LATCHDB)
}

/// Runs `command`, and returns its exit code, standard output and standard error.
fn run_to_completion(command: &mut Command) -> (i32, String, String) {
    let output = run_command(command);
    (output.exit_code.expect("an exit code"), output.stdout, output.stderr)
}
