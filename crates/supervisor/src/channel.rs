//! The protocol between the holder and the supervisor, over a socket that closes when either dies.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use crate::time::MonotonicTime;

/// From the holder to the supervisor.
pub enum Message {
    /// When to send SIGTERM and SIGKILL to the process tree, unless a later message changes it.
    Deadlines {
        terminate_at: MonotonicTime,
        kill_at: MonotonicTime,
    },
    /// Follows the first `Deadlines`.
    Start {
        token: u64,
    },
    Signal(i32),
}

#[derive(Clone)]
pub struct MessageSender(pub Arc<UnixStream>);

impl MessageSender {
    /// Ignores write errors: the reader of the `JobResult` detects that the supervisor has died.
    pub fn send(&self, message: Message) {
        let line = match message {
            Message::Deadlines { terminate_at, kill_at } => {
                format!("deadlines {} {}\n", terminate_at.micros, kill_at.micros)
            }
            Message::Start { token } => format!("start {token}\n"),
            Message::Signal(signal) => format!("signal {signal}\n"),
        };
        _ = (&*self.0).write_all(line.as_bytes());
    }
}

impl Message {
    /// The iterator ends when the holder exits.
    pub fn read_all(socket: UnixStream) -> impl Iterator<Item = Self> {
        BufReader::new(socket).lines().map_while(|line| Self::parse(&line.ok()?))
    }

    fn parse(line: &str) -> Option<Self> {
        let parse_time = |micros: &str| micros.parse().ok().map(|micros| MonotonicTime { micros });
        Some(match Vec::from_iter(line.split(' '))[..] {
            ["deadlines", terminate_at, kill_at] => Self::Deadlines {
                terminate_at: parse_time(terminate_at)?,
                kill_at: parse_time(kill_at)?,
            },
            ["start", token] => Self::Start { token: token.parse().ok()? },
            ["signal", signal] => Self::Signal(signal.parse().ok()?),
            _ => return None,
        })
    }
}

/// How the command ended. The supervisor sends it once the entire process tree has exited.
#[derive(Clone, Copy)]
pub enum JobResult {
    /// With this exit status, in the shell's encoding.
    Exited(u8),
    /// It was still running at its deadline.
    Stopped,
}

impl JobResult {
    pub(crate) fn send(self, mut socket: &UnixStream) -> io::Result<()> {
        socket.write_all(&match self {
            Self::Exited(status) => [b'E', status],
            Self::Stopped => [b'S', 0],
        })
    }

    pub(crate) fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut bytes = [0; 2];
        socket.read_exact(&mut bytes)?;
        Ok(if let [b'E', status] = bytes { Self::Exited(status) } else { Self::Stopped })
    }
}

const DESCRIPTOR_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

/// Passes our standard input over `socket`, since the supervisor's own is the socket itself.
pub fn send_stdin(socket: &UnixStream) -> io::Result<()> {
    let (stdin, mut space) = (io::stdin(), [MaybeUninit::uninit(); DESCRIPTOR_BYTES]);
    let descriptors: [BorrowedFd; 1] = [stdin.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn receive_stdin(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let stdin = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let stdin = stdin.ok_or_else(|| io::Error::other("`lock run` sent no standard input"))?;
    fcntl_setfd(&stdin, FdFlags::CLOEXEC)?;
    Ok(stdin)
}
