//! The `redis` table, also available as `server`.

use latchdb_resp::{DoubleText, Protocol};

use crate::convert::push_reply;
use crate::error::{LuaError, Result};
use crate::host::LogLevel;
use crate::raw::Stack;
use crate::registration::register_function;
use crate::run_state::RunState;
use crate::value::{Pinned, Table, Value};

const LOG_LEVELS: [(&str, LogLevel); 4] = [
    ("LOG_DEBUG", LogLevel::Debug),
    ("LOG_VERBOSE", LogLevel::Verbose),
    ("LOG_NOTICE", LogLevel::Notice),
    ("LOG_WARNING", LogLevel::Warning),
];
const REPLICATION_MODES: [(&str, i32); 5] =
    [("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", 3)];

/// The work units charged per command, so that a script of slow commands still polls often.
const WORK_PER_COMMAND: usize = 50;
/// A reply up to this size is converted in place, without polling. That takes a few milliseconds.
const MAX_UNPOLLED_REPLY_BYTES: usize = 256 << 10;

/// Installs the API that is available to a running script.
pub fn open(stack: &mut Stack, api: Table, version: &str) {
    open_common(stack, api, version);
    stack.set_natives(
        api,
        &[
            ("call", call),
            ("pcall", pcall),
            ("error_reply", error_reply),
            ("status_reply", status_reply),
            ("sha1hex", sha1hex),
            ("setresp", setresp),
            ("set_repl", set_repl),
            ("replicate_commands", |stack, _| stack.return_value(true)),
            ("acl_check_cmd", acl_check_cmd),
            // No-ops, as in Redis outside a debugging session. There is no debugger.
            ("breakpoint", |stack, _| stack.return_value(false)),
            ("debug", |_, _| Ok(0)),
        ],
    );
    for (name, mode) in REPLICATION_MODES {
        stack.set(api, name, mode);
    }
}

/// Installs the API that is available while a library loads.
pub fn open_for_loading(stack: &mut Stack, api: Table, version: &str) {
    open_common(stack, api, version);
    stack.set_natives(api, &[("register_function", register_function)]);
}

fn open_common(stack: &mut Stack, api: Table, version: &str) {
    stack.set_natives(api, &[("log", log)]);
    for (number, (name, _)) in LOG_LEVELS.into_iter().enumerate() {
        stack.set(api, name, number);
    }
    let parts = version.split('.').filter_map(|part| part.parse().ok());
    stack.set(api, "REDIS_VERSION", version);
    stack.set(api, "REDIS_VERSION_NUM", parts.fold(0, |number, part: i32| number << 8 | part));
}

/// The SHA-1 of `bytes` in lower-case hexadecimal, which identifies a script.
pub fn sha1_hex(bytes: &[u8]) -> [u8; 40] {
    let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
    std::array::from_fn(|index| {
        let byte = digest[index / 2];
        b"0123456789abcdef"[usize::from(if index % 2 == 0 { byte >> 4 } else { byte & 15 })]
    })
}

fn call(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    if run_command(stack, run)? { Ok(1) } else { Err(LuaError::Raised) }
}

fn pcall(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    match run_command(stack, run) {
        Ok(_) => {}
        Err(LuaError::Reply(text)) => stack.push_wrapped(Pinned::Err, text.as_str()),
        Err(error) => return Err(error),
    }
    Ok(1)
}

/// Executes the command in the arguments and pushes its reply. Returns whether it succeeded.
fn run_command(stack: &mut Stack, run: &mut RunState) -> Result<bool> {
    run.record_work(WORK_PER_COMMAND)?;
    let reply = run.host.reply();
    let (start, client_protocol) = (reply.len(), reply.protocol);
    reply.protocol = run.protocol;
    let call_result = with_argv(stack, |argv| run.host.call(argv));
    let reply = run.host.reply();
    reply.protocol = client_protocol;
    call_result?;
    let mut encoded = &reply.as_bytes()[start..];
    let succeeded = encoded.first() != Some(&b'-');
    let push_result = if reply.has_overflowed() {
        Err(LuaError::reply("ERR the command ran, but its reply exceeds client-reply-buffer-limit"))
    } else if encoded.len() > MAX_UNPOLLED_REPLY_BYTES && encoded[0] != b'$' {
        return push_large_reply(stack, run, start).map(|()| succeeded);
    } else {
        push_reply(stack, &mut encoded, &mut || Ok(()))
    };
    reply.truncate(start);
    push_result.map(|()| succeeded)
}

/// Pushes the aggregate at offset `start` of the host's reply, and polls between its elements. It
/// is copied out first, because a poll borrows the host.
#[cold]
fn push_large_reply(stack: &mut Stack, run: &mut RunState, start: usize) -> Result {
    let reply = run.host.reply();
    let encoded = reply.as_bytes()[start..].to_vec();
    reply.truncate(start);
    push_reply(stack, &mut &encoded[..], &mut || run.record_work(1))
}

