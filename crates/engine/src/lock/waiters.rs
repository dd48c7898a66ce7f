//! The FIFO queues of requests that wait for locks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use latchdb_collections::{Keyed, Table};
use latchdb_store::Timestamp;
use latchdb_store::locks::{LeaseOptions, LockRequest, Mode, OwnedLockRequest};

use crate::client_id::ClientKey;

/// A waiter's position in arrival order, which is the same in all of its queues.
pub type Sequence = u64;

pub struct Waiter {
    pub client: ClientKey,
    pub request: OwnedLockRequest,
    pub lease_options: LeaseOptions,
    /// Whether the request has the `RESUME` option.
    pub is_resume: bool,
    pub since: Timestamp,
    pub owner_hash: u64,
}

pub struct LockQueue {
    name: Arc<[u8]>,
    pub waiters: BTreeMap<Sequence, Mode>,
    /// The waiters whose mode differs from that of their predecessor.
    mode_changes: BTreeSet<Sequence>,
    /// The waiters that also wait for other locks. Only they extend a deadlock search to other
    /// queues.
    pub multi_lock: BTreeSet<Sequence>,
    /// The `RESUME` waiters, by owner hash and stored mode. Each is listed in only one of its queues,
    /// because a grant that satisfies it includes all of its locks.
    resumable: BTreeSet<(u64, u64, Sequence)>,
}

/// Orders the queues by descending length, and then by name.
type LengthKey = (Reverse<usize>, Arc<[u8]>);

impl Keyed for LockQueue {
    fn key(&self) -> &[u8] {
        &self.name
    }

    fn prefetch(&self) {}
}

impl LockQueue {
    fn new(name: &[u8]) -> Self {
        Self {
            name: name.into(),
            waiters: BTreeMap::new(),
            mode_changes: BTreeSet::new(),
            multi_lock: BTreeSet::new(),
            resumable: BTreeSet::new(),
        }
    }

    fn length_key(&self) -> LengthKey {
        (Reverse(self.waiters.len()), Arc::clone(&self.name))
    }

    fn head(&self) -> Option<Sequence> {
        self.waiters.keys().next().copied()
    }

    /// The first waiter that requests a mode other than `mode`.
    pub fn find_first_other_mode(&self, mode: Mode) -> Option<Sequence> {
        let (&head, &head_mode) = self.waiters.first_key_value()?;
        if head_mode == mode { self.mode_changes.first().copied() } else { Some(head) }
    }

    fn push(&mut self, sequence: Sequence, request: LockRequest) {
        if self.waiters.values().next_back().is_some_and(|&predecessor| predecessor != request.mode)
        {
            self.mode_changes.insert(sequence);
        }
        if !request.other_names.is_empty() {
            self.multi_lock.insert(sequence);
        }
        self.waiters.insert(sequence, request.mode);
    }

    fn remove(&mut self, sequence: Sequence) {
        self.waiters.remove(&sequence);
        self.multi_lock.remove(&sequence);
        self.mode_changes.remove(&sequence);
        let Some((&successor, mode)) = self.waiters.range(sequence..).next() else { return };
        if self
            .waiters
            .range(..sequence)
            .next_back()
            .is_some_and(|(_, predecessor)| predecessor != mode)
        {
            self.mode_changes.insert(successor);
        } else {
            self.mode_changes.remove(&successor);
        }
    }
}

#[derive(Default)]
pub struct LockWaiters {
    waiters: BTreeMap<Sequence, Waiter>,
    /// Created by the first [`Self::enqueue`], which supplies the hash seed.
    by_name: Option<Table<LockQueue>>,
    by_length: BTreeSet<LengthKey>,
    by_client: BTreeMap<ClientKey, Sequence>,
    by_owner_hash: BTreeSet<(u64, Sequence)>,
    /// Waiters that may be grantable. A false positive, such as from a rollback, is harmless.
    pub candidates: BTreeSet<Sequence>,
    last_sequence: Sequence,
    /// Set while the log is full: no lease expires and no waiter is served until this time.
    pub stalled_until: Option<Timestamp>,
}

/// Queries.
impl LockWaiters {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    #[inline]
    pub fn has_candidates(&self) -> bool {
        !self.candidates.is_empty()
    }

    pub fn find_by_client(&self, client: ClientKey) -> Option<&Waiter> {
        self.by_client.get(&client).map(|&sequence| self.get_waiter(sequence))
    }

    pub fn get_waiter(&self, sequence: Sequence) -> &Waiter {
        &self.waiters[&sequence]
    }

    #[inline]
    pub fn find_queue(&self, name: &[u8]) -> Option<&LockQueue> {
        self.by_name.as_ref()?.get(name)
    }

    /// The names of the locks that have waiters, longest queue first.
    pub fn iter_contended_names(&self) -> impl Iterator<Item = &[u8]> {
        self.by_length.iter().map(|(_, name)| &**name)
    }

    #[inline]
    fn head(&self, name: &[u8]) -> Option<Sequence> {
        self.find_queue(name)?.head()
    }

    /// Whether the waiter `sequence`, or a new request if `None`, is first in all of its queues.
    #[inline]
    pub fn is_first(&self, request: LockRequest, sequence: Option<Sequence>) -> bool {
        request.names().all(|name| self.head(name) == sequence)
    }

