//! The group rows that compare throughput.
//!
//! No process is pinned, and none is suspended between samples, since that would cause elections.

use std::time::Duration;

use latchdb_testkit::ReferenceServer;

use super::etcd::{self, Etcd};
use super::nodes::Nodes;
use super::replicas::{Replicas, wait_for_majority};
use crate::benchmark::{Benchmark, Role};
use crate::error::Result;
use crate::generator::{Generator, Load, StopCondition};
use crate::job::Job;
use crate::measurement::Measurement;
use crate::report::{format_goal_result, format_primary_metric, format_three_digits, or_absent};
use crate::target::Target;
use crate::workloads::{self, Product};

const CONNECTIONS: usize = 50;

#[derive(Clone, Copy)]
enum Workload {
    LockCycles,
    /// The number of transactions that are pipelined together.
    Orders(u32),
}

/// The node to which clients connect.
#[derive(Clone, Copy)]
enum EntryNode {
    Leader,
    Follower,
}

pub struct Row {
    pub name: &'static str,
    workload: Workload,
    entry_node: EntryNode,
    /// The minimum ratio to the baseline's rate.
    goal: Option<f64>,
}

pub const ROWS: &[Row] = {
    use EntryNode::*;
    use Workload::*;
    const fn row(
        name: &'static str,
        workload: Workload,
        entry_node: EntryNode,
        goal: Option<f64>,
    ) -> Row {
        Row { name, workload, entry_node, goal }
    }
    &[
        row("lock", LockCycles, Leader, Some(10.0)),
        row("order", Orders(1), Leader, Some(2.0)),
        row("order-piped", Orders(16), Leader, Some(2.0)),
        row("lock-relayed", LockCycles, Follower, None),
        row("order-relayed", Orders(1), Follower, None),
        row("order-piped-relayed", Orders(16), Follower, None),
    ]
};

pub fn format_header(benchmark: &Benchmark) -> String {
    let mut versions = String::new();
    if !benchmark.is_alone {
        let redis = ReferenceServer::find_redis().map(|redis| redis.version().to_owned());
        for (name, version) in [("Redis", redis), ("etcd", etcd::get_version())] {
            versions += &format!("{name} {}. ", version.as_deref().unwrap_or("was not found"));
        }
    }
    format!(
        "{versions}Not pinned. {} samples of {} ms.\n\
         Rates are units per second; two values in a cell are latchdb / baseline.\n\n\
         | Row | Load | latchdb | Baseline | Its rate | Ratio | Goal | Met | CPU µs/unit | p99 ms |\n\
         |---|---|---|---|---|---|---|---|---|---|",
        benchmark.sample_count,
        benchmark.sample_duration.as_millis()
    )
}

impl Row {
    /// Returns the table row.
    pub fn run(&self, benchmark: &Benchmark) -> Result<String> {
        let mut nodes = Nodes::start(benchmark)?;
        let node_id = match self.entry_node {
            EntryNode::Leader => nodes.group.wait_for_leader(),
            EntryNode::Follower => nodes.group.wait_for_follower(),
        };
        let (job, pids, batch_size) =
            (self.workload.build_job(), nodes.list_pids(), self.workload.batch_size());
        if benchmark.is_alone {
            eprintln!("{}: latchdb has pids {pids:?}, leader first", self.name);
        }
        let generator = connect(nodes.group.port(node_id), &job)?;
        let latchdb = benchmark.warm_up(Target::for_group(generator, pids, batch_size))?;
        let mut targets = vec![(Role::Latchdb, Ok(latchdb))];
        // The baseline's servers must outlive the samples.
        let (mut etcd, mut replicas) = (None, None);
        match self.workload {
            _ if benchmark.is_alone => {}
            Workload::LockCycles if etcd::get_version().is_none() => {}
            Workload::LockCycles => {
                let etcd = etcd.insert(Etcd::start(&benchmark.dir)?);
                let use_leader = matches!(self.entry_node, EntryNode::Leader);
                let clients = etcd.connect_lock_clients(CONNECTIONS, use_leader)?;
                let target = Target::for_group(clients, etcd.list_pids(), batch_size);
                targets.push((Role::Etcd, Ok(benchmark.warm_up(target)?)));
            }
            Workload::Orders(_) => {
                if let Some(redis) = ReferenceServer::find_redis() {
                    let replicas = replicas.insert(Replicas::start(&redis, &benchmark.dir)?);
                    let generator = connect(replicas.primary.port(), &wait_for_majority(job))?;
                    let target = Target::for_group(generator, replicas.list_pids(), batch_size);
                    targets.push((Role::Redis, Ok(benchmark.warm_up(target)?)));
                }
            }
        }
        let results = benchmark.run_samples(targets, |_, _| {});
        let measurements = results.into_iter().map(|(_, result)| result);
        Ok(self.format_row(&measurements.collect::<Result<Vec<_>>>()?))
    }

