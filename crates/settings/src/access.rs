//! Value types of the authentication and ACL settings.

use crate::SettingError::{self, Invalid};
use crate::ValueKind;
use crate::values::{Syntax, keyword_syntax};

/// A string that must not appear in logs or error messages.
pub struct Secret;

impl Syntax for Secret {
    type Value = String;

    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<String, SettingError> {
        Ok(text.to_owned())
    }

    fn format(value: &String) -> String {
        value.clone()
    }
}

/// One argument vector per user: the name, then the ACL rules. The engine parses the rules.
pub struct Users;

impl Syntax for Users {
    type Value = Vec<Vec<Vec<u8>>>;

    const KIND: ValueKind = ValueKind::List;
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self::Value, SettingError> {
        let split_line = |line: &str| line.split_ascii_whitespace().map(Vec::from).collect();
        Ok(text.lines().map(split_line).filter(|argv: &Vec<_>| !argv.is_empty()).collect())
    }

    fn format(users: &Self::Value) -> String {
        let lines: Vec<_> = users.iter().map(|argv| argv.join(&b' ')).collect();
        String::from_utf8_lossy(&lines.join(&b'\n')).into_owned()
    }

    fn store(users: &mut Self::Value, new_users: Self::Value) {
        users.extend(new_users);
    }
}

/// The pub/sub channel permissions of a new user.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChannelsDefault {
    All,
    None,
}

keyword_syntax!(
    ChannelsDefault, "argument(s) must be one of the following: allchannels, resetchannels",
    "allchannels" => Self::All, "resetchannels" => Self::None
);

#[cfg(test)]
mod tests {
    use crate::{Setting, Settings};

    #[test]
    fn repeated_user_setting_appends() {
        let (user, mut settings) = (Setting::find("user").unwrap(), Settings::default());
        for line in ["alice  on", "", "bob"] {
            (user.set)(&mut settings, line).unwrap();
        }
        assert_eq!((user.get)(&settings), "alice on\nbob");
    }

    #[test]
    fn debug_output_omits_secrets() {
        let mut settings = Settings::default();
        for name in ["requirepass", "group-secret", "user"] {
            (Setting::find(name).unwrap().set)(&mut settings, "hunter2").unwrap();
        }
        assert!(!format!("{settings:?}").contains("hunter2"));
    }
}
