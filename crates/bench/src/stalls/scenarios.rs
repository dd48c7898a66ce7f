//! The large operations whose effect on latency is measured.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use latchdb_resp::Info;

use super::probe::probe_during;
use super::{LabelledMetrics, Metric, Scenario};
use crate::error::{Error, Result};
use crate::generator::{Load, StopCondition};
use crate::job::Job;
use crate::server::ServerProcess;
use crate::system;

const WRITERS: Load = Load { connections: 4, depth: 32 };
const ELEMENTS: u32 = 2_000_000;
/// The interval at which the server is polled for the end of an operation.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(300);

pub const SCENARIOS: [Scenario; 9] = [
    Scenario { name: "keys", run: run_many_keys },
    Scenario { name: "expiry", run: run_mass_expiry },
    Scenario {
        name: "hash",
        run: |server| {
            run_large_value(server, "hash", "HSET k {id} {unique}", &["HSET k {id} {serial}"])
        },
    },
    Scenario {
        name: "set",
        run: |server| {
            run_large_value(server, "set", "SADD k {id}", &["SREM k {id}", "SADD k {id}"])
        },
    },
    Scenario {
        name: "zset",
        run: |server| {
            run_large_value(server, "sorted set", "ZADD k {n} {id}", &["ZINCRBY k 1 {id}"])
        },
    },
    Scenario {
        name: "list",
        run: |server| {
            run_large_value(
                server,
                "list",
                "RPUSH k {id}{unique}",
                &["LPUSH k {id}{unique}", "RPOP k"],
            )
        },
    },
    Scenario {
        name: "stream",
        run: |server| {
            run_large_value(
                server,
                "stream",
                "XADD k * f {id}",
                &["XADD k MAXLEN ~ 2000000 * f {id}"],
            )
        },
    },
    Scenario {
        name: "string",
        run: |server| {
            run_large_value(
                server,
                "string",
                "APPEND k {id}{id}{id}{id}{id}{id}",
                &["SETRANGE k {n}00 x"],
            )
        },
    },
    Scenario { name: "eviction", run: run_eviction },
];

fn run_many_keys(server: &ServerProcess) -> Result<LabelledMetrics> {
    let sets = Job::with_ids(10_000_000).send("SET key:0000{id} {id}{serial}", "+OK");
    let inserting = probe_during(server, || write_every_id(server, &sets))?;
    let initial_bytes = system::get_resident_bytes(server.pid()).unwrap_or(0);
    let saving = probe_during(server, || take_snapshot(server, &sets))?;
    // In Redis, the copy-on-write pages belong to the forked child, so add them.
    let peak = saving.peak_resident_bytes + get_info_number(server, "rdb_last_cow_size")?;
    let flush = probe_during(server, || delete_and_wait(server, &["FLUSHALL", "ASYNC"]))?;
    Ok(vec![
        ("10 million keys arrive".into(), Metric::Latency(inserting.max_latency)),
        ("A snapshot of them runs under writes".into(), Metric::Latency(saving.max_latency)),
        (
            "Peak memory during the snapshot, relative to before".into(),
            Metric::Ratio(peak as f64 / initial_bytes as f64),
        ),
        ("`FLUSHALL ASYNC` removes them".into(), Metric::Latency(flush.max_latency)),
    ])
}

fn run_mass_expiry(server: &ServerProcess) -> Result<LabelledMetrics> {
    let deadline = SystemTime::now() + Duration::from_secs(2);
    let unix_ms = deadline.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let set = format!("SET key:0000{{id}} {{id}}{{id}} PXAT {unix_ms}");
    server.preload(&Job::with_ids(1_000_000).send(&set, "+OK"))?;
    let report = probe_during(server, || {
        poll_until("the keys to expire", || {
            sleep(POLL_INTERVAL);
            Ok(server.call(&["DBSIZE"])?.integer() <= 1)
        })
    })?;
    Ok(vec![("A million keys expire at once".into(), Metric::Latency(report.max_latency))])
}

