//! The users, and the settings that `CONFIG SET` has changed.
//!
//! A standalone server persists neither. A group logs both, so that they survive a leader change. The
//! first change to any user logs all users. From then on the log is authoritative, so a node's
//! unchanged configuration cannot restore a revoked password. Each change to a setting is logged with
//! its time, so that a later change in a node's configuration can replace it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use latchdb_settings::{Setting, Settings};
use latchdb_version::{NewerVersionError, Version};

use crate::journal::Journal;
use crate::record::{Record, RecordError};

/// The user of unauthenticated connections. It always exists.
pub const DEFAULT_USER: &[u8] = b"default";

/// The setting that stands for [`DEFAULT_USER`], whose changes are timed under this name.
pub const PASSWORD_SETTING: &str = "requirepass";

/// A user. The store logs and replays its encoding, and never interprets it.
pub trait UserRecord: Send + Sync + Sized + 'static {
    fn encode(&self) -> Vec<u8>;

    /// Returns `None` if `rules` is invalid. Empty `rules` must yield a user with no permissions.
    fn decode(name: &[u8], rules: &[u8]) -> Option<Self>;

    /// The oldest version that can decode this user.
    fn find_min_version(&self) -> Version;
}

type UserName = Box<[u8]>;
pub type Users<U> = BTreeMap<UserName, Arc<U>>;

/// [`Users`] with the user type erased, so that `Store` needs no type parameter.
trait ErasedUsers: Any + Send {
    fn write_records(&self, output: &mut Vec<u8>);
    /// Leaves only the default user, with no permissions.
    fn reset(&mut self);
    fn put_encoded(&mut self, name: &[u8], rules: &[u8]) -> Option<()>;
    fn remove_user(&mut self, name: &[u8]) -> Option<()>;
}

impl<U: UserRecord> ErasedUsers for Users<U> {
    fn write_records(&self, output: &mut Vec<u8>) {
        Record::UsersClear {}.write(output);
        self.iter().for_each(|(name, user)| write_user(name, Some(user), output));
    }

    fn reset(&mut self) {
        self.clear();
        self.put_encoded(DEFAULT_USER, b"").expect("empty rules are valid");
    }

    fn put_encoded(&mut self, name: &[u8], rules: &[u8]) -> Option<()> {
        self.insert(name.into(), Arc::new(U::decode(name, rules)?));
        Some(())
    }

    fn remove_user(&mut self, name: &[u8]) -> Option<()> {
        self.remove(name).map(drop)
    }
}

/// Changes to users and settings that take effect atomically.
pub struct ConfigChange<U> {
    /// `None` deletes the user.
    pub users: Vec<(UserName, Option<Arc<U>>)>,
    /// Names and values to log. `None` returns a setting to its startup value. The caller applies them
    /// to this server's [`Settings`].
    pub settings: Vec<(String, Option<String>)>,
}

impl<U> Default for ConfigChange<U> {
    fn default() -> Self {
        Self { users: Vec::new(), settings: Vec::new() }
    }
}

impl<U> ConfigChange<U> {
    pub fn put_user(&mut self, name: &[u8], user: impl Into<Arc<U>>) {
        self.users.push((name.into(), Some(user.into())));
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.settings.is_empty()
    }

    /// The names of the changed settings, with [`PASSWORD_SETTING`] for the default user.
    pub fn iter_setting_names(&self) -> impl Iterator<Item = &str> {
        let changes_default_user = self.users.iter().any(|(name, _)| **name == *DEFAULT_USER);
        let names = self.settings.iter().map(|(name, _)| name.as_str());
        names.chain(changes_default_user.then_some(PASSWORD_SETTING))
    }
}

/// In every method, `U` must be the user type that the store was created with.
pub struct ReplicatedConfig {
    users: Box<dyn ErasedUsers>,
    are_users_logged: bool,
    /// The logged values, by setting name.
    settings: BTreeMap<String, String>,
    /// The Unix time of each setting's latest logged change, by name. Version 1 logs no times.
    changed_at_ms: BTreeMap<String, u64>,
    startup_settings: Box<Settings>,
    has_changed: bool,
}

const WRONG_USER_TYPE: &str = "U is the user type passed to Store::new";