/// Calls `body` with the Lua arguments converted to a command's `argv`.
#[inline]
fn with_argv<T>(stack: &mut Stack, body: impl FnOnce(&[&[u8]]) -> T) -> Result<T> {
    let count = stack.argument_count();
    if count == 0 {
        return Err(LuaError::reply(
            "ERR Please specify at least one argument for this redis lib call",
        ));
    }
    let (mut inline_argv, mut heap_argv) = ([&[][..]; 12], Vec::new());
    let argv = inline_argv.get_mut(..count).unwrap_or_else(|| {
        heap_argv.resize(count, &[][..]);
        &mut heap_argv
    });
    for (argument, position) in argv.iter_mut().zip(1..) {
        *argument = match stack.argument(position) {
            Value::String(bytes) => bytes,
            Value::Number(number) => {
                // Adding zero turns -0 into 0.
                stack.push(&*DoubleText::new(number + 0.0));
                stack.replace_argument(position);
                stack.string_argument(position)?
            }
            _ => {
                return Err(LuaError::reply(
                    "ERR Lua redis lib command arguments must be strings or integers",
                ));
            }
        };
    }
    Ok(body(argv))
}

fn acl_check_cmd(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let is_permitted =
        with_argv(stack, |argv| run.host.check_permission(argv))?.map_err(LuaError::reply)?;
    stack.return_value(is_permitted)
}

const WRONG_REPLY_ARGUMENTS: &str = "ERR wrong number or type of arguments";

fn get_sole_string<'a>(stack: &Stack<'a>) -> Option<&'a [u8]> {
    stack.argument(1).as_string().filter(|_| stack.argument_count() == 1)
}

fn error_reply(stack: &mut Stack, _: &mut RunState) -> Result<usize> {
    let text = get_sole_string(stack).unwrap_or(WRONG_REPLY_ARGUMENTS.as_bytes());
    let mut text = text.strip_prefix(b"-").unwrap_or(text);
    while let [start @ .., b'\r' | b'\n'] = text {
        text = start;
    }
    let code = if text.contains(&b' ') { &b""[..] } else { b"ERR " };
    stack.push_wrapped(Pinned::Err, &[code, text].concat()[..]);
    Ok(1)
}

fn status_reply(stack: &mut Stack, _: &mut RunState) -> Result<usize> {
    match get_sole_string(stack) {
        Some(text) => stack.push_wrapped(Pinned::Ok, text),
        None => stack.push_wrapped(Pinned::Err, WRONG_REPLY_ARGUMENTS),
    }
    Ok(1)
}

fn sha1hex(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    if stack.argument_count() != 1 {
        return Err(LuaError::reply("ERR wrong number of arguments"));
    }
    let bytes = stack.string_argument(1).unwrap_or_default();
    run.record_work(bytes.len())?;
    stack.return_value(&sha1_hex(bytes)[..])
}

/// The sole argument of `redis.<name>`, as an integer. As in Redis, a non-number is 0.
fn get_sole_integer(stack: &Stack, name: &str) -> Result<i64> {
    if stack.argument_count() != 1 {
        return Err(LuaError::reply(format!("ERR redis.{name}() requires one argument.")));
    }
    Ok(stack.integer_argument(1).unwrap_or(0))
}

fn setresp(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    run.protocol = match get_sole_integer(stack, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(LuaError::reply("ERR RESP version must be 2 or 3.")),
    };
    Ok(0)
}

/// The mode is validated and ignored: recovery depends on every write being in the log.
fn set_repl(stack: &mut Stack, _: &mut RunState) -> Result<usize> {
    let requested = get_sole_integer(stack, "set_repl")?;
    if REPLICATION_MODES.iter().any(|&(_, mode)| requested == mode.into()) {
        return Ok(0);
    }
    Err(LuaError::reply(
        "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
    ))
}

fn log(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    if stack.argument_count() < 2 {
        return Err(LuaError::reply("ERR redis.log() requires two arguments or more."));
    }
    let number = stack.integer_argument(1);
    let number =
        number.map_err(|_| LuaError::reply("ERR First argument must be a number (log level)."))?;
    let level = usize::try_from(number).ok().and_then(|number| LOG_LEVELS.get(number));
    let &(_, level) = level.ok_or_else(|| LuaError::reply("ERR Invalid log level."))?;
    let parts: Vec<_> = (2..=stack.argument_count())
        .filter_map(|index| stack.string_argument(index).ok())
        .collect();
    stack.ensure_memory(parts.iter().map(|part| part.len()).sum())?;
    run.host.log(level, &parts.join(&b' '));
    Ok(0)
}
