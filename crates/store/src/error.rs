//! The errors of store operations. Clients match on their reply texts.

use std::borrow::Cow;

use latchdb_version::Version;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.reply_text())]
pub enum Error {
    WrongType,
    NotInteger,
    FieldNotInteger,
    Overflow,
    /// A debit exceeds its counter.
    Insufficient(Box<InsufficientCounter>),
    /// The key with this name has a reserved counter, which the change would endanger.
    Reserved(Box<[u8]>),
    /// The database with this index has reserved counters.
    ReservedDatabase(usize),
    /// A string would exceed `proto-max-bulk-len`.
    StringTooLong,
    /// A glob pattern could take quadratic time to match.
    PatternTooComplex,
    /// A grant's lease already ends at its cap.
    GrantMaxHold,
    /// A grant has no renewals left.
    GrantMaxRenewals,
    /// Renewing the lock key with this name would exceed `lock-max-hold`.
    LockKeyMaxHold(Box<[u8]>),
    /// Renewing the lock key with this name would exceed `lock-max-renewals`.
    LockKeyMaxRenewals(Box<[u8]>),
    /// The change needs records that some member of the group cannot read.
    FeatureVersion {
        required: Version,
        active: Version,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InsufficientCounter {
    key: Box<[u8]>,
    field: Option<Box<[u8]>>,
    amount: i64,
    available: i64,
}

impl Error {
    #[cold]
    pub(crate) fn new_insufficient(
        key: &[u8],
        field: Option<&[u8]>,
        amount: i64,
        available: i64,
    ) -> Self {
        let (key, field) = (key.into(), field.map(Box::from));
        Self::Insufficient(Box::new(InsufficientCounter { key, field, amount, available }))
    }

    /// The text of the error reply, starting with its error code.
    pub fn reply_text(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::WrongType => "WRONGTYPE Operation against a key holding the wrong kind of value",
            Self::NotInteger => "ERR value is not an integer or out of range",
            Self::FieldNotInteger => "ERR hash value is not an integer",
            Self::Overflow => "ERR increment or decrement would overflow",
            Self::Insufficient(counter) => return format_insufficient_error(counter),
            Self::Reserved(key) => {
                let key = format_name(key);
                return format!("RESERVED the key '{key}' has pending reservations, so its counters accept only integer increments that keep the pending sums in range").into();
            }
            Self::ReservedDatabase(db) => {
                return format!("RESERVED database {db} has pending reservations").into();
            }
            Self::StringTooLong => "ERR string exceeds maximum allowed size (proto-max-bulk-len)",
            Self::PatternTooComplex => {
                "ERR the pattern has more than 4096 bytes between a '*' and the next, or its end"
            }
            Self::GrantMaxHold => "LOCKCAP the lease already runs to the longest hold allowed",
            Self::GrantMaxRenewals => "LOCKCAP the grant has had all the renewals allowed",
            Self::FeatureVersion { required, active } => {
                return format!("ERR this needs feature version {required}, but the group is at version {active}; \
                     upgrade every node first").into();
            }
            Self::LockKeyMaxHold(name) => return format_cap_error(name, "lock-max-hold"),
            Self::LockKeyMaxRenewals(name) => return format_cap_error(name, "lock-max-renewals"),
        })
    }
}

fn format_name(name: &[u8]) -> Cow<'_, str> {
    const MAX_NAME_BYTES: usize = 128;
    String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)])
}

fn format_insufficient_error(counter: &InsufficientCounter) -> Cow<'static, str> {
    let InsufficientCounter { key, field, amount, available } = counter;
    let key = format_name(key);
    let field =
        field.as_ref().map_or(String::new(), |field| format!(" field '{}'", format_name(field)));
    format!("INSUFFICIENT cannot debit {amount} from key '{key}'{field}: {available} available")
        .into()
}

fn format_cap_error(name: &[u8], setting: &str) -> Cow<'static, str> {
    let name = format_name(name);
    format!("LOCKCAP renewing the lock '{name}' would pass {setting}").into()
}
