//! One HTTP connection, which carries one request and its response.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Instant;

use latchdb_net::Stream;
use rustix::net::{Shutdown, shutdown};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 128;
/// How much input is discarded after the response. Closing with unread bytes would reset the
/// connection and could lose the response.
const MAX_DRAINED_BYTES: u64 = 256 << 10;

pub const OK: &str = "200 OK";
pub const UNAVAILABLE: &str = "503 Service Unavailable";

/// A path whose response needs a snapshot from the event loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Page {
    Metrics,
    Ready,
}

pub struct HttpConnection {
    stream: Stream,
    pub accepted_at: Instant,
    includes_body: bool,
    stage: Stage,
}

enum Stage {
    Reading(Vec<u8>),
    Waiting(Page, Instant),
    Writing { response: Vec<u8>, sent_bytes: usize },
    Draining,
}

impl HttpConnection {
    pub fn new(stream: Stream) -> Self {
        let stage = Stage::Reading(Vec::new());
        Self { stream, accepted_at: Instant::now(), includes_body: true, stage }
    }

    /// The page for which the connection awaits a snapshot, and when its request arrived.
    pub fn pending_request(&self) -> Option<(Page, Instant)> {
        if let Stage::Waiting(page, since) = self.stage { Some((page, since)) } else { None }
    }

    /// Makes as much progress as the socket allows. Returns whether to keep the connection.
    pub fn advance(&mut self) -> bool {
        loop {
            match self.run_step() {
                Ok(true) => {}
                Ok(false) => return false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }

    /// Performs one read or write. Returns false once the connection is finished.
    fn run_step(&mut self) -> io::Result<bool> {
        match &mut self.stage {
            Stage::Reading(request) => {
                let mut chunk = [0; 4096];
                let len @ 1.. = self.stream.read(&mut chunk)? else { return Ok(false) };
                request.extend_from_slice(&chunk[..len]);
                let request = std::mem::take(request);
                self.route_request(request);
            }
            Stage::Waiting(..) => return Err(ErrorKind::WouldBlock.into()),
            Stage::Writing { response, sent_bytes } if *sent_bytes < response.len() => {
                *sent_bytes += self.stream.write(&response[*sent_bytes..])?;
            }
            Stage::Writing { .. } => {
                shutdown(&self.stream, Shutdown::Write)?;
                self.stage = Stage::Draining;
            }
            Stage::Draining => {
                let mut remaining_input = Read::take(&mut self.stream, MAX_DRAINED_BYTES);
                return io::copy(&mut remaining_input, &mut io::sink()).map(|_| false);
            }
        }
        Ok(true)
    }

    fn route_request(&mut self, bytes: Vec<u8>) {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..bytes.len().min(MAX_REQUEST_BYTES)]) {
            Ok(httparse::Status::Complete(_)) => {}
            Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => {
                return self.stage = Stage::Reading(bytes);
            }
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                let status = "431 Request Header Fields Too Large";
                return self.respond(status, "the request is too large\n");
            }
            Err(_) => return self.respond("400 Bad Request", "this port speaks HTTP/1.1\n"),
        }
        self.includes_body = request.method != Some("HEAD");
        if !matches!(request.method, Some("GET" | "HEAD")) {
            return self.respond("405 Method Not Allowed", "only GET and HEAD are allowed\n");
        }
        match request.path.and_then(|target| target.split('?').next()) {
            Some("/metrics") => self.stage = Stage::Waiting(Page::Metrics, Instant::now()),
            Some("/ready") => self.stage = Stage::Waiting(Page::Ready, Instant::now()),
            Some("/health") => self.respond(OK, "ok\n"),
            _ => self.respond("404 Not Found", "the pages are /metrics, /health and /ready\n"),
        }
    }

    pub fn respond(&mut self, status: &str, body: &str) {
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if self.includes_body { body } else { "" }
        );
        self.stage = Stage::Writing { response: response.into(), sent_bytes: 0 };
    }
}
