//! The list of metrics, rendered from a statistics snapshot.
//!
//! Label values come only from bounded sets that the server defines: commands, known error codes,
//! databases and nodes.

use std::fmt::Display;

use latchdb_engine::stats::{CommandInfo, GroupInfo, NodeRole, StatsSnapshot, Status};

use super::text_format::MetricsWriter;

/// A script can use any text as an error code, even a key name. Unlisted codes count as `other`.
const ERROR_CODES: &str = "BUSY DEADLOCK ERR EXECABORT INSUFFICIENT LOCKCAP LOCKLOST MISCONF \
    NOAUTH NOPERM NOSCRIPT OOM RESERVED TRYAGAIN TXCANCELLED TXCOMMITTED TXEXPIRED TXMISMATCH \
    TXUNKNOWN WRONGPASS WRONGTYPE";

pub fn render_metrics(snapshot: &StatsSnapshot) -> String {
    let mut writer = MetricsWriter::default();
    let version = &snapshot.server.latchdb_version;
    writer.write_labelled("build_info", "Always 1.", "version", [(version, 1)]);
    let is_ready = snapshot.not_ready_reason().is_none();
    writer.write_scalar("ready", "1 if /ready would succeed.", u8::from(is_ready));
    write_server_scalars(&mut writer, snapshot);
    if let Some(group) = &snapshot.group {
        write_group_scalars(&mut writer, group);
    }
    write_failure_flags(&mut writer, snapshot);
    write_durations(&mut writer, snapshot);
    write_commands(&mut writer, snapshot);
    write_errors(&mut writer, snapshot);
    write_databases(&mut writer, snapshot);
    if let Some(group) = &snapshot.group {
        write_group_nodes(&mut writer, group);
    }
    writer.into_text()
}

#[rustfmt::skip]
fn write_server_scalars(writer: &mut MetricsWriter, snapshot: &StatsSnapshot) {
    let StatsSnapshot { process, clients, memory, persistence, stats, network, locks, .. } = snapshot;
    let oldest_pending_age_seconds = stats.tx_oldest_pending_age_ms as f64 / 1000.0;
    let metrics: &[(&str, &dyn Display, &str)] = &[
        ("uptime_seconds", &process.uptime_in_seconds, "Time since start-up."),
        ("cpu_seconds_total", &snapshot.used_cpu, "Processor time of all threads."),
        ("slow_commands_total", &stats.slowlog_commands_count, "Commands that went into SLOWLOG."),
        ("script_busy", &u8::from(clients.script_busy), "1 while a script is past busy-reply-threshold."),

        ("transactions_committed_total", &stats.tx_commits, "EXECs and TX.EXECs that committed."),
        ("transactions_rolled_back_total", &stats.tx_rollbacks, "Atomic transactions that were rolled back."),
        ("assertions_failed_total", &stats.tx_failed_assertions, "TX.ASSERTs whose test failed."),
        ("watch_conflicts_total", &stats.tx_watch_conflicts, "EXECs that failed because a watched key had changed."),
        ("transactions_repeated_total", &stats.tx_repeats, "Requests whose transaction id showed that they had run already."),
        ("transaction_ids_retained", &stats.tx_finished_ids, "Finished transaction ids that are in memory."),

        ("reservations_created_total", &stats.tx_reservations, "Reservations that were created."),
        ("reservations_confirmed_total", &stats.tx_reservations_confirmed, "Reservations that were confirmed."),
        ("reservations_cancelled_total", &stats.tx_reservations_cancelled, "Reservations that TX.CANCEL or a flush cancelled."),
        ("reservations_expired_total", &stats.tx_reservations_expired, "Reservations that were cancelled at their timeout."),
        ("reservations_pending", &stats.tx_reservations_pending, "Reservations that are neither confirmed nor cancelled."),
        ("reservation_oldest_pending_age_seconds", &oldest_pending_age_seconds, "The age of the oldest pending reservation, or 0 if there is none."),

        ("locks_held", &locks.locks_held, "Native locks that are held."),
        ("lock_keys_held", &locks.lock_keys_held, "Keys that match lock-keys and are held."),
        ("lock_waiters", &locks.lock_waiters, "Requests that are queued for a lock."),
        ("lock_grants_total", &locks.lock_acquisitions, "Grants of native locks."),
        ("lock_refusals_total", &locks.lock_refusals, "Requests that found a lock taken and would not wait."),
        ("lock_timeouts_total", &locks.lock_timeouts, "Waits for a lock that ended without it."),
        ("lock_expiries_total", &locks.lock_expiries, "Grants whose lease ran out before they were released."),
        ("lock_deadlocks_total", &locks.lock_deadlocks, "Waits that were refused with DEADLOCK."),
        ("lock_caps_reached_total", &locks.lock_caps_reached, "Renewals that were refused with LOCKCAP."),

        ("memory_used_bytes", &memory.used_memory, "Memory that is allocated."),
        ("memory_resident_bytes", &memory.used_memory_rss, "Memory that is resident."),
        ("memory_limit_bytes", &memory.maxmemory, "The maxmemory setting. 0 is no limit."),
        ("client_buffers_bytes", &memory.mem_clients_normal, "Memory in the buffers of clients."),
        ("keys_expired_total", &stats.expired_keys, "Keys that expired."),
        ("keys_evicted_total", &stats.evicted_keys, "Keys that were evicted."),
        ("keyspace_hits_total", &stats.keyspace_hits, "Reads that found their key."),
        ("keyspace_misses_total", &stats.keyspace_misses, "Reads that did not find their key."),

        ("clients_connected", &clients.connected_clients, "Open connections."),
        ("clients_blocked", &clients.blocked_clients, "Clients that wait in a command."),
        ("clients_limit", &clients.maxclients, "The maxclients setting."),
        ("connections_accepted_total", &stats.total_connections_received, "Connections that were accepted."),
        ("connections_rejected_total", &network.rejected_connections, "Connections that were turned away."),
        ("slow_readers_closed_total", &stats.client_output_buffer_limit_disconnections, "Clients closed for leaving too many messages unread."),
        ("clients_evicted_total", &stats.evicted_clients, "Clients closed because all buffers together exceeded maxmemory-clients."),
        ("received_bytes_total", &network.total_net_input_bytes, "Bytes read from clients."),
        ("sent_bytes_total", &network.total_net_output_bytes, "Bytes written to clients."),

        ("data_bytes", &persistence.aof_current_size, "The size of the snapshot and the log after it."),
        ("log_unsynced_bytes", &persistence.aof_unsynced_bytes, "Bytes of the log that are not yet synced."),
        ("snapshots_total", &persistence.rdb_saves, "Snapshots that were saved."),
    ];
    metrics.iter().for_each(|(name, value, help)| writer.write_scalar(name, help, value));
}

