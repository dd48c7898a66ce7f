//! The slow path that commands take while a client is a monitor, or the current one tracks keys.

use latchdb_store::Effect;

use super::Context;
use super::lock_keys::call_with_masked_keys;
use super::tracking::stage_reads;
use crate::command::{ADMIN, Call, CommandGroup};
use crate::error::Result;

/// Runs a command's handler, and stages its monitor line and its tracked reads.
#[cold]
pub fn call_observed(cx: &mut Context, call: Call) -> Result {
    // A blocked command was reported when it first ran.
    let is_reported = cx.session.blocked.is_none() && !call.command.has_flag(ADMIN);
    // As in Redis, a script is reported before its commands, and `EXEC` after its commands.
    let is_script = call.command.group == CommandGroup::Scripting;
    if is_reported && is_script {
        stage_monitor_line(cx, call);
    }
    let was_in_script = cx.state.monitors.is_in_script;
    cx.state.monitors.is_in_script |= is_script;
    let result = call_with_masked_keys(cx, call);
    cx.state.monitors.is_in_script = was_in_script;
    if is_reported && !is_script {
        stage_monitor_line(cx, call);
    }
    stage_reads(cx, call);
    result
}

fn stage_monitor_line(cx: &mut Context, call: Call) {
    if !cx.state.monitors.clients.is_empty() {
        let line = cx.state.monitors.format_line(cx.session, call, cx.store.clock.unix_us());
        cx.store.journal.stage_effect(Effect::MonitorLine(line));
    }
}
