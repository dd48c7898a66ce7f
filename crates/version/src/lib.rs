//! The one version number that covers files, records, replicated settings and messages between nodes.
//!
//! A data directory stores its version, which only increases, and contains nothing that a later
//! version introduced. In a group, that is the feature version. `docs/upgrading.md` has the rules.

use std::error::Error;
use std::fmt;

/// It may be one that this build does not know, if it was read from a file or from a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    pub const V1: Self = Self(1);
    /// Adds version negotiation, and everything that is declared `since V2`.
    pub const V2: Self = Self(2);

    pub const OLDEST: Self = Self::V1;
    pub const LATEST: Self = Self::V2;
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The versions that one end of a connection accepts, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionRange {
    pub min: Version,
    pub max: Version,
}

impl VersionRange {
    /// The highest version in both ranges.
    pub fn negotiate(self, other: Self) -> Option<Version> {
        Some(self.max.min(other.max)).filter(|&version| version >= self.min.max(other.min))
    }
}

/// Input that is intact, but that only a newer build can interpret. It is never corruption, so
/// nothing may repair or discard it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{subject} comes from a newer version of latchdb; this build supports up to version {}",
    Version::LATEST
)]
pub struct NewerVersionError {
    subject: Box<str>,
}

impl NewerVersionError {
    /// `subject` names what is unknown, such as `record code 0xee`.
    #[cold]
    pub fn new(subject: impl fmt::Display) -> Self {
        Self { subject: subject.to_string().into() }
    }

    /// Searches `error` and its chain of sources.
    pub fn find_in<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&error| error.source())
            .find_map(<dyn Error>::downcast_ref)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negotiation_selects_the_highest_common_version() {
        let to_range = |(min, max)| VersionRange { min: Version(min), max: Version(max) };
        for (first, second, expected) in [
            ((1, 1), (1, 2), Some(1)),
            ((1, 2), (1, 3), Some(2)),
            ((2, 2), (1, 2), Some(2)),
            ((2, 2), (1, 1), None),
            ((3, 1), (1, 3), None),
        ] {
            let (first, second) = (to_range(first), to_range(second));
            assert_eq!(first.negotiate(second), expected.map(Version), "{first:?}, {second:?}");
            assert_eq!(second.negotiate(first), expected.map(Version), "{second:?}, {first:?}");
        }
    }
}
