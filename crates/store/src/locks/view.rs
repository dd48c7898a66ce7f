//! Queries on native locks.

use super::grant::{Grant, LockRequest, Token};
use super::state::LockState;
use super::table::{Holders, LockTable};
use crate::clock::Clock;
use crate::record::Mode;

/// How a lock can accept one more holder.
pub(super) enum Availability {
    Free,
    /// By removing this expired grant.
    Expired(Token),
    /// By removing all its grants, which have expired.
    AllExpired,
}

/// The native locks at the current time.
#[derive(Clone, Copy)]
pub struct LockView<'a> {
    pub(crate) state: &'a LockState,
    pub(crate) clock: &'a Clock,
}

impl<'a> LockView<'a> {
    /// All grants, including expired ones that have not been removed yet.
    #[inline]
    pub fn table(self) -> &'a LockTable {
        &self.state.table
    }

    /// An upper bound on the fencing tokens issued so far.
    pub fn last_token(self) -> Token {
        self.state.last_token
    }

    /// Whether the lease of `grant` is unexpired.
    #[inline]
    pub fn is_active(self, grant: &Grant) -> bool {
        !self.clock.has_passed(grant.lease.end) && !grant.lease.has_ended()
    }

    /// Whether `grant` excludes conflicting requests, by its lease or by its minimum hold.
    #[inline]
    pub fn is_occupying(self, grant: &Grant) -> bool {
        !self.clock.has_passed(grant.occupied_until())
    }

    #[inline]
    pub fn is_in_min_hold(self, grant: &Grant) -> bool {
        grant.has_min_hold() && !self.clock.has_passed(grant.min_hold_end)
    }

    /// The grant with `token`, if it is active and holds the lock `name`.
    #[inline]
    pub fn get_grant(self, name: &[u8], token: Token) -> Option<&'a Grant> {
        let grant = self.table().grants().get(&token)?;
        (self.is_active(grant) && grant.request().includes(name)).then_some(grant)
    }

    /// The active grants on the lock `name`, newest first.
    pub fn iter_holders(self, name: &[u8]) -> impl Iterator<Item = (Token, &'a Grant)> {
        // The first grant rules out a scan of many that have all expired.
        let holders = self.iter_occupants(name).next().and_then(|_| self.table().holders(name));
        let tokens = holders.into_iter().flat_map(Holders::iter_leased_tokens);
        let grants = tokens.map(move |token| (token, &self.table().grants()[&token]));
        grants.filter(move |(_, grant)| self.is_active(grant))
    }

    /// The grants that occupy the lock `name`, in descending order of [`Grant::occupied_until`].
    pub fn iter_occupants(self, name: &[u8]) -> impl Iterator<Item = (Token, &'a Grant)> {
        let tokens = self.table().holders(name).into_iter().flat_map(|all| all.tokens().rev());
        let grants = tokens.map(move |token| (token, &self.table().grants()[&token]));
        grants.take_while(move |(_, grant)| self.is_occupying(grant))
    }

    /// The requesting owner's active grant that has the mode and all the names of `request`.
    pub fn find_covering_grant(self, request: LockRequest) -> Option<(Token, &'a Grant)> {
        // Such a grant holds every name, so search the one with the fewest holders.
        let count_holders = |name: &&[u8]| self.table().holders(name).map_or(0, Holders::len);
        let name = match request.other_names {
            [] => request.name,
            _ => request.names().min_by_key(count_holders)?,
        };
        // All holders of a lock have the same mode.
        let grants = self.table().iter_owner_grants(request.owner, name);
        grants.take_while(|(_, grant)| grant.request().mode == request.mode).find(|(_, grant)| {
            self.is_active(grant) && request.names().all(|name| grant.request().includes(name))
        })
    }

    /// Whether `request` is compatible with the grants that occupy its locks.
    #[inline]
    pub fn can_grant(self, request: LockRequest) -> bool {
        request.names().all(|name| self.get_availability(name, request.mode).is_some())
    }

    #[inline]
    pub(super) fn get_availability(self, name: &[u8], mode: Mode) -> Option<Availability> {
        let Some(holders) = self.table().holders(name) else { return Some(Availability::Free) };
        let grant = |token| &self.table().grants()[&token];
        let (first, last) = (holders.tokens().next()?, grant(holders.tokens().next_back()?));
        if !self.is_occupying(last) {
            Some(Availability::AllExpired)
        } else if last.request().mode.excludes(mode) {
            None
        } else if holders.len() < mode.capacity() {
            Some(Availability::Free)
        } else {
            (!self.is_occupying(grant(first))).then_some(Availability::Expired(first))
        }
    }
}
