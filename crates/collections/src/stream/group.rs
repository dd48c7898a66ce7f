//! A consumer group: its consumers and its pending (unacknowledged) entries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use either::Either;

use super::{Cursor, Id};

/// A consumer's name, shared with each of its pending entries.
pub type Name = Arc<[u8]>;

/// Every pending entry is indexed twice: in the group, and in the consumer that owns it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Group {
    pub cursor: Cursor,
    consumers: BTreeMap<Name, Consumer>,
    pending: BTreeMap<Id, Pending>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consumer {
    pub activity: Activity,
    pending: BTreeSet<Id>,
}

/// Unix timestamps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    /// The last attempt to read or claim entries.
    pub seen_ms: i64,
    /// The last successful attempt, or [`Self::NEVER`].
    pub active_ms: i64,
}

impl Activity {
    pub const NEVER: i64 = -1;
}

/// The most recent delivery of an entry to a consumer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delivery {
    pub id: Id,
    pub unix_ms: i64,
    /// The total number of deliveries.
    pub count: u64,
}

impl Delivery {
    pub fn idle_ms(&self, now_unix_ms: i64) -> i64 {
        now_unix_ms.saturating_sub(self.unix_ms).max(0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pending {
    pub owner: Name,
    pub delivery: Delivery,
}

impl Consumer {
    pub fn pending_ids(&self) -> &BTreeSet<Id> {
        &self.pending
    }
}

/// Queries.
impl Group {
    pub fn consumers(&self) -> &BTreeMap<Name, Consumer> {
        &self.consumers
    }

    pub fn pending(&self) -> &BTreeMap<Id, Pending> {
        &self.pending
    }

    /// The pending entries in `ids`, restricted to the consumer `owner` if one is given.
    pub fn iter_pending(
        &self,
        ids: RangeInclusive<Id>,
        owner: Option<&[u8]>,
    ) -> impl Iterator<Item = &Pending> + use<'_> {
        let found = match owner {
            _ if ids.is_empty() => None,
            None => Some(Either::Left(self.pending.range(ids).map(|(_, pending)| pending))),
            Some(name) => (self.consumers.get(name))
                .map(|owner| Either::Right(owner.pending.range(ids).map(|id| &self.pending[id]))),
        };
        found.into_iter().flatten()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let names: usize = self.consumers.keys().map(|name| name.len()).sum();
        names
            + self.consumers.len() * size_of::<(Name, Consumer)>()
            + self.pending.len() * size_of::<(Id, Id, Pending)>()
    }
}

/// Mutations.
impl Group {
    /// Adds or updates a consumer. Returns its previous activity, if it existed.
    pub fn put_consumer(&mut self, name: &[u8], activity: Activity) -> Option<Activity> {
        if let Some(consumer) = self.consumers.get_mut(name) {
            return Some(std::mem::replace(&mut consumer.activity, activity));
        }
        self.consumers.insert(name.into(), Consumer { activity, pending: BTreeSet::new() });
        None
    }

    /// Removes a consumer and its pending entries, and returns both.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<(Activity, Vec<Delivery>)> {
        let consumer = self.consumers.remove(name)?;
        let pending = consumer.pending.iter().filter_map(|id| self.pending.remove(id));
        Some((consumer.activity, pending.map(|pending| pending.delivery).collect()))
    }

    /// Assigns `deliveries` to the consumer `name`, and passes each previous state to
    /// `on_replaced`. `None` if the consumer does not exist.
    pub fn assign(
        &mut self,
        name: &[u8],
        deliveries: &[Delivery],
        mut on_replaced: impl FnMut(Id, Option<Pending>),
    ) -> Option<()> {
        let owner = self.consumers.get_key_value(name)?.0.clone();
        for &delivery in deliveries {
            let old = self.pending.insert(delivery.id, Pending { owner: owner.clone(), delivery });
            if let Some(old) = old.as_ref().filter(|old| !Arc::ptr_eq(&old.owner, &owner)) {
                self.remove_from_owner(old);
            }
            on_replaced(delivery.id, old);
        }
        self.consumers.get_mut(name)?.pending.extend(deliveries.iter().map(|delivery| delivery.id));
        Some(())
    }

    /// Removes `id` from the pending entries.
    pub fn release(&mut self, id: Id) -> Option<Pending> {
        self.pending.remove(&id).inspect(|old| self.remove_from_owner(old))
    }

    pub(super) fn drop_incrementally(self) -> impl Iterator<Item = ()> {
        let owned = self.consumers.into_values().flat_map(|consumer| consumer.pending);
        self.pending.into_values().map(drop).chain(owned.map(drop))
    }

    fn remove_from_owner(&mut self, pending: &Pending) {
        let owner = self.consumers.get_mut(&pending.owner).expect("an owner is a consumer");
        owner.pending.remove(&pending.delivery.id);
    }
}
