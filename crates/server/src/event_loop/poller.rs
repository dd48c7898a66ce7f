//! Waits for socket readiness, signals, and notifications from other threads.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use latchdb_engine::ClientKey;
use latchdb_net::{Listener, Stream};
use mio::event::Event;
use mio::{Events, Interest, Poll, Token, Waker};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook_mio::v1_0::Signals;

use crate::network;
use crate::process::LoopWaker;

// A connection's token is its client key, which is small, so these cannot collide with one.
const WAKER_TOKEN: Token = Token(usize::MAX);
const SIGNAL_TOKEN: Token = Token(usize::MAX - 1);
const LISTENER_TOKEN: Token = Token(usize::MAX - 2);

const SHUTDOWN_SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

pub struct Poller {
    poll: Poll,
    events: Events,
    signals: Signals,
    waker: Arc<LoopWaker>,
    has_shutdown_signal: bool,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        // Catching SIGXFSZ turns a file size limit into a write error, like that of a full disk.
        // SIGHUP, which a closing terminal or a log rotation sends, has no effect, as in Redis.
        let signals = Signals::new([SIGXFSZ, SIGHUP])?;
        let waker = Arc::new(LoopWaker::new(Waker::new(poll.registry(), WAKER_TOKEN)?));
        let events = Events::with_capacity(1024);
        Ok(Self { poll, events, signals, waker, has_shutdown_signal: false })
    }

    pub fn waker(&self) -> &Arc<LoopWaker> {
        &self.waker
    }

    /// Makes SIGINT and SIGTERM request a shutdown instead of terminating the process.
    pub fn catch_shutdown_signals(&mut self) -> io::Result<()> {
        SHUTDOWN_SIGNALS.into_iter().try_for_each(|signal| self.signals.add_signal(signal))?;
        self.poll.registry().register(&mut self.signals, SIGNAL_TOKEN, Interest::READABLE)
    }

    pub(super) fn register_listeners(&self, listeners: &mut [Listener]) -> io::Result<()> {
        network::register_listeners(listeners, self.poll.registry(), LISTENER_TOKEN)
    }

    pub(super) fn register_stream(&self, stream: &mut Stream, key: ClientKey) -> io::Result<()> {
        self.poll.registry().register(stream, Token(key), Interest::READABLE | Interest::WRITABLE)
    }

    /// Needed only for a stream that outlives its client key.
    pub(super) fn deregister_stream(&self, stream: &mut Stream) -> io::Result<()> {
        self.poll.registry().deregister(stream)
    }

    /// Waits up to `timeout`, and passes each connection's event to `on_event`. Returns whether a
    /// listener has pending connections.
    #[inline]
    pub(super) fn poll_events(
        &mut self,
        timeout: Duration,
        mut on_event: impl FnMut(ClientKey, &Event),
    ) -> io::Result<bool> {
        let may_sleep = !timeout.is_zero() && self.waker.prepare_to_sleep();
        let timeout = if may_sleep { timeout } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(false),
            result => result?,
        }
        let mut is_listener_ready = false;
        for event in &self.events {
            match event.token() {
                WAKER_TOKEN => {}
                SIGNAL_TOKEN => {
                    // `count` drains the pending signals, which `any` would not.
                    let shutdown_signals =
                        self.signals.pending().filter(|signal| SHUTDOWN_SIGNALS.contains(signal));
                    self.has_shutdown_signal |= shutdown_signals.count() > 0;
                }
                LISTENER_TOKEN => is_listener_ready = true,
                Token(key) => on_event(key, event),
            }
        }
        Ok(is_listener_ready)
    }

    /// Whether the last poll returned any event, or another thread has notified the loop.
    pub(super) fn has_activity(&self) -> bool {
        !self.events.is_empty() || self.waker.is_notified()
    }

    pub(super) fn has_shutdown_signal(&self) -> bool {
        self.has_shutdown_signal
    }

    pub(super) fn take_shutdown_signal(&mut self) -> bool {
        mem::take(&mut self.has_shutdown_signal)
    }
}
