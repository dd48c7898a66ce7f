//! The session and unsent replies of every connection.

use foldhash::HashMap;
use latchdb_resp::Reply;
use latchdb_store::Store;
use slab::Slab;

use super::index::ClientIndex;
use super::{Endpoints, Session};
use crate::acl::Identity;
use crate::client_id::{ClientId, ClientKey, INTERNAL_CLIENT};
use crate::memory::{BufferSize, ClientBuffers, EngineBuffers};

pub struct Client {
    pub session: Session,
    pub reply: Reply,
}

/// Counts of the connections that are not closing.
#[derive(Debug, Clone, Copy, Default)]
pub struct ClientCounts {
    pub connected: u64,
    pub subscribed: u64,
    pub watching: u64,
}

impl ClientCounts {
    /// Adds `delta`, which is 1 or -1, to each count that includes `session`.
    #[inline]
    fn add_session(&mut self, session: &Session, delta: i64) {
        let add_if = |count: &mut u64, is_included: bool| {
            *count = count.wrapping_add_signed(delta * i64::from(is_included));
        };
        if session.key != INTERNAL_CLIENT && !session.is_closing {
            add_if(&mut self.connected, true);
            add_if(&mut self.subscribed, session.subscriptions.is_some());
            add_if(&mut self.watching, !session.watches.is_empty());
        }
    }
}

/// A client changes only while it is the current one, apart from the messages that it is sent. So
/// [`Self::restore`] is where the totals over all clients are brought up to date.
#[derive(Default)]
pub struct ClientRegistry {
    /// The slot of the current client is `None`: the `Context` borrows it while its requests run.
    slots: Slab<Option<Box<Client>>>,
    next_id: ClientId,
    keys_by_id: HashMap<ClientId, ClientKey>,
    keys_by_user: ClientIndex,
    keys_by_peer: ClientIndex,
    /// Excludes the current client.
    counts: ClientCounts,
    pub buffers: ClientBuffers,
    /// Clients that were sent a reply, unblocked or closed by something other than their own
    /// request.
    ready: Vec<ClientKey>,
    /// Whether each key is in `ready`.
    is_ready: Vec<bool>,
    /// Clients whose buffers have been discarded, and which the host has yet to disconnect.
    evicted: Vec<ClientId>,
}

impl ClientRegistry {
    pub fn add(&mut self, endpoints: Endpoints, store: &Store) -> ClientKey {
        let (key, identity) = (self.slots.insert(None), Identity::for_new_connection(store));
        let session = Session::new(key, self.next_id, endpoints, identity, store.clock.now());
        self.next_id += 1;
        if key != INTERNAL_CLIENT {
            self.keys_by_id.insert(session.id, key);
            self.keys_by_user.insert(&session.identity.user.name, key);
            self.keys_by_peer.insert(session.endpoints.peer.as_bytes(), key);
        }
        self.is_ready.resize(self.is_ready.len().max(key + 1), false);
        self.buffers.reset_account(key);
        let mut reply = Reply::default();
        reply.set_limit(store.settings.client_reply_buffer_limit);
        self.restore(Box::new(Client { session, reply }));
        key
    }

    pub fn remove(&mut self, key: ClientKey) {
        let Client { session, .. } = *self.take(key);
        self.slots.remove(key);
        self.keys_by_id.remove(&session.id);
        self.keys_by_user.remove(&session.identity.user.name, key);
        self.keys_by_peer.remove(session.endpoints.peer.as_bytes(), key);
        self.buffers.reset_account(key);
    }

    #[inline]
    pub fn take(&mut self, key: ClientKey) -> Box<Client> {
        let client = self.slots[key].take().expect("the client is not the current client");
        self.counts.add_session(&client.session, -1);
        client
    }

    #[inline]
    pub fn restore(&mut self, client: Box<Client>) {
        let key = client.session.key;
        self.counts.add_session(&client.session, 1);
        self.record_current_buffers(&client.session, &client.reply);
        self.slots[key] = Some(client);
    }

