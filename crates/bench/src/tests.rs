use std::time::Duration;

use latchdb_testkit::ReferenceServer;

use crate::benchmark::Role;
use crate::error::{Error, Result};
use crate::generator::{Generator, Load, Sample, StopCondition};
use crate::job::Job;
use crate::measurement::Measurement;
use crate::server::ServerProcess;
use crate::target::Target;
use crate::workloads::{Goal, Log, Product, ROWS, Row};
use crate::{null_server, report};

const LOAD: Load = Load { connections: 3, depth: 4 };
const SAMPLE_DURATION: Duration = Duration::from_millis(20);

/// Runs `job` once for each id against a null server that sends `reply` to every `PING`.
fn run_against_null_server(reply: &str, job: &Job, load: Load) -> Result<Sample> {
    let port = null_server::start(&Job::new().send("PING", reply), load.connections)?;
    Generator::connect(port, job, load)?.run(StopCondition::EveryId)
}

#[test]
fn multi_round_unit_counts_once() {
    let first = Job::with_ids(10_000).send("PING", "+PONG");
    let waiting = first.clone().then().send("PING", "+PONG");
    let overlapping = first.clone().then_with_next_unit().send("PING", "+PONG");
    // The deep pipeline exceeds the input buffer, which splits replies across reads.
    for load in [LOAD, Load { connections: 1, depth: 5000 }] {
        for job in [&first, &waiting, &overlapping] {
            assert_eq!(run_against_null_server("+PONG", job, load).unwrap().units, 10_000);
        }
    }
}

#[test]
fn unexpected_reply_fails_sample_and_unknown_command_is_unsupported() {
    let job = Job::new().send("PING", "+PONG");
    assert!(matches!(run_against_null_server(":1", &job, LOAD), Err(Error::UnexpectedReply(_))));
    assert!(matches!(run_against_null_server("-OOM", &job, LOAD), Err(Error::UnexpectedReply(_))));
    let unknown = latchdb_testkit::Value::parse(b"-ERR unknown command 'PING'\r\n");
    assert!(matches!(Error::from_unexpected_replies("PING", &[unknown]), Error::Unsupported(_)));
}

#[test]
fn redis_replies_match_expectations_of_headline_rows() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    for row in ROWS {
        let mut job = Job { ids: 100, ..(row.job)(Product::Redis) };
        job.preload.iter_mut().for_each(|preload| preload.ids = 100);
        let server =
            ServerProcess::start(&redis.builder(), Log::Off, &std::env::temp_dir()).unwrap();
        let target = server
            .prepare(&job, row.load)
            .map(|generator| Target::for_server(Box::new(generator), server));
        match target.and_then(|mut target| target.run_sample(SAMPLE_DURATION)) {
            Err(Error::Unsupported(_)) if matches!(row.goal, Goal::OwnRate(..)) => {}
            result => assert!(result.is_ok(), "{}: {result:?}", row.name),
        }
    }
}

fn find_row(name: &str) -> &Row {
    ROWS.iter().find(|row| row.name == name).unwrap()
}

fn build_throughput(sample_rates: [f64; 3], p99_ms: u64) -> Result<Measurement> {
    let p99 = Duration::from_millis(p99_ms);
    Ok(Measurement::Throughput { sample_rates: sample_rates.into(), cpu_per_unit: None, p99 })
}

#[test]
fn ratio_is_median_of_sample_ratios_to_faster_baseline() {
    let format_line = |p99_ms| {
        let results = vec![
            (Role::Latchdb, build_throughput([4000.0, 9000.0, 20_000.0], p99_ms)),
            (Role::Redis, build_throughput([500.0, 500.0, 500.0], 900)),
            (Role::Valkey, build_throughput([1000.0, 3000.0, 2000.0], 200)),
        ];
        report::format_row(find_row("contended-durable"), &results, false)
    };
    assert!(format_line(19).contains("| 9,000 | 500 | 2,000 | 4.00x | 3x, p99 0.1x | yes |"));
    assert!(format_line(21).contains("| 4.00x | 3x, p99 0.1x | **no** |"));
}

#[test]
fn memory_is_compared_with_smaller_baseline() {
    let sizes = [(Role::Latchdb, 80.0), (Role::Redis, 100.0), (Role::Valkey, 200.0)];
    let results =
        sizes.map(|(role, bytes_per_key)| (role, Ok(Measurement::Memory { bytes_per_key })));
    let line = report::format_row(find_row("memory"), &results.into(), false);
    assert!(line.contains("| 0.80x | at most 0.75x | **no** |"), "{line}");
}
