//! The description of a connection in `CLIENT LIST`, `CLIENT INFO` and `ACL LOG`.

use latchdb_resp::Reply;
use latchdb_store::Timestamp;

use super::{Session, TrackingMode};
use crate::error::format_argument;
use crate::pubsub::Topic;

pub fn seconds_since(start: Timestamp, now: Timestamp) -> u64 {
    now.0.saturating_sub(start.0) / 1000
}

fn format_flags(session: &Session) -> String {
    let tracking = session.tracking.as_deref();
    let letters = [
        ('O', session.is_monitor),
        ('P', session.subscriptions.is_some()),
        ('x', session.transaction.is_some()),
        ('b', session.blocked.is_some()),
        ('t', tracking.is_some()),
        ('R', tracking.is_some_and(|tracking| tracking.is_redirect_broken)),
        ('B', tracking.is_some_and(|tracking| tracking.mode == TrackingMode::Broadcast)),
        ('U', session.endpoints.is_unix),
        ('e', session.no_evict),
        ('T', session.no_touch),
    ];
    let flags: String =
        letters.into_iter().filter_map(|(letter, is_set)| is_set.then_some(letter)).collect();
    if flags.is_empty() { "N".into() } else { flags }
}

/// Formats one line of `CLIENT LIST`. `qbuf` and `argv-mem` are 0 because requests are parsed in
/// the host's buffers, and `oll` is 0 because replies use one buffer. Clients expect these fields.
pub fn describe_client(session: &Session, reply: &Reply, now: Timestamp) -> String {
    let Session { id, endpoints, name, db, library_name, library_version, .. } = session;
    let (queued, queued_bytes) =
        session.transaction.as_ref().map_or((-1, 0), |queue| (queue.len() as i64, queue.bytes()));
    let [sub, psub, ssub] = Topic::ALL.map(|topic| session.subscription_count(topic));
    let (redirect, user) = (get_redirect_id(session), format_argument(&session.identity.user.name));
    format!(
        "id={id} addr={} laddr={} fd={} name={name} age={} idle={} flags={} db={db} \
         sub={sub} psub={psub} ssub={ssub} multi={queued} watch={} qbuf=0 qbuf-free=0 argv-mem=0 \
         multi-mem={queued_bytes} rbs={capacity} obl={unsent} oll=0 omem={unsent} tot-mem={} \
         events=r cmd={} user={user} redir={redirect} resp={} \
         lib-name={library_name} lib-ver={library_version}\n",
        endpoints.peer,
        endpoints.local,
        endpoints.descriptor,
        seconds_since(session.connected_at, now),
        seconds_since(session.active_at, now),
        format_flags(session),
        session.watches.len(),
        size_of::<Session>() + reply.capacity() + queued_bytes,
        session.last_command.map_or("NULL", |command| &command.name),
        reply.protocol as u8,
        capacity = reply.capacity(),
        unsent = reply.wire_len(),
    )
}

/// Returns 0 if the client receives its own invalidations, and -1 if tracking is off.
pub fn get_redirect_id(session: &Session) -> i64 {
    session.tracking.as_ref().map_or(-1, |tracking| tracking.redirect.unwrap_or(0))
}
