//! The headline rows. [`crate::template`] defines the notation of commands and replies.

use crate::generator::Load;
use crate::job::Job;
use crate::transaction_workloads::*;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Product {
    Latchdb,
    Redis,
    Valkey,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Log {
    Off,
    Durable,
}

pub type JobFor = fn(Product) -> Job;

#[derive(Clone, Copy)]
pub enum Goal {
    /// The minimum ratio to the rate of the faster baseline.
    Rate(f64),
    /// The minimum ratio to that baseline's rate, and the maximum ratio to its p99 latency.
    RateAndP99(f64, f64),
    /// The minimum ratio to the rate of latchdb running another job.
    OwnRate(f64, JobFor),
    /// The maximum ratio to the memory per key of the smaller baseline.
    Memory(f64),
}

pub struct Row {
    pub name: &'static str,
    pub job: JobFor,
    pub load: Load,
    pub log: Log,
    pub goal: Goal,
}

const fn row(name: &'static str, job: JobFor, load: [usize; 2], log: Log, goal: Goal) -> Row {
    Row { name, job, load: Load { connections: load[0], depth: load[1] }, log, goal }
}

pub const ROWS: &[Row] = {
    use Goal::*;
    use Log::*;
    &[
        row("order-piped", build_order, [50, 16], Off, Rate(3.0)),
        row("order", build_order, [50, 1], Off, Rate(1.3)),
        row("order-piped-durable", build_order, [50, 16], Durable, Rate(3.0)),
        row("order-durable", build_order, [50, 1], Durable, Rate(2.0)),
        row("order-single-durable", build_order, [1, 1], Durable, Rate(1.5)),
        row("order-atomic", build_atomic_order, [50, 16], Off, OwnRate(1.0 / 1.15, build_order)),
        row("set", build_set, [50, 32], Off, Rate(2.0)),
        row("get", build_get, [50, 32], Off, Rate(2.0)),
        row("key-lock", build_key_lock, [50, 16], Off, Rate(2.0)),
        row("script-lock-piped", build_script_lock, [50, 16], Durable, Rate(2.0)),
        row("script-lock", build_script_lock, [50, 1], Durable, Rate(1.5)),
        row("script-lock-waited", build_waited_script_lock, [50, 1], Durable, Rate(1.5)),
        row("reentrant-lock", build_reentrant_lock, [50, 16], Durable, Rate(2.0)),
        row("sale-watch", build_watch_sale, [50, 1], Durable, Rate(30.0)),
        row("sale-script", build_script_sale, [50, 16], Durable, Rate(3.0)),
        row("native-lock", build_native_lock, [50, 16], Durable, Rate(2.0)),
        row("contended", build_contended_lock, [50, 1], Off, Rate(8.0)),
        row("contended-durable", build_contended_lock, [50, 1], Durable, RateAndP99(3.0, 0.1)),
        row("order-exec", build_exec_order, [50, 16], Durable, OwnRate(1.0, build_atomic_order)),
        row(
            "order-exec-id",
            build_exec_order_with_id,
            [50, 16],
            Durable,
            OwnRate(0.75, build_atomic_order),
        ),
        row("transfer-id", build_transfer, [50, 16], Durable, Rate(4.0)),
        row("reserve-piped", build_reservation, [50, 16], Durable, Rate(4.0)),
        row("reserve", build_reservation, [50, 1], Durable, Rate(2.0)),
        row(
            "reserve-1m",
            build_reservation_with_backlog,
            [50, 16],
            Durable,
            OwnRate(0.8, build_reservation),
        ),
        row("memory-id", build_finished_ids, [4, 32], Off, Memory(1.0)),
        row("memory", build_expiring_keys, [4, 32], Off, Memory(0.75)),
    ]
};

pub const ORDER_IDS: u32 = 100_000;
pub const ORDER_COMMANDS: [&str; 4] = [
    "DECRBY stock:{id} 1",
    "HSET order:{id} buyer user:{serial} state paid",
    "INCRBY revenue:{id} 1999",
    "SET receipt:{id} sent:{serial} EX 3600",
];
const KEYS: u32 = 1_000_000;

pub fn build_order(_: Product) -> Job {
    build_order_writes().send("EXEC", "*4 :# :# :# +OK").with_self_preload()
}

fn build_atomic_order(_: Product) -> Job {
    build_order_writes().queue("TX.ATOMIC").send("EXEC", "*5 :# :# :# +OK +OK").with_self_preload()
}

fn build_order_writes() -> Job {
    ORDER_COMMANDS.into_iter().fold(Job::with_ids(ORDER_IDS).send("MULTI", "+OK"), Job::queue)
}

fn build_set(_: Product) -> Job {
    Job::with_ids(KEYS).send("SET key:0000{id} value:00{id}", "+OK").with_self_preload()
}

fn build_get(product: Product) -> Job {
    Job::with_ids(KEYS)
        .send("GET key:0000{id}", "$16 value:00{id}")
        .with_preload(build_set(product))
}

fn build_expiring_keys(_: Product) -> Job {
    Job::with_ids(KEYS).send("SET key:0000{id} value:00{id} EX 3600", "+OK")
}

const ACQUIRE_KEY: &str = "SET lock:{unique} owner:{serial} NX PX 30000";

fn format_delete_if_owned(product: Product, key: &str) -> String {
    match product {
        Product::Valkey => format!("DELIFEQ {key} owner:{{serial}}"),
        _ => format!("DELEX {key} IFEQ owner:{{serial}}"),
    }
}

fn build_key_lock(product: Product) -> Job {
    Job::new()
        .send(ACQUIRE_KEY, "+OK")
        .send(&format_delete_if_owned(product, "lock:{unique}"), ":1")
}

fn build_script_lock(_: Product) -> Job {
    append_script_release(Job::new().send(ACQUIRE_KEY, "+OK"))
}

fn build_waited_script_lock(_: Product) -> Job {
    append_script_release(Job::new().send(ACQUIRE_KEY, "+OK").then())
}

fn append_script_release(job: Job) -> Job {
    const RELEASE: &str = "
        if redis.call('get', KEYS[1]) ~= ARGV[1] then return 0 end
        return redis.call('del', KEYS[1])";
    job.eval(RELEASE, "1 lock:{unique} owner:{serial}", ":1")
}

fn build_reentrant_lock(_: Product) -> Job {
    const ACQUIRE: &str = "
        local lock, owner, lease = KEYS[1], ARGV[1], ARGV[2]
        if redis.call('exists', lock) == 1 and redis.call('hexists', lock, owner) == 0 then
            return redis.call('pttl', lock)
        end
        redis.call('hincrby', lock, owner, 1)
        redis.call('pexpire', lock, lease)
        return nil";
    const RELEASE: &str = "
        local lock, owner, channel = KEYS[1], ARGV[1], ARGV[2]
        if redis.call('hexists', lock, owner) == 0 then return nil end
        if redis.call('hincrby', lock, owner, -1) > 0 then return 0 end
        redis.call('del', lock)
        redis.call('publish', channel, 'free')
        return 1";
    let acquired = Job::new().eval(ACQUIRE, "1 lock:{unique} owner:{serial} 30000", "$-1");
    acquired.eval(RELEASE, "1 lock:{unique} owner:{serial} freed:{unique}", ":1")
}

fn set_up_stock() -> Job {
    Job::with_ids(ORDER_IDS).set_up(&["SET", "stock", "1000000000000"])
}

/// A transaction that decrements the stock with `decrement_command` and records the buyer.
fn append_sale(job: Job, decrement_command: &str) -> Job {
    job.send("MULTI", "+OK")
        .queue(decrement_command)
        .queue("SET sale:{id} user:{serial}")
        .send("EXEC", "*2 :# +OK")
}

fn build_asserted_sale() -> Job {
    append_sale(set_up_stock(), "TX.ASSERT GE 0 DECRBY stock 1")
}

fn build_watch_sale(product: Product) -> Job {
    if product == Product::Latchdb {
        return build_asserted_sale();
    }
    let watched = set_up_stock().send("WATCH stock", "+OK").send("GET stock", "$# #").then();
    append_sale(watched, "DECRBY stock 1").or_retry("*-1")
}

fn build_script_sale(product: Product) -> Job {
    const SELL: &str = "
        if tonumber(redis.call('get', KEYS[1])) < 1 then return 0 end
        redis.call('decrby', KEYS[1], 1)
        redis.call('set', KEYS[2], ARGV[1])
        return 1";
    match product {
        Product::Latchdb => build_asserted_sale(),
        _ => set_up_stock().eval(SELL, "2 stock sale:{id} user:{serial}", ":1"),
    }
}

pub fn build_native_lock(product: Product) -> Job {
    if product != Product::Latchdb {
        return build_key_lock(product);
    }
    // The release needs the grant's token, so it is pipelined with the next acquire. Each round
    // trip then carries one acquire and one release per unit, as it does for the baselines.
    Job::new()
        .send("LOCK.ACQUIRE lock:{unique} owner:{serial} 30000", "*2 :{token} :#")
        .then_with_next_unit()
        .send("LOCK.RELEASE lock:{unique} {token}", ":1")
}

fn build_contended_lock(product: Product) -> Job {
    match product {
        Product::Latchdb => Job::new()
            .send("LOCK.ACQUIRE hot owner:{serial} 30000 WAIT FOREVER", "*2 :{token} :#")
            .then()
            .send("LOCK.RELEASE hot {token}", ":1"),
        _ => Job::new()
            .send("SET hot owner:{serial} NX PX 30000", "+OK")
            .or_retry("$-1")
            .then()
            .send(&format_delete_if_owned(product, "hot"), ":1"),
    }
}
