//! `ACL`: managing users and reading the log of denied requests.

use std::collections::BTreeSet;
use std::path::PathBuf;

use latchdb_resp::Reply;
use latchdb_store::ConfigChange;

use super::prelude::*;
use crate::acl::{DEFAULT_USER, InvalidRule, RuleError, Selector, User, parse_acl_file};
use crate::error::format_argument;
use crate::handlers::shared::too_many_arguments;

const NO_ACL_FILE: Error = Error::new(
    "ERR This Redis instance is not configured to use an ACL file. Start it with the setting aclfile.",
);

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::container("ACL").summary("Manages users and their rules.").subcommands([
            CommandSpec::new("ACL SETUSER username [rule [rule ...]]", -3, setuser)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .secrets(SecretSpec::All)
                .summary("Creates a user or changes its rules, atomically."),
            CommandSpec::new("ACL GETUSER username", 3, getuser)
                .flags(ADMIN | NOSCRIPT)
                .secrets(SecretSpec::All)
                .summary("Describes a user."),
            CommandSpec::new("ACL DELUSER username [username ...]", -3, deluser)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .secrets(SecretSpec::All)
                .summary("Deletes users, and closes their connections."),
            CommandSpec::new("ACL LIST", 2, list)
                .flags(ADMIN | NOSCRIPT)
                .summary("Returns each user's line of an ACL file."),
            CommandSpec::new("ACL USERS", 2, users)
                .flags(ADMIN | NOSCRIPT)
                .summary("Lists the users."),
            CommandSpec::new("ACL WHOAMI", 2, whoami)
                .flags(NOSCRIPT)
                .summary("Returns this connection's user."),
            CommandSpec::new("ACL CAT [category]", -2, cat)
                .flags(NOSCRIPT)
                .summary("Lists the categories, or the commands in one."),
            CommandSpec::new("ACL GENPASS [bits]", -2, genpass)
                .flags(NOSCRIPT)
                .summary("Generates a password, of 256 bits by default."),
            CommandSpec::new("ACL LOG [count|RESET]", -2, log)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .summary("Returns the latest denials, or clears them."),
            CommandSpec::new("ACL DRYRUN username command [arg [arg ...]]", -4, dryrun)
                .flags(ADMIN | NOSCRIPT)
                .secrets(SecretSpec::All)
                .summary("Checks whether a user may run a request, without running it."),
            CommandSpec::new("ACL LOAD", 2, load)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .summary("Replaces the users with those of the ACL file, if it is valid."),
            CommandSpec::new("ACL SAVE", 2, save)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .summary("Writes the users to the ACL file."),
        ]),
    ]
}

fn commit_change(cx: &mut Context, change: ConfigChange<User>) -> Result {
    execution::prepare_config_change(cx, &change)?;
    execution::apply_config_change(cx, change);
    Ok(())
}

fn setuser(cx: &mut Context, args: &mut Args) -> Result {
    let (name, channels) = (args.next_bytes()?, cx.store.settings.acl_pubsub_default);
    User::validate_name(name).map_err(|cause| format!("ERR {cause}"))?;
    let existing_user = cx.store.config.users::<User>().get(name);
    let user = existing_user.map_or_else(|| User::new(name, channels), |user| User::clone(user));
    let user = user.with_rules(args.take_rest(), channels).map_err(
        |InvalidRule { rule, cause, .. }| {
            let rule = format_argument(&rule);
            match cause {
                RuleError::UnclosedSelector => {
                    format!("ERR Unmatched parenthesis in acl selector starting at '{rule}'.")
                }
                _ => format!("ERR Error in ACL SETUSER modifier '{rule}': {cause}"),
            }
        },
    )?;
    let mut change = ConfigChange::default();
    change.put_user(&user.name.clone(), user);
    commit_change(cx, change)?;
    cx.reply.ok();
    Ok(())
}

fn deluser(cx: &mut Context, args: &mut Args) -> Result {
    let names: BTreeSet<&[u8]> = args.take_rest().iter().copied().collect();
    if names.contains(DEFAULT_USER) {
        return Err(Error::new("ERR The 'default' user cannot be removed"));
    }
    let existing_names =
        names.into_iter().filter(|&name| cx.store.config.users::<User>().contains_key(name));
    let users: Vec<_> = existing_names.map(|name| (name.into(), None)).collect();
    cx.reply.count(users.len());
    commit_change(cx, ConfigChange { users, ..ConfigChange::default() })
}

fn getuser(cx: &mut Context, args: &mut Args) -> Result {
    let Some(user) = cx.store.config.users::<User>().get(args.next_bytes()?) else {
        cx.reply.nil();
        return Ok(());
    };
    let (reply, flags) = (&mut *cx.reply, user.list_flags());
    let (root, selectors) = user.selectors().split_first().expect("a user has a selector");
    reply.map(6);
    reply.bulk("flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.password_hashes().len(), user.password_hashes());
    write_selector(reply, root);
    reply.bulk("selectors");
    reply.array(selectors.len());
    for selector in selectors {
        reply.map(3);
        write_selector(reply, selector);
    }
    Ok(())
}

fn write_selector(reply: &mut Reply, selector: &Selector) {
    for (field, rules) in [
        ("commands", selector.describe_commands()),
        ("keys", selector.describe_keys()),
        ("channels", selector.describe_channels()),
    ] {
        reply.bulk(field);
        reply.bulk(rules);
    }
}

fn list(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.bulks(
        cx.store.config.users::<User>().len(),
        cx.store.config.users::<User>().values().map(|user| user.to_acl_line()),
    );
    Ok(())
}

fn users(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.bulks(cx.store.config.users::<User>().len(), cx.store.config.users::<User>().keys());
    Ok(())
}

fn whoami(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.bulk(&cx.session.identity.user.name);
    Ok(())
}

/// Returns the subcommand's single optional argument.
fn parse_optional_argument<'a>(args: &mut Args<'a>) -> Result<Option<&'a [u8]>> {
    if args.len() > 1 { Err(too_many_arguments(args)) } else { Ok(args.next_optional()) }
}

