//! The pub/sub events that announce a change in the group.

use latchdb_raft::NodeStatus;

use super::view::{View, format_run_id};

pub struct Event {
    pub channel: &'static str,
    pub message: String,
}

/// Returns the events that describe the change from `old` to `new`.
pub fn diff_views(old: &View, new: &View, master_name: &str) -> Vec<Event> {
    let Some(master) = &new.master else { return Vec::new() };
    let mut events = Vec::new();
    let mut publish = |channel, message| events.push(Event { channel, message });
    let get_health_channel = |is_up| if is_up { "-sdown" } else { "+sdown" };
    let master_details = format!("{master_name} {}", format_address(master));

    // After this node restarts, a subscriber may still have any other master on record. Clients
    // use only the new address, so the old one may be the same.
    let old_master = old.master.as_ref().unwrap_or(master);
    if old.master.is_none() || old_master.address != master.address {
        publish(
            "+switch-master",
            format!("{master_name} {} {}", format_address(old_master), format_address(master)),
        );
    } else if old.live_master().is_some() != new.live_master().is_some() {
        publish(
            get_health_channel(new.live_master().is_some()),
            format!("master {master_details}"),
        );
    }
    for replica in new.replicas() {
        let message =
            || format!("slave {} {} @ {master_details}", replica.address, format_address(replica));
        let previous = old.replicas().find(|node| node.address == replica.address);
        if previous.is_none() {
            publish("+slave", message());
        }
        if previous.is_none_or(|node| node.is_up) != replica.is_up {
            publish(get_health_channel(replica.is_up), message());
        }
    }
    for other in new.other_sentinels() {
        if !old.other_sentinels().any(|node| node.id == other.id) {
            let (id, host, port) =
                (format_run_id(other.id), other.host_and_port().0, other.sentinel_port);
            publish("+sentinel", format!("sentinel {id} {host} {port} @ {master_details}"));
        }
    }
    events
}

fn format_address(node: &NodeStatus) -> String {
    let (host, port) = node.host_and_port();
    format!("{host} {port}")
}