fn run_large_value(
    server: &ServerProcess,
    type_name: &str,
    fill: &str,
    writes: &[&str],
) -> Result<LabelledMetrics> {
    server.preload(&Job::with_ids(ELEMENTS).send(fill, "{any}"))?;
    let writes = writes.iter().fold(Job::with_ids(ELEMENTS), |job, write| job.send(write, "{any}"));
    let saving = probe_during(server, || take_snapshot(server, &writes))?;
    let deleting = probe_during(server, || delete_and_wait(server, &["UNLINK", "k"]))?;
    Ok(vec![
        (
            format!("A huge {type_name} is written during a snapshot"),
            Metric::Latency(saving.max_latency),
        ),
        ("`UNLINK` removes it".into(), Metric::Latency(deleting.max_latency)),
    ])
}

/// For each value size, writes once or twice `maxmemory`, with the write-ahead log enabled.
fn run_eviction(server: &ServerProcess) -> Result<LabelledMetrics> {
    const MAX_MEMORY_BYTES: usize = 256 << 20;
    const KEY_BYTES: usize = 50;
    let limit = MAX_MEMORY_BYTES.to_string();
    server.call(&["CONFIG", "SET", "maxmemory", &limit, "maxmemory-policy", "allkeys-lru"])?;
    server.call(&["CONFIG", "SET", "appendfsync", "everysec", "appendonly", "yes"])?;
    let phases = [(16, 1), (1030, 2), (200, 1), (20_000, 2), (4100, 2), (300_000, 2)];
    let report = probe_during(server, || {
        phases.into_iter().try_for_each(|(value_bytes, fills)| {
            let set = format!("SET {value_bytes}:{{id}} {}", "v".repeat(value_bytes));
            let keys = fills * MAX_MEMORY_BYTES / (KEY_BYTES + value_bytes);
            write_every_id(server, &Job::with_ids(keys as u32).send(&set, "+OK"))
        })
    })?;
    let peak = Metric::Ratio(report.peak_resident_bytes as f64 / MAX_MEMORY_BYTES as f64);
    Ok(vec![
        ("Ten times `maxmemory` is written".into(), Metric::Latency(report.max_latency)),
        ("Peak resident memory, relative to `maxmemory`".into(), peak),
    ])
}

fn write_every_id(server: &ServerProcess, job: &Job) -> Result<()> {
    server.prepare(job, WRITERS)?.run(StopCondition::EveryId).map(drop)
}

fn take_snapshot(server: &ServerProcess, writes: &Job) -> Result<()> {
    let mut writers = server.prepare(writes, WRITERS)?;
    server.call(&["BGSAVE"])?;
    poll_until("the snapshot to end", || {
        writers.run(StopCondition::Time(POLL_INTERVAL))?;
        Ok(get_info_number(server, "rdb_bgsave_in_progress")? == 0)
    })
}

/// Writes new keys afterwards, since an allocator may defer freeing until its next allocation.
fn delete_and_wait(server: &ServerProcess, command: &[&str]) -> Result<()> {
    let sets = Job::new().send("SET after:{unique} {unique}{unique}", "+OK");
    let mut writers = server.prepare(&sets, Load { connections: 1, depth: 8 })?;
    server.call(command)?;
    writers.run(StopCondition::Time(Duration::from_secs(1)))?;
    poll_until("the values to be freed", || {
        writers.run(StopCondition::Time(POLL_INTERVAL))?;
        Ok(get_info_number(server, "lazyfree_pending_objects")? == 0)
    })
}

/// Calls `poll`, which must pace itself, until it returns true or [`OPERATION_TIMEOUT`] passes.
fn poll_until(condition: &'static str, mut poll: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + OPERATION_TIMEOUT;
    while !poll()? {
        if Instant::now() >= deadline {
            return Err(Error::OperationTimeout { condition, timeout: OPERATION_TIMEOUT });
        }
    }
    Ok(())
}

/// A numeric `INFO` field, or 0 if the server does not have it.
fn get_info_number(server: &ServerProcess, field: &str) -> Result<u64> {
    let reply = server.call(&["INFO", "memory", "persistence"])?;
    let info = Info::parse(reply.text());
    let value = info.get_text(field);
    value.unwrap_or("0").parse().map_err(|_| Error::UnexpectedReply(format!("{field}:{value:?}")))
}
