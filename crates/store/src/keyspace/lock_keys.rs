//! Enforces the lock caps on ordinary keys that match `lock-keys`.
//!
//! While a command runs, the primitives track each such key that they write. Afterwards, each key's
//! new expiry is validated against its old one, so that no command needs to know about the caps.
//!
//! A counter, such as the source of a library's fencing tokens, has no hold even if it matches. Nor do
//! the auxiliary keys of lock libraries.

use super::lock_libraries::{is_auxiliary_key, may_be_counter};
use super::{Key, Store};
use crate::clock::Timestamp;
use crate::database::{KeyHold, KeyHolds};
use crate::error::{Error, Result};
use crate::glob;
use crate::types::Entry;

/// A lock key that the running command may have changed.
pub struct LockKeyWrite {
    db: usize,
    name: Box<[u8]>,
    /// Whether the key existed before the command.
    existed: bool,
    old_expiry: Timestamp,
    /// Whether the command set an expiry explicitly, even an unchanged one.
    sets_expiry: bool,
}

impl Store {
    #[inline]
    pub fn is_lock_key(&self, name: &[u8]) -> bool {
        self.settings.lock_keys.iter().any(|pattern| glob::matches(pattern.as_bytes(), name))
    }

    /// A lock key of the selected database, and its hold.
    pub fn get_key_hold(&self, name: &[u8]) -> Option<(&Entry, KeyHold)> {
        let &(_, hold) = self.key_holds(self.selected).get(name)?;
        Some((self.peek_key(name).filter(|_| self.is_lock_key(name))?, hold))
    }

    pub fn key_holds(&self, db: usize) -> &KeyHolds {
        &self.databases[db].holds
    }

    /// Tracks writes to lock keys until [`Self::enforce_lock_key_caps`].
    pub fn track_lock_keys(&mut self) {
        self.lock_key_writes = Some(Vec::new());
    }

    /// Begins or renews the holds of the tracked keys. After an error, the caller must roll back.
    /// `is_increment` is whether the command was `INCR` or one of its variants.
    pub fn enforce_lock_key_caps(&mut self, is_increment: bool) -> Result {
        let mut writes = self.lock_key_writes.take().unwrap_or_default();
        // The sort is stable, so deduplication keeps each key's first write, with its original expiry.
        writes.sort_by(|a, b| (a.db, &a.name).cmp(&(b.db, &b.name)));
        writes.dedup_by(|later, first| {
            let is_same = (later.db, &later.name) == (first.db, &first.name);
            first.sets_expiry |= is_same && later.sets_expiry;
            is_same
        });
        writes.iter().try_for_each(|write| {
            let mut key = Key::open_raw(self, write.db, &write.name);
            if is_increment {
                key.end_unleased_hold();
                return Ok(());
            }
            key.enforce_caps_on_write(write)
        })
    }
}

impl Key<'_> {
    #[inline]
    pub(super) fn track_lock_key_write(&mut self, sets_expiry: bool) {
        if self.store.lock_key_writes.is_some() {
            self.push_lock_key_write(sets_expiry);
        }
    }

    #[cold]
    fn push_lock_key_write(&mut self, sets_expiry: bool) {
        let (db, name, old_expiry) = (self.db, self.name, self.expires_at());
        let existed = self.entry().is_some_and(|entry| self.store.is_live(entry));
        let is_lock_key = self.store.is_lock_key(name);
        let Some(writes) = self.store.lock_key_writes.as_mut().filter(|_| is_lock_key) else {
            return;
        };
        match writes.last_mut() {
            Some(last) if (last.db, &*last.name) == (db, name) => last.sets_expiry |= sets_expiry,
            _ => writes.push(LockKeyWrite {
                db,
                name: name.into(),
                existed,
                old_expiry,
                sets_expiry,
            }),
        }
    }

    fn enforce_caps_on_write(
        &mut self,
        &LockKeyWrite { existed, old_expiry, sets_expiry, .. }: &LockKeyWrite,
    ) -> Result {
        let Some(entry) = self.entry() else { return Ok(()) };
        let old_hold = self.get_hold();
        // Every command except an increment begins a hold when it creates a key. So a number that
        // exists without a hold is a counter, or else is older than the pattern and may be one.
        let is_counter = existed && old_hold.is_none() && may_be_counter(entry);
        if is_counter || is_auxiliary_key(self.name) {
            return Ok(());
        }
        let (settings, expires_at) = (&self.store.settings, self.expires_at());
        let (max_hold_ms, max_renewals) = (settings.lock_max_hold, settings.lock_max_renewals);
        let new_hold = KeyHold {
            acquired_at: self.store.clock.now(),
            renewals: 0,
            is_leased: expires_at.is_set(),
        };
        let hold = old_hold.unwrap_or(new_hold);
        let cap =
            if max_hold_ms > 0 { hold.acquired_at.add_ms(max_hold_ms) } else { Timestamp::NEVER };
        if old_hold.is_none() {
            self.log_hold(hold);
        } else if !hold.is_leased && expires_at.is_set() {
            if sets_expiry || expires_at != old_expiry {
                self.log_hold(KeyHold { is_leased: true, ..hold });
            }
        } else if expires_at > old_expiry && (hold.is_leased || sets_expiry) {
            if expires_at > cap {
                return Err(Error::LockKeyMaxHold(self.name.into()));
            }
            if max_renewals > 0 && hold.renewals >= max_renewals {
                return Err(Error::LockKeyMaxRenewals(self.name.into()));
            }
            self.log_hold(KeyHold { renewals: hold.renewals + 1, ..hold });
        }
        if !hold.is_leased && !expires_at.is_set() && cap.is_set() {
            self.set_expiry(cap);
        }
        Ok(())
    }

    /// After an increment, makes the key a counter unless a client has given it a lease. That covers
    /// a counter that was initialized by `SET`, whose only expiry is the one from `lock-max-hold`.
    fn end_unleased_hold(&mut self) {
        if self.get_hold().is_some_and(|hold| !hold.is_leased) {
            self.set_expiry(Timestamp::NEVER);
            self.set_hold(None);
        }
    }

    fn get_hold(&self) -> Option<KeyHold> {
        self.store.key_holds(self.db).get(self.name).map(|&(_, hold)| hold)
    }

    fn log_hold(&mut self, hold: KeyHold) {
        self.prepare_key_change();
        self.store.journal.record_key(self.db, self.name);
        self.set_hold(Some(hold));
    }

    /// Ends the hold of a key that has just been logged as deleted or renamed, if it has one.
    #[inline]
    pub(super) fn end_hold(&mut self) {
        // During replay, the end of the hold has its own record.
        if !self.store.key_holds(self.db).is_empty() && !self.store.journal.is_replaying {
            self.set_hold(None);
        }
    }

    /// The log must have just selected this key.
    pub(super) fn set_hold(&mut self, hold: Option<KeyHold>) {
        let holds = &mut self.store.databases[self.db].holds;
        let old = holds.remove(self.name).map(|(_, old)| old);
        if let Some(hold) = hold {
            holds.get_or_insert_with(self.name, || (self.name.into(), hold));
        }
        if hold.or(old).is_some() {
            self.store.journal.record_redo(KeyHold::to_record(hold));
            self.store.journal.record_key_undo(self.db, self.name, KeyHold::to_record(old));
        }
    }
}
