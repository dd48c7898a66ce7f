//! Transfers bytes between a socket and one TLS session.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use mio::Interest;
use rustls::Connection;
use socket2::Socket;

pub struct Session {
    connection: Connection,
    /// An error deferred until the plaintext that preceded it has been delivered.
    deferred_error: Option<io::Error>,
    has_input_ended: bool,
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self { connection, deferred_error: None, has_input_ended: false }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    pub fn has_pending_input(&self) -> bool {
        // `wants_read` is false while rustls buffers plaintext or has received `close_notify`.
        let has_buffered_input = !self.is_handshaking() && !self.connection.wants_read();
        has_buffered_input || self.has_input_ended || self.deferred_error.is_some()
    }

    pub fn has_pending_output(&self) -> bool {
        self.connection.wants_write()
    }

    pub fn handshake(&mut self, socket: &Socket) -> io::Result<Option<Interest>> {
        while self.is_handshaking() {
            if is_blocked(self.flush(socket))? {
                return Ok(Some(Interest::WRITABLE));
            }
            if is_blocked(self.receive_records(socket))? {
                return Ok(Some(Interest::READABLE));
            }
            if self.has_input_ended && self.is_handshaking() {
                let cause = "the peer disconnected during the TLS handshake";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, cause));
            }
        }
        Ok(None)
    }

    fn finish_handshake(&mut self, socket: &Socket) -> io::Result<()> {
        self.handshake(socket)?.map_or(Ok(()), |_| Err(ErrorKind::WouldBlock.into()))
    }

    /// Reads the socket once, decrypts, and sends any TLS protocol response.
    fn receive_records(&mut self, mut socket: &Socket) -> io::Result<()> {
        self.has_input_ended |= self.connection.read_tls(&mut socket)? == 0;
        let decrypted = self.connection.process_new_packets();
        // Unsent bytes stay buffered, and the next write reports any write error.
        let _ = self.flush(socket);
        decrypted.map(drop).map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))
    }

    /// Passes the next plaintext to `consume`, which returns the number of bytes that it consumed.
    /// Returns that number, or 0 at the end of input.
    fn read_plaintext(
        &mut self,
        socket: &Socket,
        consume: impl FnOnce(&[u8]) -> usize,
    ) -> io::Result<usize> {
        if let Some(deferred_error) = self.deferred_error.take() {
            return Err(deferred_error);
        }
        self.finish_handshake(socket)?;
        loop {
            let mut reader = self.connection.reader();
            match reader.fill_buf() {
                Ok(plaintext) => {
                    let len = consume(plaintext);
                    reader.consume(len);
                    return Ok(len);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.receive_records(socket)?
                }
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                Err(error) => return Err(error),
            }
        }
    }

    /// Passes plaintext and its offset to `copy` until `capacity` bytes are copied or the socket
    /// would block.
    fn copy_plaintext(
        &mut self,
        socket: &Socket,
        capacity: usize,
        mut copy: impl FnMut(usize, &[u8]),
    ) -> io::Result<usize> {
        let mut filled = 0;
        while filled < capacity {
            let delivered = self.read_plaintext(socket, |plaintext| {
                let len = plaintext.len().min(capacity - filled);
                copy(filled, &plaintext[..len]);
                len
            });
            match delivered {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(error) if filled == 0 => return Err(error),
                Err(error) => {
                    self.deferred_error =
                        Some(error).filter(|cause| cause.kind() != ErrorKind::WouldBlock);
                    break;
                }
            }
        }
        Ok(filled)
    }

    pub fn read(&mut self, socket: &Socket, buffer: &mut [u8]) -> io::Result<usize> {
        self.copy_plaintext(socket, buffer.len(), |offset, bytes| {
            buffer[offset..][..bytes.len()].copy_from_slice(bytes)
        })
    }

    pub fn read_into(&mut self, socket: &Socket, buffer: &mut Vec<u8>) -> io::Result<usize> {
        let capacity = buffer.capacity() - buffer.len();
        self.copy_plaintext(socket, capacity, |_, bytes| buffer.extend_from_slice(bytes))
    }

    pub fn write(&mut self, socket: &Socket, slices: &[IoSlice]) -> io::Result<usize> {
        self.finish_handshake(socket)?;
        self.flush(socket)?;
        let len = self.connection.writer().write_vectored(slices)?;
        is_blocked(self.flush(socket))?;
        Ok(len)
    }

    pub fn flush(&mut self, mut socket: &Socket) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut socket)?;
        }
        Ok(())
    }

    pub fn send_close_notify(&mut self, socket: &Socket) -> io::Result<()> {
        self.connection.send_close_notify();
        self.flush(socket)
    }
}

fn is_blocked(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(true),
        result => result.map(|()| false),
    }
}
