//! A [`Stream`] driven by tokio.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use latchdb_settings::split_host_port;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::{Stream, Tls};

/// An asynchronous [`Stream`]. One task may read while another writes.
pub struct AsyncStream {
    // Declared first, so that it is deregistered before the stream closes.
    readiness: AsyncFd<RawFd>,
    stream: Mutex<Stream>,
}

impl AsyncStream {
    /// Registers `stream` with the current runtime, and completes any TLS handshake.
    pub async fn new(stream: Stream) -> io::Result<Self> {
        #[expect(deprecated, reason = "the descriptor is the stream's, which outlives it")]
        let readiness = AsyncFd::new(stream.as_raw_fd())?;
        let socket = Self { readiness, stream: Mutex::new(stream) };
        loop {
            let Some(interest) = socket.lock_stream().handshake()? else { return Ok(socket) };
            let interest =
                if interest.is_readable() { Interest::READABLE } else { Interest::WRITABLE };
            socket.readiness.ready(interest).await?.clear_ready();
        }
    }

    /// Connects to `address`, which is `HOST:PORT`.
    pub async fn connect(address: &str, tls: Option<&Tls>) -> io::Result<Self> {
        let mut stream = Stream::tcp(tokio::net::TcpStream::connect(address).await?.into_std()?)?;
        if let Some(tls) = tls {
            let (host, _) = split_host_port(address)
                .map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
            stream = tls.connect(stream, host)?;
        }
        Self::new(stream).await
    }

    pub fn into_stream(self) -> Stream {
        drop(self.readiness);
        self.stream.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lock_stream(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Appends the next input to `buffer` and returns its length, which is 0 at the end of input.
    /// `reserve_bytes` of capacity is reserved only once there is input, so an idle stream needs no
    /// buffer.
    pub async fn read_into(&self, buffer: &mut Vec<u8>, reserve_bytes: usize) -> io::Result<usize> {
        loop {
            let has_pending_input = self.lock_stream().has_pending_input();
            let ready =
                if has_pending_input { None } else { Some(self.readiness.readable().await?) };
            buffer.reserve(reserve_bytes);
            let result = self.lock_stream().read_into(buffer);
            // A short read has drained the socket, which saves the call that would return
            // `WouldBlock`.
            if buffer.len() < buffer.capacity()
                && let Some(mut ready) = ready
            {
                ready.clear_ready();
            }
            match result {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write_when_ready(|stream| stream.write(bytes)).await?..];
        }
        self.write_when_ready(Stream::flush).await
    }

    pub async fn shutdown_write(&self) -> io::Result<()> {
        self.write_when_ready(Stream::shutdown_write).await
    }

    async fn write_when_ready<T>(
        &self,
        mut write: impl FnMut(&mut Stream) -> io::Result<T>,
    ) -> io::Result<T> {
        self.readiness.async_io(Interest::WRITABLE, |_| write(&mut self.lock_stream())).await
    }
}
