//! `COMMAND`: introspection of the command table.

mod docs;

use latchdb_resp::{Reply, parse_integer};
use latchdb_store::glob;

use self::docs::write_docs;
use super::prelude::*;
use crate::handlers::shared::filter_enabled;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("COMMAND", -1, info)
            .summary("Describes every command.")
            .subcommands([
                CommandSpec::new("COMMAND COUNT", 2, count).summary("Counts the commands."),
                CommandSpec::new(
                    "COMMAND LIST [FILTERBY <MODULE module-name|ACLCAT category|PATTERN pattern>]",
                    -2,
                    list,
                )
                .summary("Lists the commands and subcommands."),
                CommandSpec::new("COMMAND INFO [command-name ...]", -2, info)
                    .summary("Returns commands' arity, flags, keys and categories."),
                CommandSpec::new("COMMAND DOCS [command-name ...]", -2, docs)
                    .summary("Returns commands' summaries and syntax."),
                CommandSpec::new("COMMAND GETKEYS command [arg ...]", -3, getkeys)
                    .summary("Extracts the keys of a request."),
                CommandSpec::new("COMMAND GETKEYSANDFLAGS command [arg ...]", -3, getkeysandflags)
                    .summary("Extracts the keys of a request, with their access flags."),
            ])
            .with_categories(&["connection"]),
    ]
}

/// Looks up the commands that the arguments name, or all commands if there are no arguments.
fn select_commands(args: &mut Args) -> Vec<Option<&'static CommandSpec>> {
    match args.take_rest() {
        [] => top_level_commands().iter().map(Some).collect(),
        names => names.iter().map(|name| find_by_full_name(name)).collect(),
    }
}

fn count(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.count(top_level_commands().len());
    Ok(())
}

