//! The persistent state of native locks: the table, the token counter, and their snapshot.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::grant::Token;
use super::table::LockTable;
use crate::record::Record;

/// Tokens are derived from the time since 2020-01-01, so that they increase even without persistence.
const TOKEN_EPOCH_US: u64 = 1_577_836_800_000_000;
/// Exceeds the engine's maximum grant rate, so that tokens do not run ahead of the clock.
const TOKENS_PER_US: u64 = 4;
/// Beyond this (the year 2082) tokens only increment, so that a wrong clock cannot push them to 2^53.
const LAST_CLOCK_TOKEN: Token = 7 << 50;

#[inline]
pub(super) fn get_clock_token(time_us: u64) -> Token {
    time_us.saturating_sub(TOKEN_EPOCH_US).saturating_mul(TOKENS_PER_US).min(LAST_CLOCK_TOKEN)
}

/// A snapshot's position in the grants, in token order.
struct GrantCursor {
    /// The tokens still to visit. Higher ones were granted after the snapshot began.
    remaining: RangeInclusive<Token>,
    saved_early: BTreeSet<Token>,
}

pub struct LockState {
    pub(super) table: LockTable,
    /// A rollback does not restore this, because a script may have exposed the token.
    pub(super) last_token: Token,
    /// The durable upper bound on issued tokens while logging is disabled.
    pub(super) reserved_token: Token,
    snapshot_cursor: Option<GrantCursor>,
}

impl LockState {
    pub fn new(seed: u64) -> Self {
        Self {
            table: LockTable::new(seed),
            last_token: 0,
            reserved_token: 0,
            snapshot_cursor: None,
        }
    }

    /// Returns the record, if one is due, that must be durable even while logging is disabled. It
    /// reserves ten minutes of tokens, so that none repeats after a restart with the clock set back.
    pub fn reserve_tokens(&mut self) -> Option<Record<'static>> {
        const RESERVED_TOKENS: u64 = 600_000_000 * TOKENS_PER_US;
        (self.last_token > self.reserved_token).then(|| {
            self.reserved_token = self.last_token + RESERVED_TOKENS;
            Record::LockTokens { last: self.reserved_token }
        })
    }

    pub fn begin_snapshot(&mut self, chunk: &mut Vec<u8>) {
        let last = self.last_token;
        if last > 0 {
            Record::LockTokens { last: last.max(self.reserved_token) }.write(chunk);
            self.snapshot_cursor =
                Some(GrantCursor { remaining: 0..=last, saved_early: BTreeSet::new() });
        }
    }

    pub fn is_snapshotting(&self) -> bool {
        self.snapshot_cursor.is_some()
    }

    /// Saves a bounded number of grants, and stops once `chunk` reaches `chunk_bytes`.
    pub fn continue_snapshot(&mut self, chunk: &mut Vec<u8>, chunk_bytes: usize) {
        const MAX_GRANTS: usize = 256;
        let Some(cursor) = &mut self.snapshot_cursor else { return };
        let grants = self.table.grants().range(cursor.remaining.clone());
        for (visited, (&token, grant)) in grants.enumerate() {
            if visited == MAX_GRANTS || chunk.len() >= chunk_bytes {
                cursor.remaining = token..=*cursor.remaining.end();
                return;
            }
            if !cursor.saved_early.contains(&token) {
                grant.write_records(token, chunk);
            }
        }
        self.snapshot_cursor = None;
    }

    /// Saves the grant with `token` to `chunk`, if a running snapshot has not reached it yet.
    #[inline]
    pub(super) fn save_before_change(&mut self, token: Token, chunk: &mut Vec<u8>) {
        if let Some(cursor) = &mut self.snapshot_cursor
            && cursor.remaining.contains(&token)
            && cursor.saved_early.insert(token)
        {
            self.table.grants()[&token].write_records(token, chunk);
        }
    }
}
