//! The directives of Redis 6 to 8.8 and Valkey 7 to 9.1 that are not latchdb settings.

use latchdb_settings::Settings;

/// How such a directive is handled.
#[derive(Clone, Copy)]
pub enum Handling {
    /// Ignoring it is safe, and changes the semantics of no command.
    Ignored,
    /// Another name for the given setting.
    Renamed(&'static str),
    /// Startup fails, unless the value is one of `accepted_values`, which disable the feature.
    Unsupported { accepted_values: &'static [&'static str], advice: &'static str },
}

const GROUP_ADVICE: &str = "to replicate, run a group with --group and --node-id";
const CIPHERS_ADVICE: &str =
    "the ciphers are fixed: AES-GCM and ChaCha20-Poly1305, with forward secrecy";
const KEY_PASSWORD_ADVICE: &str =
    "decrypt the key with `openssl pkey`, and protect it with file permissions";
const SHUTDOWN_ADVICE: &str = "at a signal, a server without a log saves if `save` is set";

const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    (
        "aof-timestamp-enabled",
        &["no"],
        "the write-ahead log cannot be truncated to a point in time",
    ),
    ("client-default-resp", &["2"], "a client chooses RESP3 with HELLO"),
    ("cluster-enabled", &["no"], "latchdb does not shard; for failover, run a group with --group"),
    ("gopher-enabled", &["no"], "latchdb speaks only RESP"),
    ("hash-seed", &[""], "SCAN's order is never the same on two servers"),
    ("import-mode", &["no"], "keys always expire; to move data in, use `latchdb import`"),
    ("loadmodule", &[], "latchdb has no modules"),
    ("locale-collate", &["", "c", "posix"], "text is always ordered by its bytes"),
    ("lua-enable-deprecated-api", &["no"], "scripts always run in the full sandbox"),
    ("lua-enable-insecure-api", &["no"], "scripts always run in the full sandbox"),
    ("min-replicas-to-write", &["0"], GROUP_ADVICE),
    ("rdma-port", &["0"], "latchdb has no RDMA"),
    (
        "rename-command",
        &[],
        "forbid the command with an ACL rule instead, such as -flushall in a `user` line",
    ),
    ("replicaof", &["no one", ""], GROUP_ADVICE),
    (
        "sentinel",
        &[],
        "this is a Sentinel's file; a group answers Sentinel clients on sentinel-port",
    ),
    ("shutdown-on-sigint", &["default"], SHUTDOWN_ADVICE),
    ("shutdown-on-sigterm", &["default"], SHUTDOWN_ADVICE),
    ("socket-mark-id", &["0"], "sockets are not marked"),
    (
        "syslog-enabled",
        &["no"],
        "the log goes to logfile, or to standard error for systemd to keep",
    ),
    (
        "tls-auth-clients-user",
        &["off"],
        "a client with a certificate still authenticates with AUTH",
    ),
    ("tls-ciphers", &[""], CIPHERS_ADVICE),
    ("tls-ciphersuites", &[""], CIPHERS_ADVICE),
    ("tls-client-key-file-pass", &[""], KEY_PASSWORD_ADVICE),
    ("tls-key-file-pass", &[""], KEY_PASSWORD_ADVICE),
    (
        "unixsocketgroup",
        &[""],
        "put the socket in a directory owned by that group, with the setgid bit",
    ),
];

const RENAMED: &[(&str, &str)] = &[
    ("commandlog-execution-slower-than", "slowlog-log-slower-than"),
    ("commandlog-slow-execution-max-len", "slowlog-max-len"),
];

