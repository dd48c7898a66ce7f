//! Applies directives, then flags, to the default settings.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{self, Path, PathBuf};

use latchdb_settings::{Setting, Settings, ValueKind, split_host_port};

use crate::compatibility::{self, Handling};
use crate::directives::Directive;
use crate::error::{ConfigError, ErrorKind, Location};

/// Redis's default without a `save` line. Its stock files have none.
const REDIS_SAVE_POINTS: [[u64; 2]; 3] = [[3600, 1], [300, 100], [60, 10_000]];

/// The settings for which every value but the default can lose acknowledged writes.
const DURABILITY_SETTINGS: [&str; 2] = ["appendonly", "appendfsync"];

/// The directives that name Redis's data files, and their defaults.
const REDIS_FILE_DIRECTIVES: [(&str, &str); 3] = [
    ("appenddirname", "appendonlydir"),
    ("appendfilename", "appendonly.aof"),
    ("dbfilename", "dump.rdb"),
];

/// A setting given on the command line.
pub struct Flag {
    pub setting: &'static Setting,
    pub value: String,
}

#[derive(Debug)]
pub struct Configuration {
    /// Paths in it are absolute.
    pub settings: Settings,
    /// The names of the settings that the file or a flag gives.
    pub configured_names: BTreeSet<String>,
    /// The file's directives that have no effect, without duplicates.
    pub ignored: Vec<String>,
    /// Directives that are overruled to keep writes durable, or applied only approximately.
    pub warnings: Vec<String>,
    /// The files in `dir` that Redis would load with this configuration, in order of precedence.
    pub redis_files: Vec<PathBuf>,
}

enum Source {
    File(Location),
    Flag,
}

#[derive(Default)]
pub struct ConfigBuilder {
    settings: Settings,
    /// The source of each explicitly configured setting, by name.
    sources: BTreeMap<String, Source>,
    /// The names of Redis's data files, by directive. Empty if there is no configuration file.
    redis_file_names: BTreeMap<&'static str, String>,
    ignored: BTreeSet<String>,
    warnings: Vec<String>,
}

impl ConfigBuilder {
    /// Applies the defaults that Redis would use. Called only if there is a configuration file.
    pub fn apply_redis_defaults(&mut self) {
        self.settings.save = REDIS_SAVE_POINTS.to_vec();
        self.redis_file_names
            .extend(REDIS_FILE_DIRECTIVES.map(|(directive, name)| (directive, name.into())));
    }

    pub fn apply_directive(&mut self, directive: &Directive) -> Result<(), ConfigError> {
        let Directive { location, name, values } = directive;
        match name.as_str() {
            "databases" => return self.validate_database_count(directive),
            "client-output-buffer-limit" => return self.apply_output_limits(directive),
            _ => {}
        }
        if let Some(setting) = Setting::find(name) {
            return self.apply_setting(setting, &join_values(directive, setting)?, location);
        }
        if let Some(file_name) = self.redis_file_names.get_mut(name.as_str()) {
            *file_name = directive.get_single_value()?.into();
        }
        match compatibility::find_handling(name) {
            Some(Handling::Renamed(setting)) => {
                self.apply_setting(get_setting(setting), directive.get_single_value()?, location)?
            }
            Some(Handling::Ignored) => _ = self.ignored.insert(name.clone()),
            Some(Handling::Unsupported { accepted_values, advice }) => {
                if !accepted_values.contains(&values.join(" ").to_ascii_lowercase().as_str()) {
                    return Err(location
                        .to_error(ErrorKind::UnsupportedDirective { name: name.clone(), advice }));
                }
            }
            None => {
                let suggestion = compatibility::suggest_directive(name);
                return Err(location
                    .to_error(ErrorKind::UnknownDirective { name: name.clone(), suggestion }));
            }
        }
        Ok(())
    }

    pub fn apply_flag(&mut self, Flag { setting, value }: &Flag) -> Result<(), ConfigError> {
        let previous_source = self.sources.insert(setting.name(), Source::Flag);
        let is_repeated = matches!(previous_source, Some(Source::Flag));
        Ok(self.assign_or_append(setting, value, "--", is_repeated)?)
    }

