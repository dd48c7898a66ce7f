//! Lua values in Rust. Only numbers and booleans are copied; other values refer to the stack.

/// A stack index, counted from 1 at the first argument.
pub type Slot = usize;

/// A table, identified by its stack index.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Table(pub Slot);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    String(&'a [u8]),
    Table(Table),
    Function(Slot),
    Coroutine(Slot),
    /// `cjson.null`, the only userdata that is visible to scripts.
    Null,
}

impl<'a> Value<'a> {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Boolean(_) => "boolean",
            Self::Number(_) => "number",
            Self::String(_) => "string",
            Self::Table(_) => "table",
            Self::Function(_) => "function",
            Self::Coroutine(_) => "thread",
            Self::Null => "userdata",
        }
    }

    pub fn is_true(&self) -> bool {
        !matches!(self, Self::Nil | Self::Boolean(false))
    }

    pub fn as_string(&self) -> Option<&'a [u8]> {
        if let Self::String(bytes) = self { Some(bytes) } else { None }
    }
}

macro_rules! conversions {
    ($($source:ty => $convert:expr,)*) => {$(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(source: $source) -> Self {
                $convert(source)
            }
        }
    )*};
}

conversions! {
    bool => Value::Boolean,
    f64 => Value::Number,
    i32 => |number| Value::Number(f64::from(number)),
    usize => |number| Value::Number(number as f64),
    &'a [u8] => Value::String,
    &'a str => |text: &'a str| Value::String(text.as_bytes()),
    Table => Value::Table,
}

/// A value stored at a fixed index in Lua's registry, so that a lookup needs no hashing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pinned {
    ErrorHandler = 1,
    /// The globals while a script runs.
    Globals,
    /// The globals while a library loads.
    LoadingGlobals,
    GlobalsMetatable,
    /// Maps each read-only proxy to its hidden table.
    Contents,
    Keys,
    Argv,
    Err,
    Ok,
    Double,
    BigNumber,
    VerbatimString,
    Map,
    Set,
}

impl Pinned {
    pub const COUNT: usize = Self::Set as usize;

    /// The pinned values that are strings.
    pub const NAMES: [(Self, &str); 9] = [
        (Self::Keys, "KEYS"),
        (Self::Argv, "ARGV"),
        (Self::Err, "err"),
        (Self::Ok, "ok"),
        (Self::Double, "double"),
        (Self::BigNumber, "big_number"),
        (Self::VerbatimString, "verbatim_string"),
        (Self::Map, "map"),
        (Self::Set, "set"),
    ];
}
