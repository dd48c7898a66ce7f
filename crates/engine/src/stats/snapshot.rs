//! The server's statistics at one instant. Each `INFO` field is declared here once, in output
//! order, and that declaration drives both formatting and parsing.

use std::borrow::Cow;

use latchdb_histogram::Histogram;
use latchdb_resp::Info;
use latchdb_store::Store;

use super::format::{Decimal, Field, FieldValue, NodeRole, Status, info_fields, info_subfields};

/// The statistics that only the host knows. The defaults report zeros.
pub trait StatsHost {
    fn process_info(&self) -> ProcessInfo {
        ProcessInfo::default()
    }

    fn persistence_info(&self, _store: &Store) -> PersistenceInfo {
        PersistenceInfo::default()
    }

    fn network_info(&self) -> NetworkInfo {
        NetworkInfo::default()
    }

    fn latency_info(&self) -> LatencyInfo {
        LatencyInfo::default()
    }

    /// The CPU time of all threads.
    fn cpu_seconds(&self) -> f64 {
        0.0
    }
}

/// Declares [`Section`] and [`StatsSnapshot`] from a list of sections and their fields.
macro_rules! info_sections {
    ($($section:ident $title:literal {
        $($(#[$doc:meta])* $field:ident $(as $line:literal)?: $type:ty,)*
    })*) => {
        /// A section of `INFO`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Section {
            $($section,)*
        }

        impl Section {
            /// In output order.
            pub const ALL: &[Self] = &[$(Self::$section,)*];

            pub fn title(self) -> &'static str {
                match self {
                    $(Self::$section => $title,)*
                }
            }
        }

        /// Everything that `INFO everything` reports.
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct StatsSnapshot {
            $($($(#[$doc])* pub $field: $type,)*)*
        }

        impl StatsSnapshot {
            /// Parses an `INFO` reply. Missing fields take their default values, and lists are
            /// sorted by key.
            pub fn parse(text: &str) -> Self {
                let info = Info::parse(text);
                Self {$($(
                    $field: Field::read_field([$($line,)? stringify!($field)][0], &info)
                        .unwrap_or_default(),
                )*)*}
            }

            fn write_fields(&self, section: Section, output: &mut String) {
                match section {
                    $(Section::$section => {
                        $(self.$field.write_field([$($line,)? stringify!($field)][0], output);)*
                    })*
                }
            }
        }
    };
}

info_sections! {
    Server "Server" {
        server: ServerInfo,
        process: ProcessInfo,
    }
    Clients "Clients" {
        clients: ClientsInfo,
    }
    Memory "Memory" {
        memory: MemoryInfo,
    }
    Persistence "Persistence" {
        persistence: PersistenceInfo,
    }
    Stats "Stats" {
        stats: CountersInfo,
        network: NetworkInfo,
    }
    Locks "Locks" {
        locks: LocksInfo,
    }
    Replication "Replication" {
        replication: ReplicationInfo,
    }
    Group "Group" {
        group_enabled: bool,
        /// `None` on a standalone server.
        group: Option<GroupInfo>,
        /// The settings whose values come from the group's log, separated by commas, with `user` if the
        /// users do. `None` if there are none.
        config_overrides: Option<String>,
    }
    Cpu "CPU" {
        /// In seconds.
        used_cpu: Decimal<6>,
    }
    CommandStats "Commandstats" {
        /// The commands that have been called or rejected, by name.
        commands as "cmdstat_": Vec<(Cow<'static, str>, CommandInfo)>,
    }
    Histograms "Histograms" {
        /// Execution times, estimated from samples, by command name.
        command_durations as "histogram_command_": Vec<(Cow<'static, str>, Histogram)>,
        /// The time in a lock's queue, for requests that were then granted.
        histogram_lock_wait: Histogram,
        latency: LatencyInfo,
    }
    ErrorStats "Errorstats" {
        /// Error replies by error code.
        errors as "errorstat_": Vec<(String, ErrorInfo)>,
    }
    Cluster "Cluster" {
        cluster_enabled: bool,
    }
    Keyspace "Keyspace" {
        /// The non-empty databases by index.
        databases as "db": Vec<(u64, DatabaseInfo)>,
    }
}

impl Section {
    /// Whether `INFO` without arguments includes the section.
    pub fn is_default(self) -> bool {
        !matches!(self, Self::CommandStats | Self::Histograms)
    }
}

impl StatsSnapshot {
    /// Formats `sections` as an `INFO` reply.
    pub(crate) fn format_sections(&self, sections: &[Section]) -> String {
        let mut output = String::new();
        for &section in sections {
            let separator = if output.is_empty() { "" } else { "\r\n" };
            output.extend([separator, "# ", section.title(), "\r\n"]);
            self.write_fields(section, &mut output);
        }
        output
    }

    /// The reason that the server cannot serve clients, or `None` if it is ready.
    pub fn not_ready_reason(&self) -> Option<&'static str> {
        match &self.group {
            _ if self.clients.script_busy => Some("a script is busy"),
            Some(group) if group.group_role == NodeRole::Joining => {
                Some("this node is joining its group")
            }
            Some(group) if group.group_leader_id == 0 => Some("the group has no leader"),
            _ if self.persistence.loading => Some("loading the data"),
            _ => None,
        }
    }
}

info_fields! {
    pub struct ServerInfo {
        redis_version: String,
        /// Empty if the text was parsed from a server other than latchdb.
        latchdb_version: String,
        redis_mode: String,
        arch_bits: u32,
        server_time_usec: i64,
    }

    pub struct ProcessInfo {
        os: String,
        process_id: u32,
        run_id: String,
        tcp_port: u16,
        uptime_in_seconds: u64,
        uptime_in_days: u64,
    }

    pub struct ClientsInfo {
        connected_clients: u64,
        maxclients: u64,
        /// Includes the clients that `CLIENT PAUSE` has suspended.
        blocked_clients: u64,
        script_busy: bool,
        tracking_clients: u64,
        pubsub_clients: u64,
        watching_clients: u64,
        total_blocking_keys: u64,
    }

    pub struct MemoryInfo {
        used_memory: u64,
        used_memory_human: String,
        used_memory_rss: u64,
        used_memory_rss_human: String,
        used_memory_peak: u64,
        used_memory_peak_human: String,
        maxmemory: u64,
        maxmemory_human: String,
        maxmemory_policy: String,
        /// The limit on client buffers that is in effect. 0 is unlimited.
        maxmemory_clients: u64,
        mem_clients_normal: u64,
        /// The buffers of clients and replication that do not count towards `maxmemory`.
        mem_not_counted_for_evict: u64,
        mem_fragmentation_ratio: Decimal<2>,
        mem_fragmentation_bytes: i64,
        /// The bytes of fragmentation that count towards `maxmemory`.
        mem_fragmentation_counted: u64,
        active_defrag_running: bool,
        used_memory_lua: u64,
        used_memory_vm_functions: u64,
        number_of_cached_scripts: u64,
    }

    pub struct PersistenceInfo {
        loading: bool,
        async_loading: bool,
        rdb_changes_since_last_save: u64,
        rdb_bgsave_in_progress: bool,
        rdb_last_save_time: i64,
        rdb_last_bgsave_status: Status,
        rdb_saves: u64,
        aof_enabled: bool,
        aof_rewrite_in_progress: bool,
        aof_rewrite_scheduled: bool,
        aof_last_bgrewrite_status: Status,
        aof_rewrites: u64,
        /// `Err` while writes are rejected because the disk is full.
        aof_last_write_status: Status,
        aof_current_size: u64,
        aof_base_size: u64,
        aof_unsynced_bytes: u64,
    }

    pub struct CountersInfo {
        total_connections_received: u64,
        total_commands_processed: u64,
        expired_keys: u64,
        evicted_keys: u64,
        evicted_clients: u64,
        keyspace_hits: u64,
        keyspace_misses: u64,
        pubsub_channels: u64,
        pubsub_patterns: u64,
        pubsubshard_channels: u64,
        tracking_total_keys: u64,
        tracking_total_items: u64,
        tracking_total_prefixes: u64,
        client_output_buffer_limit_disconnections: u64,
        total_error_replies: u64,
        slowlog_commands_count: u64,
        slowlog_commands_time_ms_max: Decimal<2>,
        slowlog_commands_time_ms_sum: Decimal<2>,
        acl_access_denied_auth: u64,
        acl_access_denied_cmd: u64,
        acl_access_denied_key: u64,
        acl_access_denied_channel: u64,
        tx_commits: u64,
        tx_rollbacks: u64,
        tx_failed_assertions: u64,
        tx_watch_conflicts: u64,
        tx_repeats: u64,
        /// Includes the ids whose retention has ended but that have not been freed yet.
        tx_finished_ids: u64,
        tx_reservations: u64,
        tx_reservations_confirmed: u64,
        tx_reservations_cancelled: u64,
        tx_reservations_expired: u64,
        tx_reservations_pending: u64,
        /// 0 if no reservation is pending.
        tx_oldest_pending_age_ms: u64,
    }

    pub struct NetworkInfo {
        total_net_input_bytes: u64,
        total_net_output_bytes: u64,
        rejected_connections: u64,
    }

    pub struct LocksInfo {
        locks_held: u64,
        lock_grants: u64,
        lock_keys_held: u64,
        lock_waiters: u64,
        lock_acquisitions: u64,
        lock_refusals: u64,
        lock_timeouts: u64,
        lock_caps_reached: u64,
        lock_expiries: u64,
        lock_deadlocks: u64,
    }

    /// The group in Redis's terms: the leader is the master, and followers are replicas.
    pub struct ReplicationInfo {
        /// `master` or `slave`.
        role: String,
        /// `None` on the leader.
        master_link: Option<MasterLinkInfo>,
        connected_slaves: u64,
        replicas as "slave": Vec<(u64, ReplicaInfo)>,
        master_repl_offset: u64,
    }

    pub struct MasterLinkInfo {
        master_host: String,
        master_port: u16,
        /// `up` or `down`.
        master_link_status: String,
        slave_repl_offset: u64,
        slave_read_only: bool,
    }

    pub struct GroupInfo {
        group_node_id: u64,
        group_role: NodeRole,
        /// 0 if no leader is known.
        group_leader_id: u64,
        group_term: u64,
        group_last_index: u64,
        group_commit_index: u64,
        group_applied_index: u64,
        group_leader_changes: u64,
        group_voters: u64,
        group_feature_version: u64,
        /// By node id.
        nodes as "group_node_": Vec<(u64, NodeInfo)>,
    }

    pub struct LatencyInfo {
        /// From reading a connection's requests until their replies may be sent.
        histogram_reply: Histogram,
        /// Syncs of the write-ahead log.
        histogram_sync: Histogram,
    }
}

info_subfields! {
    pub struct ReplicaInfo {
        ip: String,
        port: u16,
        state: String,
        offset: u64,
        lag: u64,
    }

    pub struct NodeInfo {
        address: String,
        role: NodeRole,
        /// Whether the node answers, and has loaded its data.
        up: bool,
        /// The number of committed entries that the node has not yet stored.
        lag: u64,
        loading: bool,
    }

    /// The `slowlog_` fields are `None` until a call enters the slow log.
    pub struct CommandInfo {
        calls: u64,
        usec: u64,
        usec_per_call: Decimal<2>,
        rejected_calls: u64,
        failed_calls: u64,
        slowlog_count: Option<u64>,
        slowlog_time_ms_sum: Option<Decimal<2>>,
        slowlog_time_ms_max: Option<Decimal<2>>,
    }

    pub struct ErrorInfo {
        count: u64,
    }

    pub struct DatabaseInfo {
        keys: u64,
        expires: u64,
        /// Not measured: always 0, which is what Redis reports when it has no estimate.
        avg_ttl: u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_round_trip_through_text() {
        let text = "# Replication\r\nrole:master\r\nconnected_slaves:1\r\n\
            slave0:ip=::1,port=7002,state=online,offset=9,lag=0\r\nmaster_repl_offset:9\r\n\r\n\
            # Group\r\ngroup_enabled:1\r\ngroup_node_id:1\r\ngroup_role:leader\r\n\
            group_leader_id:1\r\ngroup_term:7\r\ngroup_last_index:9\r\ngroup_commit_index:9\r\n\
            group_applied_index:8\r\ngroup_leader_changes:2\r\ngroup_voters:3\r\n\
            group_feature_version:2\r\n\
            group_node_2:address=[::1]:7002,role=follower,up=1,lag=0,loading=0\r\n\
            group_node_10:address=host:7010,role=learner,up=0,lag=12,loading=1\r\n\r\n\
            # Commandstats\r\n\
            cmdstat_get:calls=2,usec=3,usec_per_call=1.50,rejected_calls=0,failed_calls=1\r\n\
            cmdstat_keys:calls=1,usec=20000,usec_per_call=20000.00,rejected_calls=0,failed_calls=0,\
            slowlog_count=1,slowlog_time_ms_sum=20.00,slowlog_time_ms_max=20.00\r\n";
        let snapshot = StatsSnapshot::parse(text);
        assert_eq!(snapshot.group.as_ref().unwrap().nodes[1].1.lag, 12);
        let sections = [Section::Replication, Section::Group, Section::CommandStats];
        assert_eq!(snapshot.format_sections(&sections), text);
    }

    #[test]
    fn standalone_server_has_no_group() {
        let snapshot = StatsSnapshot::default();
        assert_eq!(StatsSnapshot::parse(&snapshot.format_sections(Section::ALL)), snapshot);
        assert_eq!(snapshot.not_ready_reason(), None);
    }

    #[test]
    fn node_is_ready_once_it_has_joined_and_knows_a_leader() {
        let get_reason = |role, leader_id| {
            let text = format!("group_role:{role}\r\ngroup_leader_id:{leader_id}\r\n");
            StatsSnapshot::parse(&text).not_ready_reason()
        };
        assert_eq!(get_reason("follower", 2), None);
        assert_eq!(get_reason("candidate", 0), Some("the group has no leader"));
        assert_eq!(get_reason("joining", 2), Some("this node is joining its group"));
    }
}
