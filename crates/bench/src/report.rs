//! Markdown formatting of results.

use crate::benchmark::{Role, RowResults};
use crate::error::{Error, Result};
use crate::measurement::Measurement;
use crate::workloads::{Goal, Log, Row};

const SERVERS: [Role; 3] = [Role::Latchdb, Role::Redis, Role::Valkey];
const BASELINES: [Role; 3] = [Role::Redis, Role::Valkey, Role::LatchdbBaseline];
const ABSENT: &str = "-";

pub fn format_header(has_limit: bool) -> String {
    let mut titles = vec!["Row", "Load", "Log", "latchdb", "Redis", "Valkey", "Ratio", "Goal"];
    titles.extend(["Met", "CPU µs/unit", "p99 ms"]);
    titles.extend(has_limit.then_some("Limit"));
    format!("| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()))
}

/// The results of one row, by role.
pub struct ResultsView<'a>(pub &'a RowResults);

impl<'a> ResultsView<'a> {
    fn get_result(&self, role: Role) -> Option<&'a Result<Measurement>> {
        self.0.iter().find(|entry| entry.0 == role).map(|entry| &entry.1)
    }

    fn get_measurement(&self, role: Role) -> Option<&'a Measurement> {
        self.get_result(role)?.as_ref().ok()
    }

    fn find_best_baseline(&self) -> Option<&'a Measurement> {
        let baselines = BASELINES.into_iter().filter_map(|role| self.get_measurement(role));
        baselines.max_by(|a, b| a.compute_score().total_cmp(&b.compute_score()))
    }

    pub fn compute_ratio(&self) -> Option<f64> {
        Some(self.get_measurement(Role::Latchdb)?.compute_ratio(self.find_best_baseline()?))
    }

    /// The primary metric of latchdb, Redis and Valkey.
    pub fn format_primary_metrics(&self) -> [String; 3] {
        SERVERS.map(|role| match self.get_result(role) {
            None => ABSENT.to_owned(),
            Some(Err(Error::Unsupported(_))) => "not supported".to_owned(),
            Some(Err(_)) => "**failed**".to_owned(),
            Some(Ok(measurement)) => format_primary_metric(measurement),
        })
    }

    pub fn format_cpu_us(&self) -> String {
        self.format_per_server(|measurement| Some(measurement.cpu_per_unit()?.as_secs_f64() * 1e6))
    }

    fn format_per_server(&self, get_metric: fn(&Measurement) -> Option<f64>) -> String {
        let roles = self
            .get_result(Role::LatchdbBaseline)
            .map_or(&SERVERS[..], |_| &[Role::Latchdb, Role::LatchdbBaseline]);
        let cells = roles
            .iter()
            .map(|&role| self.get_measurement(role).and_then(get_metric).map(format_three_digits));
        cells.map(or_absent).collect::<Vec<_>>().join(" / ")
    }

    /// Prints each failure, and returns whether there were none.
    pub fn report_failures(&self, row: &str) -> bool {
        let errors =
            self.0.iter().filter_map(|(role, result)| Some((role, result.as_ref().err()?)));
        let failures = errors.filter(|(_, error)| !matches!(error, Error::Unsupported(_)));
        failures.inspect(|(role, error)| eprintln!("{row}: {role:?}: {error}")).count() == 0
    }
}

pub fn format_row(row: &Row, results: &RowResults, has_limit: bool) -> String {
    let results = ResultsView(results);
    let (get_measurement, baseline) =
        (|role| results.get_measurement(role), results.find_best_baseline());
    let pair = get_measurement(Role::Latchdb).zip(baseline);
    let format_result =
        |(latchdb, baseline)| format_goal_result(is_goal_met(row.goal, latchdb, baseline));

    let mut cells = vec![
        format!("`{}`", row.name),
        row.load.to_string(),
        if row.log == Log::Durable { "durable" } else { "none" }.to_owned(),
    ];
    cells.extend(results.format_primary_metrics());
    cells.extend([
        or_absent(results.compute_ratio().map(|ratio| format!("{ratio:.2}x"))),
        format_goal(row.goal, get_measurement(Role::LatchdbBaseline)),
        or_absent(pair.map(format_result).map(str::to_owned)),
        results.format_cpu_us(),
        results.format_per_server(|measurement| Some(measurement.p99()?.as_secs_f64() * 1e3)),
    ]);
    if has_limit {
        cells.push(or_absent(get_measurement(Role::NullServer).map(|limit| match baseline {
            Some(baseline) => {
                format!("{} ({:.2}x)", format_primary_metric(limit), limit.compute_ratio(baseline))
            }
            None => format_primary_metric(limit),
        })));
    }
    format!("| {} |", cells.join(" | "))
}

fn is_goal_met(goal: Goal, latchdb: &Measurement, baseline: &Measurement) -> bool {
    let ratio = latchdb.compute_ratio(baseline);
    match goal {
        Goal::Rate(min_ratio) | Goal::OwnRate(min_ratio, _) => ratio >= min_ratio,
        Goal::RateAndP99(min_ratio, max_ratio) => {
            ratio >= min_ratio && latchdb.p99() <= baseline.p99().map(|p99| p99.mul_f64(max_ratio))
        }
        Goal::Memory(max_ratio) => ratio <= max_ratio,
    }
}

fn format_goal(goal: Goal, baseline: Option<&Measurement>) -> String {
    match goal {
        Goal::Rate(min_ratio) => format!("{min_ratio}x"),
        Goal::RateAndP99(min_ratio, max_ratio) => format!("{min_ratio}x, p99 {max_ratio}x"),
        Goal::OwnRate(min_ratio, _) => {
            format!(
                "{min_ratio:.2}x its own {}",
                baseline.map_or("rate".into(), format_primary_metric)
            )
        }
        Goal::Memory(max_ratio) => format!("at most {max_ratio}x"),
    }
}

pub fn format_goal_result(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "**no**" }
}

pub fn format_primary_metric(measurement: &Measurement) -> String {
    match measurement {
        Measurement::Throughput { .. } => {
            format_with_commas(measurement.compute_score().round() as u64)
        }
        Measurement::Memory { bytes_per_key } => format!("{bytes_per_key:.1} B/key"),
    }
}

pub fn or_absent(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| ABSENT.to_owned())
}

pub fn format_three_digits(number: f64) -> String {
    let decimals = [1.0, 10.0, 100.0].iter().filter(|&&bound| number < bound).count();
    format!("{number:.decimals$}")
}

pub fn format_with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_with_commas(number / 1000), number % 1000),
    }
}
