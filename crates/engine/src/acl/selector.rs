//! A set of permitted commands, keys and channels. One selector must cover all of a request.

use latchdb_settings::ChannelsDefault;
use latchdb_store::Version;
use latchdb_store::glob;

use super::command_rules::CommandRules;
use super::{Denial, DenialReason, RuleError, is_single_token};
use crate::command::{Call, KeyAccess, ResourceSpec};

#[derive(Clone)]
pub struct Selector {
    commands: CommandRules,
    has_all_keys: bool,
    /// Patterns that match keys, lock names and transaction ids.
    keys: Vec<(Box<[u8]>, KeyAccess)>,
    has_all_channels: bool,
    channels: Vec<Box<[u8]>>,
}

/// Parsing and formatting rules.
impl Selector {
    pub fn new(channels: ChannelsDefault) -> Self {
        Self {
            commands: CommandRules::new(false),
            has_all_keys: false,
            keys: Vec::new(),
            has_all_channels: channels == ChannelsDefault::All,
            channels: Vec::new(),
        }
    }

    pub fn apply(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"allkeys" | b"~*", _) => (self.has_all_keys, self.keys) = (true, vec![]),
            (b"resetkeys", _) => (self.has_all_keys, self.keys) = (false, vec![]),
            (b"allchannels" | b"&*", _) => (self.has_all_channels, self.channels) = (true, vec![]),
            (b"resetchannels", _) => (self.has_all_channels, self.channels) = (false, vec![]),
            (b"allcommands", _) => self.commands = CommandRules::new(true),
            (b"nocommands", _) => self.commands = CommandRules::new(false),
            (_, [b'+' | b'-', ..]) => self.commands.apply(rule)?,
            (_, [b'~' | b'%', ..]) if self.has_all_keys => return Err(RuleError::KeyAfterAll),
            (_, [b'&', ..]) if self.has_all_channels => return Err(RuleError::ChannelAfterAll),
            _ if !is_single_token(rule) => return Err(RuleError::Syntax),
            (_, [b'~', pattern @ ..]) => self.add_key_pattern(pattern, KeyAccess::Update),
            (_, [b'%', rest @ ..]) => {
                let mut parts = rest.splitn(2, |&byte| byte == b'~');
                let access = match &parts.next().unwrap_or_default().to_ascii_uppercase()[..] {
                    b"R" => KeyAccess::Read,
                    b"W" => KeyAccess::Write,
                    b"RW" | b"WR" => KeyAccess::Update,
                    _ => return Err(RuleError::Syntax),
                };
                self.add_key_pattern(parts.next().unwrap_or_default(), access);
            }
            (_, [b'&', pattern @ ..])
                if self.channels.iter().any(|existing| **existing == *pattern) => {}
            (_, [b'&', pattern @ ..]) => self.channels.push(pattern.into()),
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    fn add_key_pattern(&mut self, pattern: &[u8], access: KeyAccess) {
        match self.keys.iter_mut().find(|(existing, _)| **existing == *pattern) {
            Some((_, granted)) if *granted == access => {}
            Some((_, granted)) => *granted = KeyAccess::Update,
            None => self.keys.push((pattern.into(), access)),
        }
    }

    pub fn find_min_version(&self) -> Version {
        self.commands.find_min_version()
    }

    pub fn describe_commands(&self) -> Vec<u8> {
        self.commands.describe()
    }

    pub fn describe_keys(&self) -> Vec<u8> {
        // Parsing rejects any pattern that follows `~*`.
        if self.permits_every_key(KeyAccess::Update) {
            return b"~*".into();
        }
        let rules = self.keys.iter().map(|(pattern, access)| match access {
            KeyAccess::Read => [b"%R~", &**pattern].concat(),
            KeyAccess::Write => [b"%W~", &**pattern].concat(),
            _ => [b"~", &**pattern].concat(),
        });
        rules.collect::<Vec<_>>().join(&b' ')
    }

    pub fn describe_channels(&self) -> Vec<u8> {
        if self.has_all_channels {
            return b"&*".into();
        }
        let rules = self.channels.iter().map(|pattern| [b"&", &**pattern].concat());
        rules.collect::<Vec<_>>().join(&b' ')
    }

    /// Rules that rebuild this selector from a new one, regardless of `acl-pubsub-default`.
    pub fn describe(&self) -> Vec<u8> {
        let reset = if self.has_all_channels { "" } else { "resetchannels" }.into();
        let mut parts =
            vec![self.describe_keys(), reset, self.describe_channels(), self.describe_commands()];
        parts.retain(|part| !part.is_empty());
        parts.join(&b' ')
    }
}

/// Checking requests.
impl Selector {
    pub fn permits_everything(&self) -> bool {
        self.commands.allows_all()
            && self.permits_every_key(KeyAccess::Update)
            && self.has_all_channels
    }

    pub fn permits_command(&self, call: Call) -> bool {
        self.commands.allows(call)
    }

    #[inline]
    pub fn permits_key(&self, key: &[u8], access: KeyAccess) -> bool {
        self.has_all_keys
            || (self.keys.iter())
                .any(|(pattern, granted)| granted.includes(access) && glob::matches(pattern, key))
    }

    pub fn permits_every_key(&self, access: KeyAccess) -> bool {
        self.has_all_keys
            || (self.keys.iter())
                .any(|(pattern, granted)| granted.includes(access) && **pattern == *b"*")
    }

    pub fn permits_channel(&self, channel: &[u8]) -> bool {
        self.has_all_channels || self.channels.iter().any(|pattern| glob::matches(pattern, channel))
    }

    /// A channel pattern is permitted only if a rule contains the identical pattern.
    pub fn permits_pattern(&self, pattern: &[u8]) -> bool {
        self.has_all_channels || self.channels.iter().any(|existing| **existing == *pattern)
    }

    /// Checks `call`, but not the calls that it wraps.
    #[inline]
    pub fn check_call<'a>(&self, call: Call<'a>) -> Result<(), Denial<'a>> {
        let Call { command, argv } = call;
        let deny = |reason, position, object| Err(Denial { reason, object, position });
        if !self.permits_command(call) {
            return deny(DenialReason::Command, 0, command.name.as_bytes());
        }
        if !self.has_all_keys {
            for (position, (key, access)) in command.find_keys(argv).enumerate() {
                if !self.permits_key(key, access) {
                    return deny(DenialReason::Key, position, key);
                }
            }
        }
        let Some(resources) = command.resources else { return Ok(()) };
        for (position, name) in resources.find_names(argv).enumerate() {
            let (reason, is_permitted) = match (resources.get_key_access(position), resources) {
                (Some(access), _) => (DenialReason::Key, self.permits_key(name, access)),
                (None, ResourceSpec::Patterns) => {
                    (DenialReason::Channel, self.permits_pattern(name))
                }
                (None, _) => (DenialReason::Channel, self.permits_channel(name)),
            };
            if !is_permitted {
                return deny(reason, position, name);
            }
        }
        Ok(())
    }
}
