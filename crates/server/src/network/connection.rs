//! A client connection on the event loop: its unexecuted input, and the progress of its output.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::time::Instant;

use latchdb_engine::{BufferSize, ClientKey, Engine};
use latchdb_net::Stream;
use latchdb_resp::{Reply, RequestParser};
use tracing::warn;

use super::incoming::Origin;
use super::linger::discard_available_input;

/// The approximate limit on bytes read from one connection per iteration.
const READ_BYTES: usize = 64 << 10;
/// The most chunks in one vectored write. Every second chunk is large, so this fills any socket
/// buffer.
const MAX_WRITE_CHUNKS: usize = 256;

/// Bytes that have been received but not executed.
#[derive(Default)]
pub struct InputBuffer {
    pub bytes: Vec<u8>,
    /// The offset in `bytes` of the first unexecuted byte.
    pub start: usize,
    pub parser: RequestParser,
}

impl InputBuffer {
    pub fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub fn size(&self) -> BufferSize {
        BufferSize { len: self.bytes.len(), capacity: self.bytes.capacity() }
    }

    /// Moves the remaining bytes to the front, once that costs no more than the bytes consumed.
    pub fn compact(&mut self) {
        if self.start >= self.len() {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
    }

    /// Releases capacity beyond four times the length.
    pub fn shrink(&mut self) {
        self.bytes.shrink_to(self.bytes.len() * 4);
    }
}

pub struct Connection {
    pub stream: Stream,
    /// Distinguishes this connection from others that have had the same client key.
    pub serial: u64,
    pub input: InputBuffer,
    /// Whether the socket may have more input. Readiness is edge-triggered.
    pub is_readable: bool,
    /// Whether the peer has closed its write half. Some of its bytes may still be unread.
    pub is_peer_closed: bool,
    /// Whether `input` holds complete requests that were deferred to a later iteration.
    pub has_backlog: bool,
    pub is_scheduled: bool,
    pub origin: Origin,
    /// Seconds spent in the TLS handshake, or in closing without the peer reading any output.
    pub stalled_seconds: u32,
    /// Seconds without traffic while no reply was due.
    pub idle_seconds: u64,
    /// Set once the connection is to close at its next transaction boundary.
    pub drain_deadline: Option<Instant>,
    has_discarded_input: bool,

    // Offsets in the connection's entire output, where `consumed <= sent <= released <= queued`.
    /// Bytes before this offset have been removed from the reply buffer.
    consumed: u64,
    sent: u64,
    /// Bytes before this offset reveal only durable state, and may be sent.
    pub released: u64,
    /// Bytes before this offset have been released or are in the pending reply queue.
    queued: u64,
}

impl Connection {
    /// `received` holds the bytes that have already been read from `stream`.
    pub fn new(stream: Stream, serial: u64, received: Vec<u8>, origin: Origin) -> Self {
        Self {
            is_readable: stream.has_pending_input(),
            stream,
            serial,
            input: InputBuffer { bytes: received, ..InputBuffer::default() },
            is_peer_closed: false,
            has_backlog: false,
            is_scheduled: false,
            origin,
            stalled_seconds: 0,
            idle_seconds: 0,
            drain_deadline: None,
            has_discarded_input: false,
            consumed: 0,
            sent: 0,
            released: 0,
            queued: 0,
        }
    }

    /// Reads once, appending to `buffer`. Returns the byte count, or `None` at the end of input or
    /// after an error.
    pub fn read(&mut self, buffer: &mut Vec<u8>) -> Option<usize> {
        buffer.reserve(READ_BYTES);
        match self.stream.read_into(buffer) {
            Ok(len @ 1..) => {
                // A short read has drained the socket, which saves the call that would return
                // `WouldBlock`.
                self.is_readable = buffer.len() == buffer.capacity()
                    || self.is_peer_closed
                    || self.stream.has_pending_input();
                self.idle_seconds = 0;
                Some(len)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Some(0),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                warn!("closing a TLS connection: {error}");
                self.is_readable = false;
                None
            }
            result => {
                self.is_readable = false;
                result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock).then_some(0)
            }
        }
    }

    /// Reads and discards input. A client may not read its replies until it has written its whole
    /// pipeline.
    pub fn discard_input(&mut self) {
        let has_input = discard_available_input(&mut self.stream).is_some_and(|len| len > 0);
        self.has_discarded_input |= has_input;
        (self.is_readable, self.has_backlog) = (has_input, false);
    }

    /// Whether the peer has sent bytes that were not executed.
    pub fn has_unexecuted_input(&self) -> bool {
        self.has_discarded_input || self.input.len() > 0
    }

    /// Whether the first request is still in transit: a follower opens a connection only after it
    /// has read from the client.
    pub fn is_awaiting_request(&self) -> bool {
        matches!(self.origin, Origin::Proxied { .. }) && self.queued == 0
    }

    /// Releases the spare capacity of the buffers of this connection, whose client is `key`.
    pub fn shrink_buffers(&mut self, key: ClientKey, engine: &mut Engine) {
        self.input.shrink();
        engine.output(key).shrink();
        engine.record_buffers(key, self.input.size());
    }

    /// Reports the sizes of the buffers to `engine`, and shrinks them if memory is scarce.
    #[inline]
    pub fn record_buffers(&mut self, key: ClientKey, engine: &mut Engine) {
        engine.record_buffers(key, self.input.size());
        if engine.should_shrink_buffers() {
            self.shrink_buffers(key, engine);
        }
    }

    /// Marks all of `output` as queued. Returns its end offset if it has grown since the last call.
    pub fn queue_output(&mut self, output: &Reply) -> Option<u64> {
        let end = self.consumed + output.wire_len() as u64;
        (std::mem::replace(&mut self.queued, end) < end).then_some(end)
    }

    /// Whether the client is waiting for the server to execute a request or release a reply.
    pub fn is_awaiting_reply(&self) -> bool {
        self.released < self.queued || self.is_scheduled
    }

    /// Whether any released output has not been written to the socket.
    pub fn has_unsent_output(&self) -> bool {
        self.sent < self.released || self.stream.has_pending_output()
    }

    /// Writes as much released output as the socket accepts, and returns the byte count.
    pub fn write(&mut self, output: &mut Reply) -> io::Result<u64> {
        let sent_before = self.sent;
        while self.has_unsent_output() {
            let unsent =
                (self.sent - self.consumed) as usize..(self.released - self.consumed) as usize;
            let written = match output.as_contiguous() {
                _ if unsent.is_empty() => self.stream.flush().map(|()| 0),
                Some(bytes) => self.stream.write(&bytes[unsent]),
                None => {
                    let chunks = output.chunks(unsent).take(MAX_WRITE_CHUNKS).map(IoSlice::new);
                    self.stream.write_vectored(&chunks.collect::<Vec<_>>())
                }
            };
            match written {
                Ok(len) => self.sent += len as u64,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        // Moving the unsent bytes after every write would take quadratic time.
        let sent_bytes = (self.sent - self.consumed) as usize;
        if sent_bytes * 2 >= output.wire_len() {
            output.consume(sent_bytes);
            self.consumed = self.sent;
        }
        if self.sent > sent_before {
            (self.stalled_seconds, self.idle_seconds) = (0, 0);
        }
        Ok(self.sent - sent_before)
    }
}
