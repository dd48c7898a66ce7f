//! A server's child process, with its output captured.

use std::fmt::{self, Display, Formatter};
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::ChildGuard;
use crate::wait::{WAIT_TIMEOUT, poll_until};

/// Short, because benchmarks measure start-up time with this resolution.
const LOG_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The exit status of a server, and its complete output.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub log: String,
}

impl Display for Exit {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "the server exited ({}):\n{}", self.status, self.log)
    }
}

impl std::error::Error for Exit {}

pub(crate) struct Process {
    child: ChildGuard,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Process {
    #[track_caller]
    pub fn spawn(mut command: Command) -> Self {
        let (output, stdout) = std::io::pipe().expect("creating a pipe");
        let stderr = stdout.try_clone().expect("duplicating a pipe");
        let child = ChildGuard::spawn(command.stdin(Stdio::null()).stdout(stdout).stderr(stderr));
        let log = Arc::new(Mutex::new(String::new()));
        let shared_log = Arc::clone(&log);
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                shared_log.lock().unwrap().extend([&String::from_utf8_lossy(&line), "\n"]);
            }
        });
        Self { child, log, reader }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn is_running(&mut self) -> bool {
        self.get_exit_status().is_none()
    }

    pub fn send_signal(&mut self, signal: Signal) {
        // Once the child has been reaped, its pid may be reused by another process.
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("signalling the server");
        }
    }

    /// Waits until `find` returns a match in the log, or fails when the process exits.
    #[track_caller]
    pub fn wait_for_log_match<T>(&mut self, find: impl Fn(&str) -> Option<T>) -> Result<T, Exit> {
        let result = poll_until(LOG_POLL_INTERVAL, || {
            // Checked before the log is read, so that an exit is reported with the complete log.
            let status = self.get_exit_status().filter(|_| self.reader.is_finished());
            let log = self.log();
            find(&log).map(Ok).or_else(|| Some(Err(Exit { status: status?, log })))
        });
        let Some(result) = result else {
            panic!("timed out after {WAIT_TIMEOUT:?} waiting for the server:\n{}", self.log())
        };
        result
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Exit {
        self.wait_for_log_match(|_| None::<()>).unwrap_err()
    }

    fn get_exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("polling the server's exit status")
    }
}
