//! A write and a lock that the group has acknowledged, and that no node may forget.

use latchdb_testkit::group::is_try_again;
use latchdb_testkit::{Client, WAIT_TIMEOUT, wait_until};

use crate::*;

pub const VALUE: &str = "acknowledged-value";

pub struct AcknowledgedState {
    token: i64,
}

impl AcknowledgedState {
    pub fn write_to(group: &Group) -> Self {
        group.assert_reply(&format!("SET k {VALUE}"), "OK");
        Self { token: acquire_lock(group, "held", HOUR_MS) }
    }

    /// Asserts that each of the nodes `ids` either serves this state or replies `TRYAGAIN`.
    ///
    /// A node replies `TRYAGAIN` only after two election timeouts, so a group that could elect a
    /// leader without this state has time to do so. The two requests to each node take that long
    /// each, so the nodes are queried concurrently.
    pub fn assert_not_contradicted(&self, group: &Group, ids: &[NodeId]) {
        let acquire = format!("LOCK.ACQUIRE held second-holder {HOUR_MS}");
        let requests = [("GET k", Value::Bulk(VALUE.into())), (&acquire, Value::Nil)];
        let check_node = |id: NodeId, port: u16| {
            for (command, expected) in &requests {
                // A leader change closes the connection without a reply.
                let reply = wait_until(&format!("node {id} replies to {command}"), || {
                    let mut client = Client::connect(port);
                    client.set_timeout(WAIT_TIMEOUT);
                    client.try_call(command).ok()
                });
                assert!(
                    reply == *expected || is_try_again(&reply),
                    "node {id} replied {reply} to {command}, expected {expected} or TRYAGAIN"
                );
            }
        };
        std::thread::scope(|scope| {
            for &id in ids {
                let port = group.port(id);
                scope.spawn(move || check_node(id, port));
            }
        });
    }

    /// Waits until the group serves requests, and asserts that it has this state.
    #[track_caller]
    pub fn assert_served(&self, group: &Group) {
        group.assert_reply("GET k", &format!("\"{VALUE}\""));
        group.assert_reply(&format!("LOCK.GUARD held {}", self.token), "OK");
    }

    /// Asserts that every node becomes a voter again, and has this state in its own copy.
    #[track_caller]
    pub fn assert_on_every_node(&self, group: &Group) {
        group.wait_for_convergence();
        for id in group.ids() {
            group.transfer_leadership(id);
            self.assert_served(group);
        }
    }
}
