//! Benchmarks of a three-node group, against an etcd cluster and a Redis primary with two replicas.

mod etcd;
mod faults;
mod nodes;
mod replicas;
mod throughput;

use std::time::Duration;

use crate::benchmark::Benchmark;
use crate::error::Result;
use faults::LeaderFailure;

const FAILOVER_ROWS: [(&str, LeaderFailure); 2] =
    [("kill", LeaderFailure::Kill), ("pause", LeaderFailure::Pause)];
/// This row takes minutes, so it runs only when it is selected by name.
const ENDURANCE_ROW: &str = "endurance";

pub fn list_row_names() -> impl Iterator<Item = &'static str> {
    let throughput_names = throughput::ROWS.iter().map(|row| row.name);
    throughput_names.chain(FAILOVER_ROWS.map(|(name, _)| name)).chain([ENDURANCE_ROW])
}

/// Runs and prints the rows in `names`, or the default rows if it is empty. Returns whether all of
/// them succeeded.
pub fn run(benchmark: &Benchmark, names: &[String], endurance_duration: Duration) -> bool {
    let is_named = |row: &str| names.iter().any(|name| name == row);
    let is_selected = |row: &str| names.is_empty() || is_named(row);
    let mut is_success = true;
    let mut print_result = |name: &str, line: Result<String>| match line {
        Ok(line) => println!("{line}"),
        Err(error) => {
            eprintln!("{name}: {error}");
            is_success = false;
        }
    };
    for (index, row) in throughput::ROWS.iter().filter(|row| is_selected(row.name)).enumerate() {
        if index == 0 {
            println!("{}", throughput::format_header(benchmark));
        }
        print_result(row.name, row.run(benchmark));
    }
    let failover_rows = FAILOVER_ROWS.into_iter().filter(|(name, _)| is_selected(name));
    for (index, (name, failure)) in failover_rows.enumerate() {
        if index == 0 {
            println!("\n{}", faults::HEADER);
        }
        print_result(name, faults::measure_failover(benchmark, name, failure));
    }
    if is_named(ENDURANCE_ROW) {
        print_result(ENDURANCE_ROW, faults::measure_stability(benchmark, endurance_duration));
    }
    is_success
}