/// Listed individually, since a wildcard such as `cluster-*` would also match the typo
/// `cluster-enable yes`.
const IGNORED: &[&str] = &[
    // Redis's threads, allocator and event loop.
    "active-defrag-cycle-max active-defrag-cycle-min active-defrag-cycle-us
     active-defrag-ignore-bytes active-defrag-max-scan-fields active-defrag-threshold-lower
     active-defrag-threshold-upper active-expire-effort activedefrag activerehashing
     aof-rewrite-cpulist aof_rewrite_cpulist bgsave-cpulist bgsave_cpulist bio-cpulist bio_cpulist
     disable-thp dynamic-hz events-per-io-thread hz io-threads io-threads-always-active
     io-threads-do-reads jemalloc-bg-thread lazyfree-lazy-eviction lazyfree-lazy-expire
     lazyfree-lazy-server-del lazyfree-lazy-user-del lazyfree-lazy-user-flush lookahead
     max-new-connections-per-cycle max-new-tls-connections-per-cycle maxmemory-eviction-tenacity
     mptcp oom-score-adj oom-score-adj-values prefetch-batch-max-size server-cpulist server_cpulist
     tcp-backlog",
    // Redis's files.
    "aof-load-corrupt-tail-max-size aof-rewrite-incremental-fsync aof-use-rdb-preamble
     appenddirname appendfilename dbfilename no-appendfsync-on-rewrite rdb-del-sync-files
     rdb-save-incremental-fsync rdb-version-check rdbchecksum rdbcompression sanitize-dump-payload
     stop-writes-on-bgsave-error",
    // Types and encodings that latchdb lacks.
    "array-slice-size array-sparse-kmax array-sparse-kmin hll-sparse-max-bytes
     list-max-ziplist-entries list-max-ziplist-value stream-idmp-duration stream-idmp-maxsize
     vset-force-single-threaded-execution",
    // Diagnostics and presentation. The commands that `enable-*` would allow remain errors.
    "always-show-logo availability-zone commandlog-large-reply-max-len
     commandlog-large-request-max-len commandlog-reply-larger-than commandlog-request-larger-than
     crash-log-enabled crash-memcheck-enabled enable-debug-command enable-module-command
     enable-protected-configs extended-redis-compatibility hide-user-data-from-log ignore-warnings
     key-memory-histograms latency-monitor-threshold latency-tracking
     latency-tracking-info-percentiles log-format log-timestamp-format proc-title-template
     set-proc-title syslog-facility syslog-ident",
    // OpenSSL tuning.
    "tls-auto-reload-interval tls-cluster tls-dh-params-file tls-prefer-server-ciphers
     tls-session-cache-size tls-session-cache-timeout tls-session-caching",
    // Tuning of replication, Cluster and RDMA. The directives that enable those are unsupported.
    "bind-source-addr dual-channel-replication-enabled lua-replicate-commands masterauth masteruser
     min-replicas-max-lag primaryauth primaryuser propagation-error-behavior repl-backlog-size
     repl-backlog-ttl repl-disable-tcp-nodelay repl-diskless-load repl-diskless-sync
     repl-diskless-sync-delay repl-diskless-sync-max-replicas repl-mptcp repl-ping-replica-period
     repl-timeout replica-announce-ip replica-announce-port replica-announced
     replica-full-sync-buffer-limit replica-ignore-disk-write-errors replica-ignore-maxmemory
     replica-lazy-flush replica-priority replica-read-only replica-serve-stale-data shutdown-timeout",
    "cluster-allow-pubsubshard-when-down cluster-allow-reads-when-down
     cluster-allow-replica-migration cluster-announce-bus-port cluster-announce-client-ipv4
     cluster-announce-client-ipv6 cluster-announce-client-port cluster-announce-client-tls-port
     cluster-announce-hostname cluster-announce-human-nodename cluster-announce-ip
     cluster-announce-port cluster-announce-tls-port cluster-blacklist-ttl
     cluster-compatibility-sample-ratio cluster-config-file cluster-config-save-behavior
     cluster-databases cluster-link-sendbuf-limit cluster-manual-failover-timeout
     cluster-migration-barrier cluster-node-timeout cluster-port cluster-preferred-endpoint-type
     cluster-replica-no-failover cluster-replica-validity-factor cluster-require-full-coverage
     cluster-slot-migration-handoff-max-lag-bytes cluster-slot-migration-log-max-len
     cluster-slot-migration-write-pause-timeout cluster-slot-stats-enabled
     slot-migration-max-failover-repl-bytes",
    "rdma-bind rdma-completion-vector rdma-rx-size",
];

pub fn list_directives() -> impl Iterator<Item = (&'static str, Handling)> {
    let unsupported = UNSUPPORTED.iter().map(|&(name, accepted_values, advice)| {
        (name, Handling::Unsupported { accepted_values, advice })
    });
    let renamed = RENAMED.iter().map(|&(name, setting)| (name, Handling::Renamed(setting)));
    let ignored = IGNORED.iter().flat_map(|names| names.split_ascii_whitespace());
    unsupported.chain(renamed).chain(ignored.map(|name| (name, Handling::Ignored)))
}

pub fn find_handling(name: &str) -> Option<Handling> {
    // Every name that contains "replica" has a legacy spelling with "slave".
    let name = name.replace("slave", "replica");
    list_directives().find(|&(known_name, _)| known_name == name).map(|(_, handling)| handling)
}

/// Returns the known directive nearest to `name` by edit distance, if any is near enough.
pub fn suggest_directive(name: &str) -> Option<String> {
    let others = list_directives()
        .map(|(known_name, _)| known_name)
        .chain(["include", "client-output-buffer-limit"]);
    let known_names =
        Settings::ALL.iter().map(|setting| setting.name()).chain(others.map(String::from));
    let name = name.trim_start_matches('-').replace('_', "-");
    known_names
        .map(|known_name| (strsim::osa_distance(&name, &known_name), known_name))
        .filter(|(distance, known_name)| *distance <= known_name.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, known_name)| known_name)
}
