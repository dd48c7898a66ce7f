//! Script execution: the commands that a script may call, its time limits, and its rollback.
//!
//! A script runs under a savepoint, within the transaction of the command that called it. As in
//! Redis, it keeps its writes if it fails. It loses them if it is killed, if it fails after
//! `TX.ATOMIC`, or if it is rerun because it renewed a lock key beyond a cap.

use latchdb_lua::{Flags as ScriptFlags, Host, LogLevel, ScriptError};
use latchdb_resp::Reply;

use super::Context;
use super::atomic::{UNDO_TOO_LARGE, call_atomically};
use super::authorization::authorize_call;
use super::busy::{SurrogateEngine, serve_other_clients};
use super::dispatch::{call_command, with_call_stats};
use super::reservations::is_repeat;
use crate::acl::CallContext;
use crate::command::{
    ATOMIC, ATOMIC_SCRIPT, Call, DENYOOM, Flags, NOSCRIPT, PUBLISHES, READONLY, WRITE,
    lookup_command,
};
use crate::error::{Error, Result};
use crate::memory::OUT_OF_MEMORY;
use crate::scripting::{RunningScript, ScriptKind};

const KILLED_ERROR: &str = "ERR Script killed by user with SCRIPT KILL...";
/// The interval at which other clients are served while a script is busy.
const YIELD_INTERVAL_US: u64 = 1000;
const LOAD_TIMEOUT_US: u64 = 500_000;
/// A leader that stalls for much longer steps down, and a retry would stall the next leader.
const GROUP_TIMEOUT_US: u64 = 5_000_000;
const GROUP_TIMEOUT_ERROR: &str =
    "ERR The script was stopped and rolled back: in a group, a script may run for 5 seconds.";

/// What happens when Lua code runs for too long.
#[derive(Clone, Copy)]
pub enum TimeLimit<'a> {
    /// After `busy-reply-threshold`, other clients get `BUSY` errors and may kill the script.
    UntilKilled(Call<'a>, ScriptKind),
    /// Fails after [`LOAD_TIMEOUT_US`]. For a library that a client loads.
    LoadTimeout,
    /// For a library that has loaded before, and so is known to terminate.
    Unlimited,
}

/// The engine's implementation of the Lua API.
pub struct ScriptHost<'a, 'cx> {
    cx: &'a mut Context<'cx>,
    time_limit: TimeLimit<'a>,
    may_write: bool,
    /// Whether the script has called `TX.ATOMIC`.
    is_atomic: bool,
    /// Whether `DENYOOM` commands are rejected. Cleared by the script's first write.
    is_oom_enforced: bool,
    /// The time of the first poll, microseconds after the start. Most scripts finish before it.
    started_us: Option<u64>,
    next_yield_us: u64,
    surrogate: SurrogateEngine,
    /// Set once the script must stop and be rolled back.
    kill_cause: Option<&'static str>,
    /// The latest command error. If the script propagates it, it must be counted only once.
    uncounted_error: Option<Error>,
}

