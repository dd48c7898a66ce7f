//! Delays a leader's next proposal batch, so that it includes the clients of the previous one.
//!
//! A batch costs every node a message and a sync, however small it is. If the next batch started
//! immediately, it would miss the clients that have just been answered, and they would wait for
//! two.

use latchdb_wal::Position;

/// The longest that a window stays open while requests keep arriving.
const MAX_DELAY_US: u64 = 1000;
/// A window closes after this long without a request.
const IDLE_TIMEOUT_US: u64 = 60;

/// Opens when a batch is confirmed. The next batch starts when it closes.
#[derive(Clone, Copy)]
pub struct BatchWindow {
    /// The last batch that the event loop has seen confirmed.
    confirmed_position: Position,
    /// Set while the window is open.
    opened_at_us: Option<u64>,
    /// The number of replies that the confirmed batch released, less the requests since then.
    expected_request_count: usize,
}

impl Default for BatchWindow {
    fn default() -> Self {
        Self { confirmed_position: Position(0), opened_at_us: None, expected_request_count: 0 }
    }
}

impl BatchWindow {
    pub fn is_open(&self) -> bool {
        self.opened_at_us.is_some()
    }

    /// Opens the window if `position` is newly confirmed. `reply_count` replies were waiting for
    /// it.
    pub fn record_confirmation(
        &mut self,
        position: Position,
        reply_count: usize,
        now_us: impl FnOnce() -> u64,
    ) {
        if std::mem::replace(&mut self.confirmed_position, position) < position {
            (self.opened_at_us, self.expected_request_count) = (Some(now_us()), reply_count);
        }
    }

    pub fn record_requests(&mut self, request_count: usize) {
        self.expected_request_count = self.expected_request_count.saturating_sub(request_count);
    }

    /// Whether to keep waiting, given that no request has arrived since `idle_since_us`.
    pub fn should_wait(&self, idle_since_us: u64, now_us: u64) -> bool {
        self.expected_request_count > 0
            && self.opened_at_us.is_some_and(|opened_at_us| now_us - opened_at_us < MAX_DELAY_US)
            && now_us - idle_since_us < IDLE_TIMEOUT_US
    }

    /// Returns the position of the batch whose confirmation opened the window.
    pub fn close(&mut self) -> Position {
        self.opened_at_us = None;
        self.confirmed_position
    }
}
