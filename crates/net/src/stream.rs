//! A non-blocking byte stream.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mio::event::Source;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use socket2::{Socket, TcpKeepalive};

use crate::session::Session;

/// A non-blocking connection: TCP, a Unix socket, or TLS over TCP.
///
/// mio and tokio's `AsyncFd` are edge-triggered, so the caller must follow these rules:
/// 1. **Try first, then wait.** TLS may buffer plaintext for which no event will be raised. Wait
///    only after `WouldBlock`, and read once after receiving a stream from another thread.
/// 2. **Flush.** `write` may leave up to 64 KiB of accepted bytes in the TLS buffer. While
///    [`Self::has_pending_output`], call `flush` whenever the socket is writable.
/// 3. **Drive the handshake in both directions.** `read` and `write` both advance it, so until it
///    completes their `WouldBlock` may refer to either direction. Retry on any event, or complete
///    it first with [`Self::handshake`], which returns the direction. Afterwards, `WouldBlock` from
///    `read` always refers to readability, and from `write` and `flush` to writability.
/// 4. **Apply a handshake timeout.** A peer can stall the handshake indefinitely.
///
/// A TLS failure is `InvalidData`. A disconnect without `close_notify` is reported as a normal end
/// of input, since RESP delimits its own messages.
pub struct Stream {
    socket: Socket,
    is_tcp: bool,
    tls: Option<Box<Session>>,
}

impl Stream {
    /// Wraps a connected socket. [`crate::Tls`] can then encrypt it.
    pub fn tcp(socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        Ok(Self { socket: socket.into(), is_tcp: true, tls: None })
    }

    pub fn unix(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: socket.into(), is_tcp: false, tls: None })
    }

    pub(crate) fn with_tls(mut self, connection: impl Into<rustls::Connection>) -> Self {
        self.tls = Some(Box::new(Session::new(connection.into())));
        self
    }

    /// Enables TCP keepalive: probes start after `idle_time`, and the connection is dropped after
    /// about as long again without a response. Zero leaves keepalive disabled.
    pub fn set_keepalive(&self, idle_time: Duration) -> io::Result<()> {
        const PROBE_COUNT: u32 = 3;
        if !self.is_tcp || idle_time.is_zero() {
            return Ok(());
        }
        let interval = (idle_time / PROBE_COUNT).max(Duration::from_secs(1));
        let keepalive = TcpKeepalive::new()
            .with_time(idle_time)
            .with_interval(interval)
            .with_retries(PROBE_COUNT);
        self.socket.set_tcp_keepalive(&keepalive)
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Advances the TLS handshake. Returns the readiness that it needs next, or `None` if no
    /// handshake is in progress.
    pub fn handshake(&mut self) -> io::Result<Option<Interest>> {
        self.tls.as_mut().map_or(Ok(None), |tls| tls.handshake(&self.socket))
    }

    /// Like `read`, into the spare capacity of `buffer`. If some capacity remains unused and
    /// [`Self::has_pending_input`] is false, any further input will raise a readiness event.
    #[inline]
    pub fn read_into(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        match &mut self.tls {
            None => Ok(recv(&self.socket, spare_capacity(buffer), RecvFlags::empty())?.0),
            Some(tls) => tls.read_into(&self.socket, buffer),
        }
    }

    /// Whether TLS has buffered a result for the next read: plaintext, end of input, or an error.
    #[inline]
    pub fn has_pending_input(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_pending_input())
    }

    /// Whether TLS has buffered bytes that are not yet written to the socket.
    #[inline]
    pub fn has_pending_output(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_pending_output())
    }

    /// Shuts down the write half. Retry after `WouldBlock`, as with `flush`.
    pub fn shutdown_write(&mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify(&self.socket)?;
        }
        self.socket.shutdown(Shutdown::Write)
    }
}

impl Read for Stream {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.read(buffer),
            Some(tls) => tls.read(&self.socket, buffer),
        }
    }
}

impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.send(bytes),
            Some(tls) => tls.write(&self.socket, &[IoSlice::new(bytes)]),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.send_vectored(slices),
            Some(tls) => tls.write(&self.socket, slices),
        }
    }

    #[inline]
    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| tls.flush(&self.socket))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            // Without `close_notify`, OpenSSL reports an orderly close as an error.
            let _ = tls.send_close_notify(&self.socket);
        }
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Stream {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// Implements mio's `Source` for a type that has a file descriptor.
macro_rules! impl_mio_source {
    ($type:ty) => {
        impl Source for $type {
            fn register(
                &mut self,
                registry: &Registry,
                token: Token,
                interests: Interest,
            ) -> io::Result<()> {
                SourceFd(&self.as_raw_fd()).register(registry, token, interests)
            }

            fn reregister(
                &mut self,
                registry: &Registry,
                token: Token,
                interests: Interest,
            ) -> io::Result<()> {
                SourceFd(&self.as_raw_fd()).reregister(registry, token, interests)
            }

            fn deregister(&mut self, registry: &Registry) -> io::Result<()> {
                SourceFd(&self.as_raw_fd()).deregister(registry)
            }
        }
    };
}

impl_mio_source!(Stream);
impl_mio_source!(crate::Listener);
