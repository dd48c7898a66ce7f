//! The thread that fires the timers with which the engine detects slow commands.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use latchdb_engine::SlowCommandTimer;

struct TimerRequest {
    timer: SlowCommandTimer,
    armed_at: Instant,
    period: Duration,
}

pub struct TimerThread(Sender<TimerRequest>);

impl TimerThread {
    pub fn start() -> io::Result<Self> {
        let (sender, requests) = mpsc::channel::<TimerRequest>();
        thread::Builder::new().name("timer".into()).spawn(move || {
            for first in &requests {
                thread::sleep(first.period.saturating_sub(first.armed_at.elapsed()));
                // A busy engine re-arms its timer immediately. Sleeping for a full period saves two
                // wake-ups of this thread, and a timer is allowed to fire early.
                let mut due = Some(first);
                while let Some(TimerRequest { timer, period, .. }) = due {
                    timer.fire();
                    thread::sleep(period);
                    due = requests.try_iter().last();
                }
            }
        })?;
        Ok(Self(sender))
    }

    pub fn arm_timer(&self, timer: SlowCommandTimer, period: Duration) {
        let request = TimerRequest { timer, armed_at: Instant::now(), period };
        self.0.send(request).expect("the thread outlives its sender");
    }
}
