//! Network faults between nodes, through a [`FaultProxy`] in front of each node.

use std::collections::BTreeMap;

use super::NodeId;
use crate::FaultProxy;
use crate::fault_proxy::Direction;

/// Blocked traffic is delayed without an error, and is delivered after [`Self::heal_partitions`].
#[derive(Default)]
pub struct Network {
    proxies: BTreeMap<NodeId, FaultProxy>,
}

impl Network {
    /// Blocks all traffic between the nodes `left` and the nodes `right`.
    pub fn partition_nodes(&self, left: &[NodeId], right: &[NodeId]) {
        self.block_traffic(left, right);
        self.block_traffic(right, left);
    }

    /// Blocks the requests and replies that `senders` send to `receivers`: a one-way partition.
    pub fn block_traffic(&self, senders: &[NodeId], receivers: &[NodeId]) {
        for &sender in senders {
            for &receiver in receivers {
                self.proxies[&receiver].block_flow(sender, Direction::ToServer);
                self.proxies[&sender].block_flow(receiver, Direction::ToClient);
            }
        }
    }

    /// Blocks the connections that `source` opens to `destinations`, as a firewall does.
    pub fn block_connections(&self, source: NodeId, destinations: &[NodeId]) {
        for destination in destinations {
            self.proxies[destination].block_flow(source, Direction::ToServer);
            self.proxies[destination].block_flow(source, Direction::ToClient);
        }
    }

    pub fn heal_partitions(&self) {
        self.proxies.values().for_each(FaultProxy::unblock_flows);
    }

    /// Closes the open connections. New connections are unaffected.
    pub fn reset_connections(&self) {
        self.proxies.values().for_each(FaultProxy::reset_connections);
    }

    /// Starts a proxy for the node that listens on `port`, and returns the proxy's port.
    pub(super) fn start_proxy(&mut self, id: NodeId, port: u16) -> u16 {
        let proxy = FaultProxy::start_with_source_parser(port, Some(parse_node_id));
        self.proxies.entry(id).or_insert(proxy).port()
    }
}

/// Returns `None` for an ordinary client that connects to a node's advertised address.
fn parse_node_id(handshake: &[u8]) -> Option<NodeId> {
    let fields = str::from_utf8(handshake).ok()?.strip_prefix("LATCHDB-NODE ")?;
    fields.split_whitespace().nth(1)?.parse().ok()
}