    fn apply_setting(
        &mut self,
        setting: &Setting,
        value: &str,
        location: &Location,
    ) -> Result<(), ConfigError> {
        let is_repeated =
            self.sources.insert(setting.name(), Source::File(location.clone())).is_some();
        self.assign_or_append(setting, value, "", is_repeated)
            .map_err(|kind| location.to_error(kind))
    }

    /// Repeated `save` lines accumulate, and so do repeated `--save` flags. An empty value discards
    /// the earlier points.
    fn assign_or_append(
        &mut self,
        setting: &Setting,
        value: &str,
        name_prefix: &str,
        is_repeated: bool,
    ) -> Result<(), ErrorKind> {
        let earlier_points =
            (is_repeated && setting.name() == "save").then(|| mem::take(&mut self.settings.save));
        assign_value(&mut self.settings, setting, value, name_prefix)?;
        if let Some(earlier_points) = earlier_points
            && !self.settings.save.is_empty()
        {
            self.settings.save.splice(..0, earlier_points);
        }
        Ok(())
    }

    /// Returns the line that set `name`, or `None` if its value comes from a flag or the default.
    fn get_location(&self, name: &str) -> Option<&Location> {
        match self.sources.get(name)? {
            Source::File(location) => Some(location),
            Source::Flag => None,
        }
    }

    /// Accepts a lower count with a warning: a client that needs fewer databases works with more.
    fn validate_database_count(&mut self, directive: &Directive) -> Result<(), ConfigError> {
        let (location, count) = (&directive.location, self.settings.databases);
        match directive.get_single_value()?.parse() {
            Ok(requested) if requested == count => {}
            Ok(requested @ 1..) if requested < count => {
                self.warnings
                    .push(format!("{location}: there are {count} databases, not {requested}"));
            }
            _ => return Err(location.to_error(ErrorKind::InvalidDatabaseCount { max: count })),
        }
        Ok(())
    }

    /// Applies `CLASS HARD SOFT SECONDS`, which may repeat. Only hard limits map to a setting.
    fn apply_output_limits(
        &mut self,
        Directive { location, name, values }: &Directive,
    ) -> Result<(), ConfigError> {
        let argv: Vec<_> = values.iter().flat_map(|value| value.split_ascii_whitespace()).collect();
        let (limits @ [_, ..], []) = argv.as_chunks() else {
            return Err(location.to_error(ErrorKind::MalformedOutputLimit));
        };
        for &[class, hard, soft, _] in limits {
            let setting = match class.to_ascii_lowercase().as_str() {
                "normal" => "client-reply-buffer-limit",
                "pubsub" => "subscriber-buffer-limit",
                "replica" | "slave" => continue,
                _ => return Err(location.to_error(ErrorKind::UnknownClientClass(class.into()))),
            };
            // 0 maps to the default: with no limit, a client that never reads could exhaust memory.
            let is_zero = |size: &str| size.trim_end_matches(char::is_alphabetic) == "0";
            let hard =
                if is_zero(hard) { get_setting("client-reply-buffer-limit").default } else { hard };
            self.apply_setting(get_setting(setting), hard, location)?;
            if !is_zero(soft) {
                self.ignored.insert(format!("{name}'s soft limits"));
            }
        }
        Ok(())
    }

    pub fn build(mut self) -> Result<Configuration, ConfigError> {
        if let (Some(location), Some(0)) =
            (self.get_location("port"), self.settings.get_plaintext_port())
        {
            return Err(location.to_error(ErrorKind::NoListener));
        }
        self.infer_port_from_group();
        self.reject_unimported_redis_data()?;
        self.resolve_paths()?;
        if !self.settings.allow_data_loss {
            self.restore_durability()?;
        }
        if !self.settings.appendonly && !self.sources.contains_key("save") {
            // Otherwise even a clean restart would lose every write.
            self.settings.save = REDIS_SAVE_POINTS.to_vec();
        }
        let redis_files = self.list_redis_files();
        let Self { settings, sources, ignored, warnings, .. } = self;
        Ok(Configuration {
            settings,
            configured_names: sources.into_keys().collect(),
            ignored: ignored.into_iter().collect(),
            warnings,
            redis_files,
        })
    }

    fn list_redis_files(&self) -> Vec<PathBuf> {
        let names =
            REDIS_FILE_DIRECTIVES.map(|(directive, _)| self.redis_file_names.get(directive));
        let [Some(aof_directory), Some(aof), Some(rdb)] = names else { return Vec::new() };
        vec![Path::new(aof_directory).join(format!("{aof}.manifest")), aof.into(), rdb.into()]
    }

