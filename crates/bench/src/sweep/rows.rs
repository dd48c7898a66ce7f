//! The rows of the sweep. [`super::section`] defines the notation.

use super::drivers::{client_locks, fan_out, lock_run, reconnect};
use super::section::{PIPELINED, Section, Workload};
use crate::job::Job;
use crate::workloads::{build_native_lock, build_order};

const MILLION: u32 = 1_000_000;
/// The load for units that take tens of microseconds.
const HEAVY: [usize; 2] = [8, 4];
const SINGLE: [usize; 2] = [1, 1];

pub fn build_sections() -> Vec<Section> {
    let mut sections = vec![build_strings(), build_keys(), build_bitmaps(), build_values()];
    sections.extend([build_hashes(), build_lists(), build_sets(), build_sorted_sets(), build_streams()].into_iter().flatten());
    sections.extend([build_scripts(), build_server(), build_pubsub(), build_connections(), build_tls(), build_durable(), build_clients()]);
    sections.extend(build_restarts());
    sections
}

fn build_strings() -> Section {
    Section::new("string")
        .with_ids(100_000)
        .data("MSET [10 k{i}:{id} {value}] => +OK; SET n:{id} 1000 => +OK")
        .row("get", "GET k100:{id} => $16 {value}")
        .row("get-miss", "GET none:{id} => $-1")
        .row("set-ex", "SET k101:{id} {value} EX 3600 => +OK")
        .row("getex", "GETEX k101:{id} EX 3600 => $16 {value}")
        .row("mget-10", "MGET [10 k{i}:{id}] => *10 [10 $16 {value}]")
        .row("mset-10", "MSET [10 k{i}:{id} {value}] => +OK")
        .row("incr", "INCR n:{id} => :#")
        .row("incrbyfloat", "INCRBYFLOAT f:{id} 0.01 => {any}")
        .row("append", "APPEND a:{unique} {value} => :16; APPEND a:{unique} {value} => :32; GETDEL a:{unique} => $32 {value}{value}")
        .row("setrange", "SETRANGE k102:{id} 2 six => :16; GETRANGE k102:{id} 2 4 => $3 six")
        .multi_and_script("GET k100:{id} => $16 {value}; SET k101:{id} {value} => +OK; INCR n:{id} => :#")
        .with_load(HEAVY)
        .with_ids(1)
        .data(&format!("MSET one {} two {} => +OK", "abcde".repeat(20), "badce".repeat(20)))
        .row("lcs-100", "LCS one two LEN => :#")
}

fn build_keys() -> Section {
    Section::new("key")
        .with_ids(100_000)
        .data("SET k:{id} {value} EX 3600 => +OK")
        .row("exists", "EXISTS k:{id} => :1")
        .row("type", "TYPE k:{id} => +string")
        .row("ttl", "PTTL k:{id} => :#")
        .row("expire", "EXPIRE k:{id} 3600 => :1")
        .row("del", "SET t:{unique} {value} => +OK; DEL t:{unique} => :1")
        .row("rename", "COPY k:{id} t:{unique} => :1; RENAME t:{unique} u:{unique} => +OK; UNLINK u:{unique} => :1")
        .row("randomkey", "RANDOMKEY => {any}")
        .row("scan-100", "SCAN {n} COUNT 100 => {any}")
        .multi_and_script("EXISTS k:{id} => :1; PEXPIRE k:{id} 3600000 => :1; TTL k:{id} => :#")
        .with_load(SINGLE)
        .row("keys-100k", "KEYS k:*abc? => {any}")
}

fn build_bitmaps() -> Section {
    Section::new("bitmap")
        .data("SETBIT b 7999999 1 => :0; SETBIT c 7999999 1 => :0; SETBIT far 7999999 1 => :0")
        .with_ids(MILLION)
        .row("setbit", "SETBIT b {n} 1 => :#")
        .row("getbit", "GETBIT b {n} => :#")
        .row("bitfield", "BITFIELD b INCRBY u8 {n} 1 GET u16 {n} => *2 :# :#")
        .multi_and_script("SETBIT b {n} 1 => :#; GETBIT b {n} => :#")
        .with_load(HEAVY)
        .row("bitcount-1mb", "BITCOUNT b => :#")
        .row("bitpos-1mb", "BITPOS far 1 => :7999999")
        .row("bitop-1mb", "BITOP AND both b c => :1000000")
}

