//! `INFO`: collects a [`StatsSnapshot`] from the engine and its host.

use latchdb_store::DATABASE_COUNT;

use super::prelude::*;
use crate::host::{GroupView, Peer, ReplicationRole};
use crate::memory::sum_uncounted_bytes;
use crate::protocol::REDIS_VERSION;
use crate::pubsub::Topic;
use crate::stats::{
    ClientsInfo, CommandInfo, CommandStats, CountersInfo, DatabaseInfo, Decimal, ErrorInfo,
    LocksInfo, MasterLinkInfo, MemoryInfo, ReplicaInfo, ReplicationInfo, Section, ServerInfo,
    SlowCalls, StatsSnapshot,
};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("INFO [section [section ...]]", -1, info)
            .flags(DANGEROUS | ALLOW_DIRECT)
            .summary("Describes the server's state and counters."),
    ]
}

fn info(cx: &mut Context, args: &mut Args) -> Result {
    let sections = select_sections(args.take_rest());
    let text = collect_sections(cx, &sections).format_sections(&sections);
    cx.reply.verbatim(*b"txt", text);
    Ok(())
}

pub fn collect_snapshot(cx: &Context) -> StatsSnapshot {
    collect_sections(cx, Section::ALL)
}

fn select_sections(names: &[&[u8]]) -> Vec<Section> {
    let is_named =
        |title: &str| names.iter().any(|name| name.eq_ignore_ascii_case(title.as_bytes()));
    let includes_all = is_named("all") || is_named("everything");
    let includes_default = names.is_empty() || is_named("default");
    let is_selected = |section: &Section| {
        includes_all || includes_default && section.is_default() || is_named(section.title())
    };
    Section::ALL.iter().copied().filter(is_selected).collect()
}

/// Fills in only `sections`, because some cost a system call.
fn collect_sections(cx: &Context, sections: &[Section]) -> StatsSnapshot {
    let mut snapshot = StatsSnapshot::default();
    let get_group_view = || cx.host.get_group_view(cx.session.endpoints.proxy_node_id);
    let iter_commands = || all_commands().zip(&cx.state.stats.commands);
    for section in sections {
        match section {
            Section::Server => {
                snapshot.server = collect_server(cx);
                snapshot.process = cx.host.process_info();
            }
            Section::Clients => snapshot.clients = collect_clients(cx),
            Section::Memory => snapshot.memory = collect_memory(cx),
            Section::Persistence => snapshot.persistence = cx.host.persistence_info(cx.store),
            Section::Stats => {
                snapshot.stats = collect_counters(cx);
                snapshot.network = cx.host.network_info();
            }
            Section::Locks => snapshot.locks = collect_locks(cx),
            Section::Replication => snapshot.replication = describe_replication(get_group_view()),
            Section::Group => {
                snapshot.group = get_group_view().info;
                snapshot.group_enabled = snapshot.group.is_some();
                snapshot.config_overrides = format_config_overrides(cx);
            }
            Section::Cpu => snapshot.used_cpu = Decimal(cx.host.cpu_seconds()),
            Section::CommandStats => {
                snapshot.commands = iter_commands()
                    .filter(|(_, stats)| {
                        stats.calls + stats.rejected_calls + stats.failed_calls > 0
                    })
                    .map(|(command, stats)| (command.name.as_str().into(), describe_command(stats)))
                    .collect();
            }
            Section::Histograms => {
                snapshot.command_durations = iter_commands()
                    .filter(|(_, stats)| stats.durations.count() > 0)
                    .map(|(command, stats)| (command.name.as_str().into(), stats.durations.clone()))
                    .collect();
                snapshot.histogram_lock_wait = cx.state.stats.lock_waits.clone();
                snapshot.latency = cx.host.latency_info();
            }
            Section::ErrorStats => snapshot.errors = collect_errors(cx),
            Section::Cluster => snapshot.cluster_enabled = false,
            Section::Keyspace => snapshot.databases = collect_databases(cx),
        }
    }
    snapshot
}

fn format_config_overrides(cx: &Context) -> Option<String> {
    let config = &cx.store.config;
    let names = config.iter_overrides().map(|(name, ..)| name);
    let names: Vec<_> = names.chain(config.are_users_logged().then_some("user")).collect();
    (!names.is_empty()).then(|| names.join(","))
}

