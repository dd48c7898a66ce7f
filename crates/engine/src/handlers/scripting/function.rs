//! `FCALL` and `FUNCTION`.

use latchdb_lua::{Function, Invocation, LibrarySource};
use latchdb_rdb::payload;
use latchdb_resp::Reply;
use latchdb_store::glob;

use super::{
    consume_flush_mode, create_kill_spec, create_read_only_spec, create_write_spec, split_keys,
};
use crate::error::format_argument;
use crate::execution::{add_library, run_script, sync_libraries};
use crate::handlers::prelude::*;
use crate::scripting::ScriptKind;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        create_write_spec("FCALL function numkeys [key [key ...]] [arg [arg ...]]", fcall)
            .summary("Runs a library's function in isolation."),
        create_read_only_spec("FCALL_RO function numkeys [key [key ...]] [arg [arg ...]]", fcall)
            .summary("Runs a function that is flagged no-writes."),
        CommandSpec::container("FUNCTION")
            .summary("Manages stored libraries of Lua functions.")
            .subcommands([
                CommandSpec::new("FUNCTION LOAD [REPLACE] function-code", -3, function_load)
                    .flags(WRITE | DENYOOM | NOSCRIPT)
                    .summary("Stores a library, and returns its name."),
                CommandSpec::new("FUNCTION DELETE library-name", 3, function_delete)
                    .flags(WRITE | NOSCRIPT)
                    .summary("Deletes a library."),
                CommandSpec::new("FUNCTION FLUSH [ASYNC|SYNC]", -2, function_flush)
                    .flags(WRITE | BULK_WRITE | NOSCRIPT)
                    .summary("Deletes every library."),
                CommandSpec::new(
                    "FUNCTION LIST [LIBRARYNAME pattern] [WITHCODE]",
                    -2,
                    function_list,
                )
                .flags(NOSCRIPT)
                .summary("Describes the libraries and their functions."),
                CommandSpec::new("FUNCTION STATS", 2, function_stats)
                    .flags(NOSCRIPT | ALLOW_BUSY)
                    .summary("Describes the function that is running, and counts the stored ones."),
                CommandSpec::new("FUNCTION DUMP", 2, function_dump)
                    .flags(NOSCRIPT)
                    .summary("Returns every library, encoded for FUNCTION RESTORE."),
                CommandSpec::new(
                    "FUNCTION RESTORE serialized-value [FLUSH|APPEND|REPLACE]",
                    -3,
                    function_restore,
                )
                .flags(WRITE | BULK_WRITE | DENYOOM | NOSCRIPT)
                .summary("Stores all the libraries of a dump, or none."),
                create_kill_spec("FUNCTION KILL"),
            ]),
    ]
}

fn fcall(cx: &mut Context, args: &mut Args) -> Result {
    let (name, libraries) = (args.next_bytes()?, sync_libraries(cx)?);
    let (function, flags) = libraries.find(name).ok_or(Error::new("ERR Function not found"))?;
    let key_count = args.next_integer().or(Err(Error::new("ERR Bad number of keys provided")))?;
    let [keys, arguments] = split_keys(key_count, args.take_rest())?;
    let invocation = Invocation { name, keys, arguments };
    let mut lua = libraries.lua.take();
    let result = run_script(cx, args.call(), ScriptKind::Function, Some(flags), |host| {
        lua.run_function(function, invocation, host)
    });
    cx.state.scripting.libraries.lua.restore(lua);
    result
}

fn function_load(cx: &mut Context, args: &mut Args) -> Result {
    let (source, options) = args.take_rest().split_last().ok_or(Error::SYNTAX)?;
    if let Some(option) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"replace")) {
        return Err(format!("ERR Unknown option given: {}", format_argument(option)).into());
    }
    let name = add_library(cx, source, !options.is_empty())?;
    cx.reply.bulk(name);
    Ok(())
}

fn function_delete(cx: &mut Context, args: &mut Args) -> Result {
    if !cx.store.remove_library(args.next_bytes()?) {
        return Err(Error::new("ERR Library not found"));
    }
    cx.state.scripting.libraries.remove_stale(cx.store);
    cx.reply.ok();
    Ok(())
}

