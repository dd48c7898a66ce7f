//! The grants, indexed by token, by lock name, by expiry and, on demand, by owner.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_collections::Table;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::grant::{Grant, Lease, Token};
use crate::clock::Timestamp;

/// The grants on one lock, which all have the same mode. Never empty.
pub enum Holders {
    Single(Token),
    Multiple(Box<HolderSet>),
}

#[derive(Default)]
pub struct HolderSet {
    /// All grants, by [`Grant::occupied_until`].
    by_end: BTreeSet<(Timestamp, Token)>,
    /// The grants whose lease is not [`Lease::ENDED`].
    leased: BTreeSet<Token>,
    /// The same grants as `leased`.
    by_owner_hash: BTreeSet<(u64, Token)>,
}

impl HolderSet {
    fn insert(&mut self, token: Token, grant: &Grant, seed: u64) {
        self.by_end.insert((grant.occupied_until(), token));
        if !grant.lease.has_ended() {
            self.leased.insert(token);
            self.by_owner_hash.insert((xxh3_64_with_seed(grant.request().owner, seed), token));
        }
    }

    fn remove(&mut self, token: Token, grant: &Grant, seed: u64) {
        self.by_end.remove(&(grant.occupied_until(), token));
        if self.leased.remove(&token) {
            self.by_owner_hash.remove(&(xxh3_64_with_seed(grant.request().owner, seed), token));
        }
    }
}

#[expect(clippy::len_without_is_empty, reason = "a lock without holders has no entry")]
impl Holders {
    pub fn len(&self) -> usize {
        match self {
            Self::Single(_) => 1,
            Self::Multiple(holder_set) => holder_set.by_end.len(),
        }
    }

    /// In ascending order of [`Grant::occupied_until`].
    #[inline]
    pub fn tokens(&self) -> impl DoubleEndedIterator<Item = Token> {
        let (single, holder_set) = self.split_variants();
        let holder_set = holder_set.into_iter().flat_map(|holder_set| &holder_set.by_end);
        single.into_iter().chain(holder_set.map(|&(_, token)| token))
    }

    /// Includes every grant whose lease is not [`Lease::ENDED`], newest first.
    #[inline]
    pub(super) fn iter_leased_tokens(&self) -> impl Iterator<Item = Token> {
        let (single, holder_set) = self.split_variants();
        let leased = holder_set.into_iter().flat_map(|holder_set| holder_set.leased.iter().rev());
        single.into_iter().chain(leased.copied())
    }

    #[inline]
    fn split_variants(&self) -> (Option<Token>, Option<&HolderSet>) {
        match self {
            Self::Single(token) => (Some(*token), None),
            Self::Multiple(holder_set) => (None, Some(holder_set)),
        }
    }
}

/// A grant stays in the table, even after its lease expires, until its removal is logged.
pub struct LockTable {
    grants: BTreeMap<Token, Grant>,
    by_name: Table<(Box<[u8]>, Holders)>,
    /// By [`Grant::next_expiry`].
    by_expiry: BTreeSet<(Timestamp, Token)>,
    /// The grants whose tokens are below `owner_index_end`. Only a long search for a deadlock needs
    /// this index, so [`Self::index_owners`] extends it, and a new grant does not.
    by_owner_hash: BTreeSet<(u64, Token)>,
    owner_index_end: Token,
    seed: u64,
}

/// Queries.
impl LockTable {
    pub fn new(seed: u64) -> Self {
        Self {
            grants: BTreeMap::new(),
            by_name: Table::new(seed),
            by_expiry: BTreeSet::new(),
            by_owner_hash: BTreeSet::new(),
            owner_index_end: 0,
            seed,
        }
    }

    #[inline]
    pub fn grants(&self) -> &BTreeMap<Token, Grant> {
        &self.grants
    }

    #[inline]
    pub fn by_name(&self) -> &Table<(Box<[u8]>, Holders)> {
        &self.by_name
    }

    #[inline]
    pub fn holders(&self, name: &[u8]) -> Option<&Holders> {
        self.by_name.get(name).map(|(_, holders)| holders)
    }

    /// When the next lease or minimum hold expires, and the token of its grant.
    #[inline]
    pub fn earliest_expiry(&self) -> Option<(Timestamp, Token)> {
        self.by_expiry.first().copied()
    }

