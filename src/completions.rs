//! `latchdb completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;

const EXAMPLES: &str = "\
Examples:
  latchdb completions bash > ~/.local/share/bash-completion/completions/latchdb
  latchdb completions zsh > \"${fpath[1]}/_latchdb\"
  latchdb completions fish > ~/.config/fish/completions/latchdb.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    shell: Shell,
}

pub fn run(flags: &Flags, mut command: clap::Command) -> ExitCode {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut command, env!("CARGO_BIN_NAME"), &mut script);
    match io::stdout().write_all(&script) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: cannot write the script: {cause}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