fn function_flush(cx: &mut Context, args: &mut Args) -> Result {
    expect_at_most_one_option(args)?;
    if !consume_flush_mode(args) {
        return Err(Error::new("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    remove_all_libraries(cx);
    cx.reply.ok();
    Ok(())
}

fn remove_all_libraries(cx: &mut Context) {
    while let Some(name) = cx.store.libraries.sources().keys().next().cloned() {
        cx.store.remove_library(&name);
    }
    cx.state.scripting.libraries.remove_stale(cx.store);
}

fn expect_at_most_one_option(args: &Args) -> Result {
    if args.len() <= 1 {
        return Ok(());
    }
    let subcommand = format_argument(args.call().argv[1]);
    Err(format!(
        "ERR unknown subcommand or wrong number of arguments for '{subcommand}'. Try FUNCTION HELP."
    )
    .into())
}

fn function_list(cx: &mut Context, args: &mut Args) -> Result {
    let (mut pattern, mut with_code) = (None, false);
    while let Some(argument) = args.peek() {
        if !with_code && args.accept_keyword("WITHCODE") {
            with_code = true;
        } else if pattern.is_none() && args.accept_keyword("LIBRARYNAME") {
            pattern = Some(
                args.next_optional()
                    .ok_or(Error::new("ERR library name argument was not given"))?,
            );
        } else {
            return Err(format!("ERR Unknown argument {}", format_argument(argument)).into());
        }
    }
    let pattern = pattern.map(glob::validate_pattern).transpose()?;
    sync_libraries(cx)?;
    let libraries = cx.state.scripting.libraries.by_name.iter();
    let is_match = |name: &str| {
        pattern.is_none_or(|pattern| {
            glob::matches(&pattern.to_ascii_lowercase(), name.to_ascii_lowercase().as_bytes())
        })
    };
    let matching: Vec<_> = libraries.filter(|(name, _)| is_match(name)).collect();
    cx.reply.array(matching.len());
    for (name, library) in matching {
        cx.reply.map(3 + usize::from(with_code));
        for argument in ["library_name", name, "engine", "LUA", "functions"] {
            cx.reply.bulk(argument);
        }
        cx.reply.array(library.functions.len());
        library.functions.iter().for_each(|function| write_function(cx.reply, function));
        if with_code {
            cx.reply.bulk("library_code");
            cx.reply.bulk(&library.source);
        }
    }
    Ok(())
}

fn write_function(reply: &mut Reply, function: &Function) {
    reply.map(3);
    reply.bulk("name");
    reply.bulk(&function.name);
    reply.bulk("description");
    reply.bulk_or_nil(function.description.as_ref());
    reply.bulk("flags");
    reply.set(function.flags.names().count());
    function.flags.names().for_each(|name| reply.status(name));
}

fn function_stats(cx: &mut Context, _: &mut Args) -> Result {
    let libraries = sync_libraries(cx)?;
    let counts = [
        ("libraries_count", libraries.by_name.len()),
        ("functions_count", libraries.function_count()),
    ];
    cx.reply.map(2);
    cx.reply.bulk("running_script");
    let running = cx.state.scripting.running.as_ref();
    match running.filter(|running| running.kind == ScriptKind::Function) {
        None => cx.reply.nil(),
        Some(running) => {
            cx.reply.map(3);
            cx.reply.bulk("name");
            cx.reply.bulk(&running.argv[1]);
            cx.reply.bulk("command");
            cx.reply.bulks(running.argv.len(), &running.argv);
            cx.reply.bulk("duration_ms");
            cx.reply.integer(((cx.host.monotonic_us() - running.started_us) / 1000) as i64);
        }
    }
    cx.reply.bulk("engines");
    cx.reply.map(1);
    cx.reply.bulk("LUA");
    cx.reply.map(counts.len());
    for (name, count) in counts {
        cx.reply.bulk(name);
        cx.reply.count(count);
    }
    Ok(())
}

fn function_dump(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.bulk(payload::encode_libraries(
        cx.store.libraries.sources().values().map(|source| &**source),
    ));
    Ok(())
}

fn function_restore(cx: &mut Context, args: &mut Args) -> Result {
    let payload = args.next_bytes()?;
    expect_at_most_one_option(args)?;
    let policy = args.next_keyword();
    let policy = policy.as_deref().unwrap_or(b"APPEND");
    if !matches!(policy, b"APPEND" | b"FLUSH" | b"REPLACE") {
        return Err(Error::new(
            "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
        ));
    }
    let sources = payload::decode_libraries(payload, cx.store.settings.proto_max_bulk_len)?;
    let savepoint = cx.store.open_savepoint();
    if let Err(error) = restore_libraries(cx, &sources, policy) {
        cx.store.roll_back(savepoint);
        return Err(error);
    }
    cx.store.release_savepoint(savepoint);
    cx.reply.ok();
    Ok(())
}

fn restore_libraries(cx: &mut Context, sources: &[Vec<u8>], policy: &[u8]) -> Result {
    if policy == b"FLUSH" {
        remove_all_libraries(cx);
    }
    // Remove every replaced library first, since a function may have moved between libraries.
    for source in sources {
        let name = LibrarySource::parse(source)?.name;
        if cx.store.remove_library(name.as_bytes()) && policy == b"APPEND" {
            return Err(format!("ERR Library {name} already exists").into());
        }
    }
    sources.iter().try_for_each(|source| add_library(cx, source, false).map(drop))
}
