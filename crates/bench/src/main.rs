//! Benchmarks latchdb against Redis and Valkey. `docs/performance.md` explains the method.
//!
//! A row of a table compares several targets on one workload. [`benchmark::Benchmark`] runs their
//! samples for every suite: `headline`, `sweep` and `group`. `stalls` measures worst-case latency.

mod benchmark;
mod error;
mod generator;
mod group;
mod headline;
mod job;
mod latency;
mod measurement;
mod null_server;
mod report;
mod server;
mod socket;
mod stalls;
mod sweep;
mod system;
mod target;
mod template;
#[cfg(test)]
mod tests;
mod transaction_workloads;
mod workloads;

use std::io;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use latchdb_testkit::{ReferenceServer, ServerBuilder};

use crate::benchmark::Benchmark;
use crate::system::Cores;
use crate::workloads::{Product, ROWS};

/// Benchmarks latchdb against Redis and Valkey, and prints a Markdown table.
///
/// The baselines are the programs that REDIS_SERVER and VALKEY_SERVER name, or else redis-server
/// and valkey-server in PATH.
#[derive(Parser)]
struct Options {
    /// The rows to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Run the sweep of all commands instead, or only its rows whose names contain any TEXT
    #[arg(long, value_name = "TEXT", num_args = 0.., conflicts_with_all = ["rows", "limit"])]
    sweep: Option<Vec<String>>,
    /// Measure a probe client's maximum latency instead, in these scenarios [default: all]
    #[arg(long, value_name = "SCENARIO", num_args = 0.., conflicts_with_all = ["rows", "limit", "sweep"])]
    #[arg(value_parser = PossibleValuesParser::new(stalls::SCENARIOS.map(|scenario| scenario.name)))]
    stalls: Option<Vec<String>>,
    /// Benchmark a three-node group instead, in these rows [default: all but endurance]
    #[arg(long, value_name = "ROW", num_args = 0..)]
    #[arg(conflicts_with_all = ["rows", "limit", "sweep", "stalls"])]
    #[arg(value_parser = PossibleValuesParser::new(group::list_row_names()))]
    group: Option<Vec<String>>,
    /// The duration of the group's endurance row in minutes
    #[arg(long, default_value = "10", requires = "group")]
    minutes: NonZeroU32,
    /// Print the commands of the sweep's rows without running them
    #[arg(long, requires = "sweep")]
    list: bool,
    /// The number of samples per server in each row [default: 7, or 5 in the sweep]
    #[arg(long)]
    laps: Option<NonZeroUsize>,
    /// The duration of a sample in milliseconds [default: 400, or 60 in the sweep]
    #[arg(long)]
    lap_ms: Option<NonZeroU32>,
    /// Run only latchdb and print its process id, for a profiler
    #[arg(long)]
    alone: bool,
    /// Add a column for a null server, which shows the load generator's upper bound
    #[arg(long)]
    limit: bool,
    /// The latchdb binary [default: a fresh release build]
    #[arg(long, value_name = "FILE")]
    latchdb: Option<PathBuf>,
    /// The parent of the data directories; use a real disk [default: this program's directory]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Options {
    fn find_latchdb(&self) -> io::Result<PathBuf> {
        let latchdb =
            self.latchdb.clone().map_or_else(|| build_latchdb(&find_executable_dir()?), Ok)?;
        if !latchdb.is_file() {
            return Err(io::Error::other(format!(
                "no latchdb binary at {}; pass --latchdb FILE",
                latchdb.display()
            )));
        }
        Ok(latchdb)
    }

    /// A benchmark of latchdb alone, with no CPU pinning.
    fn build_benchmark(&self) -> io::Result<Benchmark> {
        let (default_count, default_ms) = if self.sweep.is_some() { (5, 60) } else { (7, 400) };
        let sample_ms = self.lap_ms.map_or(default_ms, NonZeroU32::get);
        Ok(Benchmark {
            servers: vec![(Product::Latchdb, ServerBuilder::latchdb(self.find_latchdb()?))],
            is_alone: self.alone,
            cores: None,
            dir: self.dir.clone().map_or_else(find_executable_dir, Ok)?,
            sample_count: self.laps.map_or(default_count, NonZeroUsize::get),
            sample_duration: Duration::from_millis(sample_ms.into()),
        })
    }
}

fn find_executable_dir() -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(""))
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("latchdb-bench: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns whether every benchmark succeeded.
fn run(options: &Options) -> io::Result<bool> {
    if let Some(filters) = &options.sweep {
        let sections = sweep::select_sections(filters)?;
        if options.list {
            sweep::print_rows(&sections);
            return Ok(true);
        }
        return Ok(sweep::run(&prepare_comparison(options)?, &sections));
    }
    if let Some(rows) = &options.group {
        let endurance_duration = Duration::from_mins(options.minutes.get().into());
        return Ok(group::run(&options.build_benchmark()?, rows, endurance_duration));
    }
    let benchmark = prepare_comparison(options)?;
    Ok(match &options.stalls {
        Some(scenarios) => stalls::run(&benchmark, scenarios),
        None => headline::run(&benchmark, &options.rows, options.limit),
    })
}

/// Builds a benchmark of single servers: adds the baselines, selects cores, and prints the setup.
fn prepare_comparison(options: &Options) -> io::Result<Benchmark> {
    let mut benchmark = options.build_benchmark()?;
    if !options.alone {
        let redis = (Product::Redis, "Redis", ReferenceServer::find_redis());
        for (product, name, baseline) in
            [redis, (Product::Valkey, "Valkey", ReferenceServer::find_valkey())]
        {
            print!(
                "{name} {}. ",
                baseline.as_ref().map_or("was not found", ReferenceServer::version)
            );
            benchmark.servers.extend(baseline.map(|baseline| (product, baseline.builder())));
        }
    }
    benchmark.cores = Cores::choose();
    match benchmark.cores {
        Some(cores) => {
            print!("Servers on core {}, load on core {}. ", cores.server, cores.generator)
        }
        None => print!("Not pinned. "),
    }
    if options.stalls.is_none() {
        let sample_ms = benchmark.sample_duration.as_millis();
        println!("{} samples of {sample_ms} ms.", benchmark.sample_count);
        println!(
            "Rates are units per second; three values in a cell are latchdb / Redis / Valkey."
        );
    }
    Ok(benchmark)
}

/// The release binary in this program's target directory. Under Cargo, it is built first.
fn build_latchdb(executable_dir: &Path) -> io::Result<PathBuf> {
    if let Some(cargo) = std::env::var_os("CARGO") {
        let mut build = Command::new(cargo);
        if !build.args(["build", "--release", "--package", "latchdb"]).status()?.success() {
            return Err(io::Error::other("`cargo build --release --package latchdb` failed"));
        }
    }
    Ok(executable_dir.with_file_name("release").join("latchdb"))
}
