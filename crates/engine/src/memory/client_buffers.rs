//! Accounts for the requests and replies that connections have buffered, and selects the clients to
//! disconnect when the total exceeds `maxmemory-clients`.
//!
//! These buffers do not count against `maxmemory`, so that a slow reader cannot evict keys.

use std::cmp::Reverse;

use latchdb_collections::SharedString;
use latchdb_resp::Reply;
use latchdb_settings::{ClientMemoryLimit, Settings};

use crate::client_id::ClientKey;

/// A lower limit would disconnect the client that tries to raise it.
const MIN_LIMIT_BYTES: usize = 128 << 10;
/// The automatic limit is at least this, unless the machine is very small.
const MIN_AUTO_LIMIT_BYTES: usize = 64 << 20;
/// The automatic limit is this fraction of `maxmemory`, or of the memory that the data leaves free.
const AUTO_LIMIT_DIVISOR: usize = 4;
/// Evictions continue until this fraction of the limit is free, so that one pass over the clients
/// serves many of them.
const HYSTERESIS_DIVISOR: usize = 16;

#[derive(Debug, Clone, Copy, Default)]
pub struct BufferSize {
    pub len: usize,
    pub capacity: usize,
}

/// The buffers of one client that the engine owns. The host owns the input buffer.
pub struct EngineBuffers<'a> {
    pub reply: &'a Reply,
    /// The commands of an open transaction, and the arguments of a blocked command.
    pub requests: BufferSize,
    /// Whether `CLIENT NO-EVICT` is on.
    pub is_protected: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Usage {
    /// The buffered bytes that count against the limit.
    limited_bytes: usize,
    allocated_bytes: usize,
    /// The unsent bytes of shared strings, which take memory only once they are detached.
    shared_bytes: usize,
}

impl Usage {
    /// An upper bound on the detached strings among `shared_bytes`.
    #[inline]
    fn estimate_detached_bytes(&self) -> usize {
        // A string's capacity is counted, which may be twice its length.
        SharedString::detached_bytes().min(self.shared_bytes * 2)
    }

