//! The load generator: an event loop that keeps units of work in flight and validates every reply.

use std::collections::VecDeque;
use std::fmt::{self, Display, Formatter};
use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use latchdb_resp::reply_len;
use latchdb_testkit::Value;
use mio::{Events, Poll};

use crate::error::{Error, Result};
use crate::job::{Job, Round};
use crate::latency::Latencies;
use crate::socket::{Address, Socket};
use crate::template::{Expected, Fields, Request};

const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// A connection's input buffer doubles whenever a read fills it, between these sizes.
const INPUT_BYTES: RangeInclusive<usize> = 16 << 10..=4 << 20;

/// `connections` connections, each with `depth` units in flight.
#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    pub depth: usize,
}

impl Display for Load {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}×{}", self.connections, self.depth)
    }
}

/// When a sample stops starting new units. It then waits for those in flight.
#[derive(Clone, Copy)]
pub enum StopCondition {
    Time(Duration),
    /// One unit for each id, in order.
    EveryId,
}

pub struct Sample {
    pub units: u64,
    pub elapsed: Duration,
    pub latencies: Latencies,
}

/// A source of load on a server.
pub trait Driver {
    fn run_sample(&mut self, time: Duration) -> Result<Sample>;
}

pub struct Generator {
    poll: Poll,
    connections: Vec<Connection>,
    depth: usize,
    source: UnitSource,
}

/// A round with its request and expected replies precompiled.
struct Step {
    round: Round,
    request: Request,
    expected: Expected,
    retry: Option<Expected>,
}

/// A unit that is waiting for the replies to one of its steps.
#[derive(Clone, Copy)]
struct Unit {
    fields: Fields,
    step: usize,
    started: Instant,
}

/// Generates units and counts their completions.
struct UnitSource {
    steps: Vec<Step>,
    ids: u32,
    rng: fastrand::Rng,
    serial: u32,
    stop_condition: StopCondition,
    can_start_unit: bool,
    started: u64,
    finished: u64,
    latencies: Latencies,
}

struct Connection {
    socket: Socket,
    input: Vec<u8>,
    input_len: usize,
    in_flight: VecDeque<Unit>,
}

impl Generator {
    pub fn connect(address: impl Into<Address>, job: &Job, load: Load) -> Result<Self> {
        let (poll, address) = (Poll::new()?, address.into());
        let connections =
            (0..load.connections).map(|index| Connection::open(&address, &poll, index));
        let connections = connections.collect::<io::Result<_>>()?;
        let source = UnitSource {
            steps: job.rounds.iter().map(Step::new).collect(),
            ids: job.ids,
            rng: fastrand::Rng::with_seed(1),
            serial: 0,
            stop_condition: StopCondition::EveryId,
            can_start_unit: false,
            started: 0,
            finished: 0,
            latencies: Latencies::default(),
        };
        Ok(Self { poll, connections, depth: load.depth, source })
    }

    pub fn run(&mut self, stop_condition: StopCondition) -> Result<Sample> {
        let source = &mut self.source;
        (source.stop_condition, source.can_start_unit, source.started, source.finished) =
            (stop_condition, true, 0, 0);
        let mut events = Events::with_capacity(self.connections.len());
        let start = Instant::now();
        for connection in &mut self.connections {
            (0..self.depth).for_each(|_| connection.start_unit(source, start));
            connection.socket.flush()?;
        }
        while source.finished < source.started {
            match self.poll.poll(&mut events, Some(REPLY_TIMEOUT)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result?,
            }
            if events.is_empty() {
                return Err(Error::Timeout);
            }
            for event in &events {
                let now = Instant::now();
                source.can_start_unit =
                    !matches!(stop_condition, StopCondition::Time(time) if now >= start + time);
                let connection = &mut self.connections[event.token().0];
                if event.is_readable() {
                    connection.receive(source, now)?;
                }
                connection.socket.flush()?;
            }
        }
        let latencies = std::mem::take(&mut source.latencies);
        Ok(Sample { units: source.finished, elapsed: start.elapsed(), latencies })
    }
}

impl Driver for Generator {
    fn run_sample(&mut self, time: Duration) -> Result<Sample> {
        self.run(StopCondition::Time(time))
    }
}

impl Step {
    fn new(round: &Round) -> Self {
        let retry = round.retry_reply.as_ref().map(|reply| {
            let preceding_replies = &round.replies[..round.replies.len() - 1];
            Expected::new(&[preceding_replies, std::slice::from_ref(reply)].concat())
        });
        let (request, expected) = (Request::new(&round.commands), Expected::new(&round.replies));
        Self { round: round.clone(), request, expected, retry }
    }

