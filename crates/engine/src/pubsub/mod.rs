//! The subscriptions of all clients, and the selection of a message's recipients.

mod prefixes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use latchdb_store::{PublishedMessage, glob};

use crate::client_id::ClientId;
pub use prefixes::iter_prefixes_of;

/// A channel name or pattern, shared by all of its subscribers.
pub type Name = Arc<[u8]>;

/// The kind of a subscription. Each kind has its own namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

/// One client's subscriptions, indexed by [`Topic`].
#[derive(Default)]
pub struct Subscriptions([BTreeSet<Name>; 3]);

impl Subscriptions {
    pub fn names(&self, topic: Topic) -> &BTreeSet<Name> {
        &self.0[topic as usize]
    }
}

/// The subscriptions of all clients.
///
/// The methods that update it also update the client's `subscriptions`, which are `None` if empty.
#[derive(Default)]
pub struct Subscribers {
    /// The ids of each name's subscribers, indexed by [`Topic`].
    by_topic: [BTreeMap<Name, BTreeSet<ClientId>>; 3],
    /// The patterns by literal prefix, so that a message is matched only against those that fit.
    patterns_by_prefix: BTreeMap<Name, BTreeSet<Name>>,
}

impl Subscribers {
    pub fn by_name(&self, topic: Topic) -> &BTreeMap<Name, BTreeSet<ClientId>> {
        &self.by_topic[topic as usize]
    }

    pub fn subscribe(
        &mut self,
        client: ClientId,
        subscriptions: &mut Option<Box<Subscriptions>>,
        topic: Topic,
        name: &[u8],
    ) {
        let entry = self.by_topic[topic as usize].entry(name.into());
        if topic == Topic::Pattern {
            let prefix = get_literal_prefix(name).into();
            self.patterns_by_prefix.entry(prefix).or_default().insert(entry.key().clone());
        }
        subscriptions.get_or_insert_default().0[topic as usize].insert(entry.key().clone());
        entry.or_default().insert(client);
    }

    pub fn unsubscribe(
        &mut self,
        client: ClientId,
        subscriptions: &mut Option<Box<Subscriptions>>,
        topic: Topic,
        name: &[u8],
    ) {
        if let Some(subscriptions) = subscriptions {
            subscriptions.0[topic as usize].remove(name);
        }
        subscriptions.take_if(|subscriptions| subscriptions.0.iter().all(BTreeSet::is_empty));
        self.remove_subscriber(client, topic, name);
    }

    pub fn unsubscribe_all(
        &mut self,
        client: ClientId,
        subscriptions: &mut Option<Box<Subscriptions>>,
    ) {
        let Some(subscriptions) = subscriptions.take() else { return };
        for topic in Topic::ALL {
            for name in subscriptions.names(topic) {
                self.remove_subscriber(client, topic, name);
            }
        }
    }

    fn remove_subscriber(&mut self, client: ClientId, topic: Topic, name: &[u8]) {
        let names = &mut self.by_topic[topic as usize];
        let Some(clients) = names.get_mut(name) else { return };
        clients.remove(&client);
        if clients.is_empty() {
            names.remove(name);
            if topic == Topic::Pattern {
                self.remove_pattern(name);
            }
        }
    }

    fn remove_pattern(&mut self, pattern: &[u8]) {
        let prefix = get_literal_prefix(pattern);
        let patterns = self.patterns_by_prefix.get_mut(prefix).expect("every pattern is indexed");
        patterns.remove(pattern);
        if patterns.is_empty() {
            self.patterns_by_prefix.remove(prefix);
        }
    }

    /// Addresses a message to the current subscribers of `channel`. Returns `None` if there are
    /// none.
    pub fn build_message(
        &self,
        topic: Topic,
        channel: &[u8],
        payload: &[u8],
    ) -> Option<PublishedMessage> {
        let direct = self.by_name(topic).get(channel).into_iter().flatten();
        let mut recipients: Vec<_> = direct.map(|&id| (id, None)).collect();
        if topic == Topic::Channel {
            let candidates = iter_prefixes_of(&self.patterns_by_prefix, channel)
                .flat_map(|(_, patterns)| patterns);
            let mut patterns: Vec<_> =
                candidates.filter(|pattern| glob::matches(pattern, channel)).collect();
            patterns.sort_unstable();
            for pattern in patterns {
                let clients = &self.by_name(Topic::Pattern)[pattern];
                recipients.extend(clients.iter().map(|&id| (id, Some(pattern.clone()))));
            }
        }
        (!recipients.is_empty()).then(|| PublishedMessage {
            is_sharded: topic == Topic::ShardChannel,
            channel: channel.into(),
            payload: payload.into(),
            recipients,
        })
    }
}

/// The part of `pattern` before its first special character.
fn get_literal_prefix(pattern: &[u8]) -> &[u8] {
    &pattern[..pattern.chunks(1).take_while(|byte| glob::is_literal(byte)).count()]
}