    #[inline]
    fn estimate_used_bytes(&self) -> usize {
        self.limited_bytes + self.estimate_detached_bytes()
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Account {
    usage: Usage,
    input: BufferSize,
    request_bytes: usize,
    output_bytes: usize,
    /// The largest single addition to the output that may still be unsent.
    largest_reply_bytes: usize,
    is_protected: bool,
    is_evicted: bool,
}

impl Account {
    fn is_evictable(&self) -> bool {
        !self.is_protected && !self.is_evicted
    }

    /// The part of the usage that is due to the client's requests and one reply, as opposed to a
    /// backlog of unread replies.
    fn estimate_operation_bytes(&self) -> usize {
        (self.request_bytes + self.largest_reply_bytes).min(self.usage.estimate_used_bytes())
    }
}

pub struct ClientBuffers {
    /// Indexed by client key.
    accounts: Vec<Account>,
    total: Usage,
    limit_bytes: usize,
    /// Under the automatic limit, the client whose operation does not count, so that a request or
    /// reply of any permitted size works. `None` under an explicit limit.
    exempt_client: Option<ClientKey>,
}

impl Default for ClientBuffers {
    fn default() -> Self {
        let (accounts, total) = Default::default();
        Self { accounts, total, limit_bytes: usize::MAX, exempt_client: None }
    }
}

/// Accounting.
impl ClientBuffers {
    /// Starts an empty account for `key`, in place of any previous one.
    pub fn reset_account(&mut self, key: ClientKey) {
        self.accounts.resize(self.accounts.len().max(key + 1), Account::default());
        self.replace_usage(key, Usage::default());
        self.accounts[key] = Account::default();
    }

    /// Takes effect with the next [`Self::record_buffers`].
    #[inline]
    pub fn set_input_size(&mut self, key: ClientKey, input: BufferSize) {
        self.accounts[key].input = input;
    }

    #[inline]
    pub fn record_buffers(&mut self, key: ClientKey, buffers: EngineBuffers) {
        let EngineBuffers { reply, requests, is_protected } = buffers;
        let (account, output_bytes) = (&mut self.accounts[key], reply.wire_len());
        let added_bytes = output_bytes.saturating_sub(account.output_bytes);
        account.largest_reply_bytes =
            account.largest_reply_bytes.max(added_bytes).min(output_bytes);
        account.output_bytes = output_bytes;
        account.request_bytes = account.input.len + requests.len;
        account.is_protected = is_protected;
        let buffered_bytes = account.request_bytes + reply.len() + reply.shared_index_bytes();
        let usage = Usage {
            limited_bytes: if account.is_evictable() { buffered_bytes } else { 0 },
            allocated_bytes: account.input.capacity + requests.capacity + reply.allocated_bytes(),
            shared_bytes: output_bytes - reply.len(),
        };
        self.replace_usage(key, usage);
    }

    #[inline]
    fn replace_usage(&mut self, key: ClientKey, new: Usage) {
        let (old, total) = (std::mem::replace(&mut self.accounts[key].usage, new), &mut self.total);
        total.limited_bytes = total.limited_bytes + new.limited_bytes - old.limited_bytes;
        total.allocated_bytes = total.allocated_bytes + new.allocated_bytes - old.allocated_bytes;
        total.shared_bytes = total.shared_bytes + new.shared_bytes - old.shared_bytes;
    }

    /// The memory that disconnecting every client would free.
    #[inline]
    pub fn allocated_bytes(&self) -> usize {
        let has_shared_strings = self.total.shared_bytes > 0;
        self.total.allocated_bytes
            + if has_shared_strings { SharedString::detached_bytes() } else { 0 }
    }
}

/// Enforcement.
impl ClientBuffers {
    /// `None` if there is no limit.
    pub fn limit_bytes(&self) -> Option<usize> {
        (self.limit_bytes != usize::MAX).then_some(self.limit_bytes)
    }

    /// `available_bytes` is the most that the process can use, and `used_bytes` what it uses now.
    #[inline]
    pub fn update_limit(&mut self, settings: &Settings, available_bytes: usize, used_bytes: usize) {
        let explicit_bytes = match settings.maxmemory_clients {
            ClientMemoryLimit::Unlimited => Some(usize::MAX),
            ClientMemoryLimit::Bytes(bytes) => Some(bytes),
            ClientMemoryLimit::Percent(percent) if settings.maxmemory != 0 => {
                Some(settings.maxmemory / 100 * usize::from(percent))
            }
            ClientMemoryLimit::Percent(_) | ClientMemoryLimit::Auto => None,
        };
        let data_bytes = used_bytes.saturating_sub(self.allocated_bytes());
        let auto_bytes = || compute_auto_limit(settings.maxmemory, available_bytes, data_bytes);
        self.limit_bytes = explicit_bytes.unwrap_or_else(auto_bytes).max(MIN_LIMIT_BYTES);
        self.exempt_client = explicit_bytes.is_none().then(|| self.exempt_client.unwrap_or(0));
    }

    /// Whether buffers should release their spare capacity without delay.
    #[inline]
    pub fn is_capacity_over_limit(&self) -> bool {
        self.total.allocated_bytes > self.limit_bytes
    }

    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.total.estimate_used_bytes() > self.limit_bytes
            && self.count_limited_bytes() > self.limit_bytes
    }

    /// Whether evictions that have started must continue.
    pub fn is_near_limit(&self) -> bool {
        self.count_limited_bytes() > self.limit_bytes - self.limit_bytes / HYSTERESIS_DIVISOR
    }

    /// Moves the exemption to the largest operation. If the total is still over the limit, returns
    /// the clients that may be evicted, largest first.
    pub fn rank_eviction_candidates(&mut self) -> Vec<ClientKey> {
        let evictable =
            || (0..self.accounts.len()).filter(|&key| self.accounts[key].is_evictable());
        let largest = evictable().max_by_key(|&key| self.accounts[key].estimate_operation_bytes());
        self.exempt_client = self.exempt_client.and(largest);
        if !self.is_over_limit() {
            return Vec::new();
        }
        let count_bytes = |key: ClientKey| {
            self.accounts[key].usage.estimate_used_bytes() - self.count_exempt_bytes(key)
        };
        let mut candidates: Vec<_> = evictable().filter(|&key| count_bytes(key) > 0).collect();
        candidates.sort_by_cached_key(|&key| Reverse(count_bytes(key)));
        candidates
    }

    /// Stops counting `key` against the limit, from its next [`Self::record_buffers`] on.
    pub fn mark_evicted(&mut self, key: ClientKey) {
        self.accounts[key].is_evicted = true;
    }

    fn count_exempt_bytes(&self, key: ClientKey) -> usize {
        let is_exempt = self.exempt_client == Some(key);
        if is_exempt { self.accounts[key].estimate_operation_bytes() } else { 0 }
    }

    fn count_limited_bytes(&self) -> usize {
        let exempt_bytes = self.exempt_client.map_or(0, |key| self.count_exempt_bytes(key));
        self.total.estimate_used_bytes().saturating_sub(exempt_bytes)
    }
}

fn compute_auto_limit(maxmemory: usize, available_bytes: usize, data_bytes: usize) -> usize {
    let free_bytes = available_bytes.saturating_sub(data_bytes);
    let base_bytes = if maxmemory == 0 { free_bytes } else { free_bytes.min(maxmemory) };
    let min_bytes = MIN_AUTO_LIMIT_BYTES.min(available_bytes / AUTO_LIMIT_DIVISOR);
    (base_bytes / AUTO_LIMIT_DIVISOR).max(min_bytes)
}

#[test]
fn auto_limit_follows_maxmemory_and_free_memory() {
    for (maxmemory_mb, available_mb, data_mb, expected_mb) in [
        (0, 8000, 0, 2000),
        (0, 8000, 7000, 250),
        (0, 8000, 9000, 64),
        (4000, 8000, 3000, 1000),
        (100, 8000, 100, 64),
        (100, 128, 100, 32),
    ] {
        let actual = compute_auto_limit(maxmemory_mb << 20, available_mb << 20, data_mb << 20);
        assert_eq!(actual, expected_mb << 20);
    }
}