    /// A node without an explicit `port` listens on the port of its own address in `group`.
    fn infer_port_from_group(&mut self) {
        let own_address = self.settings.group.get(&self.settings.node_id);
        let port =
            own_address.and_then(|address| split_host_port(address).ok()).map(|(_, port)| port);
        if !self.sources.contains_key("port") && !self.settings.tls_replication {
            self.settings.port = port.unwrap_or(self.settings.port);
        }
    }

    /// Without `dir`, Redis stores its data in the working directory, while latchdb would silently
    /// start empty in its default data directory.
    fn reject_unimported_redis_data(&self) -> Result<(), ConfigError> {
        let is_first_start = !self.sources.contains_key("dir") && !self.settings.dir.exists();
        match self.redis_file_names.values().find(|name| is_first_start && Path::new(name).exists())
        {
            None => Ok(()),
            Some(name) => Err(ErrorKind::UnimportedRedisData(name.clone()).into()),
        }
    }

    /// Makes all paths absolute. Redis changes to `dir`, so relative paths in a file are resolved
    /// against `dir`. Those in flags are resolved against the working directory.
    fn resolve_paths(&mut self) -> Result<(), ConfigError> {
        let dir = self.sources.contains_key("dir").then(|| self.settings.dir.clone());
        for setting in Settings::ALL.iter().filter(|setting| setting.kind == ValueKind::Path) {
            let (name, value) = (setting.name(), (setting.get)(&self.settings));
            if value.is_empty() {
                continue;
            }
            let base_directory =
                dir.as_deref().filter(|_| name != "dir" && self.get_location(&name).is_some());
            let path = path::absolute(base_directory.unwrap_or(Path::new("")).join(&value))
                .map_err(|cause| ErrorKind::UnresolvablePath { name, path: value, cause })?;
            // If the working directory's name is not UTF-8, the path stays relative.
            if let Some(path) = path.to_str() {
                assign_value(&mut self.settings, setting, path, "")?;
            }
        }
        Ok(())
    }

    /// Reverts the lines of a file that weaken durability, since Redis's stock files have them and
    /// the operator may never have chosen them. A flag is deliberate, and is kept.
    fn restore_durability(&mut self) -> Result<(), ConfigError> {
        let mut reverted_lines = Vec::new();
        for name in DURABILITY_SETTINGS {
            let setting = get_setting(name);
            let value = (setting.get)(&self.settings);
            if let Some(location) = self.get_location(name).filter(|_| value != setting.default) {
                reverted_lines.push(format!("`{name} {value}` ({location})"));
                assign_value(&mut self.settings, setting, setting.default, "")?;
            }
        }
        if !reverted_lines.is_empty() {
            self.warnings.push(format!(
                "ignoring {}, which could lose acknowledged writes and grant a lock twice. \
                 To give up durability, add `allow-data-loss yes`",
                reverted_lines.join(" and ")
            ));
        }
        Ok(())
    }
}

fn get_setting(name: &str) -> &'static Setting {
    Setting::find(name).expect("the setting is declared")
}

/// Parses `value` into `settings`. `name_prefix` precedes the setting's name in an error.
fn assign_value(
    settings: &mut Settings,
    setting: &Setting,
    value: &str,
    name_prefix: &str,
) -> Result<(), ErrorKind> {
    (setting.set)(settings, value).map_err(|cause| ErrorKind::InvalidValue {
        name: format!("{name_prefix}{}", setting.name()),
        value: (!setting.is_secret).then(|| value.into()),
        cause,
    })
}

fn join_values(directive: &Directive, setting: &Setting) -> Result<String, ConfigError> {
    let Directive { location, name, values } = directive;
    if setting.kind != ValueKind::List || values.len() == 1 {
        return directive.get_single_value().map(String::from);
    }
    // The setting splits the joined list at spaces again, which only an ACL selector survives.
    let would_split =
        |argument: &String| argument.contains(char::is_whitespace) && !argument.starts_with('(');
    if values.iter().any(would_split) {
        let is_secret = setting.is_secret;
        return Err(location.to_error(ErrorKind::SpaceInListItem { name: name.clone(), is_secret }));
    }
    Ok(values.join(" "))
}
