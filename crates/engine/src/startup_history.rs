//! When the operator last changed each setting in a node's configuration file or flags.
//!
//! In a group, `CONFIG SET` is logged and outlives restarts, so a setting has two sources. The later
//! change wins. Each node compares its configuration only with its own at the previous start, so
//! nodes that are configured differently do not undo a `CONFIG SET` by taking turns as the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use latchdb_settings::Settings;
use latchdb_store::{ConfigChange, PASSWORD_SETTING, Store, Version};
use sha2::{Digest, Sha256};
use tracing::{info, warn};

use crate::acl::{DEFAULT_USER, User};

/// The fingerprint of a setting that is not configured.
const DEFAULT_FINGERPRINT: &str = "default";

#[derive(Debug, PartialEq, Eq)]
struct SettingHistory {
    /// A hash of the value, which may be a password.
    fingerprint: String,
    /// The Unix time of the start at which the value changed, or 0 if it never has.
    changed_at_ms: u64,
}

/// The history of each mutable setting. Its text has a line for each: name, time and fingerprint.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct StartupHistory(BTreeMap<String, SettingHistory>);

impl StartupHistory {
    /// Skips malformed lines. A setting without a line counts as unchanged at the next start.
    pub fn parse(text: &str) -> Self {
        let parse_line = |line: &str| {
            let [name, time, fingerprint] = *line.split(' ').collect::<Vec<_>>() else {
                return None;
            };
            let (fingerprint, changed_at_ms) = (fingerprint.to_owned(), time.parse().ok()?);
            Some((name.to_owned(), SettingHistory { fingerprint, changed_at_ms }))
        };
        Self(text.lines().filter_map(parse_line).collect())
    }

    /// The history after a start with `settings`. Those not in `configured_names` are defaults, so
    /// stating a default value is a change, and a default that an upgrade changes is not.
    pub fn record_start(
        &self,
        settings: &Settings,
        configured_names: &BTreeSet<String>,
        unix_ms: u64,
    ) -> Self {
        let mutable_settings = Settings::ALL.iter().filter(|setting| !setting.is_immutable);
        let entries = mutable_settings.map(|setting| {
            let name = setting.name();
            let fingerprint = if configured_names.contains(&name) {
                format!("{:x}", Sha256::digest((setting.get)(settings)))
            } else {
                DEFAULT_FINGERPRINT.to_owned()
            };
            let changed_at_ms = self.0.get(&name).map_or(0, |previous| {
                if previous.fingerprint == fingerprint { previous.changed_at_ms } else { unix_ms }
            });
            (name, SettingHistory { fingerprint, changed_at_ms })
        });
        Self(entries.collect())
    }

    /// Logs the end of each override that is older than this node's change of the same setting, and
    /// reports the others. A new leader calls this before its first request.
    pub fn apply_to_group(&self, store: &mut Store) {
        let change = self.build_change(store);
        if !change.is_empty() {
            let record_bytes = store.config.measure_change(&change);
            if store.journal.supports(Version::V2) && store.journal.has_log_space(record_bytes) {
                for name in change.iter_setting_names() {
                    info!(
                        "{name} has changed in this node's configuration, and replaces the group's value"
                    );
                }
                store.apply_unrequested_config_change(change);
            } else {
                warn!(
                    "the changes to this node's configuration do not replace CONFIG SET's values, because \
                     the group's feature version is 1 or the disk is full"
                );
            }
        }
        for (name, value, startup_value) in store.config.iter_overrides() {
            warn!(
                "{name} is {value:?} by CONFIG SET, which overrides {startup_value:?} in this node's \
                 configuration; CONFIG UNSET {name} removes the override"
            );
        }
    }

    fn build_change(&self, store: &Store) -> ConfigChange<User> {
        let config = &store.config;
        let is_newer = |name: &str| {
            self.0
                .get(name)
                .is_some_and(|history| history.changed_at_ms > config.get_changed_at_ms(name))
        };
        let outdated = config.iter_overrides().filter(|(name, ..)| is_newer(name));
        let settings = outdated.map(|(name, ..)| (name.to_owned(), None)).collect();
        let mut change = ConfigChange { settings, users: Vec::new() };

        // Removing the password from a file does not open the group, and a `user default` line takes
        // precedence over `requirepass`.
        let Settings { requirepass, user, .. } = config.startup_settings();
        let has_default_line =
            user.iter().any(|tokens| tokens.first().is_some_and(|name| name == DEFAULT_USER));
        if config.are_users_logged()
            && is_newer(PASSWORD_SETTING)
            && !requirepass.is_empty()
            && !has_default_line
        {
            let user = User::clone(config.default_user::<User>());
            change.put_user(DEFAULT_USER, user.with_only_password(requirepass.as_bytes()));
        }
        change
    }
}

impl Display for StartupHistory {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, SettingHistory { fingerprint, changed_at_ms })| {
            writeln!(f, "{name} {changed_at_ms} {fingerprint}")
        })
    }
}
