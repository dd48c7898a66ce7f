//! Value types of the logging and supervision settings.

use crate::SettingError::{self, Invalid};
use crate::values::{Syntax, keyword_syntax};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
    Nothing,
}

keyword_syntax!(
    LogLevel, "argument(s) must be one of the following: debug, verbose, notice, warning, nothing",
    "debug" => Self::Debug, "verbose" => Self::Verbose, "notice" => Self::Notice,
    "warning" => Self::Warning, "nothing" => Self::Nothing
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Supervised {
    No,
    Systemd,
    Auto,
}

keyword_syntax!(
    Supervised, "argument(s) must be one of the following: systemd, auto, no",
    "no" => Self::No, "systemd" => Self::Systemd, "auto" => Self::Auto
);
