//! The eviction metadata of an entry: how its key has been accessed, and whether it is a lock.
//!
//! ```text
//! lock (1 bit) | second of the last access (22)
//! lock (1 bit) | minute of the last access (14) | frequency (8)      under an LFU policy
//! ```
//!
//! Only the lock bit is durable. After a policy change, the rest is meaningless until the next access.

use fastrand::Rng;
use latchdb_settings::{EvictionOrder, Settings};

use super::value::Entry;
use crate::clock::Clock;

const KEY_LOCK_BIT: u32 = USAGE_MASK + 1;
const USAGE_MASK: u32 = Entry::METADATA_MASK >> 1;
const MINUTE_MASK: u32 = USAGE_MASK >> u8::BITS;
/// Above zero, so that a new key is not the first to be evicted.
const INITIAL_FREQUENCY: u8 = 5;

/// Whether `SET NX` created the key with an expiry, which is how most clients acquire a lock.
#[inline]
pub fn is_key_lock(entry: &Entry) -> bool {
    entry.metadata() & KEY_LOCK_BIT != 0
}

#[inline]
pub fn mark_key_lock(entry: &mut Entry) {
    entry.set_mark_and_metadata(entry.mark(), entry.metadata() | KEY_LOCK_BIT);
}

#[inline]
pub fn is_lfu_enabled(settings: &Settings) -> bool {
    settings.maxmemory_policy.order() == Some(EvictionOrder::Lfu)
}

/// The metadata of a key that is created now.
#[inline]
pub fn new_metadata(settings: &Settings, clock: &Clock) -> u32 {
    if is_lfu_enabled(settings) {
        encode_frequency(INITIAL_FREQUENCY, clock)
    } else {
        get_current_second(clock)
    }
}

#[inline]
fn get_current_second(clock: &Clock) -> u32 {
    clock.now_seconds() as u32 & USAGE_MASK
}

fn get_current_minute(clock: &Clock) -> u32 {
    (clock.now_seconds() / 60) as u32 & MINUTE_MASK
}

fn encode_frequency(frequency: u8, clock: &Clock) -> u32 {
    get_current_minute(clock) << u8::BITS | u32::from(frequency)
}

#[inline]
pub fn get_idle_seconds(entry: &Entry, clock: &Clock) -> u32 {
    get_current_second(clock).wrapping_sub(entry.metadata()) & USAGE_MASK
}

/// The frequency decreases by one for each `lfu-decay-time` without an access.
pub fn get_frequency(entry: &Entry, settings: &Settings, clock: &Clock) -> u8 {
    let idle_minutes =
        get_current_minute(clock).wrapping_sub(entry.metadata() >> u8::BITS) & MINUTE_MASK;
    let decay = u64::from(idle_minutes).checked_div(settings.lfu_decay_time).unwrap_or(0);
    (entry.metadata() as u8).saturating_sub(decay.try_into().unwrap_or(u8::MAX))
}

/// The probability of an increment falls as the frequency rises, so 8 bits cover millions of accesses.
#[inline(never)]
fn increment_frequency(entry: &Entry, settings: &Settings, clock: &Clock, rng: &mut Rng) -> u32 {
    let old = get_frequency(entry, settings, clock);
    let odds = u64::from(old.saturating_sub(INITIAL_FREQUENCY)) * settings.lfu_log_factor;
    encode_frequency(old.saturating_add(u8::from(rng.u64(..=odds) == 0)), clock)
}

#[inline(always)]
fn set_usage(entry: &mut Entry, usage: u32) {
    if entry.metadata() & USAGE_MASK != usage {
        entry.set_mark_and_metadata(entry.mark(), entry.metadata() & KEY_LOCK_BIT | usage);
    }
}

/// Records that a command has accessed `entry`.
#[inline(always)]
pub fn record_access(
    entry: &mut Entry,
    is_read: bool,
    settings: &Settings,
    clock: &Clock,
    rng: &mut Rng,
) {
    match settings.maxmemory_policy.order() {
        Some(EvictionOrder::Lfu) => {
            set_usage(entry, increment_frequency(entry, settings, clock, rng))
        }
        Some(EvictionOrder::Lrm) if is_read => {}
        _ => set_usage(entry, get_current_second(clock)),
    }
}

/// Sets whichever of `idle_seconds` and `frequency` the eviction policy tracks.
pub fn restore_usage(
    entry: &mut Entry,
    idle_seconds: Option<usize>,
    frequency: Option<u8>,
    settings: &Settings,
    clock: &Clock,
) {
    let usage = if is_lfu_enabled(settings) {
        frequency.map(|frequency| encode_frequency(frequency, clock))
    } else {
        // Limited to half the range, so that the counter does not wrap soon.
        let idle_seconds = idle_seconds.map(|idle| idle.min(USAGE_MASK as usize / 2) as u32);
        idle_seconds.map(|idle| get_current_second(clock).wrapping_sub(idle) & USAGE_MASK)
    };
    if let Some(usage) = usage {
        set_usage(entry, usage);
    }
}
