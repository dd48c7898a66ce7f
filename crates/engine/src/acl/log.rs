//! The recent denials, for `ACL LOG`.

use std::collections::VecDeque;

use super::{CallContext, Denial, DenialReason};

/// A denial is merged into an equivalent entry that is at most this old.
const GROUPING_WINDOW_MS: i64 = 60_000;
/// The number of newest entries that are searched for an equivalent one.
const GROUPING_WINDOW_ENTRIES: usize = 10;
/// Names are truncated to this length, because an unauthenticated client can choose them.
const MAX_NAME_BYTES: usize = 1024;

pub struct AclLogEntry {
    pub id: i64,
    pub count: i64,
    pub reason: DenialReason,
    pub context: CallContext,
    pub object: Box<[u8]>,
    pub user: Box<[u8]>,
    /// The client's line in `CLIENT INFO`.
    pub client: String,
    pub created_unix_ms: i64,
    pub updated_unix_ms: i64,
}

#[derive(Default)]
pub struct AclLog {
    /// Newest first.
    pub entries: VecDeque<AclLogEntry>,
    next_id: i64,
}

impl AclLog {
    /// Adds an entry, or updates an equivalent one and moves it to the front.
    pub fn record_denial(
        &mut self,
        Denial { reason, object, .. }: Denial,
        context: CallContext,
        user: &[u8],
        client: String,
        now_unix_ms: i64,
    ) {
        let [object, user] = [object, user].map(|name| &name[..name.len().min(MAX_NAME_BYTES)]);
        let index = self.entries.iter().take(GROUPING_WINDOW_ENTRIES).position(|entry| {
            (entry.reason, entry.context, &*entry.object, &*entry.user)
                == (reason, context, object, user)
                && (now_unix_ms - entry.updated_unix_ms).abs() <= GROUPING_WINDOW_MS
        });
        let (id, count, created_unix_ms) = match index.and_then(|index| self.entries.remove(index))
        {
            Some(previous) => (previous.id, previous.count + 1, previous.created_unix_ms),
            None => {
                self.next_id += 1;
                (self.next_id - 1, 1, now_unix_ms)
            }
        };
        self.entries.push_front(AclLogEntry {
            id,
            count,
            reason,
            context,
            object: object.into(),
            user: user.into(),
            client,
            created_unix_ms,
            updated_unix_ms: now_unix_ms,
        });
    }
}
