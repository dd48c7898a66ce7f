//! The global environment of scripts: an allowlist of names, recursively read-only.
//!
//! Lua 5.1 has no read-only tables. Each one here is an empty proxy whose metatable reads from a
//! hidden table and rejects writes. The functions that bypass metatables are guarded: those that
//! write reject a proxy, and those that read receive the hidden table.

use std::ffi::{CStr, CString};

use crate::api;
use crate::error::{LuaError, Result};
use crate::libraries;
use crate::raw::{Guard, Stack};
use crate::run_state::RunState;
use crate::value::{Pinned, Table, Value};

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// Standard globals that are exposed unchanged.
const UNMODIFIED_GLOBALS: [&str; 12] = [
    "_VERSION",
    "assert",
    "error",
    "gcinfo",
    "getmetatable",
    "ipairs",
    "rawequal",
    "select",
    "tonumber",
    "tostring",
    "type",
    "xpcall",
];

const GUARDED_GLOBALS: [(&str, Guard); 7] = [
    ("collectgarbage", record_collector_use),
    ("next", read_contents),
    ("pairs", read_copy),
    ("rawget", read_contents),
    ("rawset", reject_read_only),
    ("setmetatable", reject_read_only),
    ("unpack", limit_unpack),
];

type Open = fn(&mut Stack, Table);

/// Each library, and the function that populates or patches it.
const LIBRARIES: [(&str, Open); 9] = [
    ("bit", libraries::bit::open),
    ("cjson", libraries::json::open),
    ("cmsgpack", libraries::msgpack::open),
    ("coroutine", |stack, library| {
        install_guards(stack, library, &[("create", poll), ("wrap", poll)])
    }),
    ("math", libraries::random::open),
    ("os", |stack, library| stack.set_natives(library, &[("clock", clock)])),
    ("string", open_string),
    ("struct", libraries::structs::open),
    ("table", |stack, library| install_guards(stack, library, &[("insert", limit_insert)])),
];

/// Replaces the globals of a fresh state.
pub fn build(stack: &mut Stack, redis_version: &str) {
    stack.push_table(0, 0);
    stack.pin(Pinned::Contents);
    let standard_globals = stack.push_globals();
    install_guards(stack, standard_globals, &GUARDED_GLOBALS);

    // Spare capacity reduces hash collisions in global lookups, which every script performs.
    let globals = stack.push_table(0, 128);
    for name in UNMODIFIED_GLOBALS.into_iter().chain(GUARDED_GLOBALS.map(|(name, _)| name)) {
        stack.push(name);
        stack.push_named(standard_globals, name);
        stack.store(globals).expect("a string is a valid key");
    }
    stack.set_natives(globals, &[("load", load), ("loadstring", loadstring)]);
    stack.push_pcall();
    stack.set_function(globals, "pcall");
    for (name, open) in LIBRARIES {
        let library = match stack.push_named(standard_globals, name) {
            Value::Table(library) => library,
            _ => stack.push_table(0, 0),
        };
        open(stack, library);
        let proxy = push_read_only(stack, library);
        stack.set(globals, name, proxy);
        stack.truncate(globals.0);
    }
    let api = stack.push_table(0, 64);
    api::open(stack, api, redis_version);
    set_api(stack, globals, api);
    hide_string_metatable(stack, globals);
    reject_unknown_names(stack, globals);

    let proxy = push_read_only(stack, globals);
    stack.set(globals, "_G", proxy);
    stack.set_globals(proxy);
    stack.push_metatable(proxy.0);
    stack.pin(Pinned::GlobalsMetatable);
    stack.push(globals);
    stack.pin(Pinned::Globals);
    stack.truncate(0);
    build_loading_globals(stack, redis_version);
}

fn build_loading_globals(stack: &mut Stack, redis_version: &str) {
    let globals = stack.push_table(0, 0);
    let api = stack.push_table(0, 0);
    api::open_for_loading(stack, api, redis_version);
    reject_unknown_names(stack, api);
    set_api(stack, globals, api);
    reject_unknown_names(stack, globals);
    stack.push(globals);
    stack.pin(Pinned::LoadingGlobals);
}