fn build_values() -> Section {
    let sizes = [
        ("256b", 256, 100_000, PIPELINED),
        ("1kb", 1000, 50_000, PIPELINED),
        ("10kb", 10_000, 5000, PIPELINED),
        ("100kb", 100_000, 500, HEAVY),
        ("1mb", 1_000_000, 50, HEAVY),
    ];
    sizes.into_iter().fold(Section::new("value"), |section, (size, bytes, keys, load)| {
        let value = "v".repeat(bytes);
        let set = format!("SET {size}:{{id}} {value} => +OK");
        (section.with_ids(keys).with_load(load).data(&set))
            .row(&format!("get-{size}"), &format!("GET {size}:{{id}} => ${bytes} {value}"))
            .row(&format!("set-{size}"), &set)
    })
}

fn build_hashes() -> Vec<Section> {
    vec![
        Section::new("hash-10")
            .with_ids(50_000)
            .data("HSET h:{id} [10 f{i} {value}] => :10")
            .row("hget", "HGET h:{id} f105 => $16 {value}")
            .row("hset", "HSET h:{id} f105 {value} => :0")
            .row("hmget", "HMGET h:{id} [5 f{i}] => *5 [5 $16 {value}]")
            .row("hgetall", "HGETALL h:{id} => *20 [10 $4 f{i} $16 {value}]")
            .row("hincrby-hdel", "HINCRBY h:{id} n:{serial} 5 => :5; HDEL h:{id} n:{serial} => :1")
            .row("create", "HSET t:{unique} [10 f{i} {value}] => :10; DEL t:{unique} => :1")
            .multi_and_script("HGET h:{id} f105 => $16 {value}; HSET h:{id} f107 {value} => :0"),
        Section::new("hash-100")
            .with_ids(1000)
            .data("HSET h:{id} [100 f{i} {value}] => :100")
            .row("hget", "HGET h:{id} f175 => $16 {value}")
            .row("hset", "HSET h:{id} f175 {value} => :0")
            .row("hgetall", "HGETALL h:{id} => *200 [100 $4 f{i} $16 {value}]"),
        Section::new("hash-1m")
            .with_ids(MILLION)
            .data("HSET h f:{id} {value} => :1")
            .row("hget", "HGET h f:{id} => $16 {value}")
            .row("hset", "HSET h f:{id} {value} => :0")
            .row("hincrby-hdel", "HINCRBY h n:{unique} 5 => :5; HDEL h n:{unique} => :1")
            .row("hrandfield", "HRANDFIELD h => {any}")
            .row("hscan-100", "HSCAN h {n} COUNT 100 => {any}"),
    ]
}

fn build_lists() -> Vec<Section> {
    vec![
        Section::new("list-10")
            .with_ids(50_000)
            .data("RPUSH l:{id} [10 {value}] => :10; RPUSH n:{id} [10 {i}] => :10")
            .row("push-pop", "LPUSH l:{id} {value} => :#; RPOP l:{id} => $16 {value}")
            .row("blpop", "RPUSH l:{id} {value} => :#; BLPOP l:{id} 0 => *2 $10 l:{id} $16 {value}")
            .row("lmove", "LMOVE l:{id} l:{id} LEFT RIGHT => $16 {value}")
            .row("lrange", "LRANGE l:{id} 0 9 => *10 [10 $16 {value}]")
            .row("lset", "LSET l:{id} 5 {value} => +OK")
            .row("lpos", "LPOS n:{id} 107 => :7")
            .row("sort", "SORT n:{id} => *10 [10 $3 {i}]")
            .row("linsert-lrem", "LINSERT n:{id} BEFORE 105 {serial} => :#; LREM n:{id} 1 {serial} => :1")
            .multi_and_script("LPUSH l:{id} {value} => :#; RPOP l:{id} => $16 {value}"),
        Section::new("list-1m")
            .with_ids(MILLION / 10)
            .data("RPUSH l [10 {value}] => :#")
            .with_ids(MILLION)
            .row("push-pop", "LPUSH l {value} => :#; RPOP l => $16 {value}")
            .row("lindex", "LINDEX l {n} => $16 {value}")
            .row("lset", "LSET l {n} {value} => +OK")
            .row("lrange-100", "LRANGE l 0 99 => *100 [100 $16 {value}]")
            .row("push-ltrim", "LPUSH l {value} => :#; LTRIM l 0 999999 => +OK")
            .with_load(SINGLE)
            .row("lpos-miss", "LPOS l a-sixteen-b-miss => $-1"),
    ]
}

