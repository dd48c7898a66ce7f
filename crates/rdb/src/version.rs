//! Format versions, and the dialects that they imply.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};

/// Redis and Valkey share the format up to version 11. They assign later codes differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Redis,
    Valkey,
}

impl Dialect {
    pub(crate) fn from_version(version: u16) -> Result<Self> {
        match version {
            1..=14 => Ok(Self::Redis),
            80 => Ok(Self::Valkey),
            _ => Err(Error::UnknownVersion(version)),
        }
    }
}

/// The versions of Redis 5 and 6, 7.0, and 7.2. Valkey and later releases of Redis load them too.
pub const WRITABLE_VERSIONS: RangeInclusive<u16> = 9..=11;
/// Older versions cannot contain function libraries.
pub const MIN_VERSION_WITH_LIBRARIES: u16 = REDIS_7_0;
/// The first version with a stream's counters.
pub const REDIS_7_0: u16 = 10;
/// The first version with the time of a stream consumer's last delivery.
pub const REDIS_7_2: u16 = 11;
