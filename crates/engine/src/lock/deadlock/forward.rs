//! The breadth-first search from a request, through everything that it would wait for, to its owner.
//!
//! An owner is one thread of control, so it releases nothing while it waits. A request depends on
//! every waiter ahead of it, and therefore on every holder that conflicts with it or with one of
//! those waiters. The holders of a counted lock are followed only if all of them must release it.

use std::collections::{BTreeMap, BTreeSet};

use latchdb_store::locks::{LockRequest, LockView};

use super::{StepCounter, StepLimitError};
use crate::acl::Identity;
use crate::error::format_argument;
use crate::lock::waiters::{LockWaiters, Sequence};

/// The maximum number of edges of a cycle that the error message lists.
const MAX_REPORTED_EDGES: usize = 16;

/// An edge of the wait-for graph: `owner` blocks a request on the lock `name`.
#[derive(Clone, Copy)]
struct Edge<'a> {
    /// The index of the blocked request in [`Search::nodes`].
    from: usize,
    name: &'a [u8],
    /// How `owner` blocks the request, as worded in the error message.
    relation: &'static str,
    owner: &'a [u8],
}

/// The new request, or a waiter that must be served before it.
#[derive(Clone, Copy)]
struct Node<'a> {
    request: LockRequest<'a>,
    sequence: Sequence,
    edge: Option<Edge<'a>>,
}

struct Search<'a> {
    locks: LockView<'a>,
    waiters: &'a LockWaiters,
    /// The owner of the new request.
    owner: &'a [u8],
    nodes: Vec<Node<'a>>,
    visited: BTreeSet<Sequence>,
    /// The locks whose holders have been added.
    expanded_locks: BTreeSet<&'a [u8]>,
    /// For each lock, the position in its queue up to which the waiters have been added.
    queue_cursors: BTreeMap<&'a [u8], Sequence>,
    steps: StepCounter,
}

pub struct Cycle<'a> {
    owner: &'a [u8],
    /// From the new request back to `owner`.
    edges: Vec<Edge<'a>>,
}

/// Returns the cycle that waiting for `request` would close.
pub fn find_cycle<'a>(
    locks: LockView<'a>,
    waiters: &'a LockWaiters,
    request: LockRequest<'a>,
    steps: StepCounter,
) -> Result<Option<Cycle<'a>>, StepLimitError> {
    let mut search = Search {
        locks,
        waiters,
        owner: request.owner,
        nodes: vec![Node { request, sequence: Sequence::MAX, edge: None }],
        visited: BTreeSet::new(),
        expanded_locks: BTreeSet::new(),
        queue_cursors: BTreeMap::new(),
        steps,
    };
    let mut index = 0;
    while let Some(&Node { request, .. }) = search.nodes.get(index) {
        for name in request.names() {
            if let Some(last_edge) = search.expand_holders(index, name)? {
                return Ok(Some(search.trace_cycle(last_edge)));
            }
            search.expand_queue(index, name)?;
        }
        index += 1;
    }
    Ok(None)
}

impl<'a> Search<'a> {
    /// Adds the waits of the holders that block request `from` on the lock `name`. Returns the edge that
    /// closes a cycle.
    fn expand_holders(
        &mut self,
        from: usize,
        name: &'a [u8],
    ) -> Result<Option<Edge<'a>>, StepLimitError> {
        let (locks, waiters) = (self.locks, self.waiters);
        self.steps.consume_step()?;
        if !self.needs_release(from, name) || !self.expanded_locks.insert(name) {
            return Ok(None);
        }
        let held_by = |owner| Edge { from, name, relation: "held by", owner };
        let mut own_grants = locks.table().iter_owner_grants(self.owner, name);
        if own_grants.any(|(_, grant)| locks.is_active(grant)) {
            return Ok(Some(held_by(self.owner)));
        }
        for (_, grant) in locks.iter_holders(name) {
            self.steps.consume_step()?;
            let owner = grant.request().owner;
            for sequence in waiters.iter_owner_waiters(owner, locks.table().hash_owner(owner)) {
                self.add_node(sequence, held_by(owner))?;
            }
        }
        Ok(None)
    }

    /// Adds the waiters that are ahead of request `from` on the lock `name`, and also wait for others.
    fn expand_queue(&mut self, from: usize, name: &'a [u8]) -> Result<(), StepLimitError> {
        let (waiters, sequence) = (self.waiters, self.nodes[from].sequence);
        let queue = waiters.find_queue(name).filter(|queue| !queue.multi_lock.is_empty());
        let Some(queue) = queue else { return Ok(()) };
        let cursor = self.queue_cursors.entry(name).or_default();
        let start = std::mem::replace(cursor, sequence.max(*cursor));
        queue.multi_lock.range(start.min(sequence)..sequence).try_for_each(|&ahead| {
            let owner = waiters.get_waiter(ahead).request.get().owner;
            self.add_node(ahead, Edge { from, name, relation: "behind", owner })
        })
    }

    /// Whether the holders of the lock conflict with request `from` or with a waiter ahead of it.
    fn needs_release(&self, from: usize, name: &[u8]) -> bool {
        let (waiters, Node { request, sequence, .. }) = (self.waiters, self.nodes[from]);
        let Some((_, holder)) = self.locks.iter_holders(name).next() else { return false };
        let held = holder.request().mode;
        let Some(queue) = waiters.find_queue(name) else { return held.excludes(request.mode) };
        held.excludes(request.mode)
            || queue.find_first_other_mode(held).is_some_and(|first| first < sequence)
    }

    fn add_node(&mut self, sequence: Sequence, edge: Edge<'a>) -> Result<(), StepLimitError> {
        self.steps.consume_step()?;
        if self.visited.insert(sequence) {
            let request = self.waiters.get_waiter(sequence).request.get();
            self.nodes.push(Node { request, sequence, edge: Some(edge) });
        }
        Ok(())
    }

    fn trace_cycle(&self, last_edge: Edge<'a>) -> Cycle<'a> {
        let mut edges: Vec<_> =
            std::iter::successors(Some(last_edge), |edge| self.nodes[edge.from].edge).collect();
        edges.reverse();
        Cycle { owner: self.owner, edges }
    }
}

impl Cycle<'_> {
    /// The text of the `DEADLOCK` error, without the locks that `reader` may not read.
    pub fn describe(&self, reader: &Identity) -> String {
        let Self { owner, edges } = self;
        let mut text = format!("DEADLOCK '{}' would wait", format_argument(owner));
        for (index, edge) in edges.iter().enumerate().take(MAX_REPORTED_EDGES) {
            let (name, owner) = (format_argument(edge.name), format_argument(edge.owner));
            let prefix = if index == 0 { "" } else { ", who waits" };
            text += &if reader.can_read_key(edge.name) {
                format!("{prefix} for '{name}', {} '{owner}'", edge.relation)
            } else {
                format!("{prefix} for a hidden lock, {} someone", edge.relation)
            };
        }
        if edges.len() > MAX_REPORTED_EDGES {
            text += &format!(", and so on through {} owners", edges.len());
        }
        text
    }
}