fn build_sets() -> Vec<Section> {
    vec![
        Section::new("set-10")
            .with_ids(50_000)
            .data("SADD s:{id} [10 m{i}] => :10; SADD t:{id} [5 m{i} n{i}] => :10")
            .row("sismember", "SISMEMBER s:{id} m105 => :1")
            .row("sadd-srem", "SADD s:{id} n:{serial} => :1; SREM s:{id} n:{serial} => :1")
            .row("smembers", "SMEMBERS s:{id} => {any}")
            .row("srandmember", "SRANDMEMBER s:{id} => {any}")
            .row("sinter", "SINTER s:{id} t:{id} => {any}")
            .row("sunionstore", "SUNIONSTORE u s:{id} t:{id} => :#")
            .multi_and_script("SADD s:{id} new => :1; SISMEMBER s:{id} m105 => :1; SREM s:{id} new => :1"),
        Section::new("set-100")
            .with_ids(1000)
            .data("SADD s:{id} [100 m{i}] => :100; SADD i:{id} [100 {i}] => :100; SADD j:{id} [50 {i} 9{i}] => :100")
            .row("sismember", "SISMEMBER s:{id} m175 => :1")
            .row("sismember-integer", "SISMEMBER i:{id} 175 => :1")
            .row("sadd-srem-integer", "SADD i:{id} {n} => :#; SREM i:{id} {n} => :#")
            .row("sintercard-integer", "SINTERCARD 2 i:{id} j:{id} => :50"),
        Section::new("set-1m")
            .data("SADD few [100 m:00000{i}] => :100")
            .with_ids(MILLION)
            .data("SADD s m:{id} => :1")
            .row("sismember", "SISMEMBER s m:{id} => :1")
            .row("sadd-srem", "SADD s n:{unique} => :1; SREM s n:{unique} => :1")
            .row("srandmember", "SRANDMEMBER s => {any}")
            .row("sinter-100", "SINTERCARD 2 s few => :100")
            .row("sadd-spop", "SADD s p:{unique} => :1; SPOP s => {any}"),
    ]
}

fn build_sorted_sets() -> Vec<Section> {
    vec![
        Section::new("zset-10")
            .with_ids(50_000)
            .data("ZADD z:{id} [10 {i} m{i}] => :10; ZADD y:{id} [10 {i}.5 m{i}] => :10")
            .row("zscore", "ZSCORE z:{id} m105 => $3 105")
            .row("zrank", "ZRANK z:{id} m105 => :5")
            .row("zrange", "ZRANGE z:{id} 0 -1 WITHSCORES => *20 [10 $4 m{i} $3 {i}]")
            .row("zincrby", "ZINCRBY y:{id} 1.5 m105 => {any}")
            .row("zadd-zrem", "ZADD z:{id} 105 n:{serial} => :1; ZREM z:{id} n:{serial} => :1")
            .row("zunionstore", "ZUNIONSTORE u 2 z:{id} y:{id} => :10")
            .multi_and_script("ZADD z:{id} 1 new => :1; ZCARD z:{id} => :11; ZREMRANGEBYSCORE z:{id} 0 1 => :1"),
        Section::new("zset-100")
            .with_ids(1000)
            .data("ZADD z:{id} [100 {i} m{i}] => :100")
            .row("zscore", "ZSCORE z:{id} m175 => $3 175")
            .row("zcount", "ZCOUNT z:{id} 150 174 => :25")
            .row("zrevrange-10", "ZREVRANGE z:{id} 0 9 => {any}")
            .row("zadd-zrem", "ZADD z:{id} 175 n:{serial} => :1; ZREM z:{id} n:{serial} => :1"),
        Section::new("zset-1m")
            .with_ids(MILLION)
            .data("ZADD z {n} m:{id} => :1")
            .row("zscore", "ZSCORE z m:{id} => $6 #")
            .row("zrank", "ZRANK z m:{id} => :#")
            .row("zrange-10", "ZRANGE z {n} +inf BYSCORE LIMIT 0 10 => {any}")
            .row("zcount", "ZCOUNT z {n} +inf => :#")
            .row("zincrby", "ZINCRBY z 1000 m:{id} => $# #")
            .row("zadd-zpopmin", "ZADD z 1 n:{unique} => :1; ZPOPMIN z => {any}"),
    ]
}

