//! A blocking RESP client with a timeout on every read and write.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use latchdb_resp::{Info, split_arguments, write_request};

use crate::pattern::Bindings;
use crate::{Request, Value};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// Bounds the replies that are unread while the client writes, so that neither side blocks.
const MAX_PIPELINE_DEPTH: usize = 200;

/// One connection. A command is a line in `redis-cli` syntax, or an argv (the `_args` methods).
pub struct Client {
    stream: TcpStream,
    timeout: Duration,
    received: Vec<u8>,
    consumed: usize,
}

impl Client {
    /// Connects to a port on loopback.
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).expect("connecting to the server")
    }

    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        let mut client = Self { stream, timeout: DEFAULT_TIMEOUT, received: vec![], consumed: 0 };
        client.set_timeout(DEFAULT_TIMEOUT);
        Ok(client)
    }

    /// Sets the timeout of each read and write.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// The underlying socket, for example to half-close it.
    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }

    /// Runs a command and asserts its reply, in [`Value`]'s notation; `...` matches anything.
    #[track_caller]
    pub fn assert_reply(&mut self, command: &str, expected: &str) {
        assert_reply_matches(command, &self.call(command), expected);
    }

    /// Reads one reply or push and asserts it, as [`Self::assert_reply`] does.
    #[track_caller]
    pub fn assert_next_reply(&mut self, expected: &str) {
        assert_reply_matches("the next reply", &self.read(), expected);
    }

    #[track_caller]
    pub fn call(&mut self, command: &str) -> Value {
        self.send(command);
        self.read()
    }

    #[track_caller]
    pub fn call_args(&mut self, argv: &[impl AsRef<[u8]>]) -> Value {
        self.send_args(argv);
        self.read()
    }

    pub fn try_call(&mut self, command: &str) -> io::Result<Value> {
        self.try_send(command)?;
        self.try_read()
    }

    /// Pipelines `requests` and returns all their replies.
    #[track_caller]
    pub fn call_pipeline(&mut self, requests: &[Request]) -> Vec<Value> {
        self.try_call_pipeline(requests).expect("running a pipeline")
    }

    pub fn try_call_pipeline(&mut self, requests: &[Request]) -> io::Result<Vec<Value>> {
        let mut replies = Vec::new();
        for chunk in requests.chunks(MAX_PIPELINE_DEPTH) {
            self.try_send_raw(&Request::encode_pipeline(chunk))?;
            for _ in chunk {
                replies.push(self.try_read()?);
            }
        }
        Ok(replies)
    }

    /// Runs `INFO section`. An empty `section` selects the default sections.
    #[track_caller]
    pub fn get_info(&mut self, section: &str) -> Info {
        Info::parse(self.call(&format!("INFO {section}")).text())
    }

    #[track_caller]
    pub fn send(&mut self, command: &str) {
        self.try_send(command).expect("sending a command");
    }

    pub fn try_send(&mut self, command: &str) -> io::Result<()> {
        let argv = split_arguments(command.as_bytes())
            .ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "unbalanced quotes"))?;
        self.try_send_raw(&encode_request(&argv))
    }

    #[track_caller]
    pub fn send_args(&mut self, argv: &[impl AsRef<[u8]>]) {
        self.send_raw(&encode_request(argv));
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.try_send_raw(bytes).expect("sending to the server");
    }

    pub fn try_send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.set_write_timeout(Some(self.timeout))?;
        self.stream.write_all(bytes)
    }

    /// Reads the next reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("reading a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        loop {
            match Value::parse_first(&self.received[self.consumed..]) {
                Ok(Some((value, rest))) => {
                    self.consumed = self.received.len() - rest.len();
                    return Ok(value);
                }
                Ok(None) => self.receive_chunk(self.timeout)?,
                Err(error) => return Err(io::Error::new(ErrorKind::InvalidData, error)),
            }
        }
    }

    /// Whether the connection stays open for `duration_ms` without receiving anything.
    pub fn is_silent(&mut self, duration_ms: u64) -> bool {
        let duration = Duration::from_millis(duration_ms.max(1));
        self.consumed == self.received.len()
            && self.receive_chunk(duration).is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    }

    /// Whether the server closes the connection without sending anything more.
    pub fn is_closed(&mut self) -> bool {
        self.consumed == self.received.len()
            && self
                .receive_chunk(self.timeout)
                .is_err_and(|error| error.kind() != ErrorKind::TimedOut)
    }

    fn receive_chunk(&mut self, timeout: Duration) -> io::Result<()> {
        self.received.drain(..std::mem::take(&mut self.consumed));
        // macOS rejects options on a socket that was reset; the read then reports the reset.
        let _ = self.stream.set_read_timeout(Some(timeout));
        // The chunk grows with the reply, which limits how often a long reply is parsed again.
        let mut chunk = vec![0; self.received.len().clamp(16 << 10, 4 << 20)];
        loop {
            return match self.stream.read(&mut chunk) {
                Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "connection closed")),
                Ok(len) => self.received.write_all(&chunk[..len]),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let message = format!("no reply within {timeout:?}");
                    Err(io::Error::new(ErrorKind::TimedOut, message))
                }
                Err(error) => Err(error),
            };
        }
    }
}

fn encode_request(argv: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_request(&mut bytes, argv);
    bytes
}

#[track_caller]
pub(crate) fn assert_reply_matches(subject: &str, reply: &Value, expected: &str) {
    let matches = Bindings::default().matches(expected, &reply.to_string());
    assert!(matches, "{subject}\n  expected {expected}\n    actual {reply}");
}