/// Runs `script` for `call`. `flags` are those that the script declares, if any.
#[inline]
pub fn run_script(
    cx: &mut Context,
    call: Call,
    kind: ScriptKind,
    flags: Option<ScriptFlags>,
    mut script: impl FnMut(&mut dyn Host) -> Result<(), ScriptError>,
) -> Result {
    let declares_writes = flags.map(|flags| !flags.contains(ScriptFlags::NO_WRITES));
    let is_read_only_call = call.command.has_flag(READONLY);
    if is_read_only_call && declares_writes == Some(true) {
        return Err(Error::new("ERR Can not execute a script with write flag using *_ro command."));
    }
    let is_oom_enforced = !cx.is_nested
        && cx.is_out_of_memory()
        && !flags.is_some_and(|flags| flags.contains(ScriptFlags::ALLOW_OOM));
    if is_oom_enforced && declares_writes == Some(true) {
        return Err(Error::new(OUT_OF_MEMORY));
    }
    let (db, reply_start) = (cx.session.db, cx.reply.len());
    let was_nested = std::mem::replace(&mut cx.is_nested, true);
    cx.state.capped_keys.begin_script();
    let mut host = ScriptHost::new(cx, TimeLimit::UntilKilled(call, kind));
    host.may_write = !is_read_only_call && declares_writes != Some(false);
    let (savepoint, mut result) = loop {
        let savepoint = host.cx.store.open_savepoint();
        (host.is_oom_enforced, host.is_atomic) = (is_oom_enforced, false);
        let result = script(&mut host).map_err(Error::from);
        if host.kill_cause.is_some() || !host.cx.state.capped_keys.needs_rerun() {
            break (savepoint, result);
        }
        host.cx.store.roll_back(savepoint);
        host.cx.reply.truncate(reply_start);
        host.cx.select_db(db);
        host.cx.state.capped_keys.begin_rerun();
        host.uncounted_error = None;
    };
    let is_atomic = host.is_atomic;
    if let Some(cause) = host.finish(result.as_ref().err()) {
        cx.store.roll_back(savepoint);
        result = result.and(Err(Error::new(cause)));
    } else if is_atomic && (result.is_err() || cx.reply.as_bytes().get(reply_start) == Some(&b'-'))
    {
        cx.store.roll_back(savepoint);
        cx.state.stats.rollbacks += 1;
    } else {
        cx.store.release_savepoint(savepoint);
    }
    cx.state.capped_keys.end_script();
    cx.is_nested = was_nested;
    cx.select_db(db);
    result
}

impl<'a, 'cx> ScriptHost<'a, 'cx> {
    #[inline]
    pub fn new(cx: &'a mut Context<'cx>, time_limit: TimeLimit<'a>) -> Self {
        Self {
            cx,
            time_limit,
            may_write: false,
            is_atomic: false,
            is_oom_enforced: false,
            started_us: None,
            next_yield_us: 0,
            surrogate: SurrogateEngine::default(),
            kill_cause: None,
            uncounted_error: None,
        }
    }

    /// Updates the statistics. Returns the reason that the script was killed, if it was.
    #[inline]
    fn finish(self, failure: Option<&Error>) -> Option<&'static str> {
        if let Some(error) = self.uncounted_error
            && !failure.is_some_and(|failure| failure.text().starts_with(error.text()))
        {
            self.cx.state.stats.count_error(error.code());
        }
        if let Some(started_us) = self.started_us {
            // Charge the time slice even if this call is not sampled, so that the client yields and
            // its next request runs with an updated clock.
            self.cx.busy_us += self.cx.host.monotonic_us() - started_us;
        }
        self.cx.state.scripting.running = None;
        self.kill_cause
    }

    #[inline]
    fn try_call(&mut self, argv: &[&[u8]]) -> Result {
        if let Some(cause) = self.kill_cause {
            return Err(Error::new(cause));
        }
        let Some(command) = lookup_command(argv) else {
            return Err(Error::new("ERR Unknown Redis command called from script"));
        };
        let call = Call { command, argv };
        let flags = self.validate_call(call).inspect_err(|_| {
            self.cx.state.stats.commands[command.id].rejected_calls += 1;
        })?;
        self.is_oom_enforced &= !flags.contains(WRITE);
        self.is_atomic |= command.has_flag(ATOMIC_SCRIPT);
        let result = with_call_stats(self.cx, call, |cx| {
            // A failed assertion undoes its own command, even if the script catches the error.
            if command.is_wrapper() && flags.contains(ATOMIC) {
                call_atomically(cx, call, flags)
            } else {
                call_command(cx, call)
            }
        });
        if self.cx.store.is_undo_too_large() {
            self.kill_cause = Some(UNDO_TOO_LARGE);
            return Err(Error::new(UNDO_TOO_LARGE));
        }
        result
    }

    /// Returns the flags of `call` and of the calls that it wraps.
    #[inline]
    fn validate_call(&mut self, call: Call) -> Result<Flags> {
        if !call.command.accepts_argc(call.argv.len()) {
            return Err(Error::new("ERR Wrong number of args calling Redis command from script"));
        }
        let flags = call.collect_flags()?;
        let text = if flags.contains(NOSCRIPT) {
            "ERR This Redis command is not allowed from script"
        } else if !self.cx.session.identity.permits_call(call) {
            return authorize_call(self.cx, call, CallContext::Script).map(|()| flags);
        } else if !self.may_write && flags.intersects(WRITE | PUBLISHES) {
            "ERR Write commands are not allowed from read-only scripts."
        } else if self.is_oom_enforced && flags.contains(DENYOOM) && !is_repeat(self.cx.store, call)
        {
            OUT_OF_MEMORY
        } else {
            return Ok(flags);
        };
        Err(Error::new(text))
    }

    #[cold]
    fn yield_to_other_clients(&mut self, call: Call, kind: ScriptKind, started_us: u64) {
        self.cx.state.scripting.running.get_or_insert_with(|| {
            tracing::warn!("A script has exceeded busy-reply-threshold. SCRIPT KILL stops it and rolls back its writes.");
            let argv = call.argv.iter().map(|argument| argument.to_vec()).collect();
            RunningScript { kind, argv, started_us }
        });
        self.kill_cause = serve_other_clients(self.cx, &mut self.surrogate).then_some(KILLED_ERROR);
        self.next_yield_us = self.monotonic_us() + YIELD_INTERVAL_US;
    }
}

