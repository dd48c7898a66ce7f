//! The primitives that change native locks, and their replay.

use latchdb_settings::Settings;

use super::grant::{Grant, Lease, LeaseOptions, LockRequest, OwnedLockRequest, Token};
use super::state::{LockState, get_clock_token};
use super::view::{Availability, LockView};
use crate::clock::{Clock, Timestamp};
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::record::Record;

/// The largest token that replay accepts: far above any real one, and too low for increments to wrap.
const MAX_TOKEN: Token = 1 << 62;

/// The native locks, open for changes.
///
/// Methods that end grants pass each one to `on_end`, so that the caller can wake its waiters.
pub struct LockEditor<'a> {
    pub(crate) state: &'a mut LockState,
    pub(crate) journal: &'a mut Journal,
    pub(crate) snapshot_chunk: &'a mut Vec<u8>,
    pub(crate) clock: &'a Clock,
    pub(crate) settings: &'a Settings,
}

/// Primitives.
impl LockEditor<'_> {
    /// Grants a request that [`LockView::can_grant`] accepts. Returns the token and the lease end.
    /// A minimum hold requires that the journal supports [`Record::LockMinHold`].
    #[inline]
    pub fn grant_locks(
        &mut self,
        request: LockRequest,
        options: LeaseOptions,
        mut on_end: impl FnMut(&Grant),
    ) -> (Token, Timestamp) {
        for name in request.names() {
            let view = LockView { state: self.state, clock: self.clock };
            match view.get_availability(name, request.mode).expect("the request can be granted") {
                Availability::Free => {}
                Availability::Expired(token) => self.end_grant(token, &mut on_end),
                Availability::AllExpired => self.clear_lock(name, &mut on_end),
            }
        }
        let get_stricter_limit = |requested: Option<u64>, setting: u64| {
            requested.into_iter().chain((setting > 0).then_some(setting)).min()
        };
        let acquired_at = self.clock.now();
        let cap = get_stricter_limit(options.max_hold_ms, self.settings.lock_max_hold)
            .map_or(Timestamp::NEVER, |ms| acquired_at.add_ms(ms));
        let max_renewals =
            get_stricter_limit(options.max_renewals, self.settings.lock_max_renewals);
        let end = acquired_at.add_ms(options.lease_ms).min(cap);
        let lease = Lease { end, length_ms: self.clock.ms_until(end), renewals: 0 };
        let min_hold_end = match options.min_hold_ms {
            0 => Grant::NO_MIN_HOLD,
            min_hold_ms => acquired_at.add_ms(min_hold_ms),
        };
        let token = get_clock_token(self.clock.now_us()).max(self.state.last_token + 1);
        self.put_grant(
            token,
            Grant {
                request: OwnedLockRequest::new(request),
                acquired_at,
                cap,
                max_renewals,
                lease,
                min_hold_end,
            },
        );
        (token, end)
    }

    /// Extends an active grant to at least `lease_ms` from now, limited by its cap. Returns the lease end.
    pub fn renew_grant(&mut self, token: Token, lease_ms: u64) -> Result<Timestamp> {
        let Grant { cap, max_renewals, lease, .. } = self.state.table.grants()[&token];
        if lease.end >= cap {
            return Err(Error::GrantMaxHold);
        }
        if max_renewals.is_some_and(|limit| lease.renewals >= limit) {
            return Err(Error::GrantMaxRenewals);
        }
        let end = self.clock.now().add_ms(lease_ms).min(cap).max(lease.end);
        let lease =
            Lease { end, length_ms: self.clock.ms_until(end), renewals: lease.renewals + 1 };
        self.journal.record_redo(lease.to_record(token));
        self.replace_lease(token, lease);
        Ok(end)
    }

    /// Ends the lease of a grant that is in its minimum hold, so that it only occupies its locks.
    pub fn end_lease(&mut self, token: Token, on_end: impl FnOnce(&Grant)) {
        self.journal.record_redo(Lease::ENDED.to_record(token));
        self.replace_lease(token, Lease::ENDED);
        on_end(&self.state.table.grants()[&token]);
    }

    /// Ends a grant, which must be in the table, regardless of its minimum hold.
    #[inline]
    pub fn end_grant(&mut self, token: Token, on_end: impl FnOnce(&Grant)) {
        self.journal.record_redo(Record::LockEnd { token });
        on_end(&self.remove_grant(token));
    }

    /// Ends every grant on the lock `name`, and its minimum hold, with a single record.
    pub fn clear_lock(&mut self, name: &[u8], mut on_end: impl FnMut(&Grant)) {
        let Some(holders) = self.state.table.holders(name) else { return };
        let tokens: Vec<Token> = holders.tokens().collect();
        self.journal.record_redo(Record::LockClear { name });
        tokens.into_iter().for_each(|token| on_end(&self.remove_grant(token)));
    }

    /// Prepares up to `max_count` more grants for [`super::LockTable::try_iter_all_owner_grants`].
    pub fn index_owners(&mut self, max_count: usize) {
        self.state.table.index_owners(max_count);
    }

    #[inline]
    fn put_grant(&mut self, token: Token, grant: Grant) {
        self.journal.record_redo(grant.to_record(token));
        if let Some(record) = grant.to_min_hold_record(token) {
            self.journal.record_redo(record);
        }
        self.journal.record_undo(Record::LockEnd { token });
        self.state.last_token = self.state.last_token.max(token);
        self.state.table.insert(token, grant);
    }

    #[inline]
    fn remove_grant(&mut self, token: Token) -> Grant {
        self.state.save_before_change(token, self.snapshot_chunk);
        let grant = self.state.table.remove(token).expect("the grant is in the table");
        if self.journal.is_undo_enabled {
            // A rollback applies the inverses in reverse order.
            if let Some(record) = grant.to_min_hold_record(token) {
                self.journal.record_undo(record);
            }
            self.journal.record_undo(grant.to_record(token));
        }
        grant
    }

    fn replace_lease(&mut self, token: Token, lease: Lease) {
        self.state.save_before_change(token, self.snapshot_chunk);
        let Grant { lease: old_lease, min_hold_end, .. } = self.state.table.grants()[&token];
        self.state.table.reschedule(token, lease, min_hold_end);
        self.journal.record_undo(old_lease.to_record(token));
    }

    fn replace_min_hold(&mut self, token: Token, end: Timestamp) {
        self.state.save_before_change(token, self.snapshot_chunk);
        let Grant { lease, min_hold_end: old_end, .. } = self.state.table.grants()[&token];
        self.state.table.reschedule(token, lease, end);
        self.journal.record_undo(Record::LockMinHold { token, end: old_end });
    }
}