fn list(cx: &mut Context, args: &mut Args) -> Result {
    let mut commands: Vec<_> = all_commands().collect();
    if args.accept_keyword("FILTERBY") {
        let (filter, operand) = (args.next_keyword(), args.next_bytes()?.to_ascii_lowercase());
        match filter.as_deref() {
            Some(b"MODULE") => commands.clear(),
            Some(b"ACLCAT") => {
                commands.retain(|command| command.is_in_category(&operand));
            }
            Some(b"PATTERN") => {
                commands.retain(|command| glob::matches(&operand, command.name.as_bytes()));
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    args.expect_end()?;
    cx.reply.bulks(commands.len(), commands.iter().map(|command| &command.name));
    Ok(())
}

fn docs(cx: &mut Context, args: &mut Args) -> Result {
    let mut commands: Vec<_> = select_commands(args).into_iter().flatten().collect();
    commands.sort_by_key(|command| command.id);
    commands.dedup_by_key(|command| command.id);
    write_docs(cx.reply, commands.into_iter());
    Ok(())
}

fn info(cx: &mut Context, args: &mut Args) -> Result {
    let commands = select_commands(args);
    cx.reply.array(commands.len());
    for command in commands {
        match command {
            _ if cx.reply.has_overflowed() => break,
            Some(command) => write_info(cx.reply, command),
            None => cx.reply.nil(),
        }
    }
    Ok(())
}

pub fn write_flags(reply: &mut Reply, flags: impl IntoIterator<Item: AsRef<[u8]>>) {
    reply.with_deferred_len(Reply::set, |reply| {
        flags.into_iter().map(|flag| reply.status(flag)).count()
    });
}

fn write_info(reply: &mut Reply, command: &CommandSpec) {
    let has_movable_keys =
        command.keys.iter().any(|(keys, _)| !matches!(keys, KeySpec::Range { .. }))
            || has_unlisted_keys(command);
    let flags = [
        ("write", command.has_flag(WRITE)),
        ("readonly", command.has_flag(READONLY)),
        ("denyoom", command.has_flag(DENYOOM)),
        ("admin", command.has_flag(ADMIN)),
        ("pubsub", command.group == CommandGroup::PubSub),
        ("noscript", command.has_flag(NOSCRIPT)),
        ("blocking", command.has_flag(BLOCKING)),
        ("fast", command.has_flag(FAST)),
        ("no_auth", command.has_flag(NO_AUTH)),
        ("no_multi", command.has_flag(NO_MULTI)),
        ("movablekeys", has_movable_keys),
    ];
    reply.array(10);
    reply.bulk(&command.name);
    reply.integer(command.arity as i64);
    write_flags(reply, filter_enabled(flags));
    get_fixed_key_range(command).into_iter().for_each(|number| reply.integer(number));
    write_flags(reply, command.categories().map(|category| format!("@{category}")));
    // Tips are for cluster clients.
    reply.set(0);
    reply.set(command.keys.len());
    command.keys.iter().for_each(|&(keys, access)| write_key_spec(reply, keys, access));
    reply.array(command.subcommands.len());
    command.subcommands.iter().for_each(|subcommand| write_info(reply, subcommand));
}

/// Returns the first index, last index and step of the keys at fixed positions.
fn get_fixed_key_range(command: &CommandSpec) -> [i64; 3] {
    let ranges = command.keys.iter().filter_map(|(keys, _)| match *keys {
        KeySpec::Range { first, last, step } => Some([first as i64, last as i64, step as i64]),
        _ => None,
    });
    match (ranges.clone().min(), ranges.max()) {
        (Some([first, ..]), Some([_, last, step])) => [first, last, step],
        _ => [0; 3],
    }
}

/// The table does not distinguish overwriting from modifying, so every write is `RW`.
fn get_access_flags(access: KeyAccess) -> &'static [&'static str] {
    match access {
        KeyAccess::Inspect => &["RO"],
        KeyAccess::Read => &["RO", "access"],
        KeyAccess::Write => &["RW", "update"],
        KeyAccess::Update => &["RW", "access", "update"],
    }
}

fn write_key_spec(reply: &mut Reply, keys: KeySpec, access: KeyAccess) {
    let write_step = |reply: &mut Reply, step: &str, kind: &str, fields: &[(&str, i64)]| {
        reply.bulk(step);
        reply.map(2);
        ["type", kind, "spec"].iter().for_each(|text| reply.bulk(text));
        reply.map(fields.len());
        for &(name, number) in fields {
            reply.bulk(name);
            reply.integer(number);
        }
    };
    reply.map(3);
    reply.bulk("flags");
    write_flags(reply, get_access_flags(access));
    match keys {
        KeySpec::Range { first, last, step } => {
            let last = if last < 0 { last } else { last - first as isize };
            let fields = [("lastkey", last as i64), ("keystep", step as i64), ("limit", 0)];
            write_step(reply, "begin_search", "index", &[("index", first as i64)]);
            write_step(reply, "find_keys", "range", &fields);
        }
        KeySpec::Counted { at, step } => {
            let fields = [("keynumidx", 0), ("firstkey", 1), ("keystep", step as i64)];
            write_step(reply, "begin_search", "index", &[("index", at as i64)]);
            write_step(reply, "find_keys", "keynum", &fields);
        }
        // For an `unknown` spec, clients fall back to `COMMAND GETKEYS`.
        KeySpec::Found(_) => {
            write_step(reply, "begin_search", "unknown", &[]);
            write_step(reply, "find_keys", "unknown", &[]);
        }
    }
}

/// Whether `command` has lock names, transaction ids or nested keys, which no key spec describes.
fn has_unlisted_keys(command: &CommandSpec) -> bool {
    command.is_wrapper() || command.resources.is_some_and(|names| names.get_key_access(0).is_some())
}

/// Extracts the keys, lock names and transaction ids of the request in `args`, in argument order.
fn extract_keys<'a>(args: &mut Args<'a>) -> Result<Vec<(&'a [u8], KeyAccess)>> {
    let argv = args.take_rest();
    let command = lookup_command(argv).ok_or(Error::new("ERR Invalid command specified"))?;
    if command.keys.is_empty() && !has_unlisted_keys(command) {
        return Err(Error::new("ERR The command has no key arguments"));
    }
    if !command.accepts_argc(argv.len()) {
        return Err(Error::new("ERR Invalid number of arguments specified for command"));
    }
    let (call, mut found) = (Call { command, argv }, Vec::new());
    call.collect_flags().or(Err(INVALID_ARGUMENTS))?;
    call.try_for_each_nested(|call| extract_own_keys(call).map(|keys| found.extend(keys)))?;
    Ok(found)
}

const INVALID_ARGUMENTS: Error = Error::new("ERR Invalid arguments specified for command");

fn extract_own_keys<'a>(Call { command, argv }: Call<'a>) -> Result<Vec<(&'a [u8], KeyAccess)>> {
    if let Some(resources) = command.resources {
        let names = resources.find_names(argv).enumerate();
        return Ok(names
            .filter_map(|(index, name)| Some((name, resources.get_key_access(index)?)))
            .collect());
    }
    let mut found = Vec::new();
    for &(keys, access) in &command.keys {
        let positions = keys.iter_positions(argv);
        if let KeySpec::Counted { at, .. } = keys
            && argv.get(at).and_then(|count| parse_integer(count))
                != Some(keys.iter_positions(argv).count() as i64)
        {
            found.clear();
            break;
        }
        found.extend(positions.map(|at| (at, command.resolve_access(argv, access))));
    }
    if found.is_empty() && !command.keys.is_empty() && command.group != CommandGroup::Scripting {
        return Err(INVALID_ARGUMENTS);
    }
    found.sort_by_key(|&(at, _)| at);
    Ok(found.into_iter().map(|(at, access)| (argv[at], access)).collect())
}

fn getkeys(cx: &mut Context, args: &mut Args) -> Result {
    let keys = extract_keys(args)?;
    cx.reply.bulks(keys.len(), keys.iter().map(|(key, _)| key));
    Ok(())
}

fn getkeysandflags(cx: &mut Context, args: &mut Args) -> Result {
    let keys = extract_keys(args)?;
    cx.reply.array(keys.len());
    for (key, access) in keys {
        cx.reply.array(2);
        cx.reply.bulk(key);
        write_flags(cx.reply, get_access_flags(access));
    }
    Ok(())
}
