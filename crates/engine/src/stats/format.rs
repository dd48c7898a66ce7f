//! Conversion between typed fields and the text of `INFO`, in both directions.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use latchdb_histogram::Histogram;
use latchdb_resp::Info;

/// The text after the colon of one line, or after the `=` of one subfield.
pub trait FieldValue: Sized {
    fn write_value(&self, output: &mut String);

    fn parse_value(text: &str) -> Option<Self>;

    /// Whether the field is left out of the text.
    fn is_omitted(&self) -> bool {
        false
    }
}

/// Any number of lines.
pub trait Field: Sized {
    fn write_field(&self, name: &str, output: &mut String);

    /// Returns `None` if `info` has none of the lines.
    fn read_field(name: &str, info: &Info) -> Option<Self>;
}

impl<T: FieldValue> Field for T {
    fn write_field(&self, name: &str, output: &mut String) {
        if !self.is_omitted() {
            output.push_str(name);
            finish_line(self, output);
        }
    }

    fn read_field(name: &str, info: &Info) -> Option<Self> {
        Self::parse_value(info.get_text(name)?)
    }
}

/// One line per item, named by the field's name followed by the item's key.
impl<K: FieldValue + Ord, V: FieldValue> Field for Vec<(K, V)> {
    fn write_field(&self, prefix: &str, output: &mut String) {
        for (key, value) in self {
            output.push_str(prefix);
            key.write_value(output);
            finish_line(value, output);
        }
    }

    fn read_field(prefix: &str, info: &Info) -> Option<Self> {
        let parse_item = |(key, value)| Some((K::parse_value(key)?, V::parse_value(value)?));
        let mut items: Self = info.iter_prefix(prefix).filter_map(parse_item).collect();
        items.sort_by(|(a, _), (b, _)| a.cmp(b));
        (!items.is_empty()).then_some(items)
    }
}

fn finish_line(value: &impl FieldValue, output: &mut String) {
    output.push(':');
    value.write_value(output);
    output.push_str("\r\n");
}

fn write_display(value: impl Display, output: &mut String) {
    write!(output, "{value}").expect("writing to a String cannot fail");
}

/// Declares a struct with one `INFO` line per field, in order. A line is named after its field,
/// unless `as "name"` follows. A field that is itself such a struct contributes its own lines.
macro_rules! info_fields {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident $(as $line:literal)?: $type:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Field for $name {
            fn write_field(&self, _: &str, output: &mut String) {
                $(self.$field.write_field([$($line,)? stringify!($field)][0], output);)*
            }

            fn read_field(_: &str, info: &Info) -> Option<Self> {
                $(let $field = <$type>::read_field([$($line,)? stringify!($field)][0], info);)*
                let is_present = $($field.is_some())||*;
                is_present.then(|| Self { $($field: $field.unwrap_or_default(),)* })
            }
        }

        impl Field for Option<$name> {
            fn write_field(&self, name: &str, output: &mut String) {
                self.iter().for_each(|fields| fields.write_field(name, output));
            }

            fn read_field(name: &str, info: &Info) -> Option<Self> {
                $name::read_field(name, info).map(Some)
            }
        }
    )*};
}

/// Declares a struct that is the value of one line, in the form `field=value,field=value`.
macro_rules! info_subfields {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl FieldValue for $name {
            fn write_value(&self, output: &mut String) {
                let start = output.len();
                $(if !self.$field.is_omitted() {
                    if output.len() > start {
                        output.push(',');
                    }
                    output.push_str(concat!(stringify!($field), "="));
                    self.$field.write_value(output);
                })*
            }

            fn parse_value(text: &str) -> Option<Self> {
                $(let $field = Info::get_subfield(text, stringify!($field));)*
                Some(Self { $($field: $field.and_then(<$type>::parse_value).unwrap_or_default(),)* })
            }
        }
    )*};
}

pub(super) use {info_fields, info_subfields};

macro_rules! impl_field_value_for_integers {
    ($($type:ty),*) => {$(
        impl FieldValue for $type {
            fn write_value(&self, output: &mut String) {
                output.push_str(itoa::Buffer::new().format(*self));
            }

            fn parse_value(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

impl_field_value_for_integers!(u16, u32, u64, i64);

impl FieldValue for bool {
    fn write_value(&self, output: &mut String) {
        output.push(if *self { '1' } else { '0' });
    }

    fn parse_value(text: &str) -> Option<Self> {
        u64::parse_value(text).map(|number| number != 0)
    }
}

impl FieldValue for String {
    fn write_value(&self, output: &mut String) {
        output.push_str(self);
    }

    fn parse_value(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

impl FieldValue for Cow<'static, str> {
    fn write_value(&self, output: &mut String) {
        output.push_str(self);
    }

    fn parse_value(text: &str) -> Option<Self> {
        Some(Cow::Owned(text.into()))
    }
}

impl FieldValue for Histogram {
    fn write_value(&self, output: &mut String) {
        write_display(self, output);
    }

    fn parse_value(text: &str) -> Option<Self> {
        Self::parse(text)
    }
}

impl<T: FieldValue> FieldValue for Option<T> {
    fn write_value(&self, output: &mut String) {
        self.iter().for_each(|value| value.write_value(output));
    }

    fn parse_value(text: &str) -> Option<Self> {
        T::parse_value(text).map(Some)
    }

    fn is_omitted(&self) -> bool {
        self.is_none()
    }
}

/// A number that is displayed with `DIGITS` digits after the decimal point.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Decimal<const DIGITS: usize>(pub f64);

impl<const DIGITS: usize> Display for Decimal<DIGITS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.DIGITS$}", self.0)
    }
}

impl<const DIGITS: usize> FieldValue for Decimal<DIGITS> {
    fn write_value(&self, output: &mut String) {
        write_display(self, output);
    }

    fn parse_value(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

/// The result of the most recent attempt at an operation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Ok,
    Err,
}

impl Status {
    pub fn from_failure(has_failed: bool) -> Self {
        if has_failed { Self::Err } else { Self::Ok }
    }
}

impl FieldValue for Status {
    fn write_value(&self, output: &mut String) {
        output.push_str(if *self == Self::Ok { "ok" } else { "err" });
    }

    fn parse_value(text: &str) -> Option<Self> {
        Some(Self::from_failure(text != "ok"))
    }
}

/// A node's role in its group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NodeRole {
    Leader,
    Follower,
    /// A voter with no contact with a leader, or a leader with no contact with a majority.
    Candidate,
    /// Catching up, and not yet a voter.
    Learner,
    /// Not yet a member.
    #[default]
    Joining,
}

impl NodeRole {
    pub const ALL: [Self; 5] =
        [Self::Leader, Self::Follower, Self::Candidate, Self::Learner, Self::Joining];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Candidate => "candidate",
            Self::Learner => "learner",
            Self::Joining => "joining",
        }
    }
}

impl Display for NodeRole {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FieldValue for NodeRole {
    fn write_value(&self, output: &mut String) {
        output.push_str(self.as_str());
    }

    fn parse_value(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.as_str() == text)
    }
}
