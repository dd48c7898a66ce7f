//! The Redis and Valkey commands that latchdb does not support. Rules migrated from those servers
//! name them, as in `-debug`, and must load. Any other unknown name is rejected as a typo.

/// A name without a `|` includes its subcommands.
const UNSUPPORTED_COMMANDS: &str = "\
    arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget \
    armset arnext arop arring arscan arseek arset asking client|capa client|import-source cluster \
    commandlog config|rewrite debug failover geoadd geodist geohash geopos georadius georadius_ro \
    georadiusbymember georadiusbymember_ro geosearch geosearchstore hexpire hexpireat hexpiretime \
    hgetdel hgetex hotkeys hpersist hpexpire hpexpireat hpexpiretime hpttl hsetex httl increx \
    latency lolwut memory|doctor memory|malloc-stats memory|purge memory|stats migrate module \
    pfadd pfcount pfdebug pfmerge pfselftest psync readonly readwrite replconf replicaof \
    restore-asking script|debug script|show sentinel slaveof sync trimslots vadd vcard vdim vemb \
    vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim xackdel xcfgset xdelex \
    xidmprecord xnack";

/// `name` is in lower case.
pub fn is_unsupported_command(name: &[u8]) -> bool {
    let parent = name.split(|&byte| byte == b'|').next().unwrap_or(name);
    UNSUPPORTED_COMMANDS
        .split(' ')
        .any(|known| known.as_bytes() == name || known.as_bytes() == parent)
}
