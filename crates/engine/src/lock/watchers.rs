//! The clients that are blocked in `LOCK.WATCH`.
//!
//! A change to a lock only marks its name, and the watchers are examined after the commit, so they
//! never see a change that is rolled back. Each watched lock has its own timer for the expiry of its
//! newest holder, so that a loss is reported even while a full disk or `CLIENT PAUSE` delays the
//! removal of the grant.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use latchdb_resp::Reply;
use latchdb_store::Timestamp;
use latchdb_store::locks::{LockRequest, LockView, Token};

use crate::client_id::ClientKey;

type LockName = Arc<[u8]>;

/// The state of a lock that `LOCK.WATCH` reports.
pub struct NewestHolder<'a> {
    /// 0 if the lock has no holder.
    pub token: Token,
    pub lease_end: Timestamp,
    owner: Option<&'a [u8]>,
}

impl<'a> NewestHolder<'a> {
    pub fn find(locks: LockView<'a>, name: &[u8]) -> Self {
        match locks.iter_holders(name).next() {
            Some((token, grant)) => {
                Self { token, lease_end: grant.lease.end, owner: Some(grant.request().owner) }
            }
            None => Self { token: 0, lease_end: Timestamp::NEVER, owner: None },
        }
    }

    pub fn write_reply(&self, reply: &mut Reply) {
        reply.array(2);
        reply.integer(self.token as i64);
        reply.bulk_or_nil(self.owner);
    }
}

struct WatchedLock {
    name: LockName,
    /// By the token that each knows, so that a change skips the watchers that it does not wake.
    watchers: BTreeSet<(Token, ClientKey)>,
    /// The lease end of the newest holder when the lock was last examined.
    timer: Timestamp,
}

#[derive(Default)]
pub struct LockWatchers {
    by_name: HashMap<LockName, WatchedLock>,
    by_client: BTreeMap<ClientKey, (LockName, Token)>,
    timers: BTreeSet<(Timestamp, LockName)>,
    /// The locks whose newest holder may have changed. A false positive is harmless.
    changed_names: BTreeSet<LockName>,
}

/// Queries.
impl LockWatchers {
    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changed_names.is_empty()
    }

    pub fn next_timer(&self) -> Timestamp {
        self.timers.first().map_or(Timestamp::NEVER, |&(timer, _)| timer)
    }

    /// The lock that `client` watches, and the token that it knows.
    pub fn find_by_client(&self, client: ClientKey) -> Option<(&[u8], Token)> {
        self.by_client.get(&client).map(|(name, known_token)| (&**name, *known_token))
    }

    /// A watcher of the lock `name` that knows a token other than `token`.
    pub fn find_outdated(&self, name: &[u8], token: Token) -> Option<ClientKey> {
        let watchers = &self.by_name.get(name)?.watchers;
        let lower = watchers.first().filter(|&&(known_token, _)| known_token < token);
        let find_higher = || watchers.range((Excluded((token, ClientKey::MAX)), Unbounded)).next();
        lower.or_else(find_higher).map(|&(_, client)| client)
    }
}

/// Updates.
impl LockWatchers {
    /// Adds a client that knows `token`, the newest holder of `name`, whose lease ends at `lease_end`.
    pub fn add(&mut self, client: ClientKey, name: &[u8], token: Token, lease_end: Timestamp) {
        let lock = self.by_name.entry(name.into()).or_insert_with_key(|name| WatchedLock {
            name: Arc::clone(name),
            watchers: BTreeSet::new(),
            timer: Timestamp::NEVER,
        });
        lock.watchers.insert((token, client));
        self.by_client.insert(client, (Arc::clone(&lock.name), token));
        // A timer that is already due must still wake the earlier watchers.
        let timer = lock.timer.min(lease_end);
        self.set_timer(name, timer);
    }

    /// Removes a client, if it is a watcher.
    pub fn remove(&mut self, client: ClientKey) {
        let Some((name, token)) = self.by_client.remove(&client) else { return };
        let lock = self.by_name.get_mut(&name).expect("a watcher's lock has an entry");
        lock.watchers.remove(&(token, client));
        if lock.watchers.is_empty() {
            self.timers.remove(&(lock.timer, Arc::clone(&name)));
            self.by_name.remove(&name);
        }
    }

    /// Sets when the lock `name` is examined again, if it is watched.
    pub fn set_timer(&mut self, name: &[u8], timer: Timestamp) {
        if let Some(lock) = self.by_name.get_mut(name) {
            self.timers.remove(&(lock.timer, Arc::clone(&lock.name)));
            self.timers.insert((timer, Arc::clone(&lock.name)));
            lock.timer = timer;
        }
    }

    /// Marks the locks of a grant that has been made or has ended.
    #[inline]
    pub fn mark_changed(&mut self, request: LockRequest) {
        if !self.by_name.is_empty() {
            self.mark_watched_names(request);
        }
    }

    #[inline(never)]
    fn mark_watched_names(&mut self, request: LockRequest) {
        let locks = request.names().filter_map(|name| self.by_name.get(name));
        self.changed_names.extend(locks.map(|lock| Arc::clone(&lock.name)));
    }

    /// Marks the locks whose timers are before `now`.
    pub fn mark_expired(&mut self, now: Timestamp) {
        let expired = self.timers.iter().take_while(|&&(timer, _)| timer < now);
        self.changed_names.extend(expired.map(|(_, name)| Arc::clone(name)));
    }

    pub fn pop_changed_name(&mut self) -> Option<LockName> {
        self.changed_names.pop_first()
    }
}

#[cfg(test)]
mod tests {
    use latchdb_store::locks::Mode;

    use super::*;

    fn mark_changed(watchers: &mut LockWatchers, name: &[u8]) {
        let mode = Mode::Exclusive;
        watchers.mark_changed(LockRequest { owner: b"a", mode, name, other_names: &[] });
    }

    #[test]
    fn change_examines_only_its_own_lock_and_its_outdated_watchers() {
        let mut watchers = LockWatchers::default();
        for client in 0..1000 {
            watchers.add(client, client.to_string().as_bytes(), 5, Timestamp(100));
            watchers.add(1000 + client, b"popular", 5, Timestamp(100));
        }
        mark_changed(&mut watchers, b"unwatched");
        watchers.mark_expired(Timestamp(100));
        assert!(!watchers.has_changes());
        mark_changed(&mut watchers, b"7");
        assert_eq!(watchers.changed_names.len(), 1);

        assert_eq!(watchers.find_outdated(b"popular", 5), None);
        for (client, known_token) in [(2000, 4), (2001, 6)] {
            watchers.add(client, b"popular", known_token, Timestamp(100));
            assert_eq!(watchers.find_outdated(b"popular", 5), Some(client));
            watchers.remove(client);
        }
        (0..2000).for_each(|client| watchers.remove(client));
        assert!(watchers.by_name.is_empty() && watchers.timers.is_empty());
    }
}
