//! Loading users from the `user` setting and from the ACL file.
//!
//! These errors are written to the server's log, so they never quote a rule that could be a
//! password.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use latchdb_settings::{ChannelsDefault, Settings};

use super::{DEFAULT_USER, InvalidRule, RuleError, User, Users, split_tokens};
use crate::error::format_argument;

/// The maximum number of invalid lines that one error reports.
const MAX_REPORTED_LINES: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum UserConfigError {
    #[error("users are given both by `user` and by `aclfile`: keep only one")]
    ConflictingSources,
    #[error("in a `user` setting: {0}")]
    InvalidSetting(DefinitionError),
    /// Each error has its line number.
    #[error("{}", format_line_errors(path, errors))]
    InvalidFile { path: PathBuf, errors: Vec<(usize, DefinitionError)> },
}

/// Why the definition of one user is invalid.
#[derive(Debug, thiserror::Error)]
pub enum DefinitionError {
    #[error("the line should start with user keyword followed by the username")]
    MissingName,
    #[error("the file must be UTF-8, not UTF-16")]
    Utf16,
    #[error("{0}")]
    InvalidName(&'static str),
    #[error("{}", format!("Duplicate user {name:?} found").replace('"', "'"))]
    Duplicate { name: String },
    /// `number` counts from 1. `text` is present only if the rule cannot contain a password.
    #[error(
        "rule {number}{} of user {name:?}: {cause}",
        text.as_ref().map(|text| format!(" {text:?}")).unwrap_or_default()
    )]
    InvalidRule { name: String, number: usize, text: Option<String>, cause: RuleError },
}

fn format_line_errors(path: &Path, errors: &[(usize, DefinitionError)]) -> String {
    let lines =
        errors.iter().map(|(number, error)| format!("{}:{number}: {error}.", path.display()));
    lines.collect::<Vec<_>>().join(" ")
}

/// Validates the users in `settings`, and adds those defined in `file`, the contents of `aclfile`.
/// An engine created with the resulting settings starts with all of them.
pub fn configure_users(
    settings: &mut Settings,
    file: Option<&[u8]>,
) -> Result<(), UserConfigError> {
    if let (Some(path), Some(file)) = (&settings.aclfile, file) {
        if !settings.user.is_empty() {
            return Err(UserConfigError::ConflictingSources);
        }
        parse_acl_file(path, file, settings.acl_pubsub_default)?;
        let definitions =
            tokenize_lines(file).map(|(_, tokens)| tokens.into_iter().skip(1).map(Vec::from));
        settings.user = definitions.map(Iterator::collect).collect();
    }
    let defines_default =
        settings.user.iter().any(|tokens| tokens.first().is_some_and(|name| name == DEFAULT_USER));
    if defines_default && !settings.requirepass.is_empty() {
        tracing::warn!("requirepass has no effect, since the user `default` has rules of its own");
    }
    load_initial_users(settings).map(drop)
}

/// The users of the `user` setting, plus a default user if that defines none.
pub fn load_initial_users(settings: &Settings) -> Result<Users, UserConfigError> {
    let mut users = Users::new();
    for tokens in &settings.user {
        let tokens: Vec<_> = tokens.iter().map(Vec::as_slice).collect();
        define_user(&mut users, &tokens, settings.acl_pubsub_default)
            .map_err(UserConfigError::InvalidSetting)?;
    }
    users.entry(DEFAULT_USER.into()).or_insert_with(|| {
        let user = User::from_description(DEFAULT_USER, b"on ~* &* +@all").expect("valid rules");
        Arc::new(user.with_only_password(settings.requirepass.as_bytes()))
    });
    Ok(users)
}

/// Parses the contents of an ACL file. `path` is used only in errors.
pub fn parse_acl_file(
    path: &Path,
    file: &[u8],
    channels: ChannelsDefault,
) -> Result<Users, UserConfigError> {
    let mut users = Users::new();
    let errors = tokenize_lines(file).filter_map(|(number, tokens)| {
        let result = match &tokens[..] {
            [keyword, definition @ ..] if keyword.eq_ignore_ascii_case(b"user") => {
                define_user(&mut users, definition, channels)
            }
            _ if tokens.concat().contains(&0) => Err(DefinitionError::Utf16),
            _ => Err(DefinitionError::MissingName),
        };
        result.err().map(|error| (number, error))
    });
    let errors: Vec<_> = errors.take(MAX_REPORTED_LINES).collect();
    if errors.is_empty() {
        Ok(users)
    } else {
        Err(UserConfigError::InvalidFile { path: path.into(), errors })
    }
}

/// The line number and tokens of each line that is neither blank nor a comment.
fn tokenize_lines(file: &[u8]) -> impl Iterator<Item = (usize, Vec<&[u8]>)> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let lines = file.split_inclusive(|&byte| byte == b'\n').zip(1..);
    // A bare CR must also end a line, or a comment would hide the users that follow it.
    lines
        .flat_map(|(line, number)| {
            line.split(|&byte| byte == b'\r').map(move |line| (number, line))
        })
        .map(|(number, line)| (number, split_tokens(line).collect::<Vec<_>>()))
        .filter(|(_, tokens)| tokens.first().is_some_and(|token| !token.starts_with(b"#")))
}

/// Adds a user to `users`. `tokens` is its name followed by its rules.
fn define_user(
    users: &mut Users,
    tokens: &[&[u8]],
    channels: ChannelsDefault,
) -> Result<(), DefinitionError> {
    let [name, rules @ ..] = tokens else { return Err(DefinitionError::MissingName) };
    User::validate_name(name).map_err(DefinitionError::InvalidName)?;
    if users.contains_key(*name) {
        return Err(DefinitionError::Duplicate { name: format_argument(name).into() });
    }
    let user = User::new(name, channels).with_rules(rules, channels);
    let user = user.map_err(|InvalidRule { position, rule, cause }| {
        let is_quotable = cause == RuleError::UnknownCommand && !rule.starts_with(b"(");
        DefinitionError::InvalidRule {
            name: format_argument(name).into(),
            number: position + 1,
            text: is_quotable.then(|| format_argument(&rule).into()),
            cause,
        }
    })?;
    users.insert(user.name.clone(), Arc::new(user));
    Ok(())
}
