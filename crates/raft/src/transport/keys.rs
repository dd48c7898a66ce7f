//! The keys with which two nodes authenticate each other. They need one key in common.
//!
//! Raft and proxy connections always require the group key. A node receives that key on a probe
//! connection when it joins, so the keys of a probe decide who can become a node:
//!
//! | Configuration | Keys of a probe |
//! |---|---|
//! | `group-secret` | The secret |
//! | Passwords, but no secret | The group key, and each administrator's password hash |
//! | Neither | The group key, and the empty key |

use latchdb_version::Version;

use super::handshake::Purpose;
use crate::config::Config;
use crate::types::GroupKey;

/// Bounds the proofs in one handshake, whose messages must stay small.
pub const MAX_KEYS: usize = 64;

pub fn list_keys(
    config: &Config,
    group_key: Option<GroupKey>,
    purpose: &Purpose,
    version: Version,
) -> Vec<Vec<u8>> {
    let (secret, group_key) = (config.secret.as_bytes(), group_key.map(|key| key.0.to_vec()));
    if !matches!(purpose, Purpose::Probe) {
        return Vec::from_iter(group_key.map(|key| [secret, &key].concat()));
    }
    let has_password = !config.password_hashes.is_empty();
    if !secret.is_empty() {
        vec![secret.to_vec()]
    } else if version >= Version::V2 {
        let passwords = config.password_hashes.iter().map(|hash| hash.as_bytes().to_vec());
        let keys = group_key.into_iter().chain(passwords).chain((!has_password).then(Vec::new));
        keys.take(MAX_KEYS).collect()
    } else if has_password && group_key.is_none() {
        // A version 1 peer cannot prove a password, so it must not make this node join its group.
        Vec::new()
    } else {
        vec![Vec::new()]
    }
}