    /// The grants of `owner` on the lock `name`, newest first. It may omit those that have ended.
    pub fn iter_owner_grants(
        &self,
        owner: &[u8],
        name: &[u8],
    ) -> impl Iterator<Item = (Token, &Grant)> {
        let (single, holder_set) = self.holders(name).map_or((None, None), Holders::split_variants);
        let set_tokens = holder_set.into_iter().flat_map(|holder_set| {
            let hash = self.hash_owner(owner);
            holder_set
                .by_owner_hash
                .range((hash, 0)..=(hash, Token::MAX))
                .rev()
                .map(|&(_, token)| token)
        });
        let grants =
            single.into_iter().chain(set_tokens).map(|token| (token, &self.grants[&token]));
        grants.filter(move |(_, grant)| grant.request().owner == owner)
    }

    /// The grants of `owner` on any lock, or `None` unless the index by owner is complete.
    pub fn try_iter_all_owner_grants(&self, owner: &[u8]) -> Option<impl Iterator<Item = &Grant>> {
        let is_complete = self.grants.range(self.owner_index_end..).next().is_none();
        let hash = self.hash_owner(owner);
        let entries = self.by_owner_hash.range((hash, 0)..=(hash, Token::MAX));
        let grants = entries.map(|(_, token)| &self.grants[token]);
        is_complete.then(|| grants.filter(move |grant| grant.request().owner == owner))
    }

    pub fn hash_owner(&self, owner: &[u8]) -> u64 {
        xxh3_64_with_seed(owner, self.seed)
    }
}

/// Changes.
impl LockTable {
    /// Adds a grant. `token` must be unused, and each of the locks must have capacity.
    #[inline]
    pub(crate) fn insert(&mut self, token: Token, grant: Grant) {
        let request = grant.request();
        for name in request.names() {
            match self.by_name.find(name) {
                Err(hash) => _ = self.by_name.insert(hash, (name.into(), Holders::Single(token))),
                Ok(slot) => {
                    let (_, holders) = &mut self.by_name[slot];
                    if let Holders::Single(first) = *holders {
                        let mut holder_set = Box::<HolderSet>::default();
                        holder_set.insert(first, &self.grants[&first], self.seed);
                        *holders = Holders::Multiple(holder_set);
                    }
                    if let Holders::Multiple(holder_set) = holders {
                        holder_set.insert(token, &grant, self.seed);
                    }
                }
            }
        }
        self.by_expiry.insert((grant.next_expiry(), token));
        // A rollback can restore an old grant.
        if token < self.owner_index_end {
            self.by_owner_hash.insert((self.hash_owner(request.owner), token));
        }
        self.grants.insert(token, grant);
    }

    #[inline]
    pub(crate) fn remove(&mut self, token: Token) -> Option<Grant> {
        let grant = self.grants.remove(&token)?;
        let request = grant.request();
        self.by_expiry.remove(&(grant.next_expiry(), token));
        if token < self.owner_index_end {
            self.by_owner_hash.remove(&(self.hash_owner(request.owner), token));
        }
        for name in request.names() {
            let Ok(slot) = self.by_name.find(name) else { continue };
            if let (_, Holders::Multiple(holder_set)) = &mut self.by_name[slot]
                && holder_set.by_end.len() > 1
            {
                holder_set.remove(token, &grant, self.seed);
            } else {
                self.by_name.remove_at(slot);
            }
        }
        Some(grant)
    }

    /// Adds up to `max_count` grants to the index by owner. Each grant is added only once.
    pub(crate) fn index_owners(&mut self, max_count: usize) {
        for (&token, grant) in self.grants.range(self.owner_index_end..).take(max_count) {
            self.by_owner_hash.insert((self.hash_owner(grant.request().owner), token));
            self.owner_index_end = token + 1;
        }
    }

    /// Sets the lease and the end of the minimum hold of a grant, which must be in the table.
    pub(crate) fn reschedule(&mut self, token: Token, lease: Lease, min_hold_end: Timestamp) {
        let grant = self.grants.get_mut(&token).expect("the grant is in the table");
        let (old_end, had_ended) = (grant.occupied_until(), grant.lease.has_ended());
        self.by_expiry.remove(&(grant.next_expiry(), token));
        (grant.lease, grant.min_hold_end) = (lease, min_hold_end);
        self.by_expiry.insert((grant.next_expiry(), token));
        for name in grant.request().names() {
            let Some((_, Holders::Multiple(holder_set))) = self.by_name.get_mut(name) else {
                continue;
            };
            holder_set.by_end.remove(&(old_end, token));
            if had_ended == lease.has_ended() {
                holder_set.by_end.insert((grant.occupied_until(), token));
            } else {
                holder_set.remove(token, grant, self.seed);
                holder_set.insert(token, grant, self.seed);
            }
        }
    }
}