fn collect_server(cx: &Context) -> ServerInfo {
    ServerInfo {
        redis_version: REDIS_VERSION.into(),
        latchdb_version: env!("CARGO_PKG_VERSION").into(),
        redis_mode: "standalone".into(),
        arch_bits: usize::BITS,
        server_time_usec: cx.store.clock.unix_us(),
    }
}

fn collect_clients(cx: &Context) -> ClientsInfo {
    let counts = cx.state.clients.count_clients(cx.session);
    ClientsInfo {
        connected_clients: counts.connected,
        maxclients: cx.store.settings.maxclients as u64,
        blocked_clients: (cx.state.blocked.client_count() + cx.state.paused_clients.len()) as u64,
        script_busy: cx.state.busy.is_some(),
        tracking_clients: cx.state.trackers.client_count() as u64,
        pubsub_clients: counts.subscribed,
        watching_clients: counts.watching,
        total_blocking_keys: cx.state.blocked.key_count() as u64,
    }
}

fn collect_memory(cx: &Context) -> MemoryInfo {
    let (memory, scripting, settings) = (&cx.state.memory, &cx.state.scripting, &cx.store.settings);
    let (used, resident) = (cx.host.used_memory(), cx.host.resident_memory());
    let (peak, clients) = (memory.peak_bytes().max(used), &cx.state.clients.buffers);
    MemoryInfo {
        used_memory: used as u64,
        used_memory_human: format_size(used),
        used_memory_rss: resident as u64,
        used_memory_rss_human: format_size(resident),
        used_memory_peak: peak as u64,
        used_memory_peak_human: format_size(peak),
        maxmemory: settings.maxmemory as u64,
        maxmemory_human: format_size(settings.maxmemory),
        maxmemory_policy: settings.maxmemory_policy.to_string(),
        maxmemory_clients: clients.limit_bytes().unwrap_or(0) as u64,
        mem_clients_normal: clients.allocated_bytes() as u64,
        mem_not_counted_for_evict: sum_uncounted_bytes(cx.host, clients) as u64,
        mem_fragmentation_ratio: Decimal(resident as f64 / used.max(1) as f64),
        mem_fragmentation_bytes: resident as i64 - used as i64,
        mem_fragmentation_counted: memory.fragmentation.counted_bytes() as u64,
        active_defrag_running: memory.fragmentation.is_defragmenting(),
        used_memory_lua: scripting.script_memory_bytes() as u64,
        used_memory_vm_functions: scripting.function_memory_bytes() as u64,
        number_of_cached_scripts: scripting.cached_script_count() as u64,
    }
}

/// Formats a size as Redis does, such as `780.20K`.
fn format_size(bytes: usize) -> String {
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"KMGTPE"[power as usize - 1]);
            format!("{:.2}{unit}", bytes as f64 / 1024_f64.powi(power as i32))
        }
    }
}

fn collect_counters(cx: &Context) -> CountersInfo {
    let (stats, keyspace, trackers) = (&cx.state.stats, &cx.store.stats, &cx.state.trackers);
    let count_names = |topic| cx.state.subscribers.by_name(topic).len() as u64;
    let slow = stats
        .commands
        .iter()
        .map(|command| command.slow)
        .fold(SlowCalls::default(), SlowCalls::merge);
    let [auth_denials, command_denials, key_denials, channel_denials] = stats.acl_denials;
    let transactions = cx.store.transactions();
    CountersInfo {
        total_connections_received: stats.connections_received,
        total_commands_processed: stats.commands.iter().map(|command| command.calls).sum(),
        expired_keys: keyspace.expired,
        evicted_keys: keyspace.evicted,
        evicted_clients: stats.evicted_clients,
        keyspace_hits: keyspace.hits,
        keyspace_misses: keyspace.misses,
        pubsub_channels: count_names(Topic::Channel),
        pubsub_patterns: count_names(Topic::Pattern),
        pubsubshard_channels: count_names(Topic::ShardChannel),
        tracking_total_keys: trackers.key_count() as u64,
        tracking_total_items: trackers.read_count() as u64,
        tracking_total_prefixes: trackers.prefix_count() as u64,
        client_output_buffer_limit_disconnections: stats.output_limit_disconnections,
        total_error_replies: stats.error_replies,
        slowlog_commands_count: slow.count,
        slowlog_commands_time_ms_max: to_milliseconds(slow.max_us),
        slowlog_commands_time_ms_sum: to_milliseconds(slow.total_us),
        acl_access_denied_auth: auth_denials,
        acl_access_denied_cmd: command_denials,
        acl_access_denied_key: key_denials,
        acl_access_denied_channel: channel_denials,
        tx_commits: stats.commits,
        tx_rollbacks: stats.rollbacks,
        tx_failed_assertions: stats.failed_assertions,
        tx_watch_conflicts: stats.watch_conflicts,
        tx_repeats: stats.transaction_repeats,
        tx_finished_ids: transactions.finished_count() as u64,
        tx_reservations: stats.reservations,
        tx_reservations_confirmed: stats.reservations_confirmed,
        tx_reservations_cancelled: stats.reservations_cancelled,
        tx_reservations_expired: stats.reservations_expired,
        tx_reservations_pending: transactions.pending_count() as u64,
        tx_oldest_pending_age_ms: transactions
            .get_oldest_pending_age_ms(&cx.store.clock)
            .unwrap_or(0),
    }
}

