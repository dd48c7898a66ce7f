//! Compilation and execution of scripts and function libraries.

use std::ffi::CStr;

use crate::convert::{get_error_text, write_reply};
use crate::error::{LuaError, Result, ScriptError};
use crate::host::Host;
use crate::raw::{Callable, Stack, State};
use crate::registration::Function;
use crate::run_state::RunState;
use crate::sandbox;
use crate::value::{Pinned, Slot, Table, Value};

/// Garbage above this amount is collected when its script ends, not incrementally by later scripts.
const MAX_IDLE_GARBAGE_BYTES: usize = 16 << 20;

/// One call of a script or a function.
#[derive(Debug, Clone, Copy)]
pub struct Invocation<'a> {
    /// The name used in error messages.
    pub name: &'a [u8],
    pub keys: &'a [&'a [u8]],
    pub arguments: &'a [&'a [u8]],
}

/// A sandboxed Lua state.
///
/// Use separate interpreters for scripts and libraries. Otherwise a function could read the `KEYS`
/// and `ARGV` of the last script.
pub struct Interpreter {
    state: State,
    /// The memory in use after the last full collection.
    live_bytes: usize,
}

impl Interpreter {
    /// The maximum memory limit. Parts of Lua 5.1 store string lengths in an `int`.
    pub const MAX_MEMORY_BYTES: usize = 1 << 30;

    /// `redis_version`, such as `7.2.0`, is exposed to scripts as `redis.REDIS_VERSION`.
    pub fn new(memory_limit_bytes: usize, redis_version: &str) -> Self {
        let mut state = State::new(memory_limit_bytes.min(Self::MAX_MEMORY_BYTES));
        let mut stack = state.stack();
        for (pinned, name) in Pinned::NAMES {
            stack.push(name);
            stack.pin(pinned);
        }
        stack.push_native(record_error_location);
        stack.pin(Pinned::ErrorHandler);
        sandbox::build(&mut stack, redis_version);
        Self { live_bytes: state.used_bytes(), state }
    }

    pub fn used_bytes(&self) -> usize {
        self.state.used_bytes()
    }

    pub fn compile_script(&mut self, code: &[u8]) -> Result<Callable, ScriptError> {
        let mut stack = self.state.stack();
        compile(&mut stack, code, c"@user_script", "script (new function)")?;
        Ok(stack.store_callable())
    }

    /// Runs a library's top-level code, which can only log and register functions.
    pub fn load_library(
        &mut self,
        code: &[u8],
        host: &mut dyn Host,
    ) -> Result<Vec<Function>, ScriptError> {
        let mut stack = self.state.stack();
        compile(&mut stack, code, c"@user_function", "function")?;
        let mut run = RunState::new(host);
        run.registered = Some(Vec::new());
        sandbox::select_globals(&mut stack, Pinned::LoadingGlobals);
        let result =
            stack.call(&mut run, 0, None).map_err(|error| format_error(&mut stack, &run, error));
        sandbox::select_globals(&mut stack, Pinned::Globals);
        self.clean_up(&run);
        let functions = run.registered.unwrap_or_default();
        match result {
            Ok(()) if functions.is_empty() => Err(ScriptError::NoFunctions),
            Ok(()) => Ok(functions),
            Err(error) => {
                functions.into_iter().for_each(|function| self.release(function.callable));
                Err(ScriptError::Registration(error))
            }
        }
    }

    pub fn release(&mut self, callable: Callable) {
        self.state.stack().release(callable);
    }

    /// Runs a script with its input in `KEYS` and `ARGV`, and writes its reply to `host`.
    /// After an error, the reply may be partially written.
    pub fn run_script(
        &mut self,
        script: Callable,
        call: Invocation,
        host: &mut dyn Host,
    ) -> Result<(), ScriptError> {
        self.run(call.name, host, |stack| {
            let globals = Table(stack.push_pinned(Pinned::Globals));
            stack.set_pinned_field(globals, Pinned::Keys, |stack| push_strings(stack, call.keys));
            stack.set_pinned_field(globals, Pinned::Argv, |stack| {
                push_strings(stack, call.arguments)
            });
            stack.push_callable(script);
            0
        })
    }

