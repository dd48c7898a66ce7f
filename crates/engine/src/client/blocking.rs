//! The clients that are blocked on keys or on a timeout, in FIFO order for each key.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use latchdb_resp::Reply;
use latchdb_store::{DATABASE_COUNT, Store, Timestamp, Watch};

use crate::client_id::ClientKey;
use crate::command::{Call, CommandSpec};
use crate::pubsub::Name;

/// The change of a key after which a blocked command runs again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WakeCondition {
    /// The key changes, and then holds a value of the named type.
    HasType(&'static str),
    /// The key changes in any way, including deletion. The client reads for this consumer group.
    ChangedForGroup(Name),
    /// The client waits for no key.
    Never,
}

impl WakeCondition {
    /// Whether to retry after a key has changed. `type_name` is `None` if the key does not exist.
    pub fn is_met(&self, type_name: Option<&str>) -> bool {
        match self {
            Self::HasType(expected) => type_name == Some(expected),
            Self::ChangedForGroup(_) => true,
            Self::Never => false,
        }
    }

    /// Whether the clients with this condition compete for the same items, so that if one finds
    /// none, so would the rest.
    pub fn is_competitive(&self) -> bool {
        matches!(self, Self::ChangedForGroup(_))
    }
}

/// The command in which a client is blocked.
pub struct BlockedCall {
    pub command: &'static CommandSpec,
    pub argv: Vec<Box<[u8]>>,
    /// The memory that `argv` takes.
    pub argv_bytes: usize,
    watches: Vec<Watch>,
    condition: WakeCondition,
    deadline: Timestamp,
    /// The position in arrival order, which is the same in all of the client's queues.
    sequence: u64,
    /// Set when the command has been retried and has blocked again.
    pub has_blocked_again: bool,
    /// Writes the reply for a timeout.
    pub on_timeout: Box<dyn Fn(&mut Reply) + Send>,
}

/// The clients that are blocked on one key.
#[derive(Default)]
struct KeyQueue {
    /// By condition and then by sequence number, so that a change skips the clients that it
    /// cannot serve.
    clients: BTreeMap<WakeCondition, BTreeMap<u64, ClientKey>>,
    /// Whether the key is already in [`BlockedClients::ready_keys`].
    is_ready: bool,
}

#[derive(Default)]
pub struct BlockedClients {
    queues: [BTreeMap<Box<[u8]>, KeyQueue>; DATABASE_COUNT],
    deadlines: BTreeSet<(Timestamp, ClientKey)>,
    /// The database and name of each key that has changed while clients were blocked on it.
    ready_keys: VecDeque<(usize, Box<[u8]>)>,
    last_sequence: u64,
}

impl BlockedClients {
    pub fn client_count(&self) -> usize {
        self.deadlines.len()
    }

    pub fn key_count(&self) -> usize {
        self.queues.iter().map(BTreeMap::len).sum()
    }

    /// The earliest deadline, and its client.
    pub fn first_deadline(&self) -> Option<(Timestamp, ClientKey)> {
        self.deadlines.first().copied()
    }

    /// Each condition that clients wait for on `key`, by the sequence number of its first client.
    pub fn list_conditions(&self, db: usize, key: &[u8]) -> BTreeMap<u64, WakeCondition> {
        let queues = self.queues[db].get(key).into_iter().flat_map(|queue| &queue.clients);
        queues
            .filter_map(|(condition, clients)| Some((*clients.keys().next()?, condition.clone())))
            .collect()
    }

    /// The first client that waits for `condition` on `key`, among those with a sequence number of
    /// at least `min_sequence`.
    pub fn find_next(
        &self,
        db: usize,
        key: &[u8],
        condition: &WakeCondition,
        min_sequence: u64,
    ) -> Option<(u64, ClientKey)> {
        let clients = self.queues[db].get(key)?.clients.get(condition)?;
        clients.range(min_sequence..).next().map(|(&sequence, &client)| (sequence, client))
    }

    /// Queues `client` on `keys` of the selected database. The reply for a timeout is a nil array.
    pub fn add(
        &mut self,
        store: &mut Store,
        client: ClientKey,
        call: Call,
        keys: &[&[u8]],
        condition: WakeCondition,
        deadline: Timestamp,
    ) -> Box<BlockedCall> {
        self.last_sequence += 1;
        self.deadlines.insert((deadline, client));
        for &key in keys {
            let queue = self.queues[store.selected_db()].entry(key.into()).or_default();
            queue.clients.entry(condition.clone()).or_default().insert(self.last_sequence, client);
        }
        Box::new(BlockedCall {
            command: call.command,
            argv: call.argv.iter().map(|&argument| argument.into()).collect(),
            argv_bytes: call
                .argv
                .iter()
                .map(|argument| size_of::<Box<[u8]>>() + argument.len())
                .sum(),
            watches: keys.iter().map(|key| store.watch_key(key)).collect(),
            condition,
            deadline,
            sequence: self.last_sequence,
            has_blocked_again: false,
            on_timeout: Box::new(Reply::nil_array),
        })
    }

    /// Removes `client`, for which [`Self::add`] returned `blocked`, from all of its queues.
    pub fn remove(&mut self, store: &mut Store, client: ClientKey, blocked: BlockedCall) {
        self.deadlines.remove(&(blocked.deadline, client));
        for watch in blocked.watches {
            let queues = &mut self.queues[watch.db];
            if let Some(queue) = queues.get_mut(&watch.key)
                && let Some(clients) = queue.clients.get_mut(&blocked.condition)
            {
                clients.remove(&blocked.sequence);
                if clients.is_empty() {
                    queue.clients.remove(&blocked.condition);
                }
                if queue.clients.is_empty() {
                    queues.remove(&watch.key);
                }
            }
            store.journal.watches.remove(watch);
        }
    }

    pub fn mark_key_ready(&mut self, db: usize, key: Box<[u8]>) {
        if let Some(queue) = self.queues[db].get_mut(&key)
            && !std::mem::replace(&mut queue.is_ready, true)
        {
            self.ready_keys.push_back((db, key));
        }
    }

    /// After `db` has been flushed, marks as ready the keys whose clients react to a deletion.
    pub fn mark_db_flushed(&mut self, db: usize) {
        for (key, queue) in &mut self.queues[db] {
            let is_affected = queue.clients.keys().any(|condition| condition.is_met(None));
            if is_affected && !std::mem::replace(&mut queue.is_ready, true) {
                self.ready_keys.push_back((db, key.clone()));
            }
        }
    }

    pub fn pop_ready_key(&mut self) -> Option<(usize, Box<[u8]>)> {
        let (db, key) = self.ready_keys.pop_front()?;
        if let Some(queue) = self.queues[db].get_mut(&key) {
            queue.is_ready = false;
        }
        Some((db, key))
    }
}
