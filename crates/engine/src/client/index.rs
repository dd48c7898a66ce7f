//! A secondary index of the connections.

use std::collections::BTreeSet;

use crate::client_id::ClientKey;

/// Finds clients by an attribute that several may share, such as their user's name.
#[derive(Default)]
pub struct ClientIndex(BTreeSet<(Box<[u8]>, ClientKey)>);

impl ClientIndex {
    pub fn insert(&mut self, value: &[u8], key: ClientKey) {
        self.0.insert((value.into(), key));
    }

    pub fn remove(&mut self, value: &[u8], key: ClientKey) {
        self.0.remove(&(value.into(), key));
    }

    pub fn find_keys<'a>(&'a self, value: &[u8]) -> impl Iterator<Item = ClientKey> + use<'a> {
        self.0.range((value.into(), 0)..=(value.into(), ClientKey::MAX)).map(|&(_, key)| key)
    }
}
