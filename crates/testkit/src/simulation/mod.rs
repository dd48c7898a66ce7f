//! An engine on a simulated host: no sockets, files, threads or real time.

mod host;

use std::collections::HashMap;
use std::fmt;

use latchdb_engine::{ClientKey, Endpoints, Engine};
use latchdb_resp::RequestParser;
use latchdb_settings::{Setting, Settings};

use crate::client::assert_reply_matches;
use crate::{Dataset, History, Request, Value};
pub use host::SimulatedHost;

/// The connection that [`Simulation::read_dataset`] uses.
const INSPECTOR: &str = "inspector";

/// Connections are identified by name, and are opened on first use.
pub struct Simulation {
    pub engine: Engine,
    pub host: SimulatedHost,
    pub history: History,
    clients: HashMap<String, ClientKey>,
    seed: u64,
}

impl Simulation {
    /// Creates an empty engine, with `overrides` applied to the default settings.
    pub fn new(seed: u64, overrides: &[(String, String)]) -> Self {
        let mut settings = Settings { client_reply_buffer_limit: 1 << 20, ..Settings::default() };
        for (name, value) in overrides {
            let setting = Setting::find(name).expect("a known setting");
            (setting.set)(&mut settings, value).expect("a valid setting");
        }
        Self::with_host(SimulatedHost::default(), settings, seed)
    }

    /// Starts a new engine from this one's snapshot and log, as a restarted server would.
    pub fn restart_copy(&self) -> Self {
        let mut next = self.replay_copy();
        next.engine.store().journal.set_log_capacity(next.host.log_capacity());
        next.engine.restart_leases(next.host.clocks);
        next.end_iteration();
        next
    }

    /// Replays this engine's snapshot and log into a new one, with different hash seeds.
    pub fn replay_copy(&self) -> Self {
        let (seed, settings) = (self.seed.wrapping_add(1), self.engine.settings().clone());
        let mut next = Self::with_host(self.host.clone_after_crash(), settings, seed);
        for records in self.host.snapshot.iter().chain(&self.host.log) {
            next.engine.store().replay(records).expect("replaying what was logged");
        }
        next
    }

    fn with_host(host: SimulatedHost, settings: Settings, seed: u64) -> Self {
        let (engine, history) = (Engine::new(settings, host.clocks, seed), History::default());
        Self { engine, host, history, clients: HashMap::new(), seed }
    }

    /// Runs a command and asserts its reply, as [`crate::Client::assert_reply`] does.
    #[track_caller]
    pub fn assert_reply(&mut self, client: &str, line: &str, expected: &str) {
        assert_reply_matches(line, &self.call(client, line), expected);
    }

    #[track_caller]
    pub fn call(&mut self, client: &str, line: &str) -> Value {
        self.send(client, &[Request::parse(line)]).pop().expect("a reply")
    }

    /// Runs a pipeline in one iteration, and returns the available replies. Requests after a
    /// command that blocks are dropped.
    pub fn send(&mut self, client: &str, requests: &[Request]) -> Vec<Value> {
        for request in requests {
            let (client, request) = (client.to_owned(), request.clone());
            self.history.record(fmt::from_fn(move |f| write!(f, "{client}> {request}")));
        }
        self.send_raw(client, &Request::encode_pipeline(requests))
    }

    pub fn send_raw(&mut self, client: &str, mut input: &[u8]) -> Vec<Value> {
        let key = self.get_or_connect(client);
        let mut parser = RequestParser::default();
        self.engine.store().journal.set_log_capacity(self.host.log_capacity());
        loop {
            let progress = self.engine.execute(key, input, &mut parser, &mut self.host);
            input = &input[progress.consumed..];
            if !progress.has_more {
                break;
            }
        }
        self.end_iteration();
        self.read(client)
    }

    /// Takes the client's pending replies and pushes.
    pub fn read(&mut self, client: &str) -> Vec<Value> {
        let key = self.get_or_connect(client);
        let output = self.engine.output(key);
        let bytes = output.chunks(0..output.wire_len()).collect::<Vec<_>>().concat();
        let (mut rest, mut replies) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            let Ok(Some((reply, remainder))) = Value::parse_first(rest) else {
                panic!("a malformed or unfinished reply: {}", rest.escape_ascii());
            };
            replies.push(reply);
            rest = remainder;
        }
        output.consume(bytes.len());
        if self.engine.is_closing(key) {
            self.disconnect(client);
        }
        replies
    }

    pub fn disconnect(&mut self, client: &str) {
        if let Some(key) = self.clients.remove(client) {
            self.history.record(format!("{client} disconnects"));
            self.engine.disconnect(key, &mut self.host);
            self.end_iteration();
        }
    }

    /// Advances the clocks, and runs the engine's timers.
    pub fn advance_time_ms(&mut self, ms: u64) {
        self.history.record(format!("time advances by {ms} ms"));
        self.host.advance_time_ms(ms);
        self.engine.store().journal.set_log_capacity(self.host.log_capacity());
        self.engine.tick(&mut self.host);
        self.end_iteration();
    }

    /// Runs `body` with a full disk, so that every write in it is rolled back.
    pub fn with_full_disk<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.history.record("the disk fills up");
        self.host.is_disk_full = true;
        let result = body(self);
        self.history.record("the disk has free space again");
        self.host.is_disk_full = false;
        result
    }

    /// Starts a snapshot or writes its next chunk. Returns whether the snapshot is complete.
    pub fn advance_snapshot(&mut self, chunk_bytes: usize) -> bool {
        let is_done = self.host.advance_snapshot(self.engine.store(), chunk_bytes);
        self.history.record(if is_done { "the snapshot ends" } else { "a step of a snapshot" });
        is_done
    }

    pub fn read_dataset(&mut self) -> Dataset {
        Dataset::read(|requests| self.send_raw(INSPECTOR, &Request::encode_pipeline(requests)))
    }

    fn get_or_connect(&mut self, client: &str) -> ClientKey {
        let connect = || self.engine.connect(Endpoints::default());
        *self.clients.entry(client.to_owned()).or_insert_with(connect)
    }

    fn end_iteration(&mut self) {
        while self.engine.pop_ready_client().is_some() {}
        self.host.seal_batch(self.engine.store());
        self.engine.store().lazy_free.take_all();
    }
}
