//! Measures calls, and records them in the command statistics and the slow log.
//!
//! [`CommandClock`](crate::stats::CommandClock) decides which calls are measured.

use std::time::Duration;

use super::Context;
use crate::command::{Call, CommandGroup, EXECUTES_TRANSACTION, redact_secrets};
use crate::stats::{MIN_TIMER_PERIOD_US, SlowLogEntry, get_timer_period_us, truncate_argv};

/// Reads the monotonic clock, in microseconds.
#[cold]
pub fn read_clock(cx: &mut Context) -> u64 {
    let (now_us, is_outermost) = (cx.host.monotonic_us(), is_outermost_call(cx));
    cx.state.command_clock.record_reading(now_us, is_outermost);
    now_us
}

/// Records a call that has just ended. `started_us` is `None` if the call was not sampled but the
/// timer fired while it ran.
#[cold]
pub fn record_call(cx: &mut Context, call: Call, started_us: Option<u64>) {
    let start_us = started_us.unwrap_or_else(|| estimate_start_us(cx, call));
    let duration_us = read_clock(cx).saturating_sub(start_us);
    let period_us = get_timer_period_us(get_slow_threshold_us(cx));
    let stats = &mut cx.state.stats.commands[call.command.id];
    if duration_us >= period_us.max(MIN_TIMER_PERIOD_US) {
        stats.add_long_call(duration_us);
    } else if started_us.is_some() {
        stats.add_sample(duration_us);
    }
    cx.busy_us += duration_us;
    log_if_slow(cx, call, duration_us);
    if is_outermost_call(cx)
        && period_us >= MIN_TIMER_PERIOD_US
        && let Some(timer) = cx.state.command_clock.count_timed_call()
    {
        cx.host.arm_slow_command_timer(timer, Duration::from_micros(period_us));
    }
}

pub fn log_if_slow(cx: &mut Context, call: Call, duration_us: u64) {
    let settings = &cx.store.settings;
    // `EXEC`'s commands are logged individually, and a blocked command when it is served.
    if get_slow_threshold_us(cx).is_none_or(|threshold_us| duration_us < threshold_us)
        || settings.slowlog_max_len == 0
        || call.command.has_flag(EXECUTES_TRANSACTION)
        || cx.session.blocked.is_some()
    {
        return;
    }
    cx.state.stats.commands[call.command.id].slow.add(duration_us);
    let entry = SlowLogEntry {
        unix_seconds: (cx.store.clock.unix_us() + duration_us as i64) / 1_000_000,
        duration_us,
        argv: truncate_argv(redact_secrets(call), settings),
        peer: cx.session.endpoints.peer.clone(),
        client_name: cx.session.name.clone(),
    };
    cx.state.slow_log.push(entry, settings.slowlog_max_len);
}

/// Applies changed settings to the slow log.
pub fn reconfigure_slow_log(cx: &mut Context) {
    cx.state.slow_log.truncate(cx.store.settings.slowlog_max_len);
    // The armed period may be too long for the new threshold.
    cx.state.command_clock.timer.fire();
}

/// Returns `None` if the slow log is disabled.
fn get_slow_threshold_us(cx: &Context) -> Option<u64> {
    cx.store.settings.slowlog_log_slower_than.try_into().ok()
}

fn estimate_start_us(cx: &Context, call: Call) -> u64 {
    let has_inner_calls =
        matches!(call.command.group, CommandGroup::Scripting | CommandGroup::Transactions);
    let reading_us = cx.state.command_clock.get_reading_before_call(has_inner_calls);
    reading_us.max(cx.store.clock.monotonic_us())
}

/// Whether no other call is in progress. Such a call would depend on the timer's current state.
fn is_outermost_call(cx: &Context) -> bool {
    !cx.is_nested && cx.state.busy.is_none()
}
