//! `CONFIG`: reading and changing the settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::LazyLock;

use latchdb_settings::{Setting, Settings};
use latchdb_store::{ConfigChange, Effect, PASSWORD_SETTING, Version, glob};

use super::prelude::*;
use crate::acl::{DEFAULT_USER, User};
use crate::error::format_argument;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::container("CONFIG").summary("Reads and changes settings.").subcommands([
            CommandSpec::new("CONFIG GET parameter [parameter ...]", -3, get)
                .flags(ADMIN | NOSCRIPT | ALLOW_DIRECT)
                .summary("Returns the settings whose names match the patterns."),
            CommandSpec::new("CONFIG SET parameter value [parameter value ...]", -4, set)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .secrets(SecretSpec::SettingValues)
                .summary("Changes settings atomically."),
            CommandSpec::new("CONFIG UNSET parameter [parameter ...]", -3, unset)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .since(Version::V2)
                .summary("Returns settings to their values in the configuration file or flags."),
            CommandSpec::new("CONFIG RESETSTAT", 2, resetstat)
                .flags(ADMIN | NOSCRIPT | NO_UNDO)
                .summary("Sets the counters of INFO to zero."),
        ]),
    ]
}

/// The settings that can be read, by name and by alias.
static READABLE: LazyLock<BTreeMap<Vec<u8>, &Setting>> = LazyLock::new(|| {
    // `requirepass` is readable: a user with `CONFIG` could overwrite it, and Redis tools read it.
    let readable =
        Settings::ALL.iter().filter(|setting| !(setting.is_secret && setting.is_immutable));
    let by_name = |setting: &'static Setting| {
        let names = [setting.name()].into_iter().chain(setting.alias.map(String::from));
        names.map(move |name| (name.into_bytes(), setting))
    };
    readable.flat_map(by_name).collect()
});

fn get(cx: &mut Context, args: &mut Args) -> Result {
    let mut found = BTreeMap::new();
    for &requested in args.take_rest() {
        let pattern = requested.to_ascii_lowercase();
        if let Some((name, setting)) = READABLE.get_key_value(&pattern) {
            // As in Redis, an exact name is echoed with the client's letter case.
            found.entry(name).or_insert((requested, setting));
        } else if !glob::is_literal(&pattern) {
            for (name, setting) in READABLE.iter().filter(|entry| glob::matches(&pattern, entry.0))
            {
                found.entry(name).or_insert((name, setting));
            }
        }
    }
    // A group replicates only the password's hash, so this node's plaintext may be stale.
    found.retain(|_, (_, setting)| !(setting.is_secret && cx.store.is_in_group()));
    cx.reply.map(found.len());
    for (name, setting) in found.into_values() {
        cx.reply.bulk(name);
        cx.reply.bulk((setting.get)(&cx.store.settings));
    }
    Ok(())
}

fn set(cx: &mut Context, args: &mut Args) -> Result {
    let pairs = args.take_pairs().or(Err(Error::SYNTAX))?;
    let selected = select_settings(cx, "SET", pairs.iter().map(|&[name, _]| name))?;
    let (mut settings, mut change) = (cx.store.settings.clone(), ConfigChange::default());
    for (setting, [name, value]) in selected.iter().zip(pairs) {
        (setting.set)(&mut settings, &String::from_utf8_lossy(value))
            .map_err(|cause| build_error("SET", name, cause))?;
        if setting.name() == PASSWORD_SETTING {
            change.put_user(
                DEFAULT_USER,
                User::clone(cx.store.config.default_user::<User>()).with_only_password(value),
            );
        } else if !setting.is_secret {
            change.settings.push((setting.name(), Some((setting.get)(&settings))));
        }
    }
    replace_settings(cx, "SET", pairs[0][0], settings, change)
}

fn unset(cx: &mut Context, args: &mut Args) -> Result {
    let names = args.take_rest();
    let selected = select_settings(cx, "UNSET", names.iter().copied())?;
    let (mut settings, mut change) = (cx.store.settings.clone(), ConfigChange::default());
    for (setting, name) in selected.iter().zip(names) {
        if setting.is_secret {
            return Err(build_error("UNSET", name, "a password can only be replaced"));
        }
        (setting.copy)(cx.store.config.startup_settings(), &mut settings);
        change.settings.push((setting.name(), None));
    }
    replace_settings(cx, "UNSET", names[0], settings, change)
}

fn build_error(subcommand: &str, name: &[u8], cause: impl Display) -> Error {
    let name = format_argument(name);
    format!("ERR CONFIG {subcommand} failed (possibly related to argument '{name}') - {cause}")
        .into()
}

/// Looks up `names`, which must be distinct settings that may change.
fn select_settings<'a>(
    cx: &Context,
    subcommand: &str,
    names: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<&'static Setting>> {
    let mut selected: Vec<&Setting> = Vec::new();
    for name in names {
        let Some(setting) = Setting::find(&format_argument(name)) else {
            let prefix = "ERR Unknown option or number of arguments for CONFIG";
            return Err(format!("{prefix} {subcommand} - '{}'", format_argument(name)).into());
        };
        if setting.is_immutable {
            return Err(build_error(subcommand, name, "can't set immutable config"));
        }
        if cx.store.is_in_group() && matches!(&*setting.name(), "appendonly" | "appendfsync") {
            return Err(build_error(subcommand, name, "a group always syncs its log"));
        }
        if selected.iter().any(|earlier| earlier.name() == setting.name()) {
            return Err(build_error(subcommand, name, "duplicate parameter"));
        }
        selected.push(setting);
    }
    Ok(selected)
}

/// Applies `settings`, logs `change` and replies. An error of the host is reported for `first_name`.
fn replace_settings(
    cx: &mut Context,
    subcommand: &str,
    first_name: &[u8],
    settings: Settings,
    change: ConfigChange<User>,
) -> Result {
    if cx.is_nested && settings.appendonly != cx.store.settings.appendonly {
        return Err(build_error(
            subcommand,
            b"appendonly",
            "it cannot change inside a transaction",
        ));
    }
    execution::prepare_config_change(cx, &change)?;
    let old = std::mem::replace(&mut cx.store.settings, settings);
    if let Err(cause) = cx.host.apply_settings(cx.store) {
        cx.store.settings = old;
        return Err(build_error(subcommand, first_name, cause));
    }
    execution::apply_config_change(cx, change);
    cx.apply_session();
    execution::reconfigure_slow_log(cx);
    cx.store.journal.stage_effect(Effect::Reconfigured);
    cx.reply.ok();
    Ok(())
}

fn resetstat(cx: &mut Context, _: &mut Args) -> Result {
    cx.state.stats.reset();
    cx.store.stats = Default::default();
    cx.reply.ok();
    Ok(())
}
