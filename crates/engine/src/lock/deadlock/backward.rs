//! The search from an owner to the locks whose queues may depend on it.
//!
//! It ignores modes, queue order and expiry, so it follows every edge that the forward search could.
//! It can therefore rule a cycle out, but not prove one.

use std::collections::BTreeSet;

use latchdb_store::Store;
use latchdb_store::locks::{LockRequest, LockTable};

use super::{StepCounter, StepLimitError};
use crate::lock::LockWaiters;

/// Spreads the indexing of a large table over several searches.
const MAX_INDEXED_PER_SEARCH: usize = 4096;

struct Search<'a> {
    table: &'a LockTable,
    waiters: &'a LockWaiters,
    /// The owners and the locks that may be blocked by the request's owner.
    owners: BTreeSet<&'a [u8]>,
    names: BTreeSet<&'a [u8]>,
    /// The members of `names` whose queues have not been visited.
    pending_names: Vec<&'a [u8]>,
    steps: StepCounter,
}

/// Returns `false` only if none of the locks of `request` depends on its owner.
pub fn may_close_cycle(
    store: &mut Store,
    waiters: &LockWaiters,
    request: LockRequest,
    steps: StepCounter,
) -> bool {
    store.locks_mut().index_owners(MAX_INDEXED_PER_SEARCH);
    let mut search = Search {
        table: store.locks().table(),
        waiters,
        owners: BTreeSet::new(),
        names: BTreeSet::new(),
        pending_names: Vec::new(),
        steps,
    };
    search.visit_dependents(request.owner).is_err()
        || request.names().any(|name| search.names.contains(name))
}

impl<'a> Search<'a> {
    fn visit_dependents(&mut self, owner: &'a [u8]) -> Result<(), StepLimitError> {
        let waiters = self.waiters;
        self.add_owner(owner)?;
        while let Some(name) = self.pending_names.pop() {
            let Some(queue) = waiters.find_queue(name) else { continue };
            for &sequence in queue.waiters.keys() {
                // A waiter blocks those behind it, and those that wait for its owner.
                let request = waiters.get_waiter(sequence).request.get();
                self.add_names(request)?;
                self.add_owner(request.owner)?;
            }
        }
        Ok(())
    }

    fn add_owner(&mut self, owner: &'a [u8]) -> Result<(), StepLimitError> {
        if !self.owners.insert(owner) {
            return Ok(());
        }
        let mut grants = self.table.try_iter_all_owner_grants(owner).ok_or(StepLimitError)?;
        grants.try_for_each(|grant| self.add_names(grant.request()))
    }

    fn add_names(&mut self, request: LockRequest<'a>) -> Result<(), StepLimitError> {
        for name in request.names() {
            self.steps.consume_step()?;
            if self.names.insert(name) {
                self.pending_names.push(name);
            }
        }
        Ok(())
    }
}