impl Host for ScriptHost<'_, '_> {
    fn reply(&mut self) -> &mut Reply {
        self.cx.reply
    }

    fn call(&mut self, argv: &[&[u8]]) {
        let start = self.cx.reply.len();
        if let Err(error) = self.try_call(argv) {
            self.cx.reply.truncate(start);
            self.cx.reply.error(error.text());
            if let Some(previous) = self.uncounted_error.replace(error) {
                self.cx.state.stats.count_error(previous.code());
            }
        }
    }

    fn check_permission(&mut self, argv: &[&[u8]]) -> Result<bool, &'static str> {
        let command =
            lookup_command(argv).ok_or("ERR Invalid command passed to redis.acl_check_cmd()")?;
        if !command.accepts_argc(argv.len()) {
            return Err("ERR Wrong number of args for redis.acl_check_cmd()");
        }
        Ok(self.cx.session.identity.permits_call(Call { command, argv }))
    }

    fn poll(&mut self) -> Result<(), &'static str> {
        self.kill_cause.map_or(Ok(()), Err)?;
        let now_us = self.monotonic_us();
        let started_us = *self.started_us.get_or_insert(now_us);
        let (elapsed_us, threshold_ms) =
            (now_us - started_us, self.cx.store.settings.busy_reply_threshold);
        match self.time_limit {
            TimeLimit::UntilKilled(..)
                if elapsed_us >= GROUP_TIMEOUT_US && self.cx.store.is_in_group() =>
            {
                Err(*self.kill_cause.insert(GROUP_TIMEOUT_ERROR))
            }
            TimeLimit::UntilKilled(call, kind)
                if elapsed_us / 1000 >= threshold_ms && now_us >= self.next_yield_us =>
            {
                self.yield_to_other_clients(call, kind, started_us);
                self.kill_cause.map_or(Ok(()), Err)
            }
            TimeLimit::LoadTimeout if elapsed_us > LOAD_TIMEOUT_US => {
                Err("ERR FUNCTION LOAD timeout")
            }
            _ => Ok(()),
        }
    }

    fn log(&mut self, level: LogLevel, message: &[u8]) {
        let message = String::from_utf8_lossy(message);
        match level {
            LogLevel::Debug => tracing::trace!("A script logs {message:?}"),
            LogLevel::Verbose => tracing::debug!("A script logs {message:?}"),
            LogLevel::Notice => tracing::info!("A script logs {message:?}"),
            LogLevel::Warning => tracing::warn!("A script logs {message:?}"),
        }
    }

    fn monotonic_us(&self) -> u64 {
        self.cx.host.monotonic_us()
    }

    fn random_seed(&mut self) -> u32 {
        self.cx.store.rng.u32(..)
    }
}