fn to_milliseconds(us: u64) -> Decimal<2> {
    Decimal(us as f64 / 1000.0)
}

fn collect_locks(cx: &Context) -> LocksInfo {
    let (stats, table) = (&cx.state.stats, cx.store.locks().table());
    LocksInfo {
        locks_held: table.by_name().len() as u64,
        lock_grants: table.grants().len() as u64,
        lock_keys_held: (0..DATABASE_COUNT).map(|db| cx.store.key_holds(db).len() as u64).sum(),
        lock_waiters: cx.state.lock_waiters.len() as u64,
        lock_acquisitions: stats.lock_acquisitions,
        lock_refusals: stats.lock_rejections,
        lock_timeouts: stats.lock_timeouts,
        lock_caps_reached: stats.lock_caps_reached,
        lock_expiries: stats.lock_expiries,
        lock_deadlocks: stats.lock_deadlocks,
    }
}

fn describe_replication(GroupView { role, last_index, .. }: GroupView) -> ReplicationInfo {
    let common = ReplicationInfo { master_repl_offset: last_index, ..ReplicationInfo::default() };
    match role {
        ReplicationRole::Leader { followers } => {
            let describe_follower = |Peer { host, port, last_index }| ReplicaInfo {
                ip: host,
                port,
                state: "online".into(),
                offset: last_index,
                lag: 0,
            };
            ReplicationInfo {
                role: "master".into(),
                connected_slaves: followers.len() as u64,
                replicas: (0..).zip(followers.into_iter().map(describe_follower)).collect(),
                ..common
            }
        }
        ReplicationRole::Follower { leader } => {
            let link_status = if leader.is_some() { "up" } else { "down" };
            let Peer { host, port, .. } = leader.unwrap_or_default();
            let master_link = MasterLinkInfo {
                master_host: host,
                master_port: port,
                master_link_status: link_status.into(),
                slave_repl_offset: last_index,
                slave_read_only: false,
            };
            ReplicationInfo { role: "slave".into(), master_link: Some(master_link), ..common }
        }
    }
}

fn describe_command(stats: &CommandStats) -> CommandInfo {
    let usec = stats.durations.sum_us();
    let slow = Some(stats.slow).filter(|slow| slow.count > 0);
    CommandInfo {
        calls: stats.calls,
        usec,
        usec_per_call: Decimal(usec as f64 / stats.durations.count().max(1) as f64),
        rejected_calls: stats.rejected_calls,
        failed_calls: stats.failed_calls,
        slowlog_count: slow.map(|slow| slow.count),
        slowlog_time_ms_sum: slow.map(|slow| to_milliseconds(slow.total_us)),
        slowlog_time_ms_max: slow.map(|slow| to_milliseconds(slow.max_us)),
    }
}

fn collect_errors(cx: &Context) -> Vec<(String, ErrorInfo)> {
    // A script can return an error code that contains `INFO`'s delimiters.
    let is_delimiter = |character: char| character.is_control() || "#:".contains(character);
    let errors = cx.state.stats.errors_by_code.iter();
    errors.map(|(code, &count)| (code.replace(is_delimiter, "_"), ErrorInfo { count })).collect()
}

fn collect_databases(cx: &Context) -> Vec<(u64, DatabaseInfo)> {
    let describe_database = |db: usize| {
        let keys = cx.store.entries(db).len() as u64;
        let expires = cx.store.expiring_key_count(db) as u64;
        (db as u64, DatabaseInfo { keys, expires, avg_ttl: 0 })
    };
    let databases = (0..DATABASE_COUNT).filter(|&db| !cx.store.entries(db).is_empty());
    databases.map(describe_database).collect()
}
