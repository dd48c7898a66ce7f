//! Every server setting, declared once. Flags, `CONFIG` and the docs are derived from this list.

mod access;
mod address;
mod declare;
mod events;
mod memory;
mod network;
mod nodes;
mod process;
mod values;

use std::path::PathBuf;

pub use access::{ChannelsDefault, Secret, Users};
pub use address::{AddressError, split_host_port};
pub use declare::{Setting, SettingError, ValueKind};
pub use events::Events;
pub use memory::ClientMemoryLimit;
pub use network::{Addresses, AuthClients, BindAddress, FileMode, TlsProtocols};
pub use nodes::{Nodes, parse_node};
pub use process::{LogLevel, Supervised};
pub use values::{
    AppendFsync, Bytes, EvictionOrder, MaxmemoryPolicy, SavePoints, StringList, Text,
};

declare::settings! {
    /// The port for plaintext TCP. 0 disables it if `tls-port` or `unixsocket` is set, and otherwise selects a free port.
    port: u16 = "6379", immutable;
    /// The addresses to listen on, separated by spaces. An address with a leading `-` is skipped if it is unavailable.
    bind: Addresses = "127.0.0.1", immutable;
    /// The path of a Unix socket to listen on in addition to TCP.
    unixsocket: Option<PathBuf> = "", immutable;
    /// The permissions of `unixsocket`, in octal. 0 uses the umask.
    unixsocketperm: FileMode = "0", immutable;
    /// The idle time in seconds before TCP keepalive probes start on a new connection. A dead peer is dropped after the same time again. 0 disables keepalive.
    tcp_keepalive: u64 = "300", within 0..=32_767;
    /// The idle timeout of a client in seconds, unless it is blocked, subscribed or monitoring. 0 disables the timeout.
    timeout: u64 = "0", within 0..=i32::MAX as u64;
    /// The data directory, which holds the write-ahead log and snapshots.
    dir: PathBuf = "latchdb-data", immutable;
    /// The number of databases.
    databases: usize = "16", within 16..=16, immutable;

    /// The log level: `debug`, `verbose`, `notice`, `warning` or `nothing`.
    loglevel: LogLevel = "notice";
    /// The file that log messages are appended to, instead of standard error.
    logfile: Option<PathBuf> = "", immutable;
    /// A file that holds the server's process id while it is ready.
    pidfile: Option<PathBuf> = "", immutable;
    /// Whether the server detaches into the background once it is ready. Ignored under systemd.
    daemonize: bool = "no", immutable;
    /// Whether to notify systemd of readiness: `systemd`, `no`, or `auto` to notify whenever systemd requests it.
    supervised: Supervised = "auto", immutable;

    /// The port for TLS. 0 disables it.
    tls_port: u16 = "0", immutable;
    /// The server certificate, followed by any intermediate certificates, in PEM format.
    tls_cert_file: Option<PathBuf> = "", immutable;
    /// The private key of `tls-cert-file`, in PEM format.
    tls_key_file: Option<PathBuf> = "", immutable;
    /// The CA certificates that verify clients and other nodes, in PEM format.
    tls_ca_cert_file: Option<PathBuf> = "", immutable;
    /// A directory of additional CA certificates. Every certificate in it is trusted.
    tls_ca_cert_dir: Option<PathBuf> = "", immutable;
    /// Whether a TLS client must present a certificate: `yes`, `no`, or `optional` to verify one only if it is presented.
    tls_auth_clients: AuthClients = "yes", immutable;
    /// The TLS versions to accept.
    tls_protocols: TlsProtocols = "TLSv1.2 TLSv1.3", immutable;
    /// Whether the nodes of a group connect to each other with TLS.
    tls_replication: bool = "no", immutable;
    /// The client certificate that a node presents to other nodes. Defaults to `tls-cert-file`.
    tls_client_cert_file: Option<PathBuf> = "", immutable;
    /// The private key of `tls-client-cert-file`.
    tls_client_key_file: Option<PathBuf> = "", immutable;

    /// The nodes of a replicated group, as `ID=HOST:PORT` separated by commas. Empty for a standalone server.
    group: Nodes = "", immutable;
    /// The id of this node in `group`.
    node_id: u64 = "0", immutable;
    /// The shared secret with which the nodes of a group authenticate each other. Required unless they listen only on loopback.
    group_secret: Secret = "", immutable;
    /// The maximum election timeout in milliseconds: how long followers wait without a heartbeat before they start an election.
    group_election_timeout: u64 = "600", within 60..=60_000, immutable;
    /// The port on which a node of a group serves the Sentinel protocol. 0 disables it.
    sentinel_port: u16 = "0", immutable;
    /// The name of the group in the Sentinel protocol.
    sentinel_name: Text = "mymaster", immutable;
    /// The password for `sentinel-port`, which exposes only addresses. Empty disables authentication.
    sentinel_password: Secret = "", immutable;

    /// The password of the user `default`. Empty disables authentication.
    requirepass: Secret = "";
    /// A user's name and ACL rules. It may be given once for each user, but not with `aclfile`.
    user: Users = "", immutable;
    /// The ACL file, which is read at startup and by `ACL LOAD`, and written by `ACL SAVE`.
    aclfile: Option<PathBuf> = "", immutable;
    /// Whether only loopback and Unix clients are served while the user `default` has no password.
    protected_mode: bool = "yes";
    /// The channel permissions of a new user: `resetchannels` for none, or `allchannels`.
    acl_pubsub_default: ChannelsDefault = "resetchannels";
    /// The maximum number of entries in `ACL LOG`.
    acllog_max_len: usize = "128";

    /// Whether every change is written to the write-ahead log.
    appendonly: bool = "yes";
    /// When the write-ahead log is synced: `always` (before each reply), `everysec` or `no`.
    appendfsync: AppendFsync = "always";
    /// Whether a configuration file's `appendonly no`, `appendfsync everysec` and `appendfsync no` take effect. Flags and `CONFIG SET` do not need it.
    allow_data_loss: bool = "no", immutable;
    /// Whether startup discards a transaction torn by a crash. Otherwise startup fails.
    aof_load_truncated: bool = "yes";
    /// The write-ahead log is compacted once it reaches this percentage of the last snapshot's size. 0 disables automatic compaction.
    auto_aof_rewrite_percentage: u64 = "100";
    /// The minimum size of the write-ahead log for automatic compaction.
    auto_aof_rewrite_min_size: Bytes = "64mb";
    /// Pairs of seconds and changes. With `appendonly no`, a snapshot is taken when both thresholds of a pair are reached, and at shutdown. If it is omitted with a configuration file or with `--appendonly no`, it is `3600 1 300 100 60 10000`.
    save: SavePoints = "";

    /// The maximum number of concurrent connections.
    maxclients: usize = "10000", within 1..=1_000_000;
    /// The maximum size of an argument or a string.
    proto_max_bulk_len: Bytes = "512mb", within 1 << 20..=u32::MAX as usize;
    /// The maximum bytes of pending requests on a connection, and of one transaction's queued commands.
    client_query_buffer_limit: Bytes = "1gb", within 1 << 20..=usize::MAX;
    /// The maximum bytes of pending replies on a connection.
    client_reply_buffer_limit: Bytes = "1gb", within 1 << 20..=usize::MAX;
    /// The maximum bytes of unread output before a subscriber or a monitor is disconnected.
    subscriber_buffer_limit: Bytes = "32mb", within 1 << 20..=usize::MAX;
    /// The maximum number of keys tracked for `CLIENT TRACKING`; beyond it, random keys are invalidated. 0 is unlimited.
    tracking_table_max_keys: usize = "1000000";

    /// The time in milliseconds that a script runs before other clients get `BUSY` and may kill it.
    busy_reply_threshold: u64 = "5000", alias "lua-time-limit";

    /// The memory limit. Above it, keys are evicted, or else commands that could allocate more are rejected. 0 is unlimited.
    maxmemory: Bytes = "0";
    /// The limit on the buffered requests and replies of all clients, above which the largest are disconnected: `auto`, a size, or a percentage of `maxmemory`. 0 is unlimited.
    maxmemory_clients: ClientMemoryLimit = "auto", since V2;
    /// The eviction policy: `noeviction`, `volatile-ttl`, or `allkeys-` or `volatile-` with `lru`, `lfu`, `lrm` or `random`.
    maxmemory_policy: MaxmemoryPolicy = "noeviction";
    /// The number of keys sampled for each eviction.
    maxmemory_samples: usize = "5", within 1..=64;
    /// Under an LFU policy, the logarithmic factor of a key's access counter. With a higher value, each increment takes more accesses.
    lfu_log_factor: u64 = "10", within 0..=i32::MAX as u64;
    /// Under an LFU policy, the idle time in minutes that decrements a key's access counter. 0 disables decay.
    lfu_decay_time: u64 = "1", within 0..=i32::MAX as u64;
    /// Whether a key created by `SET NX` with an expiry may be evicted. A lock acquired that way could then have two holders.
    evict_key_locks: bool = "no";

    /// Whether every transaction and script rolls back at its first error, as with `TX.ATOMIC`.
    multi_atomic: bool = "no";
    /// The maximum memory for the undo log of an atomic transaction or a script.
    tx_undo_limit: Bytes = "1gb", within 1 << 10..=usize::MAX;
    /// How long a finished transaction id is remembered, in milliseconds, unless its request has `KEEP`.
    tx_id_retention: u64 = "3600000", within 1..=365 * 24 * 3_600_000, since V2;

    /// Patterns, separated by spaces, for the ordinary keys that clients use as locks. `lock-max-hold` and `lock-max-renewals` then apply to them.
    lock_keys: StringList = "";
    /// The maximum time in milliseconds that a lock may be held, including renewals. 0 is unlimited.
    lock_max_hold: u64 = "0";
    /// The maximum number of renewals of one grant of a lock. 0 is unlimited.
    lock_max_renewals: u64 = "0";

    /// The HTTP port of `/metrics`, `/health` and `/ready`, on the addresses of `bind`. 0 disables it.
    metrics_port: u16 = "0", immutable;
    /// The execution time in microseconds from which a command is recorded in `SLOWLOG`. 0 records every command, and -1 none.
    slowlog_log_slower_than: i64 = "10000", within -1..=i64::MAX;
    /// The maximum number of entries in `SLOWLOG`.
    slowlog_max_len: usize = "128", within 0..=isize::MAX as usize;
    /// The maximum number of arguments kept in a `SLOWLOG` entry.
    slowlog_entry_max_argc: usize = "32", within 2..=i32::MAX as usize;
    /// The maximum bytes of each argument kept in a `SLOWLOG` entry.
    slowlog_entry_max_string_len: Bytes = "128", within 1..=isize::MAX as usize;

    /// The keyspace events to publish, as Redis's flag characters.
    notify_keyspace_events: Events = "";

    /// The maximum number of fields in a packed hash.
    hash_max_listpack_entries: usize = "512", alias "hash-max-ziplist-entries";
    /// The maximum length of a field or value of a packed hash.
    hash_max_listpack_value: Bytes = "64", alias "hash-max-ziplist-value";
    /// The size limit of each packed chunk of a list: an element count, or -1 to -5 for 4 to 64 KiB.
    list_max_listpack_size: i64 = "-2", alias "list-max-ziplist-size";
    /// Has no effect, since lists are never compressed. Accepted for compatibility with tools that tune Redis.
    list_compress_depth: usize = "0";
    /// The maximum number of members in a packed set of integers.
    set_max_intset_entries: usize = "512";
    /// The maximum number of members in any other packed set.
    set_max_listpack_entries: usize = "128";
    /// The maximum length of a member of a packed set.
    set_max_listpack_value: Bytes = "64";
    /// The maximum number of members in a packed sorted set.
    zset_max_listpack_entries: usize = "128", alias "zset-max-ziplist-entries";
    /// The maximum length of a member of a packed sorted set.
    zset_max_listpack_value: Bytes = "64", alias "zset-max-ziplist-value";
    /// The maximum bytes in one chunk of a stream. 0 is unlimited.
    stream_node_max_bytes: Bytes = "4096";
    /// The maximum number of entries in one chunk of a stream. 0 is unlimited.
    stream_node_max_entries: usize = "100";
}