    /// `measurements` holds latchdb's, and then the baseline's if there is one.
    fn format_row(&self, measurements: &[Measurement]) -> String {
        let (latchdb, baseline) = (&measurements[0], measurements.get(1));
        let ratio = baseline.map(|baseline| latchdb.compute_ratio(baseline));
        let format_result = |(ratio, goal)| format_goal_result(ratio >= goal).to_owned();
        let format_per_server = |get_metric: fn(&Measurement) -> Option<Duration>, scale: f64| {
            let values = measurements.iter().map(get_metric);
            let cells = values
                .map(|value| value.map(|value| format_three_digits(value.as_secs_f64() * scale)));
            Vec::from_iter(cells.map(or_absent)).join(" / ")
        };
        let cells = [
            format!("`{}`", self.name),
            Load { connections: CONNECTIONS, depth: self.workload.batch_size() as usize }
                .to_string(),
            format_primary_metric(latchdb),
            if matches!(self.workload, Workload::LockCycles) { "etcd" } else { "Redis" }.to_owned(),
            or_absent(baseline.map(format_primary_metric)),
            or_absent(ratio.map(|ratio| format!("{ratio:.2}x"))),
            or_absent(self.goal.map(|goal| format!("{goal}x"))),
            or_absent(ratio.zip(self.goal).map(format_result)),
            format_per_server(Measurement::cpu_per_unit, 1e6),
            format_per_server(Measurement::p99, 1e3),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

impl Workload {
    fn build_job(self) -> Job {
        match self {
            Self::LockCycles => Job::new()
                .send("LOCK.ACQUIRE lock:{unique} owner:{serial} 30000", "*2 :{token} :#")
                .then()
                .send("LOCK.RELEASE lock:{unique} {token}", ":1"),
            Self::Orders(batch_size) => build_order_batch(batch_size),
        }
    }

    /// The number of operations in one unit of the job.
    fn batch_size(self) -> u32 {
        if let Self::Orders(batch_size) = self { batch_size } else { 1 }
    }
}

/// A job whose unit is a batch of order transactions, so that Redis needs one `WAITAOF` per batch.
pub fn build_order_batch(batch_size: u32) -> Job {
    let order = workloads::build_order(Product::Latchdb);
    let round = &order.rounds[0];
    let mut job = Job::with_ids(order.ids / batch_size);
    for index in 0..batch_size {
        for (command, reply) in round.commands.iter().zip(&round.replies) {
            job = job.send(&command.replace("{id}", &format!("{{id}}{index:x}")), reply);
        }
    }
    job.with_self_preload()
}

/// Runs the job's preload, and connects its generator.
pub fn connect(port: u16, job: &Job) -> Result<Generator> {
    if let Some(preload) = &job.preload {
        let load = Load { connections: CONNECTIONS, depth: 16 };
        Generator::connect(port, preload, load)?.run(StopCondition::EveryId)?;
    }
    Generator::connect(port, job, Load { connections: CONNECTIONS, depth: 1 })
}