impl ReplicatedConfig {
    /// If `users` lacks the default user, all connections are denied.
    pub(crate) fn new<U: UserRecord>(mut users: Users<U>, startup_settings: &Settings) -> Self {
        if !users.contains_key(DEFAULT_USER) {
            users.reset();
        }
        Self {
            users: Box::new(users),
            are_users_logged: false,
            settings: BTreeMap::new(),
            changed_at_ms: BTreeMap::new(),
            startup_settings: Box::new(startup_settings.clone()),
            has_changed: false,
        }
    }

    pub fn users<U: UserRecord>(&self) -> &Users<U> {
        (&*self.users as &dyn Any).downcast_ref().expect(WRONG_USER_TYPE)
    }

    pub fn default_user<U: UserRecord>(&self) -> &Arc<U> {
        &self.users()[DEFAULT_USER]
    }

    /// Whether the users come from the log, and not from this server's configuration.
    pub fn are_users_logged(&self) -> bool {
        self.are_users_logged
    }

    /// The settings from this server's configuration file and flags.
    pub fn startup_settings(&self) -> &Settings {
        &self.startup_settings
    }

    /// The name, the logged value and the startup value of each setting that the log overrides.
    pub fn iter_overrides(&self) -> impl Iterator<Item = (&str, &str, String)> {
        self.settings.iter().filter_map(|(name, value)| {
            Some((&**name, &**value, (Setting::find(name)?.get)(&self.startup_settings)))
        })
    }

    /// The Unix time of the latest logged change to the setting `name`, or 0 if none is known.
    pub fn get_changed_at_ms(&self, name: &str) -> u64 {
        self.changed_at_ms.get(name).copied().unwrap_or(0)
    }

    /// Returns whether a change has been replayed, or made without a request, since the last call.
    #[inline]
    pub fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// The number of bytes that `change` would add to the log.
    pub fn measure_change<U: UserRecord>(&self, change: &ConfigChange<U>) -> usize {
        self.encode_change(change, Some(u64::MAX)).len()
    }

    /// The oldest version that can replay what `change` would add to the log.
    pub fn find_min_version<U: UserRecord>(&self, change: &ConfigChange<U>) -> Version {
        let settings = change.settings.iter().filter_map(|(name, _)| Setting::find(name));
        let changed_users = change.users.iter().filter_map(|(_, user)| user.as_ref());
        let existing_users = self.users().values().filter(|_| self.must_log_all_users(change));
        let user_versions = changed_users.chain(existing_users).map(|user| user.find_min_version());
        let versions = settings.map(|setting| setting.since).chain(user_versions);
        let removes_setting = change.settings.iter().any(|(_, value)| value.is_none());
        versions.chain(removes_setting.then_some(Version::V2)).fold(Version::OLDEST, Version::max)
    }

    /// Applies `change`, and logs it as made at `unix_ms` if there is a `journal`.
    pub(crate) fn apply_change<U: UserRecord>(
        &mut self,
        change: ConfigChange<U>,
        journal: Option<&mut Journal>,
        unix_ms: u64,
    ) {
        if let Some(journal) = journal {
            let unix_ms = journal.supports(Version::V2).then_some(unix_ms);
            let records = self.encode_change(&change, unix_ms);
            Record::read_all(&records).flatten().for_each(|record| journal.record_redo(record));
            self.are_users_logged |= !change.users.is_empty();
            let names = change.iter_setting_names();
            self.changed_at_ms.extend(names.filter_map(|name| Some((name.into(), unix_ms?))));
            for (name, value) in change.settings {
                match value {
                    Some(value) => self.settings.insert(name, value),
                    None => self.settings.remove(&name),
                };
            }
        }
        let users: &mut Users<U> =
            (&mut *self.users as &mut dyn Any).downcast_mut().expect(WRONG_USER_TYPE);
        for (name, user) in change.users {
            match user {
                Some(user) => users.insert(name, user),
                None => users.remove(&name),
            };
        }
    }

    /// The first change to any user also logs the users of this server's configuration.
    fn must_log_all_users<U>(&self, change: &ConfigChange<U>) -> bool {
        !self.are_users_logged && !change.users.is_empty()
    }

    /// Returns the setting `name` of `settings` to its startup value.
    pub(crate) fn restore_setting(&self, name: &str, settings: &mut Settings) {
        if let Some(setting) = Setting::find(name) {
            (setting.copy)(&self.startup_settings, settings);
        }
    }

    pub(crate) fn mark_changed(&mut self) {
        self.has_changed = true;
    }

