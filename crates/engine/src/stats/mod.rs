//! Statistics: the live counters, command timing, the slow log, and the [`StatsSnapshot`] that
//! `INFO`, the metrics endpoint and `latchdb top` render.

mod command_clock;
mod conflicts;
mod counters;
mod format;
mod slow_log;
mod snapshot;

pub use command_clock::SlowCommandTimer;
pub(crate) use command_clock::{CommandClock, MIN_TIMER_PERIOD_US, get_timer_period_us};
pub(crate) use conflicts::ContendedKey;
pub(crate) use counters::{CommandStats, SlowCalls, Stats};
pub use format::{Decimal, NodeRole, Status};
pub(crate) use slow_log::{SlowLog, SlowLogEntry, truncate_argv};
pub use snapshot::*;