fn cat(cx: &mut Context, args: &mut Args) -> Result {
    let Some(requested) = parse_optional_argument(args)? else {
        cx.reply.bulks(CATEGORIES.len(), CATEGORIES);
        return Ok(());
    };
    let category =
        CATEGORIES.iter().find(|category| requested.eq_ignore_ascii_case(category.as_bytes()));
    let category =
        category.ok_or_else(|| format!("ERR Unknown category '{}'", format_argument(requested)))?;
    let commands: Vec<_> =
        all_commands().filter(|command| command.is_in_category(category.as_bytes())).collect();
    cx.reply.bulks(commands.len(), commands.iter().map(|command| &command.name));
    Ok(())
}

fn genpass(cx: &mut Context, args: &mut Args) -> Result {
    let bits @ 1..=4096 = parse_optional_argument(args)?.map_or(Ok(256), parse_integer_argument)?
    else {
        return Err(Error::new(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096",
        ));
    };
    let mut bytes = vec![0; (bits as usize).div_ceil(8)];
    cx.host.fill_secure_random(&mut bytes).map_err(|cause| format!("ERR {cause}"))?;
    cx.reply.bulk(&hex::encode(bytes)[..(bits as usize).div_ceil(4)]);
    Ok(())
}

fn log(cx: &mut Context, args: &mut Args) -> Result {
    let (entries, reply) = (&mut cx.state.acl_log.entries, &mut *cx.reply);
    let count = match parse_optional_argument(args)? {
        Some(argument) if argument.eq_ignore_ascii_case(b"RESET") => {
            entries.clear();
            reply.ok();
            return Ok(());
        }
        Some(count) => parse_integer_argument(count)?.try_into().unwrap_or(0),
        None => 10,
    };
    reply.array(entries.len().min(count));
    for entry in entries.iter().take(count) {
        reply.map(10);
        reply.bulk("count");
        reply.integer(entry.count);
        for (field, text) in [
            ("reason", entry.reason.name().as_bytes()),
            ("context", entry.context.name().as_bytes()),
            ("object", &entry.object),
            ("username", &entry.user),
        ] {
            reply.bulk(field);
            reply.bulk(text);
        }
        reply.bulk("age-seconds");
        reply.double((cx.store.clock.unix_us() / 1000 - entry.updated_unix_ms) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(entry.client.trim_end());
        for (field, number) in [
            ("entry-id", entry.id),
            ("timestamp-created", entry.created_unix_ms),
            ("timestamp-last-updated", entry.updated_unix_ms),
        ] {
            reply.bulk(field);
            reply.integer(number);
        }
    }
    Ok(())
}

fn dryrun(cx: &mut Context, args: &mut Args) -> Result {
    let (name, argv) = (args.next_bytes()?, args.take_rest());
    let user = cx.store.config.users::<User>().get(name);
    let user = user.ok_or_else(|| format!("ERR User '{}' not found", format_argument(name)))?;
    lookup_command(argv)
        .ok_or_else(|| format!("ERR Command '{}' not found", format_argument(argv[0])))?;
    let call = Call::new(argv)?;
    call.collect_flags()?;
    match user.check_call(call) {
        Ok(()) => cx.reply.ok(),
        Err(denial) => cx.reply.bulk(denial.to_full_message(&user.name)),
    }
    Ok(())
}

fn get_acl_file_path(cx: &Context) -> Result<PathBuf> {
    cx.store.settings.aclfile.clone().ok_or(NO_ACL_FILE)
}

/// If the file does not define the default user, that user is unchanged, including its password.
fn load(cx: &mut Context, _: &mut Args) -> Result {
    let path = get_acl_file_path(cx)?;
    let file = cx.host.read_file(&path).map_err(|cause| format!("ERR {cause}"))?;
    let loaded =
        parse_acl_file(&path, &file, cx.store.settings.acl_pubsub_default).map_err(|errors| {
            format!(
                "ERR {errors} WARNING: ACL errors detected, no change to the previously active ACL \
             rules was performed"
            )
        })?;
    let is_removed = |name: &[u8]| name != DEFAULT_USER && !loaded.contains_key(name);
    let removed = cx.store.config.users::<User>().keys().filter(|name| is_removed(name));
    let users = removed.map(|name| (name.clone(), None)).collect();
    let mut change = ConfigChange { users, ..ConfigChange::default() };
    loaded.into_values().for_each(|user| change.put_user(&user.name.clone(), user));
    commit_change(cx, change)?;
    cx.reply.ok();
    Ok(())
}

fn save(cx: &mut Context, _: &mut Args) -> Result {
    let lines = cx
        .store
        .config
        .users::<User>()
        .values()
        .flat_map(|user| user.to_acl_line().into_iter().chain([b'\n']));
    let (path, file) = (get_acl_file_path(cx)?, lines.collect::<Vec<_>>());
    cx.host.replace_file(&path, &file).map_err(|cause| format!("ERR {cause}"))?;
    cx.reply.ok();
    Ok(())
}
