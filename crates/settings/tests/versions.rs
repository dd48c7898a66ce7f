//! A node stops on a replicated setting that it does not know, so a new one must declare `since`.

use latchdb_settings::Settings;
use latchdb_version::Version;

/// The mutable settings of version 1. This list never changes.
const V1_SETTINGS: &str = "
    tcp-keepalive timeout loglevel requirepass protected-mode acl-pubsub-default acllog-max-len
    appendonly appendfsync aof-load-truncated auto-aof-rewrite-percentage
    auto-aof-rewrite-min-size save maxclients proto-max-bulk-len client-query-buffer-limit
    client-reply-buffer-limit subscriber-buffer-limit tracking-table-max-keys
    busy-reply-threshold maxmemory maxmemory-policy maxmemory-samples lfu-log-factor
    lfu-decay-time evict-key-locks multi-atomic tx-undo-limit lock-keys lock-max-hold
    lock-max-renewals slowlog-log-slower-than slowlog-max-len slowlog-entry-max-argc
    slowlog-entry-max-string-len notify-keyspace-events hash-max-listpack-entries
    hash-max-listpack-value list-max-listpack-size list-compress-depth set-max-intset-entries
    set-max-listpack-entries set-max-listpack-value zset-max-listpack-entries
    zset-max-listpack-value stream-node-max-bytes stream-node-max-entries
";

#[test]
fn every_mutable_setting_added_after_version_1_declares_its_version() {
    for setting in Settings::ALL.iter().filter(|setting| !setting.is_immutable) {
        let is_listed = V1_SETTINGS.split_whitespace().any(|name| name == setting.name());
        assert_eq!(setting.since == Version::V1, is_listed, "{}", setting.name());
    }
}