#[rustfmt::skip]
fn write_group_scalars(writer: &mut MetricsWriter, group: &GroupInfo) {
    for (name, value, help) in [
        ("group_node_id", group.group_node_id, "This node's id."),
        ("group_leader_id", group.group_leader_id, "The leader's id, or 0 if this node knows of none."),
        ("group_term", group.group_term, "The Raft term."),
        ("group_last_index", group.group_last_index, "The last entry in this node's log."),
        ("group_commit_index", group.group_commit_index, "The last entry known to be committed."),
        ("group_applied_index", group.group_applied_index, "The last entry that this node has applied."),
        ("group_leader_changes_total", group.group_leader_changes, "Changes of leader that this node has seen."),
        ("group_voters", group.group_voters, "Nodes that vote."),
    ] {
        writer.write_scalar(name, help, value);
    }
}

#[rustfmt::skip]
fn write_failure_flags(writer: &mut MetricsWriter, snapshot: &StatsSnapshot) {
    let persistence = &snapshot.persistence;
    for (name, status, help) in [
        ("disk_full", &persistence.aof_last_write_status, "1 while writes are refused for lack of disk space."),
        ("snapshot_failed", &persistence.rdb_last_bgsave_status, "1 if the last snapshot failed."),
    ] {
        writer.write_scalar(name, help, u8::from(*status != Status::Ok));
    }
}

#[rustfmt::skip]
fn write_durations(writer: &mut MetricsWriter, snapshot: &StatsSnapshot) {
    for (name, histogram, help) in [
        ("reply_duration_seconds", &snapshot.latency.histogram_reply, "From seeing a connection's requests until their replies may leave."),
        ("sync_duration_seconds", &snapshot.latency.histogram_sync, "Syncs of the log."),
        ("lock_wait_duration_seconds", &snapshot.histogram_lock_wait, "Time in a lock's queue, of requests that were then granted."),
    ] {
        writer.write_histograms(name, help, [(String::new(), histogram)]);
    }
}