    /// Called when `input` does not match. Returns an error, unless `input` is only incomplete.
    #[cold]
    fn check_incomplete(&self, mut input: &[u8]) -> Result<()> {
        let mut replies = Vec::new();
        for _ in &self.round.commands {
            let Some(len) = reply_len(input)? else { return Ok(()) };
            replies.extend(input.split_off(..len));
        }
        let replies: Vec<_> = replies.into_iter().map(Value::parse).collect();
        Err(Error::from_unexpected_replies(&self.round.commands.join("; "), &replies))
    }
}

impl UnitSource {
    fn next_fields(&mut self) -> Option<Fields> {
        let id = match self.stop_condition {
            StopCondition::Time(_) => self.can_start_unit.then(|| self.rng.u32(..self.ids)),
            StopCondition::EveryId => u32::try_from(self.started).ok().filter(|&id| id < self.ids),
        }?;
        self.started += 1;
        self.serial = self.serial.wrapping_add(1);
        Some(Fields::new(id, self.ids, self.serial))
    }
}

impl Connection {
    fn open(address: &Address, poll: &Poll, index: usize) -> io::Result<Self> {
        Ok(Self {
            socket: Socket::register(address.connect()?, poll, index)?,
            input: vec![0; *INPUT_BYTES.start()],
            input_len: 0,
            in_flight: VecDeque::new(),
        })
    }

    fn start_unit(&mut self, source: &mut UnitSource, now: Instant) {
        if let Some(fields) = source.next_fields() {
            self.send(source, Unit { fields, step: 0, started: now });
        }
    }

    #[inline]
    fn send(&mut self, source: &UnitSource, unit: Unit) {
        source.steps[unit.step].request.write(&unit.fields, &mut self.socket.output);
        self.in_flight.push_back(unit);
    }

    fn receive(&mut self, source: &mut UnitSource, now: Instant) -> Result<()> {
        loop {
            if self.input_len == self.input.len() {
                return Err(Error::UnexpectedReply(format!(
                    "the reply exceeds {} bytes",
                    self.input.len()
                )));
            }
            match self.socket.stream.read(&mut self.input[self.input_len..]) {
                Ok(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
                Ok(len) => self.input_len += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            // A short read has drained the socket, so another `read` call is unnecessary.
            let is_drained =
                self.input_len < self.input.len() && !self.socket.stream.has_pending_input();
            self.take_replies(source, now)?;
            if is_drained {
                return Ok(());
            }
            self.input.resize((self.input.len() * 2).min(*INPUT_BYTES.end()), 0);
        }
    }

    fn take_replies(&mut self, source: &mut UnitSource, now: Instant) -> Result<()> {
        let input = std::mem::take(&mut self.input);
        let mut rest = &input[..self.input_len];
        while !rest.is_empty() {
            let Some(mut unit) = self.in_flight.pop_front() else {
                return Err(Error::UnexpectedReply(format!(
                    "no request is in flight: {}",
                    rest.escape_ascii()
                )));
            };
            let step = &source.steps[unit.step];
            if let Some(after) = step.expected.strip_from(&mut unit.fields, rest) {
                rest = after;
                self.advance(source, unit, now);
            } else if let Some(retry) = &step.retry
                && let Some(after) = retry.strip_from(&mut unit.fields, rest)
            {
                rest = after;
                self.send(source, Unit { step: 0, ..unit });
            } else {
                step.check_incomplete(rest)?;
                self.in_flight.push_front(unit);
                break;
            }
        }
        let unconsumed = self.input_len - rest.len()..self.input_len;
        (self.input, self.input_len) = (input, unconsumed.len());
        self.input.copy_within(unconsumed, 0);
        Ok(())
    }

    #[inline]
    fn advance(&mut self, source: &mut UnitSource, unit: Unit, now: Instant) {
        let is_next_due = if let Some(next) = source.steps.get(unit.step + 1) {
            self.send(source, Unit { step: unit.step + 1, ..unit });
            next.round.overlaps_next_unit
        } else {
            source.finished += 1;
            source.latencies.record(unit.started, now);
            !source.steps[unit.step].round.overlaps_next_unit
        };
        if is_next_due {
            self.start_unit(source, now);
        }
    }
}
