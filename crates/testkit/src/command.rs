//! Running command-line programs, with a timeout on every wait.

use std::io::{BufRead, BufReader, Read};
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::wait::{WAIT_TIMEOUT, expect_output, wait_until};

/// The result of [`run_command`]. Invalid UTF-8 in the output is replaced.
#[derive(Debug)]
pub struct CommandOutput {
    /// `None` if a signal terminated the process.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the exit code is 0, and returns the standard output.
    #[track_caller]
    pub fn assert_success(&self) -> String {
        assert_eq!(self.exit_code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout.clone()
    }

    /// Asserts the exit code, and that the standard error contains each of `substrings`.
    #[track_caller]
    pub fn assert_failure(&self, exit_code: i32, substrings: &[&str]) {
        assert_eq!(self.exit_code, Some(exit_code), "{}{}", self.stdout, self.stderr);
        assert_contains(&self.stderr, substrings);
    }
}

/// Runs `command` to completion with an empty standard input, and captures its output.
#[track_caller]
pub fn run_command(command: &mut Command) -> CommandOutput {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = ChildGuard::spawn(command);
    let mut stdout = LineReader::new(child.stdout.take().expect("stdout is piped"));
    let mut stderr = LineReader::new(child.stderr.take().expect("stderr is piped"));
    let (stdout, stderr) = (stdout.read_to_end(), stderr.read_to_end());
    CommandOutput { exit_code: child.wait_for_exit().code(), stdout, stderr }
}

/// Asserts that `text` contains each of `substrings`.
#[track_caller]
pub fn assert_contains(text: &str, substrings: &[&str]) {
    for substring in substrings {
        assert!(text.contains(substring), "expected {substring:?} in:\n{text}");
    }
}

/// A child process that is killed and reaped on drop.
pub struct ChildGuard(Child);

impl ChildGuard {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Self(child),
            Err(error) => panic!("cannot run {command:?}: {error}"),
        }
    }

    /// Closes the child's standard input, and waits for it to exit.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        drop(self.0.stdin.take());
        wait_until("the child process exits", || self.0.try_wait().expect("polling a child"))
    }
}

impl Deref for ChildGuard {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for ChildGuard {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Reads a pipe on a background thread, so that waiting for output can time out.
pub struct LineReader(Receiver<String>);

impl LineReader {
    pub fn new(pipe: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while let Ok(1..) = pipe.read_until(b'\n', &mut line) {
                _ = sender.send(String::from_utf8_lossy(&line).into_owned());
                line.clear();
            }
        });
        Self(receiver)
    }

    /// Returns the next line without its terminator, or `None` at the end of the output.
    #[track_caller]
    pub fn read_line(&mut self) -> Option<String> {
        Some(self.receive_line(WAIT_TIMEOUT)?.trim_end_matches(['\r', '\n']).to_owned())
    }

    /// Returns the remaining output, once every writer has closed the pipe.
    #[track_caller]
    pub fn read_to_end(&mut self) -> String {
        let (start, mut text) = (Instant::now(), String::new());
        while let Some(line) = self.receive_line(WAIT_TIMEOUT.saturating_sub(start.elapsed())) {
            text.push_str(&line);
        }
        text
    }

    #[track_caller]
    fn receive_line(&mut self, timeout: Duration) -> Option<String> {
        match self.0.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => None,
            line => {
                Some(expect_output("the process writes a line or closes its output", line.ok()))
            }
        }
    }
}
