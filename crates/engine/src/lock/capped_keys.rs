//! The lock keys that the running script has renewed beyond a cap.

use std::collections::BTreeMap;

use latchdb_store::Store;

/// One rerun suffices unless masking makes the script renew other keys.
const MAX_RERUNS: u8 = 3;

/// What to do with a command that has renewed a lock key beyond a cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CapAction {
    /// Let it succeed: the whole script will be rolled back and run again.
    RerunScript,
    Reject,
    /// Reject it. An earlier run of the script has already reached this key's cap.
    RejectAgain,
}

/// Lock libraries renew with a script that first checks the owner, and some renew many locks in one.
/// An error would abort that script, and the other locks would expire. So the script runs to its end,
/// which finds all of its capped keys at once. It is then rolled back and rerun with those keys
/// masked, and takes its own branch for a lock that it no longer owns.
#[derive(Default)]
pub struct CappedKeys {
    /// For each database and key name, whether the key is masked.
    keys: BTreeMap<(usize, Box<[u8]>), bool>,
    /// 0 outside a script.
    remaining_reruns: u8,
    needs_rerun: bool,
}

impl CappedKeys {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns whether the key `name` of the selected database is masked. A missing key loses its mask,
    /// because a script that goes on to create it is its owner.
    pub fn refresh_mask(&mut self, store: &Store, name: &[u8]) -> bool {
        self.keys.get_mut(&(store.selected_db(), name.into())).is_some_and(|is_masked| {
            *is_masked &= store.peek_key(name).is_some();
            *is_masked
        })
    }

    /// Whether the script's writes include a renewal beyond a cap, and so must be rolled back.
    #[inline]
    pub fn needs_rerun(&self) -> bool {
        self.needs_rerun
    }

    #[inline]
    pub fn begin_script(&mut self) {
        self.remaining_reruns = MAX_RERUNS;
    }

    /// Masks the keys that the previous runs have found.
    #[cold]
    pub fn begin_rerun(&mut self) {
        self.remaining_reruns -= 1;
        self.needs_rerun = false;
        self.keys.values_mut().for_each(|is_masked| *is_masked = true);
    }

    #[inline]
    pub fn end_script(&mut self) {
        (self.remaining_reruns, self.needs_rerun) = (0, false);
        if !self.keys.is_empty() {
            self.keys.clear();
        }
    }

    /// Records that a command has renewed the key `name` beyond a cap.
    pub fn record_renewal(&mut self, db: usize, name: &[u8]) -> CapAction {
        let key = (db, name.into());
        if self.keys.contains_key(&key) {
            if self.needs_rerun { CapAction::RerunScript } else { CapAction::RejectAgain }
        } else if self.remaining_reruns == 0 {
            CapAction::Reject
        } else {
            self.keys.insert(key, false);
            self.needs_rerun = true;
            CapAction::RerunScript
        }
    }
}