/// Exposes `api` as `redis` and as `server`, the name that Valkey uses.
fn set_api(stack: &mut Stack, globals: Table, api: Table) {
    let api = push_read_only(stack, api);
    stack.set(globals, "redis", api);
    stack.set(globals, "server", api);
}

/// Selects the table that backs the globals proxy.
pub fn select_globals(stack: &mut Stack, contents: Pinned) {
    let metatable = Table(stack.push_pinned(Pinned::GlobalsMetatable));
    let contents = Table(stack.push_pinned(contents));
    stack.set(metatable, "__index", contents);
    stack.pop(2);
}

fn open_string(stack: &mut Stack, library: Table) {
    libraries::search::open(stack, library);
    install_guards(stack, library, &[("rep", limit_repeat)]);
}

fn install_guards(stack: &mut Stack, library: Table, guards: &[(&str, Guard)]) {
    for &(name, guard) in guards {
        stack.push_named(library, name);
        stack.push_guarded(stack.top(), guard);
        stack.set_function(library, name);
        stack.pop(1);
    }
}

/// Pushes a read-only proxy for `contents`.
fn push_read_only(stack: &mut Stack, contents: Table) -> Table {
    let proxy = stack.push_table(0, 0);
    let metatable = stack.push_table(0, 3);
    stack.set(metatable, "__index", contents);
    stack.set_natives(metatable, &[("__newindex", |_, _| Err(LuaError::message(READ_ONLY)))]);
    // The result of `getmetatable` must be read-only too.
    stack.set(metatable, "__metatable", proxy);
    stack.set_metatable(proxy);

    let all_contents = Table(stack.push_pinned(Pinned::Contents));
    stack.push(proxy);
    stack.push(contents);
    stack.store(all_contents).expect("a table is a valid key");
    stack.pop(1);
    proxy
}

fn hide_string_metatable(stack: &mut Stack, globals: Table) {
    stack.push("");
    let metatable = stack.push_metatable(stack.top()).expect("strings have methods");
    let visible_metatable = stack.push_table(0, 1);
    stack.push_named(globals, "string");
    stack.set(visible_metatable, "__index", Table(stack.top()));
    let visible_metatable = push_read_only(stack, visible_metatable);
    stack.set(metatable, "__metatable", visible_metatable);
    stack.truncate(globals.0);
}

fn reject_unknown_names(stack: &mut Stack, table: Table) {
    let metatable = stack.push_table(0, 1);
    stack.set_natives(
        metatable,
        &[("__index", |stack, _| {
            let name = String::from_utf8_lossy(stack.string_argument(2)?);
            Err(LuaError::message(format!(
                "Script attempted to access nonexistent global variable '{name}'"
            )))
        })],
    );
    stack.set_metatable(table);
}

/// If the first argument is a proxy, pushes its hidden table.
#[inline]
fn push_contents(stack: &mut Stack) -> Option<Table> {
    if stack.argument_count() == 0 {
        return None;
    }
    stack.push_metatable(1)?;
    let all_contents = Table(stack.push_pinned(Pinned::Contents));
    stack.push_slot(1);
    if let Value::Table(contents) = stack.look_up(all_contents) { Some(contents) } else { None }
}

fn reject_read_only(stack: &mut Stack, _: &mut RunState) -> Result {
    push_contents(stack).map_or(Ok(()), |_| Err(LuaError::reply(format!("ERR {READ_ONLY}"))))
}

fn read_contents(stack: &mut Stack, _: &mut RunState) -> Result {
    if push_contents(stack).is_some() {
        stack.replace_argument(1);
    }
    Ok(())
}

/// `pairs` returns its argument, so it receives a copy instead of the hidden table.
fn read_copy(stack: &mut Stack, _: &mut RunState) -> Result {
    let Some(contents) = push_contents(stack) else { return Ok(()) };
    stack.ensure_memory(0)?;
    let copy = stack.push_table(0, 0);
    stack.for_each(contents, |stack, key, value| {
        stack.push_slot(key);
        stack.push_slot(value);
        stack.store(copy)
    })?;
    stack.replace_argument(1);
    Ok(())
}