    fn encode_change<U: UserRecord>(
        &self,
        change: &ConfigChange<U>,
        unix_ms: Option<u64>,
    ) -> Vec<u8> {
        let mut output = Vec::new();
        for (name, value) in &change.settings {
            write_setting(name, value.as_deref(), &mut output);
        }
        if let Some(unix_ms) = unix_ms {
            change.iter_setting_names().for_each(|name| write_time(name, unix_ms, &mut output));
        }
        if self.must_log_all_users(change) {
            self.users.write_records(&mut output);
        }
        change.users.iter().for_each(|(name, user)| write_user(name, user.as_ref(), &mut output));
        output
    }

    /// Overwrites the rules of the users in a snapshot's first `chunk`, which include their password
    /// hashes. Only a standalone server can load the result, because it ignores users.
    pub fn redact_users(chunk: &mut [u8]) {
        let find_rules = |record| {
            let Ok(Record::UserPut { rules, .. }) = record else { return None };
            Some((rules.as_ptr().addr() - chunk.as_ptr().addr(), rules.len()))
        };
        for (offset, length) in Vec::from_iter(Record::read_all(chunk).filter_map(find_rules)) {
            chunk[offset..][..length].fill(b'*');
        }
    }

    /// Writes the logged settings and users for a snapshot.
    pub(crate) fn write_records(&self, output: &mut Vec<u8>) {
        self.settings.iter().for_each(|(name, value)| write_setting(name, Some(value), output));
        self.changed_at_ms.iter().for_each(|(name, &unix_ms)| write_time(name, unix_ms, output));
        if self.are_users_logged {
            self.users.write_records(output);
        }
    }

    /// Settings and users were validated before they were logged, so this build rejects one only if
    /// a newer build logged it. Their values may be secret, and appear in no error.
    pub(crate) fn replay(
        &mut self,
        record: Record,
        settings: &mut Settings,
    ) -> Result<(), RecordError> {
        let inapplicable = || RecordError::Inapplicable(record.name());
        let decode = |text| str::from_utf8(text).map_err(|_| inapplicable());
        self.has_changed = true;
        match record {
            Record::SettingPut { name, value } => {
                let (name, value) = (decode(name)?, decode(value)?);
                let setting = Setting::find(name).filter(|setting| !setting.is_immutable);
                let setting = setting
                    .ok_or_else(|| NewerVersionError::new(format_args!("the setting {name:?}")))?;
                (setting.set)(settings, value)
                    .map_err(|_| NewerVersionError::new(format_args!("the value of {name}")))?;
                self.settings.insert(name.into(), value.into());
                tracing::info!("CONFIG SET in the group's log sets {name} to {value:?}");
            }
            Record::SettingRemove { name } => {
                let name = decode(name)?;
                self.restore_setting(name, settings);
                self.settings.remove(name);
                tracing::info!("the group's log returns {name} to this node's configuration");
            }
            Record::SettingTime { name, unix_ms } => {
                self.changed_at_ms.insert(decode(name)?.into(), unix_ms);
            }
            Record::UsersClear {} => {
                tracing::info!(
                    "the users now come from the group's log, not from requirepass, user or aclfile"
                );
                self.users.reset();
                self.are_users_logged = true;
            }
            Record::UserPut { name, rules } => {
                self.users.put_encoded(name, rules).ok_or_else(|| {
                    NewerVersionError::new(format_args!(
                        "a rule of the user \"{}\"",
                        name.escape_ascii()
                    ))
                })?
            }
            Record::UserRemove { name } if name != DEFAULT_USER => {
                self.users.remove_user(name).ok_or_else(inapplicable)?
            }
            _ => return Err(inapplicable()),
        }
        Ok(())
    }
}

fn write_setting(name: &str, value: Option<&str>, output: &mut Vec<u8>) {
    let name = name.as_bytes();
    match value {
        Some(value) => Record::SettingPut { name, value: value.as_bytes() }.write(output),
        None => Record::SettingRemove { name }.write(output),
    }
}

fn write_time(name: &str, unix_ms: u64, output: &mut Vec<u8>) {
    Record::SettingTime { name: name.as_bytes(), unix_ms }.write(output);
}

fn write_user<U: UserRecord>(name: &[u8], user: Option<&Arc<U>>, output: &mut Vec<u8>) {
    match user {
        Some(user) => Record::UserPut { name, rules: &user.encode() }.write(output),
        None => Record::UserRemove { name }.write(output),
    }
}
