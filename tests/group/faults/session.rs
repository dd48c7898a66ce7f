//! A client that fails over between nodes, and distinguishes failed requests from unknown results.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use latchdb_testkit::group::is_try_again;
use latchdb_testkit::{Client, Value};

use super::history::{NEVER, Span, Time, get_time};

const REPLY_TIMEOUT: Duration = Duration::from_millis(1000);
/// Short, so that clients reach a new leader while the old one is still partitioned.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);

/// The state through which the test directs all clients.
#[derive(Default)]
pub struct ClientControl {
    pub ports: Mutex<Vec<u16>>,
    /// The ports that writing clients must not use.
    pub excluded_ports: Mutex<Vec<u16>>,
    is_stopped: AtomicBool,
}

impl ClientControl {
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    pub fn stop_clients(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}

pub struct Session<'a> {
    control: &'a ClientControl,
    client: Option<Client>,
    pub rng: Rng,
}

impl<'a> Session<'a> {
    pub fn new(control: &'a ClientControl, rng: Rng) -> Self {
        Self { control, client: None, rng }
    }

    /// Pipelines `commands` in one write, and returns the last reply, or no reply if the result is
    /// unknown. Returns `None` if the commands definitely did not run.
    pub fn send_commands(&mut self, commands: &[&str]) -> Option<(Span, Option<Value>)> {
        let mut client = self.client.take().or_else(|| self.connect())?;
        let start = get_time();
        let mut reply = client.try_send_raw(format!("{}\r\n", commands.join("\r\n")).as_bytes());
        let mut last_reply = Value::Nil;
        for index in 0..commands.len() {
            reply = reply.and_then(|()| client.try_read()).map(|value| last_reply = value);
            if index == 0 && is_try_again(&last_reply) {
                return None;
            }
        }
        if reply.is_err() {
            return Some((Span { start, end: NEVER }, None));
        }
        self.client = Some(client);
        Some((Span { start, end: get_time() }, Some(last_reply)))
    }

    /// Like [`Self::send_commands`], for a request that need not be recorded if its reply is lost.
    pub fn send_query(&mut self, commands: &[&str]) -> Option<(Span, Value)> {
        self.send_commands(commands).and_then(|(span, reply)| Some((span, reply?)))
    }

    /// Sends `command`, and disconnects without reading its reply, so that it may still run later.
    pub fn send_and_disconnect(&mut self, command: &str) {
        if let Some(mut client) = self.client.take() {
            _ = client.try_send(command);
        }
    }

    /// Disconnects if the current node is in `excluded_ports`.
    pub fn leave_excluded_node(&mut self) {
        let excluded_ports = self.control.excluded_ports.lock().unwrap();
        self.client.take_if(|client| {
            client.stream().peer_addr().is_ok_and(|node| excluded_ports.contains(&node.port()))
        });
    }

    pub fn is_connected(&self) -> bool {
        self.client.is_some()
    }

    pub fn is_stopped(&self) -> bool {
        self.control.is_stopped()
    }

    pub fn sleep_randomly(&mut self, max_ms: u64) {
        sleep(Duration::from_micros(self.rng.u64(..max_ms * 1000)));
    }

    fn connect(&mut self) -> Option<Client> {
        let port = *self.rng.choice(self.control.ports.lock().unwrap().iter())?;
        if self.control.excluded_ports.lock().unwrap().contains(&port) {
            return None;
        }
        let mut client = Client::try_connect(port).ok()?;
        // Some connections skip the probe, to test that `TRYAGAIN` means that nothing ran.
        if self.rng.u8(..8) != 0 {
            client.set_timeout(PROBE_TIMEOUT);
            client.try_call("PING").ok().filter(|reply| !reply.is_error())?;
        }
        client.set_timeout(REPLY_TIMEOUT);
        Some(client)
    }
}

/// Reads from `ports[node_index]`, and keeps sending even while no reply arrives. A leader that was
/// paused or partitioned is thereby asked for values that its successor has changed.
pub fn run_reader<T>(
    control: &ClientControl,
    node_index: usize,
    mut next_read: impl FnMut() -> (T, String),
    mut record: impl FnMut(T, Span, Value),
) {
    const INTERVAL: Duration = Duration::from_millis(25);
    // The check's cost doubles with each overlapping read. So only the last reply of a burst is
    // recorded, which is the most likely to be stale, and at most two recorded reads overlap.
    let mut last_ends: [Time; 2] = [0; 2];
    while !control.is_stopped() {
        sleep(INTERVAL);
        let port = || control.ports.lock().unwrap().get(node_index).copied();
        let Some(mut client) = port().and_then(|port| Client::try_connect(port).ok()) else {
            continue;
        };
        client.set_timeout(INTERVAL);
        let mut pending = VecDeque::<(T, Time)>::new();
        while !control.is_stopped() && pending.len() < 400 {
            let (object, command) = next_read();
            pending.push_back((object, get_time()));
            if client.try_send(&command).is_err() {
                break;
            }
            let mut latest = None;
            let is_open = loop {
                match client.try_read() {
                    Ok(reply) if !is_try_again(&reply) => {
                        let (object, start) = pending.pop_front().expect("a pending request");
                        latest = Some((object, Span { start, end: get_time() }, reply));
                    }
                    reply => break reply.is_err_and(|error| error.kind() == ErrorKind::TimedOut),
                }
            };
            if let Some((object, span, reply)) = latest
                && span.start >= last_ends[0]
            {
                last_ends = [last_ends[1], span.end];
                record(object, span, reply);
            }
            if !is_open {
                break;
            }
        }
    }
}
