use std::collections::HashSet;
use std::time::Duration;

use latchdb_testkit::ReferenceServer;

use super::section::{Section, Workload, expand_notation};
use super::table::Table;
use super::{SectionServers, select_sections};
use crate::benchmark::{Benchmark, Role};
use crate::measurement::Measurement;
use crate::report::ResultsView;
use crate::workloads::Product;

fn select_row_names(filters: &[&str]) -> Vec<String> {
    let sections =
        select_sections(&Vec::from_iter(filters.iter().map(|&filter| filter.to_owned()))).unwrap();
    sections.into_iter().flat_map(|section| section.rows).map(|row| row.name).collect()
}

#[test]
fn row_names_are_unique_and_selected_by_substring() {
    let all = select_row_names(&[]);
    assert_eq!(HashSet::<&String>::from_iter(&all).len(), all.len());
    assert_eq!(
        select_row_names(&["0/hgetall", "/ping"]),
        ["hash-10/hgetall", "hash-100/hgetall", "server/ping"]
    );
    assert!(select_sections(&["no such row".to_owned()]).is_err());
}

#[test]
fn repetitions_are_numbered_from_100() {
    assert_eq!(
        expand_notation("A [2 f{i} {i}] B [1 {value}]"),
        "A f100 100 f101 101 B a-sixteen-b-text"
    );
}

#[test]
fn summary_has_geometric_mean_of_pipelined_rows_only() {
    let section = Section::new("s").row("a", "A => +").row("b", "B => +").with_load([1, 1]);
    let mut table = Table::default();
    for (row, ratio) in section.row("c", "C => +").rows.iter().zip([0.5, 8.0, 100.0]) {
        let build_measurement = |rate| Measurement::Throughput {
            sample_rates: vec![rate],
            cpu_per_unit: None,
            p99: Duration::ZERO,
        };
        let results = vec![
            (Role::Latchdb, Ok(build_measurement(ratio))),
            (Role::Redis, Ok(build_measurement(1.0))),
        ];
        assert_eq!(table.add_row(row, &ResultsView(&results)).contains("**"), ratio < 1.0);
    }
    let summary = table.format_summary();
    assert!(summary.contains("2 pipelined rows: **2.00x**"), "{summary}");
    assert!(summary.contains("1 of 3 rows.\nLowest: `s/a` 0.50x, `s/b` 8.00x"), "{summary}");
}

#[test]
fn redis_replies_match_expectations_of_small_rows() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let benchmark = Benchmark {
        servers: vec![(Product::Redis, redis.builder())],
        is_alone: false,
        cores: None,
        dir: std::env::temp_dir(),
        sample_count: 1,
        sample_duration: Duration::from_millis(1),
    };
    let filters = [
        "string/",
        "-10/",
        "-100/",
        "lua/",
        "pubsub/pattern",
        "client/",
        "tls/get-piped",
        "log-1m",
    ];
    for mut section in select_sections(&filters.map(str::to_owned)).unwrap() {
        let row_jobs = section.rows.iter_mut().filter_map(|row| match &mut row.workload {
            Workload::Job(job) => Some(job),
            _ => None,
        });
        section.data.iter_mut().chain(row_jobs).for_each(|job| job.ids = job.ids.min(100));
        let mut section_servers =
            SectionServers { benchmark: &benchmark, section: &section, idle_servers: Vec::new() };
        for row in &section.rows {
            let (_, result) = section_servers.measure_row(row).remove(0);
            assert!(result.is_ok(), "{}: {}", row.name, result.err().unwrap());
        }
    }
}
