//! The rules that allow and deny commands: `+get`, `-@dangerous`, `+config|get`, `+select|0`.

use latchdb_store::Version;

use super::unsupported::is_unsupported_command;
use super::{RuleError, is_single_token};
use crate::command::{CATEGORIES, Call, CommandSpec, NO_AUTH, all_commands, find_by_full_name};

#[derive(Clone)]
pub struct CommandRules {
    starts_with_all: bool,
    /// The rules applied after the initial `+@all` or `-@all`, in lower case, minus overridden
    /// ones.
    rules: Vec<Box<[u8]>>,
    /// Indexed by [`CommandSpec::id`].
    allowed: Vec<bool>,
    /// Command ids that are allowed only with the given first argument.
    first_arguments: Vec<(usize, Box<[u8]>)>,
}

impl CommandRules {
    pub fn new(are_allowed: bool) -> Self {
        let allowed = vec![are_allowed; all_commands().count()];
        Self { starts_with_all: are_allowed, rules: vec![], allowed, first_arguments: vec![] }
    }

    /// Applies a rule that starts with `+` or `-`.
    pub fn apply(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        let rule = rule.to_ascii_lowercase();
        let (allows, name) = (rule[0] == b'+', &rule[1..]);
        match name.strip_prefix(b"@") {
            Some(b"all") => {
                *self = Self::new(allows);
                return Ok(());
            }
            Some(category) if CATEGORIES.iter().any(|known| known.as_bytes() == category) => {
                self.set_allowed(
                    all_commands().filter(|command| command.is_in_category(category)),
                    allows,
                );
            }
            Some(_) => return Err(RuleError::UnknownCommand),
            None => self.apply_to_command(name, allows)?,
        }
        let is_overridden =
            |earlier: &[u8]| matches!(earlier.strip_prefix(name), Some([] | [b'|', ..]));
        self.rules.retain(|earlier| !is_overridden(&earlier[1..]));
        self.rules.push(rule.into());
        Ok(())
    }

    fn apply_to_command(&mut self, name: &[u8], allows: bool) -> Result<(), RuleError> {
        if let Some(command) = find_by_full_name(name) {
            self.set_allowed(std::iter::once(command).chain(&command.subcommands), allows);
            return Ok(());
        }
        if !is_single_token(name) {
            return Err(RuleError::Syntax);
        }
        let separator = name.iter().rposition(|&byte| byte == b'|').filter(|_| allows);
        match separator
            .and_then(|index| Some((find_by_full_name(&name[..index])?, &name[index + 1..])))
        {
            Some((command, _)) if command.name_argc > 1 => Err(RuleError::ArgumentOfSubcommand),
            Some((_, [])) => Err(RuleError::Syntax),
            Some((command, argument)) if command.subcommands.is_empty() => {
                let entry = (command.id, argument.into());
                if !self.first_arguments.contains(&entry) {
                    self.first_arguments.push(entry);
                }
                Ok(())
            }
            _ if is_unsupported_command(name) => Ok(()),
            _ => Err(RuleError::UnknownCommand),
        }
    }

    fn set_allowed(
        &mut self,
        commands: impl Iterator<Item = &'static CommandSpec>,
        are_allowed: bool,
    ) {
        for command in commands {
            self.allowed[command.id] = are_allowed;
            self.first_arguments.retain(|(id, _)| *id != command.id);
        }
    }

    #[inline]
    pub fn allows(&self, Call { command, argv }: Call) -> bool {
        self.allowed[command.id]
            || command.has_flag(NO_AUTH)
            || self.first_arguments.iter().any(|(id, argument)| {
                *id == command.id
                    && argv.get(1).is_some_and(|first| first.eq_ignore_ascii_case(argument))
            })
    }

    pub fn allows_all(&self) -> bool {
        !self.allowed.contains(&false)
    }

    /// The oldest version that knows every command that the rules name.
    pub fn find_min_version(&self) -> Version {
        let named = self.rules.iter().filter_map(|rule| {
            let name = &rule[1..];
            find_by_full_name(name)
                .or_else(|| find_by_full_name(name.split(|&byte| byte == b'|').next()?))
        });
        named.map(|command| command.since).fold(Version::OLDEST, Version::max)
    }

    pub fn describe(&self) -> Vec<u8> {
        let first: &[u8] = if self.starts_with_all { b"+@all" } else { b"-@all" };
        let rules: Vec<_> =
            [first].into_iter().chain(self.rules.iter().map(|rule| &**rule)).collect();
        rules.join(&b' ')
    }
}