    /// Panics if `key` is the current client.
    #[inline]
    pub fn get_mut(&mut self, key: ClientKey) -> &mut Client {
        self.slots[key].as_mut().expect("the client is not the current client")
    }

    /// Panics if `key` is the current client.
    pub fn get(&self, key: ClientKey) -> &Client {
        self.try_get(key).expect("the client is not the current client")
    }

    /// Returns `None` for the current client, and for one whose script is busy.
    pub fn try_get(&self, key: ClientKey) -> Option<&Client> {
        self.slots[key].as_deref()
    }

    /// Every connection except the current client.
    pub fn iter_others(&self) -> impl Iterator<Item = &Client> {
        self.slots.iter().skip(1).filter_map(|(_, client)| client.as_deref())
    }
}

/// Indexes and totals. Every lookup includes the current client.
impl ClientRegistry {
    pub fn find_key(&self, id: ClientId) -> Option<ClientKey> {
        self.keys_by_id.get(&id).copied()
    }

    pub fn find_keys_by_user<'a>(
        &'a self,
        name: &[u8],
    ) -> impl Iterator<Item = ClientKey> + use<'a> {
        self.keys_by_user.find_keys(name)
    }

    pub fn find_keys_by_peer<'a>(
        &'a self,
        peer: &[u8],
    ) -> impl Iterator<Item = ClientKey> + use<'a> {
        self.keys_by_peer.find_keys(peer)
    }

    /// The only way to change a session's user, which is indexed.
    pub fn set_identity(&mut self, session: &mut Session, identity: Identity) {
        if identity.user.name != session.identity.user.name {
            self.keys_by_user.remove(&session.identity.user.name, session.key);
            self.keys_by_user.insert(&identity.user.name, session.key);
        }
        session.identity = identity;
    }

    pub fn count_clients(&self, current: &Session) -> ClientCounts {
        let mut counts = self.counts;
        counts.add_session(current, 1);
        counts
    }

    #[inline]
    pub fn record_current_buffers(&mut self, session: &Session, reply: &Reply) {
        self.buffers.record_buffers(session.key, describe_buffers(session, reply));
    }

    /// Panics if `key` is the current client.
    #[inline]
    pub fn record_buffers(&mut self, key: ClientKey) {
        let client = self.slots[key].as_ref().expect("the client is not the current client");
        self.buffers.record_buffers(key, describe_buffers(&client.session, &client.reply));
    }
}

/// Notifications for the host.
impl ClientRegistry {
    /// Tells the host to check the client for new replies and pending requests.
    pub fn mark_ready(&mut self, key: ClientKey) {
        if !std::mem::replace(&mut self.is_ready[key], true) {
            self.ready.push(key);
        }
    }

    pub fn pop_ready(&mut self) -> Option<ClientKey> {
        self.ready.pop().inspect(|&key| self.is_ready[key] = false)
    }

    pub fn mark_evicted(&mut self, session: &Session) {
        self.buffers.mark_evicted(session.key);
        self.evicted.push(session.id);
    }

    /// The next evicted client that is still connected.
    #[inline]
    pub fn pop_evicted(&mut self) -> Option<ClientKey> {
        std::iter::from_fn(|| self.evicted.pop()).find_map(|id| self.keys_by_id.get(&id).copied())
    }
}

#[inline]
fn describe_buffers<'a>(session: &Session, reply: &'a Reply) -> EngineBuffers<'a> {
    let requests = match (&session.transaction, &session.blocked) {
        (Some(queue), _) => BufferSize { len: queue.bytes(), capacity: queue.allocated_bytes() },
        (_, Some(call)) => BufferSize { len: call.argv_bytes, capacity: call.argv_bytes },
        (None, None) => BufferSize::default(),
    };
    EngineBuffers { reply, requests, is_protected: session.no_evict }
}