    pub fn iter_owner_waiters(&self, owner: &[u8], hash: u64) -> impl Iterator<Item = Sequence> {
        let entries = self.by_owner_hash.range((hash, 0)..=(hash, Sequence::MAX));
        entries
            .map(|&(_, sequence)| sequence)
            .filter(move |&sequence| self.get_waiter(sequence).request.get().owner == owner)
    }
}

/// Updates.
impl LockWaiters {
    pub fn enqueue(&mut self, waiter: Waiter, seed: impl FnOnce() -> u64) {
        self.last_sequence += 1;
        let (sequence, request) = (self.last_sequence, waiter.request.get());
        let by_name = self.by_name.get_or_insert_with(|| Table::new(seed()));
        for name in request.names() {
            let queue = by_name.get_or_insert_with(name, || LockQueue::new(name));
            self.by_length.remove(&queue.length_key());
            queue.push(sequence, request);
            self.by_length.insert(queue.length_key());
        }
        if waiter.is_resume {
            // The shortest queue is the one with the fewest grants that do not satisfy this waiter.
            let get_len = |name: &&[u8]| by_name.get(name).map(|queue| queue.waiters.len());
            let name = request.names().min_by_key(get_len).unwrap_or(request.name);
            let queue = by_name.get_mut(name).expect("the waiter has just been queued");
            queue.resumable.insert((waiter.owner_hash, request.mode.to_stored(), sequence));
        }
        self.by_client.insert(waiter.client, sequence);
        self.by_owner_hash.insert((waiter.owner_hash, sequence));
        self.waiters.insert(sequence, waiter);
    }

    /// Removes a client from its queues, if it is waiting. The new heads become candidates.
    pub fn remove(&mut self, client: ClientKey) -> Option<Waiter> {
        let sequence = self.by_client.remove(&client)?;
        let (waiter, by_name) = (self.waiters.remove(&sequence)?, self.by_name.as_mut()?);
        self.by_owner_hash.remove(&(waiter.owner_hash, sequence));
        self.candidates.remove(&sequence);
        let request = waiter.request.get();
        for name in request.names() {
            let slot = by_name.find(name).expect("a waiter is in the queue of each of its locks");
            let queue = &mut by_name[slot];
            self.by_length.remove(&queue.length_key());
            queue.remove(sequence);
            queue.resumable.remove(&(waiter.owner_hash, request.mode.to_stored(), sequence));
            match queue.head() {
                Some(head) => {
                    self.candidates.insert(head);
                    self.by_length.insert(queue.length_key());
                }
                None => _ = by_name.remove_at(slot),
            }
        }
        Some(waiter)
    }

    /// Makes the first waiter for each lock of `released` a candidate, to be examined after the
    /// commit.
    #[inline]
    pub fn mark_released(&mut self, released: LockRequest) {
        for name in released.names() {
            if let Some(head) = self.head(name) {
                self.candidates.insert(head);
            }
        }
    }

    /// Makes candidates of the `RESUME` waiters that the grant of `granted` may satisfy, regardless of
    /// their positions in the queues.
    pub fn mark_resumable(&mut self, granted: LockRequest, owner_hash: u64) {
        let Some(by_name) = &self.by_name else { return };
        let mode = granted.mode.to_stored();
        for queue in granted.names().filter_map(|name| by_name.get(name)) {
            let resumable =
                queue.resumable.range((owner_hash, mode, 0)..=(owner_hash, mode, Sequence::MAX));
            self.candidates.extend(resumable.map(|&(_, _, sequence)| sequence));
        }
    }
}

#[cfg(test)]
mod tests {
    use latchdb_collections::varint;

    use super::*;

    /// Queues requests of one owner, grants the first, and returns the number of candidates.
    fn count_candidates(requests: impl Iterator<Item = (String, Option<String>, Mode)>) -> usize {
        let mut waiters = LockWaiters::default();
        for (client, (name, other_name, mode)) in requests.enumerate() {
            let mut other_names = Vec::new();
            other_name.inspect(|name| varint::write_bytes(&mut other_names, name.as_bytes()));
            let (name, other_names) = (name.as_bytes(), &other_names[..]);
            let waiter = Waiter {
                client,
                request: OwnedLockRequest::new(LockRequest {
                    owner: b"a",
                    mode,
                    name,
                    other_names,
                }),
                lease_options: LeaseOptions {
                    lease_ms: 1,
                    min_hold_ms: 0,
                    max_hold_ms: None,
                    max_renewals: None,
                },
                is_resume: true,
                since: Timestamp(0),
                owner_hash: 7,
            };
            waiters.enqueue(waiter, || 0);
        }
        let granted = waiters.remove(0).unwrap();
        waiters.candidates.clear();
        waiters.mark_resumable(granted.request.get(), granted.owner_hash);
        waiters.candidates.len()
    }

    #[test]
    fn grant_examines_only_the_resume_waiters_that_it_can_satisfy() {
        let (numbers, exclusive) = (|| 1..=8000_u32, Mode::Exclusive);
        let distinct_locks = numbers().map(|number| (number.to_string(), None, exclusive));
        assert_eq!(count_candidates(distinct_locks), 0);
        let one_common_lock =
            numbers().map(|number| ("x".into(), Some(number.to_string()), exclusive));
        assert_eq!(count_candidates(one_common_lock), 0);
        let distinct_modes = numbers().map(|number| ("x".into(), None, Mode::Limit(number)));
        assert_eq!(count_candidates(distinct_modes), 0);
        let identical = numbers().map(|_| ("x".into(), None, exclusive));
        assert_eq!(count_candidates(identical), 7999);
    }
}