fn build_streams() -> Vec<Section> {
    vec![
        Section::new("stream-10")
            .with_ids(10_000)
            .data(&["XADD x:{id} 1-* job {value} => {any}"; 10].join("; "))
            .data("XGROUP CREATE x:{id} g $ => +OK; XGROUP CREATE q:{id} g $ MKSTREAM => +OK")
            .row("xrange", "XRANGE x:{id} - + => {any}")
            .row("xclaim-xack", "XCLAIM x:{id} g c 0 1-5 FORCE JUSTID => *1 $3 1-5; XACK x:{id} g 1-5 => :#")
            .row("xadd-xreadgroup", "XADD q:{id} MAXLEN 10 * job {value} => {any}; XREADGROUP GROUP g c COUNT 1 NOACK STREAMS q:{id} > => {any}")
            .multi_and_script("XADD y:{id} MAXLEN 10 * job {value} => {any}; XLEN y:{id} => :#"),
        Section::new("stream-1m")
            .with_ids(MILLION)
            .data("XADD x 1-* job {value} => {any}")
            .row("xrange-10", "XRANGE x 1-{n} + COUNT 10 => {any}")
            .row("xrevrange-10", "XREVRANGE x + - COUNT 10 => {any}")
            .row("xadd", "XADD x MAXLEN ~ 1000000 * job {value} => {any}"),
    ]
}

fn build_scripts() -> Section {
    const LIBRARY: &str = "#!lua name=sweep
        redis.register_function('read', function(keys) return redis.call('get', keys[1]) end)";
    const JSON: &str = "
        local order = cjson.decode(ARGV[1])
        order.count = order.count + 1
        return #cjson.encode(order)";
    const ORDER: &str = r#"0 {"id":"{id}","count":2,"price":19.99,"buyer":{"name":"Ada","vip":true}}"#;
    const PACK: &str = "return cmsgpack.unpack(cmsgpack.pack({1, 2, ARGV[1], {count = 4}}))[3]";
    const TEXT: &str = "return string.format('%s:%d', string.match(ARGV[1], '^(%a+)%-'), 7)";
    const LOOP: &str = "local sum = 0 for i = 1, 1000 do sum = sum + i % 7 end return sum";
    const CALLS: &str = "for i = 1, 100 do redis.call('incr', KEYS[1]) end return 1";
    let function = Job::new().set_up(&["FUNCTION", "LOAD", LIBRARY]).send("FCALL read 1 k", "$1 v");
    Section::new("lua")
        .data("SET k v => +OK")
        .script("evalsha", "return 1", "0", ":1")
        .row("eval", "EVAL return(redis.call('get','k')) 0 => $1 v")
        .workload("fcall", Workload::Job(function))
        .script("cjson", JSON, ORDER, ":#")
        .script("cmsgpack", PACK, "0 {value}", "$16 {value}")
        .script("string", TEXT, "0 {value}", "$3 a:7")
        .with_load(HEAVY)
        .script("loop-1000", LOOP, "0", ":3003")
        .script("calls-100", CALLS, "1 n", ":1")
}

fn build_server() -> Section {
    Section::new("server")
        .with_ids(100_000)
        .row("ping", "PING => +PONG")
        .row("select", "SELECT 0 => +OK")
        .row("time", "TIME => {any}")
        .row("client-setname", "CLIENT SETNAME worker => +OK")
        .row("config-get", "CONFIG GET maxmemory => *2 $9 maxmemory $1 0")
        .row("watch", "WATCH w:{unique} => +OK; MULTI => +OK; INCR n:{id} => +QUEUED; EXEC => *1 :#")
        .with_load(HEAVY)
        .row("info", "INFO => {any}")
}

