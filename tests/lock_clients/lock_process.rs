//! A `latchdb lock` child process, with its output captured.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

use latchdb_testkit::{ChildGuard, CommandOutput, LineReader, Server, Signal, wait_until};
use rustix::process::{Pid, kill_process, test_kill_process};
use signal_hook::consts::SIGINT;

use crate::{LATCHDB, format_url};

pub struct LockProcess {
    child: ChildGuard,
    stdout: LineReader,
    stderr: LineReader,
}

impl LockProcess {
    /// Spawns `latchdb lock ARGUMENTS` in its own process group.
    pub fn spawn<'a>(port: u16, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        Self::spawn_with_environment(&[("LATCHDB_URL", &format_url(port))], arguments)
    }

    pub fn spawn_with_environment<'a>(
        variables: &[(&str, &str)],
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        restore_default_sigint();
        let mut command = Command::new(LATCHDB);
        command.arg("lock").args(arguments).envs(variables.iter().copied()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = ChildGuard::spawn(&mut command);
        let stdout = LineReader::new(child.stdout.take().unwrap());
        let stderr = LineReader::new(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    /// Spawns `latchdb lock run x FLAGS -- sh -c SCRIPT`.
    pub fn spawn_script(server: &Server, flags: &str, script: &str) -> Self {
        let arguments = ["run", "x"].into_iter().chain(flags.split_whitespace());
        Self::spawn(server.port(), arguments.chain(["--", "sh", "-c", script]))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn read_line(&mut self) -> String {
        self.stdout.read_line().expect("unexpected end of stdout")
    }

    #[track_caller]
    pub fn read_error_line(&mut self) -> String {
        self.stderr.read_line().expect("unexpected end of stderr")
    }

    /// Reads a line of process ids separated by spaces.
    #[track_caller]
    pub fn read_pids(&mut self) -> Vec<Pid> {
        let line = self.read_line();
        line.split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    /// Waits for this process, and for every other that has its output open. Standard input stays
    /// open, so a job that reads it keeps blocking.
    #[track_caller]
    pub fn wait_for_output(mut self) -> CommandOutput {
        let status = wait_until("latchdb lock exits", || self.child.try_wait().unwrap());
        let (stdout, stderr) = (self.stdout.read_to_end(), self.stderr.read_to_end());
        CommandOutput { exit_code: status.code(), stdout, stderr }
    }
}

/// A shell starts background jobs with SIGINT ignored. Child processes inherit that, and `sh`
/// cannot trap a signal that was ignored at startup. `exec` resets a handled signal to its default,
/// so this installs a handler, which itself emulates the default action.
fn restore_default_sigint() {
    static REGISTRATION: Once = Once::new();
    REGISTRATION.call_once(|| {
        let always = Arc::new(AtomicBool::new(true));
        signal_hook::flag::register_conditional_default(SIGINT, always).unwrap();
    });
}

pub fn have_exited(pids: &[Pid]) -> bool {
    pids.iter().all(|&pid| test_kill_process(pid).is_err())
}
