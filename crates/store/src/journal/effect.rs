//! The notifications that a transaction stages.

use std::sync::Arc;

/// A notification that is delivered if the transaction commits, and dropped if it rolls back.
#[derive(Debug)]
pub enum Effect {
    /// A watched key was written, expired or evicted.
    Changed {
        db: usize,
        key: Box<[u8]>,
        expired: bool,
    },
    /// The clients blocked on a key must retry, although the key counts as unchanged.
    Wake {
        db: usize,
        key: Box<[u8]>,
    },
    /// A keyspace event.
    Event {
        db: usize,
        event: &'static str,
        key: Box<[u8]>,
    },
    Published(Box<PublishedMessage>),
    /// The encoded confirmation of a change to the running client's subscriptions.
    SubscriptionReply(Vec<u8>),
    /// A line for `MONITOR` clients.
    MonitorLine(String),
    /// A key that the running client has read, and may cache.
    Read(Box<[u8]>),
    /// A database was flushed or swapped, which invalidates every client-side cache.
    Flushed,
    /// A database was flushed, which deletes the keys that clients are blocked on.
    Emptied {
        db: usize,
    },
    /// A setting has changed, so a limit may now be exceeded.
    Reconfigured,
}

impl Effect {
    /// The memory that the effect counts against `tx-undo-limit`.
    pub(super) fn measure_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Changed { key, .. }
                | Self::Wake { key, .. }
                | Self::Event { key, .. }
                | Self::Read(key) => key.len(),
                Self::Published(message) => message.measure_bytes(),
                Self::SubscriptionReply(encoded) => encoded.len(),
                Self::MonitorLine(line) => line.len(),
                Self::Flushed | Self::Emptied { .. } | Self::Reconfigured => 0,
            }
    }
}

/// A client id, with the matching pattern if the client subscribed by pattern.
type Recipient = (i64, Option<Arc<[u8]>>);

/// A pub/sub message, and the clients that were subscribed when it was published.
#[derive(Debug)]
pub struct PublishedMessage {
    pub is_sharded: bool,
    pub channel: Box<[u8]>,
    pub payload: Box<[u8]>,
    pub recipients: Vec<Recipient>,
}

impl PublishedMessage {
    fn measure_bytes(&self) -> usize {
        size_of::<Self>() + self.channel.len() + self.payload.len() + size_of_val(&*self.recipients)
    }
}