fn write_commands(writer: &mut MetricsWriter, snapshot: &StatsSnapshot) {
    let commands = sort_by_label(&snapshot.commands);
    let mut write_counter = |name, help, get_count: fn(&CommandInfo) -> u64| {
        let samples = commands.iter().map(|(command, info)| (command, get_count(info)));
        writer.write_labelled(name, help, "command", samples);
    };
    let help = "Calls, including those in transactions and scripts.";
    write_counter("commands_total", help, |stats| stats.calls);
    write_counter("commands_failed_total", "Calls that ran and failed.", |stats| {
        stats.failed_calls
    });
    let help = "Calls that were refused before they ran.";
    write_counter("commands_rejected_total", help, |stats| stats.rejected_calls);

    let durations = sort_by_label(&snapshot.command_durations).into_iter();
    let durations = durations.map(|(name, histogram)| (format!("command=\"{name}\""), histogram));
    let help = "Time spent running a command, estimated from samples.";
    writer.write_histograms("command_duration_seconds", help, durations);
}

fn write_errors(writer: &mut MetricsWriter, snapshot: &StatsSnapshot) {
    let get_count = |code: &str| {
        snapshot
            .errors
            .iter()
            .find(|(error_code, _)| error_code == code)
            .map_or(0, |(_, info)| info.count)
    };
    let mut counts = Vec::from_iter(ERROR_CODES.split(' ').map(|code| (code, get_count(code))));
    let listed_count = counts.iter().map(|(_, count)| count).sum();
    counts.push(("other", snapshot.stats.total_error_replies.saturating_sub(listed_count)));
    writer.write_labelled("errors_total", "Error replies, by their first word.", "code", counts);
}

fn write_databases(writer: &mut MetricsWriter, snapshot: &StatsSnapshot) {
    let databases = sort_by_label(&snapshot.databases);
    let key_counts = databases.iter().map(|(index, info)| (index, info.keys));
    writer.write_labelled("keys", "Keys in a database.", "db", key_counts);
    let expiring_counts = databases.iter().map(|(index, info)| (index, info.expires));
    writer.write_labelled("keys_expiring", "Keys that have a deadline.", "db", expiring_counts);
}

fn write_group_nodes(writer: &mut MetricsWriter, group: &GroupInfo) {
    let roles = NodeRole::ALL.iter().map(|role| (role, u8::from(*role == group.group_role)));
    writer.write_labelled("group_role", "1 for the role that this node has.", "role", roles);
    let nodes = sort_by_label(&group.nodes);
    let up_flags = nodes.iter().map(|(id, node)| (id, u8::from(node.up)));
    writer.write_labelled("group_node_up", "1 if a node answers.", "node", up_flags);
    let lags = nodes.iter().map(|(id, node)| (id, node.lag));
    writer.write_labelled("group_node_lag", "Entries that a node has yet to store.", "node", lags);
}

/// Formats each key as a label value, and sorts the entries by that text.
fn sort_by_label<T>(entries: &[(impl Display, T)]) -> Vec<(String, &T)> {
    let mut sorted = Vec::from_iter(entries.iter().map(|(key, value)| (key.to_string(), value)));
    sorted.sort_by(|(left, _), (right, _)| left.cmp(right));
    sorted
}

#[cfg(test)]
mod tests {
    use latchdb_engine::stats::NodeInfo;

    use super::*;

    #[test]
    fn group_state_is_rendered_as_numeric_metrics() {
        let address = "[::1]:7002".into();
        let follower =
            NodeInfo { address, role: NodeRole::Follower, lag: 12, ..Default::default() };
        let group = GroupInfo {
            group_node_id: 1,
            group_role: NodeRole::Leader,
            group_leader_id: 1,
            group_term: 7,
            nodes: vec![(2, follower)],
            ..GroupInfo::default()
        };
        let text = render_metrics(&StatsSnapshot { group: Some(group), ..Default::default() });
        for expected in [
            "latchdb_ready 1",
            "latchdb_group_term 7",
            "latchdb_group_role{role=\"leader\"} 1",
            "latchdb_group_role{role=\"follower\"} 0",
            "latchdb_group_node_up{node=\"2\"} 0",
            "latchdb_group_node_lag{node=\"2\"} 12",
        ] {
            assert!(text.lines().any(|line| line == expected), "no {expected} in\n{text}");
        }
    }
}