/// Recovery.
impl LockEditor<'_> {
    /// Makes all future tokens exceed `last`. The change is not logged.
    pub fn raise_tokens(&mut self, last: u64) {
        self.state.last_token = self.state.last_token.max(last);
    }

    /// Skips the tokens that the source of a restored backup may have issued since the backup. They
    /// follow that server's clock, which may have been ahead of this one. The margin is relative to the
    /// clock, not to the last token, so that it does not accumulate over several restores.
    pub fn skip_tokens_since_backup(&mut self) {
        const MARGIN_US: u64 = 24 * 3600 * 1_000_000;
        self.raise_tokens(get_clock_token(self.clock.now_us().saturating_add(MARGIN_US)));
    }

    pub(crate) fn restart_leases(&mut self) {
        if self.state.table.grants().is_empty() {
            return;
        }
        let (now, uncertainty_ms) = (self.clock.now(), self.clock.uncertainty_ms());
        // A full disk must not prevent startup. Later records contain complete leases, so they
        // apply with or without this one.
        if self.journal.has_log_space(size_of::<Record>()) {
            self.journal.record_redo(Record::LockRestart { now, uncertainty_ms });
        }
        self.extend_leases(now, uncertainty_ms);
        self.journal.commit();
    }

    /// The clock may be up to `uncertainty_ms` ahead. Each lease is extended by that much, even beyond
    /// its cap, because its holder may still rely on it. So is each minimum hold.
    fn extend_leases(&mut self, now: Timestamp, uncertainty_ms: u64) {
        let tokens: Vec<Token> = self.state.table.grants().keys().copied().collect();
        for token in tokens {
            let grant = &self.state.table.grants()[&token];
            let Grant { cap, lease, min_hold_end, .. } = *grant;
            if grant.has_min_hold() {
                self.replace_min_hold(token, min_hold_end.add_ms(uncertainty_ms));
            }
            if !lease.has_ended() {
                let restarted_end = now.add_ms(lease.length_ms).min(cap);
                let end = restarted_end.max(lease.end.add_ms(uncertainty_ms));
                self.replace_lease(token, Lease { end, ..lease });
            }
        }
    }

    /// Applies a lock record. Returns `None` if it is inapplicable.
    pub(crate) fn replay(&mut self, record: Record) -> Option<()> {
        let is_known = |token| self.state.table.grants().contains_key(&token);
        match record {
            Record::LockGrant {
                token,
                name,
                other_names,
                owner,
                mode,
                acquired_at,
                cap,
                max_renewals,
                end,
                length_ms,
                renewals,
            } if token <= MAX_TOKEN && !is_known(token) => {
                let request = LockRequest { owner, mode, name, other_names };
                let lease = Lease { end, length_ms, renewals };
                self.is_compatible(request).then_some(())?;
                let request = OwnedLockRequest::new(request);
                let min_hold_end = Grant::NO_MIN_HOLD;
                let grant = Grant { request, acquired_at, cap, max_renewals, lease, min_hold_end };
                self.put_grant(token, grant);
            }
            Record::LockMinHold { token, end } if is_known(token) => {
                self.replace_min_hold(token, end);
            }
            Record::LockLease { token, end, length_ms, renewals } if is_known(token) => {
                self.replace_lease(token, Lease { end, length_ms, renewals });
            }
            Record::LockEnd { token } if is_known(token) => self.end_grant(token, |_| {}),
            Record::LockClear { name } => self.clear_lock(name, |_| {}),
            Record::LockTokens { last } if last <= MAX_TOKEN => {
                self.state.last_token = self.state.last_token.max(last);
                self.state.reserved_token = self.state.reserved_token.max(last);
            }
            Record::LockRestart { now, uncertainty_ms } => self.extend_leases(now, uncertainty_ms),
            _ => return None,
        }
        Some(())
    }

    /// Whether `request` is compatible with every grant in the table, active or expired.
    fn is_compatible(&self, request: LockRequest) -> bool {
        let get_mode = |token| self.state.table.grants()[&token].request().mode;
        request.names().filter_map(|name| self.state.table.holders(name)).all(|holders| {
            holders.len() < request.mode.capacity()
                && holders.tokens().next().map(get_mode) == Some(request.mode)
        })
    }
}
