//! Serving other clients while a script exceeds `busy-reply-threshold`, so that one can kill it.

use std::mem::swap;

use super::Context;
use super::authorization::authorize_request;
use super::dispatch::{check_connection_mode, finish_reply, reject_request, run_and_reply};
use super::request::Request;
use super::state::BusyScript;
use crate::command::{ALLOW_BUSY, ALLOW_BUSY_WITH_NOSAVE, Args, Call, KILLS_SCRIPT, UNQUEUED};
use crate::engine::Engine;
use crate::error::Error;

const BUSY: Error = Error::new(
    "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
);

/// The host needs an [`Engine`], but the real one is borrowed by the script. Its store and state
/// are swapped into this one for the duration of the host's iteration.
#[derive(Default)]
pub struct SurrogateEngine(Option<Box<Engine>>);

/// Has the host run one iteration for the other clients. The caller must have a savepoint open.
/// Returns whether the script must be stopped and rolled back.
pub fn serve_other_clients(cx: &mut Context, surrogate: &mut SurrogateEngine) -> bool {
    let (db, is_read_only_command) = (cx.store.selected_db(), cx.store.is_read_only_command);
    let create_engine = || Box::new(Engine::new(Default::default(), cx.host.read_clocks(), 0));
    let engine = surrogate.0.get_or_insert_with(create_engine);
    cx.state.busy = Some(BusyScript::default());
    swap_state(cx, engine);
    let is_stopping = cx.host.serve_other_clients(engine);
    swap_state(cx, engine);
    cx.apply_session();
    cx.store.select_db(db);
    cx.store.is_read_only_command = is_read_only_command;
    cx.state.busy.take().is_some_and(|busy| busy.is_killed) || is_stopping
}

fn swap_state(cx: &mut Context, engine: &mut Engine) {
    swap(cx.store, &mut engine.store);
    swap(cx.state, &mut engine.state);
}

/// Dispatches a request while a script is busy. It never commits, because the open transaction
/// belongs to the script.
#[cold]
pub fn dispatch_while_busy(cx: &mut Context, request: Request) {
    let start = cx.reply.len();
    let validation = request.as_call().map_or(Ok(()), |call| {
        authorize_request(cx, call).and_then(|()| check_connection_mode(cx, call.command))
    });
    let is_immediate =
        |call: &Call| cx.session.transaction.is_none() || call.command.has_flag(UNQUEUED);
    match (validation, request.as_call().filter(is_immediate)) {
        (Err(error), _) => reject_request(cx, request.command, &error),
        (Ok(()), Some(call)) if call.command.has_flag(KILLS_SCRIPT) => {
            cx.state.busy = Some(BusyScript { is_killed: true });
            cx.reply.ok();
        }
        (Ok(()), Some(call)) if is_allowed_while_busy(call) => {
            run_and_reply(cx, call, |cx| (call.command.handler)(cx, &mut Args::new(call)));
        }
        (Ok(()), _) => reject_request(cx, request.command, &BUSY),
    }
    finish_reply(cx, start);
}

fn is_allowed_while_busy(Call { command, argv }: Call) -> bool {
    command.has_flag(ALLOW_BUSY)
        || command.has_flag(ALLOW_BUSY_WITH_NOSAVE)
            && argv.iter().any(|argument| argument.eq_ignore_ascii_case(b"nosave"))
}
