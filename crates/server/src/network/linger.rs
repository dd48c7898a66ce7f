//! Closes a socket without losing the replies that have been written to it.
//!
//! Input that is unread when a socket closes, or that arrives later, resets the connection, which
//! discards any reply still in transit. A socket therefore first shuts down its write half, and
//! discards input until the peer closes too.

use std::io::{self, ErrorKind, Read};
use std::thread;
use std::time::{Duration, Instant};

use latchdb_net::{AsyncStream, Stream};
use tokio::time::{sleep, timeout};

const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
/// An exiting process does not wait for a peer that has sent nothing for this long since the
/// shutdown. An idle connection in a pool never closes by itself.
const SILENCE_TIMEOUT: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const READ_BYTES: usize = 16 << 10;
/// Limits the time that one peer can take from the event loop.
const MAX_READS_PER_POLL: usize = 256;

/// Discards the input that `stream` has. Returns the byte count, or `None` at the end of input.
pub fn discard_available_input(stream: &mut Stream) -> Option<usize> {
    let (mut buffer, mut byte_count) = ([0; READ_BYTES], 0);
    for _ in 0..MAX_READS_PER_POLL {
        match stream.read(&mut buffer) {
            Ok(len @ 1..) => byte_count += len,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            _ => return None,
        }
    }
    Some(byte_count)
}

struct LingeringSocket {
    stream: Stream,
    started_at: Instant,
    is_shut_down: bool,
    has_sent_input: bool,
}

impl LingeringSocket {
    /// Returns whether the socket must stay open.
    fn poll(&mut self) -> bool {
        self.is_shut_down = self.is_shut_down || self.stream.shutdown_write().is_ok();
        let Some(byte_count) = discard_available_input(&mut self.stream) else { return false };
        self.has_sent_input |= byte_count > 0;
        self.started_at.elapsed() < LINGER_TIMEOUT
    }
}

/// The event loop's lingering sockets. They are polled, since their client keys may be reused.
#[derive(Default)]
pub struct LingeringSockets {
    sockets: Vec<LingeringSocket>,
    polled_at: Option<Instant>,
}

impl LingeringSockets {
    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty()
    }

    /// `has_sent_input` is whether input from the peer has already been discarded.
    pub fn add(&mut self, stream: Stream, has_sent_input: bool) {
        let started_at = Instant::now();
        let mut socket =
            LingeringSocket { stream, started_at, is_shut_down: false, has_sent_input };
        if socket.poll() {
            self.sockets.push(socket);
        }
    }

    /// Also closes the sockets whose peer has closed, or whose timeout has expired.
    pub fn discard_input(&mut self) {
        if self.polled_at.is_none_or(|polled_at| polled_at.elapsed() >= POLL_INTERVAL) {
            self.sockets.retain_mut(LingeringSocket::poll);
            self.polled_at = Some(Instant::now());
        }
    }

    /// Blocks until the process may exit.
    pub fn close_all(mut self) {
        while !self.sockets.is_empty() {
            thread::sleep(POLL_INTERVAL);
            self.sockets.retain_mut(|socket| {
                socket.poll()
                    && (socket.has_sent_input || socket.started_at.elapsed() < SILENCE_TIMEOUT)
            });
        }
    }
}

/// Closes a socket of the router's thread. `exit` completes once the process is stopping.
pub async fn close_lingering(
    stream: AsyncStream,
    exit: impl Future<Output = ()>,
) -> io::Result<()> {
    let linger = async {
        stream.shutdown_write().await?;
        let silence = async {
            exit.await;
            sleep(SILENCE_TIMEOUT).await;
        };
        let mut byte_count = tokio::select! {
            biased;
            result = discard_next_input(&stream) => result?,
            () = silence => 0,
        };
        while byte_count > 0 {
            byte_count = discard_next_input(&stream).await?;
        }
        Ok(())
    };
    timeout(LINGER_TIMEOUT, linger).await.unwrap_or(Ok(()))
}

async fn discard_next_input(stream: &AsyncStream) -> io::Result<usize> {
    // Reading never yields while there is input, which would starve the timeout and other tasks.
    tokio::task::yield_now().await;
    stream.read_into(&mut Vec::new(), READ_BYTES).await
}
