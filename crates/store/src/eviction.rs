//! Selecting and evicting keys.
//!
//! A table is ordered by hash, so each segment is a random sample, and is far cheaper to read than as
//! many individually drawn keys. Of every `maxmemory-samples` keys that the cursor passes, the
//! highest-ranked becomes a victim.

use std::cmp::Reverse;

use latchdb_collections::Keyed;
use latchdb_settings::{Events, EvictionOrder, MaxmemoryPolicy};

use crate::clock::Timestamp;
use crate::cursor::KeyspaceCursor;
use crate::database::DATABASE_COUNT;
use crate::keyspace::{Key, Store};
use crate::types::usage::is_key_lock;
use crate::types::{Entry, EntryExt};

/// Selection waits for enough candidates to yield this many victims, unless fewer exist.
const MIN_VICTIMS: usize = 16;
/// The maximum number of segments without expiring keys that one search step skips.
const MAX_SKIPS: usize = 1024;
/// The [`Evictor::distance`] of one table, which is its hash range.
const TABLE_DISTANCE: u128 = 1 << u64::BITS;
const CYCLE_DISTANCE: u128 = DATABASE_COUNT as u128 * TABLE_DISTANCE;

/// A key that has been selected for eviction.
pub struct Victim {
    db: usize,
    pub name: Box<[u8]>,
    /// The highest rank is evicted first.
    rank: u64,
    /// If either of these has changed since the selection, `rank` is stale.
    metadata: u32,
    expires_at: Timestamp,
}

impl Victim {
    /// Deletes the key, unless it has been accessed, changed or protected since its selection.
    pub fn evict(self, store: &mut Store) {
        let Self { db, name, metadata, expires_at, .. } = self;
        let is_unchanged =
            |entry: &Entry| (entry.metadata(), entry.expiry()) == (metadata, expires_at);
        let mut key = Key::open_raw(store, db, &name);
        if !key.entry().is_some_and(|entry| is_unchanged(entry) && is_evictable(key.store, entry)) {
            return;
        }
        if key.store.clock.has_passed(expires_at) {
            return key.expire();
        }
        key.purge();
        key.store.stats.evicted += 1;
        key.notify(Events::EVICTED, "evicted");
    }
}

fn is_evictable(store: &Store, entry: &Entry) -> bool {
    let is_protected = if entry.expiry().is_set() {
        is_key_lock(entry) && !store.settings.evict_key_locks
    } else {
        store.settings.maxmemory_policy.is_volatile_only()
    };
    !is_protected && !store.is_lock_key(entry.key()) && !store.is_reserved(entry)
}

pub enum VictimSearch {
    Found(Victim),
    Unfinished,
    /// No key is evictable.
    Exhausted,
}

#[derive(Default)]
pub struct Evictor {
    /// The policy under which `victims` and `eviction_pool` were ranked.
    policy: Option<MaxmemoryPolicy>,
    cursor: KeyspaceCursor,
    /// In ascending order of rank.
    victims: Vec<Victim>,
    /// The highest-ranked of the candidates seen since the last selection.
    eviction_pool: Vec<Victim>,
    candidate_count: usize,
    /// How far the cursor has moved since the last selection.
    distance: u128,
}

impl Evictor {
    /// Runs a bounded part of the search for the next key to evict.
    pub fn find_victim(&mut self, store: &mut Store) -> VictimSearch {
        let policy = store.settings.maxmemory_policy;
        let Some(order) = policy.order() else { return VictimSearch::Exhausted };
        if self.policy != Some(policy) {
            *self = Self { policy: Some(policy), ..Self::default() };
        }
        if self.victims.is_empty() {
            self.scan_segments(store, order, policy.is_volatile_only());
        }
        match self.victims.pop() {
            Some(victim) => VictimSearch::Found(victim),
            None if self.distance >= CYCLE_DISTANCE => VictimSearch::Exhausted,
            None => VictimSearch::Unfinished,
        }
    }

    /// Reads about one segment of keys, and selects victims once there are enough candidates.
    fn scan_segments(&mut self, store: &mut Store, order: EvictionOrder, is_volatile_only: bool) {
        // A sample size of 1 would empty consecutive segments, which would then be split again.
        let samples = store.settings.maxmemory_samples.max(2);
        let (start, mut visited) = (self.distance, 0);
        for _ in 0..MAX_SKIPS {
            let KeyspaceCursor { db, cursor } = self.cursor;
            let database = &store.databases[db];
            let (has_expiring_keys, next) = database.table.peek_segment(cursor);
            let has_candidates =
                !(database.table.is_empty() || is_volatile_only && database.expiring_count == 0);
            let next = if has_candidates { next } else { 0 };
            if has_candidates && (has_expiring_keys || !is_volatile_only) {
                visited += self.fill_pool(store, order, samples);
            }
            let end = if next == 0 { TABLE_DISTANCE } else { next.reverse_bits().into() };
            self.distance += end - u128::from(cursor.reverse_bits());
            self.cursor.advance(next);

            let is_cycle_complete = self.distance >= CYCLE_DISTANCE && self.candidate_count > 0;
            if is_cycle_complete || self.candidate_count >= MIN_VICTIMS * samples {
                self.select_victims(samples);
                break;
            } else if visited >= MIN_VICTIMS * samples || self.distance - start >= CYCLE_DISTANCE {
                break;
            }
        }
    }

    /// Adds the highest-ranked keys of the cursor's segment to the pool. Returns the number of keys read.
    fn fill_pool(&mut self, store: &mut Store, order: EvictionOrder, samples: usize) -> usize {
        let KeyspaceCursor { db, cursor } = self.cursor;
        let (mut rng, mut visited) = (store.rng.fork(), 0);
        let mut rank = |entry: &Entry| match order {
            _ if !store.is_live(entry) => u64::MAX,
            EvictionOrder::Lru | EvictionOrder::Lrm => store.get_idle_seconds(entry).into(),
            EvictionOrder::Lfu => (!store.get_frequency(entry)).into(),
            EvictionOrder::Ttl => !entry.expires_at(),
            EvictionOrder::Random => rng.u64(..),
        };
        let entries = store.entries(db).iter_segment(cursor).inspect(|_| visited += 1);
        let candidates = entries.filter(|entry| is_evictable(store, entry));
        let mut ranked: Vec<_> = candidates.map(|entry| (rank(entry), entry)).collect();
        self.candidate_count += ranked.len();
        let kept = ranked.len().div_ceil(samples).max(MIN_VICTIMS);
        if kept < ranked.len() {
            ranked.select_nth_unstable_by_key(kept, |&(rank, _)| Reverse(rank));
        }
        self.eviction_pool.extend(ranked.into_iter().take(kept).map(|(rank, entry)| Victim {
            db,
            name: entry.key().into(),
            rank,
            metadata: entry.metadata(),
            expires_at: entry.expiry(),
        }));
        visited
    }

    fn select_victims(&mut self, samples: usize) {
        self.eviction_pool.sort_unstable_by_key(|victim| victim.rank);
        let first_victim =
            self.eviction_pool.len().saturating_sub(self.candidate_count.div_ceil(samples));
        self.victims = std::mem::take(&mut self.eviction_pool).split_off(first_victim);
        (self.candidate_count, self.distance) = (0, 0);
    }
}
