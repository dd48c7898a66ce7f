//! A non-blocking connection, plain or TLS, with its output buffer.

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpStream};

use latchdb_net::{Stream, Tls};
use latchdb_settings::Settings;
use latchdb_testkit::{Certificates, ServerBuilder, find_free_port};
use mio::{Interest, Poll, Token};

/// A loopback port, and the TLS configuration if the port uses TLS.
#[derive(Clone)]
pub struct Address {
    port: u16,
    tls: Option<Tls>,
}

impl From<u16> for Address {
    fn from(port: u16) -> Self {
        Self { port, tls: None }
    }
}

impl Address {
    /// Adds a TLS port to a server. Authentication is mutual, as it is by default.
    pub fn add_tls_port(
        builder: &mut ServerBuilder,
        certificates: &Certificates,
    ) -> io::Result<Self> {
        let port = find_free_port();
        builder.set("tls-port", port);
        certificates.settings().iter().for_each(|(name, path)| _ = builder.set(name, path));
        let client_settings = Settings {
            tls_replication: true,
            tls_cert_file: Some(certificates.path("client.crt").into()),
            tls_key_file: Some(certificates.path("client.key").into()),
            tls_ca_cert_file: Some(certificates.path("ca.crt").into()),
            ..Settings::default()
        };
        Ok(Self { port, tls: Tls::from_settings(&client_settings).map_err(io::Error::other)? })
    }

    pub fn connect(&self) -> io::Result<Stream> {
        let stream = Stream::tcp(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?)?;
        match &self.tls {
            Some(tls) => tls.connect(stream, "localhost"),
            None => Ok(stream),
        }
    }
}

pub struct Socket {
    pub stream: Stream,
    pub output: Vec<u8>,
    sent_bytes: usize,
}

impl Socket {
    /// Registers `stream` with `poll` under the token `index`.
    pub fn register(mut stream: Stream, poll: &Poll, index: usize) -> io::Result<Self> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut stream, Token(index), interest)?;
        Ok(Self { stream, output: Vec::new(), sent_bytes: 0 })
    }

    /// Writes as much of the output as the socket accepts.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.sent_bytes < self.output.len() || self.stream.has_pending_output() {
            let written = match &self.output[self.sent_bytes..] {
                [] => self.stream.flush().map(|()| 0),
                bytes => self.stream.write(bytes),
            };
            match written {
                Ok(len) => self.sent_bytes += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if self.sent_bytes * 8 >= self.output.len() * 7 {
            self.output.drain(..std::mem::take(&mut self.sent_bytes));
        }
        Ok(())
    }
}
