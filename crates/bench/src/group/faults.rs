//! Failover time after a leader fails, and the number of spurious elections under load.

use std::time::{Duration, Instant};

use latchdb_testkit::Client;

use super::nodes::Nodes;
use super::throughput;
use crate::benchmark::Benchmark;
use crate::error::{Error, Result};
use crate::generator::Driver;
use crate::job::Job;
use crate::measurement::compute_median;
use crate::report::{format_goal_result, format_with_commas};

const FAILOVER_COUNT: usize = 20;
const MEDIAN_GOAL_SECONDS: f64 = 0.75;
const WORST_GOAL_SECONDS: f64 = 1.0;
/// A write without a reply for this long is retried on another connection.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(50);
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(20);

pub const HEADER: &str = "| Row | Failovers | Median s | Worst s | Goal | Met |\n\
                          |---|---|---|---|---|---|";

#[derive(Clone, Copy)]
pub enum LeaderFailure {
    /// SIGKILL, which closes the leader's connections.
    Kill,
    /// SIGSTOP, which leaves them open but unresponsive, like a machine failure.
    Pause,
}

/// Measures the time from a leader failure until a write is acknowledged. Returns the table row.
pub fn measure_failover(
    benchmark: &Benchmark,
    name: &str,
    failure: LeaderFailure,
) -> Result<String> {
    let mut nodes = Nodes::start(benchmark)?;
    let (group, mut failover_seconds) = (&mut nodes.group, Vec::new());
    for _ in 0..FAILOVER_COUNT {
        // A random delay spreads the failures over the heartbeat interval.
        std::thread::sleep(Duration::from_millis(fastrand::u64(200..400)));
        let leader = group.wait_for_leader();
        let follower_ports =
            Vec::from_iter(group.other_ids(leader).into_iter().map(|id| group.port(id)));
        group.assert_reply("SET before loss", "OK");
        let failed_at = Instant::now();
        match failure {
            LeaderFailure::Kill => group.kill_node(leader),
            LeaderFailure::Pause => group.pause_node(leader),
        }
        write_to_any_node(&follower_ports)?;
        failover_seconds.push(failed_at.elapsed().as_secs_f64());
        match failure {
            LeaderFailure::Kill => group.start_node(leader),
            LeaderFailure::Pause => group.resume_node(leader),
        }
        group.wait_for_convergence();
    }
    let (worst, median) =
        (failover_seconds.iter().copied().fold(0.0, f64::max), compute_median(failover_seconds));
    let is_met = median <= MEDIAN_GOAL_SECONDS && worst <= WORST_GOAL_SECONDS;
    let goal_result = format_goal_result(is_met);
    let goal = format!("{MEDIAN_GOAL_SECONDS} and {WORST_GOAL_SECONDS}");
    Ok(format!(
        "| `{name}` | {FAILOVER_COUNT} | {median:.3} | {worst:.3} | {goal} | {goal_result} |"
    ))
}

fn write_to_any_node(ports: &[u16]) -> Result<()> {
    let start = Instant::now();
    for &port in ports.iter().cycle().take_while(|_| start.elapsed() < FAILOVER_TIMEOUT) {
        let mut client = Client::try_connect(port)?;
        client.set_timeout(ATTEMPT_TIMEOUT);
        if client.try_call("SET after loss").is_ok_and(|reply| !reply.is_error()) {
            return Ok(());
        }
    }
    Err(Error::Timeout)
}

/// Runs the heaviest workload against the leader for `duration`, and counts the elections.
pub fn measure_stability(benchmark: &Benchmark, duration: Duration) -> Result<String> {
    const BATCH_SIZE: u32 = 16;
    let mut nodes = Nodes::start(benchmark)?;
    if benchmark.is_alone {
        eprintln!("latchdb has pids {:?}, leader first", nodes.list_pids());
    }
    let (group, job) =
        (&nodes.group, Job { preload: None, ..throughput::build_order_batch(BATCH_SIZE) });
    let connect = || throughput::connect(group.port(group.wait_for_leader()), &job);
    let has_term_changed = |term| {
        group.wait_for_leader();
        group.get_term() != term
    };
    let (first_term, mut generator) = (group.get_term(), connect()?);
    let (start, mut order_count, mut min_rate) = (Instant::now(), 0, f64::INFINITY);
    while start.elapsed() < duration {
        let term = group.get_term();
        match generator.run_sample(Duration::from_secs(1)) {
            Ok(sample) => {
                let units = sample.units * u64::from(BATCH_SIZE);
                order_count += units;
                min_rate = min_rate.min(units as f64 / sample.elapsed.as_secs_f64());
            }
            Err(error) if has_term_changed(term) => {
                eprintln!("election after {:.0?}: {error}", start.elapsed());
                generator = connect()?;
            }
            Err(error) => return Err(error),
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    let [rate, min_rate] =
        [order_count as f64 / seconds, min_rate].map(|rate| format_with_commas(rate as u64));
    let elections = group.get_term() - first_term;
    Ok(format!(
        "\n{elections} elections in {seconds:.0} s of `order-piped`, \
         at {rate} per second and {min_rate} in the slowest second."
    ))
}
