//! `EVAL`, `EVALSHA` and `SCRIPT`.

use latchdb_lua::Invocation;

use super::{
    consume_flush_mode, create_kill_spec, create_read_only_spec, create_write_spec, split_keys,
};
use crate::execution::run_script;
use crate::handlers::prelude::*;
use crate::scripting::{Script, ScriptCache, ScriptKind};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        create_write_spec("EVAL script numkeys [key [key ...]] [arg [arg ...]]", eval)
            .summary("Runs a Lua script in isolation."),
        create_read_only_spec("EVAL_RO script numkeys [key [key ...]] [arg [arg ...]]", eval)
            .summary("Runs a Lua script that may not write."),
        create_write_spec("EVALSHA sha1 numkeys [key [key ...]] [arg [arg ...]]", evalsha)
            .summary("Runs a cached Lua script."),
        create_read_only_spec("EVALSHA_RO sha1 numkeys [key [key ...]] [arg [arg ...]]", evalsha)
            .summary("Runs a cached Lua script that may not write."),
        CommandSpec::container("SCRIPT").summary("Manages the cache of Lua scripts.").subcommands(
            [
                CommandSpec::new("SCRIPT LOAD script", 3, script_load).flags(NOSCRIPT).summary(
                    "Caches a script until the next flush or restart, and returns its SHA-1.",
                ),
                CommandSpec::new("SCRIPT EXISTS sha1 [sha1 ...]", -3, script_exists)
                    .flags(NOSCRIPT)
                    .summary("Reports which of the scripts are cached."),
                CommandSpec::new("SCRIPT FLUSH [ASYNC|SYNC]", -2, script_flush)
                    .flags(NOSCRIPT | NO_UNDO)
                    .summary("Empties the cache of scripts."),
                create_kill_spec("SCRIPT KILL"),
            ],
        ),
    ]
}

fn eval(cx: &mut Context, args: &mut Args) -> Result {
    let source = args.next_bytes()?;
    let input = split_keys(args.next_integer()?, args.take_rest())?;
    let script = cx.state.scripting.scripts.find_or_add(source)?;
    invoke_script(cx, args.call(), &script, input)
}

fn evalsha(cx: &mut Context, args: &mut Args) -> Result {
    let script = cx.state.scripting.scripts.find(args.next_bytes()?);
    let script = script.ok_or(Error::new("NOSCRIPT No matching script. Please use EVAL."))?;
    let input = split_keys(args.next_integer()?, args.take_rest())?;
    invoke_script(cx, args.call(), &script, input)
}

#[inline]
fn invoke_script(
    cx: &mut Context,
    call: Call,
    script: &Script,
    [keys, arguments]: [&[&[u8]]; 2],
) -> Result {
    let invocation = Invocation { name: &script.sha, keys, arguments };
    let mut lua = cx.state.scripting.scripts.lua.take();
    let result = run_script(cx, call, ScriptKind::Eval, script.flags, |host| {
        lua.run_script(script.callable, invocation, host)
    });
    cx.state.scripting.scripts.lua.restore(lua);
    result
}

fn script_load(cx: &mut Context, args: &mut Args) -> Result {
    let sha = cx.state.scripting.scripts.pin(args.next_bytes()?)?;
    cx.reply.bulk(sha);
    Ok(())
}

fn script_exists(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.array(args.len());
    for name in args.take_rest() {
        cx.reply.flag(cx.state.scripting.scripts.find(name).is_some());
    }
    Ok(())
}

fn script_flush(cx: &mut Context, args: &mut Args) -> Result {
    if !consume_flush_mode(args) {
        return Err(Error::new("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.state.scripting.scripts = ScriptCache::default();
    cx.reply.ok();
    Ok(())
}
