//! The default suite: the rows of [`crate::workloads`], each on newly started servers.

use latchdb_testkit::ServerBuilder;

use crate::benchmark::{Benchmark, Role, RowResults};
use crate::error::Result;
use crate::generator::Generator;
use crate::job::Job;
use crate::null_server;
use crate::report::{self, ResultsView};
use crate::system::run_on_server_core;
use crate::target::Target;
use crate::workloads::{Goal, JobFor, Product, ROWS, Row};

/// Runs the rows in `names`, or all if it is empty, and prints the table. Returns whether every
/// server succeeded.
pub fn run(benchmark: &Benchmark, names: &[String], has_limit: bool) -> bool {
    println!("\n{}", report::format_header(has_limit));
    let mut is_success = true;
    let is_selected = |row: &&Row| names.is_empty() || names.iter().any(|name| name == row.name);
    for row in ROWS.iter().filter(is_selected) {
        let results = measure_row(benchmark, row, has_limit);
        println!("{}", report::format_row(row, &results, has_limit));
        is_success &= ResultsView(&results).report_failures(row.name);
    }
    is_success
}

fn measure_row(benchmark: &Benchmark, row: &Row, has_limit: bool) -> RowResults {
    let jobs = assign_jobs(benchmark, row).into_iter();
    let start_server = |builder| benchmark.start_server(row.name, builder, row.log);
    if let Goal::Memory(_) = row.goal {
        let measure = |builder, job| start_server(builder)?.measure_memory(&job, row.load);
        return jobs.map(|(role, builder, job)| (role, measure(builder, job))).collect();
    }
    let prepare_target = |builder, job| {
        let server = start_server(builder)?;
        benchmark.warm_up(Target::for_server(Box::new(server.prepare(&job, row.load)?), server))
    };
    let mut targets: Vec<_> =
        jobs.map(|(role, builder, job)| (role, prepare_target(builder, job))).collect();
    if has_limit {
        targets.push((Role::NullServer, prepare_null_server(benchmark, row)));
    }
    benchmark.run_samples(targets, |_, _| {})
}

/// The servers that take part in `row`, and the job that each runs.
fn assign_jobs<'a>(benchmark: &'a Benchmark, row: &Row) -> Vec<(Role, &'a ServerBuilder, Job)> {
    let mut jobs = Vec::new();
    for (product, builder) in &benchmark.servers {
        let mut add_job = |role, job: JobFor| jobs.push((role, builder, job(*product)));
        match (product, row.goal) {
            (Product::Latchdb, Goal::OwnRate(_, baseline)) if !benchmark.is_alone => {
                add_job(Role::Latchdb, row.job);
                add_job(Role::LatchdbBaseline, baseline);
            }
            (Product::Redis | Product::Valkey, Goal::OwnRate(..)) => {}
            _ => add_job(Role::from(*product), row.job),
        }
    }
    jobs
}

fn prepare_null_server(benchmark: &Benchmark, row: &Row) -> Result<Target> {
    let job = Job { ids: 1, ..(row.job)(Product::Latchdb) };
    let port =
        run_on_server_core(benchmark.cores, || null_server::start(&job, row.load.connections))?;
    benchmark.warm_up(Target::for_null_server(Generator::connect(port, &job, row.load)?))
}
