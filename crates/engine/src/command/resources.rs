//! The lock names, transaction ids and channels in a request. ACL rules cover them as they cover keys.

use super::KeyAccess;

/// Finds the names after the first in an `argv`, which may be malformed.
type FindNames = for<'a> fn(&'a [&'a [u8]]) -> Vec<&'a [u8]>;
type FindId = for<'a> fn(&'a [&'a [u8]]) -> Option<&'a [u8]>;

#[derive(Debug, Clone, Copy)]
pub enum ResourceSpec {
    /// The first argument is a lock.
    Lock(KeyAccess),
    /// The first argument is a lock, and the function finds the others.
    Locks(KeyAccess, FindNames),
    /// The first argument is a transaction id.
    Id(KeyAccess),
    /// The first argument is a transaction id, and the function finds the keys of its counters.
    IdAndKeys(FindNames),
    /// The function finds the transaction id, if there is one.
    OptionalId(FindId),
    /// The first argument is a channel.
    Channel,
    /// Every argument is a channel.
    Channels,
    /// Every argument is a channel pattern.
    Patterns,
}

impl ResourceSpec {
    /// `argv` must contain at least one argument after the command's name.
    pub fn find_names<'a>(self, argv: &'a [&'a [u8]]) -> impl Iterator<Item = &'a [u8]> {
        let (leading, additional) = match self {
            Self::Lock(_) | Self::Id(_) | Self::Channel => (&argv[1..2], Vec::new()),
            Self::Locks(_, find) | Self::IdAndKeys(find) => (&argv[1..2], find(argv)),
            Self::OptionalId(find) => (&[][..], Vec::from_iter(find(argv))),
            Self::Channels | Self::Patterns => (&argv[1..], Vec::new()),
        };
        leading.iter().copied().chain(additional)
    }

    /// The access to the name at `index`, or `None` if key patterns do not cover the names.
    pub fn get_key_access(self, index: usize) -> Option<KeyAccess> {
        match self {
            Self::Lock(access) | Self::Locks(access, _) | Self::Id(access) => Some(access),
            // A rejected debit reveals its counter.
            Self::IdAndKeys(_) if index > 0 => Some(KeyAccess::Update),
            Self::IdAndKeys(_) | Self::OptionalId(_) => Some(KeyAccess::Write),
            Self::Channel | Self::Channels | Self::Patterns => None,
        }
    }

    #[inline]
    pub(super) fn find_transaction_id<'a>(self, argv: &'a [&'a [u8]]) -> Option<&'a [u8]> {
        match self {
            Self::Id(_) | Self::IdAndKeys(_) => Some(argv[1]),
            Self::OptionalId(find) => find(argv),
            _ => None,
        }
    }
}