    /// Like [`Self::run_script`], but the function receives its keys and arguments as parameters.
    pub fn run_function(
        &mut self,
        function: Callable,
        call: Invocation,
        host: &mut dyn Host,
    ) -> Result<(), ScriptError> {
        self.run(call.name, host, |stack| {
            stack.push_callable(function);
            push_strings(stack, call.keys);
            push_strings(stack, call.arguments);
            2
        })
    }

    /// `push_call` pushes a function and its arguments, and returns the argument count.
    #[inline]
    fn run(
        &mut self,
        name: &[u8],
        host: &mut dyn Host,
        push_call: impl FnOnce(&mut Stack) -> usize,
    ) -> Result<(), ScriptError> {
        let mut run = RunState::new(host);
        let mut stack = self.state.stack();
        let handler = stack.push_pinned(Pinned::ErrorHandler);
        let arguments = push_call(&mut stack);
        let error_message = call_and_reply(&mut stack, &mut run, arguments, handler)
            .unwrap_or_else(|error| {
                let error = format_error(&mut stack, &run, error);
                let location = run
                    .error_location
                    .as_ref()
                    .map(|location| format!(", on {location}"))
                    .unwrap_or_default();
                Some(format!("{error} script: {}{location}.", name.escape_ascii()))
            });
        self.clean_up(&run);
        error_message.map_or(Ok(()), |message| Err(ScriptError::Runtime(message)))
    }

    #[inline]
    fn clean_up(&mut self, run: &RunState) {
        if run.stop_error.is_some() || run.has_tuned_collector {
            self.state.restore_settings();
        }
        if self.used_bytes() > self.live_bytes * 3 + MAX_IDLE_GARBAGE_BYTES {
            self.state.stack().collect_garbage();
            self.live_bytes = self.used_bytes();
        }
    }
}

/// Calls the function and writes its reply. If it returned an error table, returns that text.
#[inline]
fn call_and_reply(
    stack: &mut Stack,
    run: &mut RunState,
    arguments: usize,
    handler: Slot,
) -> Result<Option<String>> {
    stack.call(run, arguments, Some(handler))?;
    // A script may have caught the stop error in a coroutine and returned before the next poll.
    run.record_work(0)?;
    let result = stack.top();
    match get_error_text(stack, result) {
        None => write_reply(stack, run, result, 0).map(|()| None),
        error => Ok(error),
    }
}

#[inline]
fn push_strings(stack: &mut Stack, strings: &[&[u8]]) {
    let table = stack.push_table(strings.len(), 0);
    for (&string, position) in strings.iter().zip(1..) {
        stack.push(string);
        stack.set_item(table, position);
    }
}

fn compile(
    stack: &mut Stack,
    code: &[u8],
    name: &CStr,
    kind: &'static str,
) -> Result<(), ScriptError> {
    stack
        .compile(code, name)
        .map_err(|_| ScriptError::Compile { kind, message: format_top_value(stack) })
}

/// The error handler. It runs before the stack unwinds, so the error's location is available.
fn record_error_location(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    run.error_location = stack.get_source_location();
    stack.push_slot(1);
    Ok(1)
}

#[cold]
fn format_error(stack: &mut Stack, run: &RunState, error: LuaError) -> String {
    match (run.stop_error, error) {
        (Some(error), _) => error.into(),
        (None, LuaError::Raised) if matches!(stack.peek(), Value::Table(_)) => {
            get_error_text(stack, stack.top()).unwrap_or_else(|| "ERR unknown error".into())
        }
        (None, LuaError::Raised) => format!("ERR {}", format_top_value(stack)),
        (None, _) => {
            // Collect now, so that this script's garbage does not count against the next one's limit.
            stack.truncate(0);
            stack.collect_garbage();
            "ERR not enough memory: the script exceeded Lua's limit".into()
        }
    }
}

fn format_top_value(stack: &mut Stack) -> String {
    stack.coerce_to_string(stack.top());
    match stack.peek() {
        Value::String(text) => String::from_utf8_lossy(text).into(),
        Value::Boolean(value) => value.to_string(),
        other => other.type_name().into(),
    }
}