/// Reads an argument as a C `int`, as the standard library does.
fn read_c_int_argument(stack: &Stack, position: usize, default: usize) -> Result<i64> {
    let integer = stack.integer_argument_or(position, default as i64)?;
    i32::try_from(integer).map(i64::from).map_err(|_| LuaError::argument(position, "out of range"))
}

/// Lua's own range check overflows.
fn limit_unpack(stack: &mut Stack, _: &mut RunState) -> Result {
    let Value::Table(table) = stack.argument(1) else { return Ok(()) };
    let span = read_c_int_argument(stack, 3, stack.len(table))? - read_c_int_argument(stack, 2, 1)?;
    if span >= i32::MAX.into() {
        Err(LuaError::message("too many results to unpack"))
    } else {
        Ok(())
    }
}

/// Lua would shift every index from a negative position to the end without polling.
fn limit_insert(stack: &mut Stack, run: &mut RunState) -> Result {
    if stack.argument_count() == 3 && read_c_int_argument(stack, 2, 0)? < 0 {
        return Err(LuaError::argument(2, "position out of bounds"));
    }
    reject_read_only(stack, run)
}

/// Rejects a result over the memory limit up front, and skips repetitions of an empty string.
fn limit_repeat(stack: &mut Stack, run: &mut RunState) -> Result {
    let (text, count) = (stack.string_argument(1)?, read_c_int_argument(stack, 2, 0)?);
    if text.is_empty() && matches!(stack.argument(2), Value::Number(_)) {
        stack.push(0);
        stack.replace_argument(2);
        return Ok(());
    }
    let bytes = text.len().max(1).saturating_mul(count.max(0) as usize);
    stack.ensure_memory(bytes)?;
    run.record_work(bytes)
}

/// Sets `has_tuned_collector`, then polls, because a full collection takes
/// time in proportion to the heap.
fn record_collector_use(stack: &mut Stack, run: &mut RunState) -> Result {
    run.has_tuned_collector = true;
    poll(stack, run)
}

/// Each coroutine has its own instruction counter, so many short ones would never trigger a poll.
fn poll(_: &mut Stack, run: &mut RunState) -> Result {
    run.record_work(crate::run_state::WORK_PER_POLL)
}

fn clock(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    stack.return_value(run.host.monotonic_us() as f64 / 1e6)
}

fn loadstring(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let code = stack.string_argument(1)?;
    run.record_work(code.len())?;
    compile_chunk(stack, code, code)
}

/// Reads all the input first: Lua's parser is unsafe if a collection runs while it reads.
fn load(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let reader @ Value::Function(_) = stack.argument(1) else {
        return Err(stack.type_error(1, "function"));
    };
    let mut code = Vec::new();
    loop {
        stack.push(reader);
        stack.with_external_memory(code.len(), |stack| stack.call(run, 0, None))?;
        stack.coerce_to_string(stack.top());
        match stack.peek() {
            Value::Nil | Value::String([]) => return compile_chunk(stack, &code, b"=(load)"),
            Value::String(chunk) => code.extend_from_slice(chunk),
            _ => return Err(LuaError::message("reader function must return a string")),
        }
        stack.pop(1);
        stack.ensure_memory(code.len())?;
        run.record_work(1)?;
    }
}

/// Returns the function, or nil and a message. The second argument may name the chunk.
fn compile_chunk(stack: &mut Stack, code: &[u8], default_name: &[u8]) -> Result<usize> {
    let name = if stack.argument(2).is_true() { stack.string_argument(2)? } else { default_name };
    let name = CStr::from_bytes_until_nul(name).map(CString::from).or_else(|_| CString::new(name));
    if stack.compile(code, &name.unwrap_or_default()).is_ok() {
        return Ok(1);
    }
    stack.push(Value::Nil);
    stack.push_slot(stack.top() - 1);
    Ok(2)
}
