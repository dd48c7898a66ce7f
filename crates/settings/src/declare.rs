//! The macro that generates the [`Settings`] struct and its metadata table.

use latchdb_version::Version;

use crate::Settings;

/// Metadata and accessors of one setting. See [`Settings::ALL`].
pub struct Setting {
    pub(crate) field: &'static str,
    pub(crate) description: &'static str,
    /// A legacy name that Redis also accepts.
    pub alias: Option<&'static str>,
    pub default: &'static str,
    /// Whether it can be set only at startup.
    pub is_immutable: bool,
    /// Whether its value must not appear in logs or error messages.
    pub is_secret: bool,
    pub kind: ValueKind,
    /// The version that introduced it. A group replicates it only from that feature version on.
    pub since: Version,
    pub get: fn(&Settings) -> String,
    /// Copies the value from the first argument to the second.
    pub copy: fn(&Settings, &mut Settings),
    pub set: fn(&mut Settings, &str) -> Result<(), SettingError>,
}

/// How a value is written in a configuration file or on the command line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueKind {
    /// Exactly one argument.
    Scalar,
    /// Any number of arguments, which `set` takes joined by spaces.
    List,
    /// One argument that names a file or a directory.
    Path,
}

/// Why a value was rejected. The messages match those of Redis's `CONFIG SET`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("argument must be between {min} and {max} inclusive")]
    OutOfRange { min: String, max: String },
    #[error("{0}")]
    Invalid(&'static str),
}

impl Setting {
    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    pub fn description(&self) -> &'static str {
        self.description.trim()
    }

    /// Looks up a setting by name or alias, case-insensitively.
    pub fn find(name: &str) -> Option<&'static Self> {
        let name = name.to_ascii_lowercase();
        Settings::ALL.iter().find(|setting| setting.name() == name || setting.alias == Some(&name))
    }
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let visible = Self::ALL.iter().filter(|setting| !setting.is_secret);
        f.debug_map().entries(visible.map(|setting| (setting.field, (setting.get)(self)))).finish()
    }
}

macro_rules! settings {
    ($(
        #[doc = $description:literal]
        $field:ident: $type:ty = $default:literal
        $(, within $range:expr)? $(, alias $alias:literal)? $(, immutable $(@$immutable:tt)?)?
        $(, since $since:ident)?;
    )*) => {
        #[derive(Clone, PartialEq)]
        pub struct Settings {
            $(#[doc = $description] pub $field: <$type as $crate::values::Syntax>::Value,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                use $crate::values::Syntax;
                Self { $($field: <$type>::parse($default).expect("defaults are valid"),)* }
            }
        }

        impl Settings {
            pub const ALL: &[Setting] = &[$(Setting {
                field: stringify!($field),
                description: $description,
                alias: $crate::declare::first!($(Some($alias),)? None),
                default: $default,
                is_immutable: $crate::declare::first!($(true $($immutable)?,)? false),
                is_secret: <$type as $crate::values::Syntax>::IS_SECRET,
                kind: <$type as $crate::values::Syntax>::KIND,
                since: $crate::declare::first!(
                    $(latchdb_version::Version::$since,)? latchdb_version::Version::V1
                ),
                get: |settings| <$type as $crate::values::Syntax>::format(&settings.$field),
                copy: |source, target| target.$field.clone_from(&source.$field),
                set: |settings, text| {
                    let value = <$type as $crate::values::Syntax>::parse(text)?;
                    $(
                        let range = $range;
                        if !range.contains(&value) {
                            let (min, max) = (range.start().to_string(), range.end().to_string());
                            return Err(SettingError::OutOfRange { min, max });
                        }
                    )?
                    <$type as $crate::values::Syntax>::store(&mut settings.$field, value);
                    Ok(())
                },
            },)*];
        }
    };
}

macro_rules! first {
    ($first:expr $(, $rest:expr)?) => {
        $first
    };
}

pub(crate) use {first, settings};
