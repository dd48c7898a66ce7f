//! Generates a command-line flag for each setting.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use latchdb_config::Flag;
use latchdb_settings::{Setting, Settings, ValueKind};

/// The settings given on the command line.
#[derive(Default)]
pub struct SettingFlags(pub Vec<Flag>);

fn build_argument(setting: &Setting) -> Arg {
    let help = match setting.default {
        "" => setting.description().to_owned(),
        default => format!("{} [default: {default}]", setting.description()),
    };
    let argument = Arg::new(setting.name())
        .long(setting.name())
        .aliases(setting.alias)
        .action(ArgAction::Append)
        .allow_negative_numbers(true)
        .help_heading("Settings")
        .help(help);
    match setting.kind {
        ValueKind::Scalar => argument.value_name("VALUE").value_hint(ValueHint::Other),
        ValueKind::List => argument.value_name("VALUE").value_hint(ValueHint::Other).num_args(1..),
        ValueKind::Path => argument.value_name("PATH").value_hint(ValueHint::AnyPath),
    }
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args_override_self(true).args(Settings::ALL.iter().map(build_argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in Settings::ALL {
            let name = setting.name();
            for values in matches.get_occurrences::<String>(&name).into_iter().flatten() {
                let values: Vec<_> = values.map(String::as_str).collect();
                // A list flag would swallow the file name, and the server start without its password.
                if values[1..].iter().any(|value| value.ends_with(".conf")) {
                    let advice = format!("put the configuration file before --{name}");
                    return Err(clap::Error::raw(ErrorKind::InvalidValue, advice));
                }
                self.0.push(Flag { setting, value: values.join(" ") });
            }
        }
        Ok(())
    }
}
