//! Version negotiation, the first step of the handshake.
//!
//! Each node accepts the versions from its feature version to the latest that it knows, and a
//! connection uses the highest that both accept. Version 1 knows no ranges, but ignores trailing
//! data. So the caller's maximum ends the greeting, and the callee's range follows its challenge.

use latchdb_version::{Version, VersionRange};

/// The first bytes of a connection from a node. The line continues with the caller's minimum version,
/// its node id, and its maximum version.
pub const PEER_GREETING: &[u8] = b"LATCHDB-NODE ";

/// A [`VersionRange`] as it is sent. Version 1 sends none.
pub type EncodedRange = (u32, u32);

pub fn encode_range(range: VersionRange) -> EncodedRange {
    (range.min.0, range.max.0)
}

pub fn decode_range(encoded: Option<EncodedRange>) -> VersionRange {
    let (min, max) = encoded.unwrap_or((Version::V1.0, Version::V1.0));
    VersionRange { min: Version(min), max: Version(max) }
}

pub fn encode_greeting(caller: u64, VersionRange { min, max }: VersionRange) -> Vec<u8> {
    [PEER_GREETING, format!("{min} {caller} {max}\r\n").as_bytes()].concat()
}

/// Returns the caller's range. Later fields are ignored, so that a newer version can add some.
pub fn decode_greeting(greeting: &[u8]) -> Option<VersionRange> {
    let line = str::from_utf8(greeting.strip_prefix(PEER_GREETING)?).ok()?;
    let mut fields = line.split_ascii_whitespace();
    let (min, _caller) = (fields.next()?.parse().ok()?, fields.next()?);
    let max = fields.next().map_or(Ok(min), str::parse).ok()?;
    Some(decode_range(Some((min, max))))
}

/// The result of a successful negotiation.
#[derive(Clone, Copy)]
pub struct Negotiation {
    pub version: Version,
    caller: VersionRange,
    callee: VersionRange,
}

impl Negotiation {
    /// Returns `None` if the ranges have no version in common.
    pub fn new(caller: VersionRange, callee: VersionRange) -> Option<Self> {
        caller.negotiate(callee).map(|version| Self { version, caller, callee })
    }

    /// The ranges that the proofs must cover, so that neither can be altered in transit. The proofs
    /// of version 1 cover none.
    pub fn get_signed_ranges(self) -> Option<[EncodedRange; 2]> {
        (self.version >= Version::V2).then(|| [self.caller, self.callee].map(encode_range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greeting_is_compatible_with_version_1() {
        let greeting = encode_greeting(7, decode_range(Some((1, 2))));
        assert_eq!(greeting, b"LATCHDB-NODE 1 7 2\r\n");
        for (greeting, expected) in [
            (&greeting[..], Some((1, 2))),
            (b"LATCHDB-NODE 1 7\r\n", Some((1, 1))),
            (b"LATCHDB-NODE 2 7 9 extension\r\n", Some((2, 9))),
            (b"LATCHDB-NODE 1\r\n", None),
            (b"LATCHDB-NODE 1 7 x\r\n", None),
        ] {
            let actual = decode_greeting(greeting).map(encode_range);
            assert_eq!(actual, expected, "{}", greeting.escape_ascii());
        }
    }
}
