//! Worst-case latency and peak memory during large operations.

mod probe;
mod scenarios;

use std::time::Duration;

use crate::benchmark::{Benchmark, Role};
use crate::error::Result;
use crate::server::ServerProcess;
use crate::system::run_on_server_core;
use crate::workloads::{Log, Product};
pub use scenarios::SCENARIOS;

pub enum Metric {
    Latency(Duration),
    /// The ratio of two memory sizes.
    Ratio(f64),
}

type LabelledMetrics = Vec<(String, Metric)>;

/// A sequence of operations on one server.
pub struct Scenario {
    pub name: &'static str,
    run: fn(&ServerProcess) -> Result<LabelledMetrics>,
}

/// Runs the scenarios in `names`, or all if it is empty, and prints the table. Returns whether
/// latchdb succeeded in all of them.
pub fn run(benchmark: &Benchmark, names: &[String]) -> bool {
    let servers =
        benchmark.servers.iter().filter(|(product, _)| !matches!(product, Product::Valkey));
    println!("\n| While | latchdb | Redis |\n|---|---|---|");
    let mut is_success = true;
    for scenario in SCENARIOS
        .iter()
        .filter(|scenario| names.is_empty() || names.contains(&scenario.name.into()))
    {
        let run = |(product, builder): &(Product, _)| {
            let start = || ServerProcess::start(builder, Log::Off, &benchmark.dir);
            let metrics = run_on_server_core(benchmark.cores, start)
                .and_then(|server| (scenario.run)(&server));
            let role = Role::from(*product);
            metrics.inspect_err(|error| eprintln!("{}: {role:?}: {error}", scenario.name)).ok()
        };
        let columns: Vec<_> = servers.clone().map_while(run).collect();
        match columns.first() {
            Some(latchdb) => print_rows(latchdb, columns.get(1)),
            None => is_success = false,
        }
    }
    is_success
}

fn print_rows(latchdb: &LabelledMetrics, baseline: Option<&LabelledMetrics>) {
    for (row, (label, _)) in latchdb.iter().enumerate() {
        let cell = |column: Option<&LabelledMetrics>| match column.map(|metrics| &metrics[row].1) {
            Some(Metric::Latency(latency)) => format!("{:.1} ms", latency.as_secs_f64() * 1000.0),
            Some(Metric::Ratio(ratio)) => format!("{ratio:.2}x"),
            None => "-".to_owned(),
        };
        println!("| {label} | {} | {} |", cell(Some(latchdb)), cell(baseline));
    }
}
