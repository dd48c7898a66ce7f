//! The lock holder's side: spawns the supervisor, and sends it deadlines and signals.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use latchdb_client::{Guard, Lease, Loss};
use signal_hook::consts::{SIGINT, SIGQUIT};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use tokio::sync::oneshot;

use crate::channel::{self, JobResult, Message, MessageSender};
use crate::descendants::Descendants;
use crate::process::{FORWARDED_SIGNALS, GRACE_PERIOD};
use crate::time::MonotonicTime;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The holder should clean up, and then terminate by this signal.
    #[error("interrupted by signal {0}")]
    Interrupted(i32),
    #[error("the command's supervisor died, so the command was stopped")]
    SupervisorDied,
}

/// The holder's handle to a supervisor process.
pub struct Supervisor {
    sender: MessageSender,
    /// Sent once the supervisor and the command's process tree have exited.
    result: oneshot::Receiver<Result<JobResult, RunError>>,
}

impl Supervisor {
    /// Spawns `program`, which must call [`supervise_command`](crate::supervise_command). From
    /// then on this process catches the signals that would terminate it, and forwards them.
    pub fn spawn(mut program: Command) -> io::Result<Self> {
        let mut descendants = Descendants::become_subreaper()?;
        let (socket, child_socket) = UnixStream::pair()?;
        let mut child = program.stdin(OwnedFd::from(child_socket)).spawn()?;
        // Closes our copy of `child_socket`, so that the supervisor's death is seen as end of file.
        drop(program);
        channel::send_stdin(&socket)?;
        let (socket, (result_sender, result)) = (Arc::new(socket), oneshot::channel());
        let sender = MessageSender(socket.clone());
        // After the spawn, since the supervisor would not inherit a caught signal as ignored.
        forward_signals(sender.clone())?;
        thread::Builder::new().spawn(move || {
            let result = JobResult::receive(&socket);
            let signal = child.wait().ok().and_then(|status| status.signal());
            let result = result.map_err(|_| {
                descendants.kill_all();
                let signal = signal.filter(|signal| FORWARDED_SIGNALS.contains(signal));
                signal.map_or(RunError::SupervisorDied, RunError::Interrupted)
            });
            _ = result_sender.send(result);
        })?;
        Ok(Self { sender, result })
    }

    /// Completes if the supervisor exits while the lock is being acquired. If it does,
    /// [`run_job`](Self::run_job) must not be called.
    pub async fn wait_for_failure(&mut self) -> RunError {
        (&mut self.result).await.ok().and_then(Result::err).unwrap_or(RunError::SupervisorDied)
    }

    /// Starts the command, and sends each change of the lease until its process tree has exited.
    pub async fn run_job(self, guard: &Guard) -> Result<JobResult, RunError> {
        let Self { sender, mut result } = self;
        let mut lease = guard.watch_lease();
        sender.send(compute_deadlines(&lease.borrow_and_update()));
        sender.send(Message::Start { token: guard.token() });
        loop {
            tokio::select! {
                _ = lease.changed() => sender.send(compute_deadlines(&lease.borrow_and_update())),
                result = &mut result => return result.unwrap_or(Err(RunError::SupervisorDied)),
            }
        }
    }
}

/// The command gets half of the notice period to exit. The rest is for SIGKILL to take effect.
fn compute_deadlines(lease: &Lease) -> Message {
    let mut terminate_at = lease.lost_at();
    let mut kill_at = terminate_at + (lease.ends_at() - terminate_at) / 2;
    if lease.loss() == Some(Loss::Ended) {
        terminate_at = Instant::now();
        kill_at = kill_at.min(terminate_at + GRACE_PERIOD);
    }
    Message::Deadlines {
        terminate_at: MonotonicTime::from_instant(terminate_at),
        kill_at: MonotonicTime::from_instant(kill_at),
    }
}

fn forward_signals(sender: MessageSender) -> io::Result<()> {
    let mut signals = SignalsInfo::<WithOrigin>::new(FORWARDED_SIGNALS)?;
    thread::Builder::new().spawn(move || {
        for origin in &mut signals {
            // The terminal signals the entire process group, which includes the command or,
            // until that starts, the supervisor.
            let is_from_terminal =
                origin.process.is_none() && matches!(origin.signal, SIGINT | SIGQUIT);
            if !is_from_terminal {
                sender.send(Message::Signal(origin.signal));
            }
        }
    })?;
    Ok(())
}