fn build_pubsub() -> Section {
    const UNIT: &str = "a message that reaches every subscriber";
    Section::new("pubsub")
        .row("publish-unheard", "PUBLISH nobody {value} => :0")
        .workload("channel", Workload::Driver(UNIT, |endpoint| fan_out(endpoint, false, 16)))
        .workload("pattern", Workload::Driver(UNIT, |endpoint| fan_out(endpoint, true, 16)))
        .workload("channel-1kb", Workload::Driver(UNIT, |endpoint| fan_out(endpoint, false, 1000)))
        .with_load([1000, 1])
        .workload("channel-1000", Workload::Driver(UNIT, |endpoint| fan_out(endpoint, false, 16)))
}

fn build_connections() -> Section {
    const GET: &str = "GET k:{id} => $16 {value}";
    Section::new("connections")
        .with_ids(100_000)
        .data("SET k:{id} {value} => +OK")
        .with_load(SINGLE)
        .row("get-1", GET)
        .workload("reconnect", Workload::Driver("a new connection with one PING", reconnect))
        .with_load([1, 16])
        .row("get-1-piped", GET)
        .with_load([50, 1])
        .row("get-50", GET)
        .with_load([5000, 1])
        .row("get-5000", GET)
        .with_load([5000, 16])
        .row("get-5000-piped", GET)
}

fn build_tls() -> Section {
    const GET: &str = "GET k:{id} => $16 {value}";
    let large = "v".repeat(100_000);
    Section::new("tls")
        .with_tls()
        .with_ids(100_000)
        .data("SET k:{id} {value} => +OK")
        .row("get-piped", GET)
        .workload("order-piped", Workload::JobFor(build_order))
        .with_load([50, 1])
        .row("get", GET)
        .with_ids(100)
        .data(&format!("SET large:{{id}} {large} => +OK"))
        .with_load(HEAVY)
        .row("get-100kb", &format!("GET large:{{id}} => $100000 {large}"))
}

fn build_durable() -> Section {
    let set = |bytes| format!("SET k:{{id}} {} => +OK", "v".repeat(bytes));
    Section::new("durable")
        .with_durable_log()
        .with_ids(10_000)
        .row("set", &set(16))
        .row("hset", "HSET h:{id} f {value} => :#")
        .row("push-pop", "LPUSH l {value} => :#; RPOP l => $16 {value}")
        .row("zincrby", "ZINCRBY z 1 m:{id} => $# #")
        .row("xadd", "XADD x MAXLEN ~ 10000 * job {value} => {any}")
        .workload("lock", Workload::JobFor(build_native_lock))
        .row("set-1kb", &set(1000))
        .with_load([1000, 1])
        .workload("order-1000", Workload::JobFor(build_order))
        .with_ids(100)
        .with_load(HEAVY)
        .row("set-100kb", &set(100_000))
}

fn build_clients() -> Section {
    const LOCK: &str = "a lock acquired and released through the client crate, or the redis crate";
    Section::new("client")
        .with_durable_log()
        .with_load(SINGLE)
        .workload("lock-1", Workload::Driver(LOCK, client_locks))
        .workload("lock-run", Workload::Driver("`lock run job -- true`, or redis-cli twice", lock_run))
        .with_load([50, 1])
        .workload("lock-50", Workload::Driver(LOCK, client_locks))
}

fn build_restarts() -> Vec<Section> {
    vec![
        Section::new("restart")
            .with_ids(MILLION)
            .data("MSET [10 key:{i}:{id} {value}] => +OK")
            .with_load(SINGLE)
            .workload("snapshot-10m", Workload::Restart("SAVE")),
        Section::new("restart")
            .with_durable_log()
            .set("auto-aof-rewrite-percentage", 0)
            .with_ids(MILLION)
            .data("SET key:0000{id} {value} => +OK")
            .with_load(SINGLE)
            .workload("log-1m", Workload::Restart("PING")),
    ]
}
