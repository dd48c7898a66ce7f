//! The supervisor process, and the `exec` of the command.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitStatus, getpid, kill_process, setpgid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use crate::channel::{self, JobResult, Message};
use crate::descendants::{Descendants, POLL_INTERVAL};
use crate::time::MonotonicTime;

/// The signals that the holder forwards to the command.
pub const FORWARDED_SIGNALS: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// The delay between SIGTERM and SIGKILL, unless the lease expires earlier.
pub const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// Timeouts stop while the machine is suspended, so deadlines are rechecked at this interval.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

enum Event {
    Message(Message),
    ChildExited,
    HolderExited,
}

/// The supervisor's main function. Once the lock is granted it spawns `program`, which must call
/// [`exec_command`].
pub fn supervise_command(mut program: Command) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let stdin = channel::receive_stdin(&socket)?;
    let mut descendants = Descendants::become_subreaper()?;
    let mut messages = Message::read_all(socket.try_clone()?);
    let Some((token, terminate_at, kill_at)) = wait_for_start(&mut messages) else {
        // The lock was never granted.
        return Ok(());
    };

    let result = if terminate_at <= MonotonicTime::now() {
        Some(JobResult::Stopped)
    } else {
        program.env("LATCHDB_TOKEN", token.to_string()).stdin(stdin);
        let pid = Pid::from_child(&program.spawn()?);
        // Closes our copy of the command's standard input.
        drop(program);
        let job = Job { pid: Some(pid), terminate_at, kill_at, result: None };
        let result =
            spawn_event_threads(messages).map(|events| job.monitor(&events, &mut descendants));
        descendants.kill_all();
        result?
    };
    if let Some(result) = result {
        _ = result.send(&socket);
    }
    Ok(())
}

/// Returns the token and the first deadlines, or `None` if the holder exits first. A forwarded
/// signal terminates this process, unless it was inherited as ignored.
fn wait_for_start(
    messages: impl Iterator<Item = Message>,
) -> Option<(u64, MonotonicTime, MonotonicTime)> {
    let mut deadlines = None;
    for message in messages {
        match message {
            Message::Signal(signal) => send_signal(getpid(), signal),
            Message::Deadlines { terminate_at, kill_at } => {
                deadlines = Some((terminate_at, kill_at))
            }
            Message::Start { token } => {
                return deadlines.map(|(terminate_at, kill_at)| (token, terminate_at, kill_at));
            }
        }
    }
    None
}

fn send_signal(pid: Pid, signal: i32) {
    if let Some(signal) = Signal::from_named_raw(signal) {
        _ = kill_process(pid, signal);
    }
}

/// Must be called after the command is spawned, so that the command inherits the holder's process
/// group and signal dispositions.
fn spawn_event_threads(
    messages: impl Iterator<Item = Message> + Send + 'static,
) -> io::Result<mpsc::Receiver<Event>> {
    // The forwarded signals are caught only to survive them: the holder forwards them.
    let mut signals = Signals::new(FORWARDED_SIGNALS.iter().chain(&[SIGCHLD]))?;
    setpgid(None, None)?;
    let (sender, events) = mpsc::channel();
    let exit_sender = sender.clone();
    thread::Builder::new().spawn(move || {
        let mut child_signals = signals.forever().filter(|&signal| signal == SIGCHLD);
        child_signals.try_for_each(|_| exit_sender.send(Event::ChildExited).ok())
    })?;
    thread::Builder::new().spawn(move || {
        messages
            .map(Event::Message)
            .chain([Event::HolderExited])
            .try_for_each(|event| sender.send(event).ok())
    })?;
    Ok(events)
}

struct Job {
    /// The command's pid, until it has exited.
    pid: Option<Pid>,
    terminate_at: MonotonicTime,
    kill_at: MonotonicTime,
    /// Set when SIGTERM is sent to the process tree.
    result: Option<JobResult>,
}

impl Job {
    /// Returns when the remaining processes must be killed. Returns `None` if the holder has exited.
    fn monitor(
        mut self,
        events: &mpsc::Receiver<Event>,
        descendants: &mut Descendants,
    ) -> Option<JobResult> {
        let mut grace_ends_at = MonotonicTime::NEVER;
        loop {
            let status = descendants.reap_children(self.pid);
            if status.is_some() {
                self.pid = None;
            }
            if self.result.is_none() {
                if let Some(status) = status {
                    // Terminate the remaining descendants, which would otherwise run without the lock.
                    self.result = Some(JobResult::Exited(to_shell_status(status)));
                    grace_ends_at = MonotonicTime::now().saturating_add(GRACE_PERIOD);
                } else if self.terminate_at <= MonotonicTime::now() {
                    self.result = Some(JobResult::Stopped);
                }
                if self.result.is_some() {
                    descendants.signal_all(Signal::TERM);
                }
            }

            let kill_at = self.kill_at.min(grace_ends_at);
            let timeout = match self.result {
                None => self.terminate_at.remaining().min(DEADLINE_CHECK_INTERVAL),
                Some(_) if kill_at <= MonotonicTime::now() || descendants.have_exited() => {
                    return self.result;
                }
                Some(_) => kill_at.remaining().min(POLL_INTERVAL),
            };
            match events.recv_timeout(timeout) {
                Ok(Event::Message(message)) => self.handle_message(message),
                Ok(Event::HolderExited) => return None,
                Ok(Event::ChildExited) | Err(_) => {}
            }
        }
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Deadlines { terminate_at, kill_at } => {
                // A late renewal does not postpone a termination that has begun.
                self.kill_at =
                    if self.result.is_some() { self.kill_at.min(kill_at) } else { kill_at };
                self.terminate_at = terminate_at;
            }
            Message::Signal(signal) => {
                if let Some(pid) = self.pid {
                    send_signal(pid, signal);
                }
            }
            Message::Start { .. } => {}
        }
    }
}

fn to_shell_status(status: WaitStatus) -> u8 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0)) as u8
}

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error("cannot set the parent death signal: {0}")]
    ParentDeathSignal(io::Error),
    #[error(transparent)]
    Exec(io::Error),
}

/// Replaces this process with the command `argv`. Returns only on failure.
pub fn exec_command(argv: &[OsString]) -> ExecError {
    // Kills the command even if the holder and the supervisor are killed together.
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::set_parent_process_death_signal(Some(Signal::KILL)) {
        return ExecError::ParentDeathSignal(error.into());
    }
    ExecError::Exec(Command::new(&argv[0]).args(&argv[1..]).exec())
}
