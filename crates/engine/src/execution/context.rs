//! The references that a command handler receives.

use latchdb_resp::{Protocol, Reply};
use latchdb_store::Store;

use super::ServerState;
use crate::client::Session;
use crate::client_id::{ClientKey, INTERNAL_CLIENT};
use crate::error::Error;
use crate::host::Host;

/// The engine as seen by the current client, to which `session` and `reply` belong.
pub struct Context<'a> {
    pub store: &'a mut Store,
    pub reply: &'a mut Reply,
    pub session: &'a mut Session,
    pub state: &'a mut ServerState,
    pub host: &'a mut dyn Host,
    /// Whether the command runs inside another, such as `EXEC` or a script, and so cannot block.
    pub is_nested: bool,
    /// The measured execution time of this client's commands in this iteration.
    pub busy_us: u64,
}

impl Context<'_> {
    pub fn select_db(&mut self, db: usize) {
        self.session.db = db;
        self.store.select_db(db);
    }

    /// Configures the store and the reply buffer for the current client.
    #[inline]
    pub fn apply_session(&mut self) {
        self.store.select_db(self.session.db);
        self.store.updates_access_time = !self.session.no_touch;
        self.reply.set_limit(self.store.settings.client_reply_buffer_limit);
    }

    #[cold]
    pub fn reply_error(&mut self, error: &Error) {
        self.state.stats.count_error(error.code());
        self.reply.error(error.text());
    }

    /// Whether the current client tracks keys, or any client is a monitor.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.session.tracking.is_some() | !self.state.monitors.clients.is_empty()
    }

    /// Whether the current client is a RESP2 subscriber. It cannot distinguish a reply from a
    /// message, so it may only manage its subscriptions.
    pub fn is_in_subscribed_mode(&self) -> bool {
        self.session.subscriptions.is_some() && self.reply.protocol == Protocol::Resp2
    }

    /// Whether memory usage exceeds `maxmemory` and no key can be evicted.
    #[inline]
    pub fn is_out_of_memory(&self) -> bool {
        self.store.settings.maxmemory != 0 && self.state.memory.is_exhausted()
    }

    /// The session and reply buffer of any client, including the current one. Marks it as ready.
    pub fn client_mut(&mut self, key: ClientKey) -> (&mut Session, &mut Reply) {
        self.state.clients.mark_ready(key);
        if key == self.session.key {
            return (self.session, self.reply);
        }
        let client = self.state.clients.get_mut(key);
        (&mut client.session, &mut client.reply)
    }

    /// The session of any client, including the current one.
    pub fn session_of(&self, key: ClientKey) -> &Session {
        if key == self.session.key { self.session } else { &self.state.clients.get(key).session }
    }

    /// Updates the account of any client's buffers, including the current one.
    #[inline]
    pub fn record_buffers(&mut self, key: ClientKey) {
        if key == self.session.key {
            self.state.clients.record_current_buffers(self.session, self.reply);
        } else {
            self.state.clients.record_buffers(key);
        }
    }

    /// The client `key`, if [`Self::connections`] includes it.
    pub fn find_connection(&self, key: ClientKey) -> Option<(&Session, &Reply)> {
        if key == self.session.key {
            return Some((self.session, self.reply));
        }
        let client = self.state.clients.try_get(key).filter(|client| !client.session.is_closing)?;
        Some((&client.session, &client.reply))
    }

    /// The current client, followed by every other connection that is not closing.
    pub fn connections(&self) -> impl Iterator<Item = (&Session, &Reply)> {
        let others =
            self.state.clients.iter_others().map(|client| (&client.session, &client.reply));
        let current =
            (self.session.key != INTERNAL_CLIENT).then_some((&*self.session, &*self.reply));
        current.into_iter().chain(others.filter(|(session, _)| !session.is_closing))
    }

    /// Runs `body` with `key` as the current client, and marks that client as ready.
    pub fn with_client<T>(&mut self, key: ClientKey, body: impl FnOnce(&mut Self) -> T) -> T {
        let original = self.session.key;
        self.state.clients.mark_ready(key);
        self.switch_client(key);
        let result = body(self);
        self.switch_client(original);
        result
    }

    fn switch_client(&mut self, key: ClientKey) {
        if key != self.session.key {
            let mut client = self.state.clients.take(key);
            std::mem::swap(self.session, &mut client.session);
            std::mem::swap(self.reply, &mut client.reply);
            self.state.clients.restore(client);
            self.apply_session();
        }
    }
}
