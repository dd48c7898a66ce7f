//! A server and a group under load, connection churn and faults, for `SOAK_MINUTES` or else 4 s.
//!
//! One process is monitored. Faults may kill it only in the first quarter of the run, so that a
//! leak can accumulate. A run of at least four minutes fails if the process uses more resources in
//! the last quarter than in the second.

#![cfg(target_os = "linux")]

mod churn;
mod usage;
mod workload;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use latchdb_testkit::bank::TransferClient;
use latchdb_testkit::group::Group;
use latchdb_testkit::{Client, ReservedPort, ServerBuilder, Signal, WAIT_TIMEOUT, wait_until};

use usage::ResourceUsage;
use workload::Workload;

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");
/// Small enough for many compaction cycles in one run.
const COMPACTION_THRESHOLD: (&str, &str) = ("auto-aof-rewrite-min-size", "8mb");

const CLIENT_ROLES: [ClientRole; 8] = {
    use ClientRole::*;
    [Transfer(0), Transfer(1), Transfer(2), LockHolder, LockHolder, Auditor, Churn, Churn]
};

#[derive(Clone, Copy)]
enum ClientRole {
    /// With the id of its `TransferClient`.
    Transfer(usize),
    LockHolder,
    Auditor,
    Churn,
}

impl ClientRole {
    fn run_session(
        self,
        workload: &Workload,
        client: &mut Client,
        rng: &mut Rng,
    ) -> io::Result<()> {
        match self {
            Self::Transfer(id) => workload.run_transfers(client, TransferClient { id }, rng),
            Self::LockHolder => workload.increment_under_lock(client, rng),
            Self::Auditor => workload.run_audit(client),
            Self::Churn => churn::run_session(client, rng),
        }
    }
}

fn get_soak_duration() -> Duration {
    let minutes = std::env::var("SOAK_MINUTES").map(|minutes| minutes.parse::<f64>().unwrap());
    Duration::from_secs_f64(minutes.map_or(4.0, |minutes| minutes * 60.0))
}

fn connect_to_random_port(ports: &[u16], rng: &mut Rng) -> io::Result<Client> {
    let mut client = Client::try_connect(ports[rng.usize(..ports.len())])?;
    client.set_timeout(Duration::from_secs(3));
    Ok(client)
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `inject_fault` injects one fault, recovers from it, and returns the resource usage of the
/// monitored process. Its second argument is whether it may kill that process.
fn run_soak_test(ports: &[u16], mut inject_fault: impl FnMut(&mut Rng, bool) -> ResourceUsage) {
    let (workload, should_stop) = (Workload::default(), AtomicBool::new(false));
    let (started_at, duration, mut peak_usage) =
        (Instant::now(), get_soak_duration(), [ResourceUsage::default(); 4]);
    let mut fault_count = 0;
    thread::scope(|scope| {
        let _stop = StopOnDrop(&should_stop);
        for (seed, role) in (0..).zip(CLIENT_ROLES) {
            let (workload, should_stop) = (&workload, &should_stop);
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed);
                while !should_stop.load(Relaxed) {
                    let result = connect_to_random_port(ports, &mut rng)
                        .and_then(|mut client| role.run_session(workload, &mut client, &mut rng));
                    sleep(Duration::from_millis(if result.is_ok() { 5 } else { 50 }));
                }
            });
        }
        let mut rng = Rng::with_seed(0);
        while started_at.elapsed() < duration || !workload.has_made_progress() {
            assert!(
                started_at.elapsed() < duration + WAIT_TIMEOUT,
                "timed out waiting for progress: {workload}"
            );
            let quarter = ((started_at.elapsed().div_duration_f64(duration) * 4.0) as usize).min(3);
            sleep((duration / 8).min(Duration::from_secs(3)));
            peak_usage[quarter] = peak_usage[quarter].max(inject_fault(&mut rng, quarter == 0));
            fault_count += 1;
        }
    });
    let mut rng = Rng::with_seed(0);
    wait_until("the final audit gets a reply", || {
        workload.run_audit(&mut connect_to_random_port(ports, &mut rng).ok()?).ok()
    });
    println!("{workload}, {fault_count} faults. Peak usage by quarter: {peak_usage:?}");
    if duration >= Duration::from_secs(240) {
        peak_usage[3].assert_no_growth_since(peak_usage[1]);
    }
}

#[test]
fn server_stays_consistent_without_resource_growth() {
    let port = ReservedPort::reserve();
    let mut server = ServerBuilder::latchdb(LATCHDB)
        .set(COMPACTION_THRESHOLD.0, COMPACTION_THRESHOLD.1)
        .port(port.number)
        .start();
    run_soak_test(&[port.number], |rng, may_kill| {
        match rng.u8(..4) {
            0 | 1 if may_kill => {
                server.kill();
                server.restart();
            }
            0 => _ = server.connect().call("CLIENT KILL TYPE normal"),
            1 => _ = server.connect().call("BGSAVE SCHEDULE"),
            _ => {
                server.signal(Signal::STOP);
                sleep(Duration::from_millis(rng.u64(..1500)));
                server.signal(Signal::CONT);
            }
        }
        ResourceUsage::from_server(&server)
    });
}

#[test]
fn group_stays_consistent_without_resource_growth() {
    const MONITORED_NODE: u64 = 1;
    let mut group = Group::builder(LATCHDB)
        .with_proxies()
        .set(COMPACTION_THRESHOLD.0, COMPACTION_THRESHOLD.1)
        .start();
    let ports = Vec::from_iter(group.ids().into_iter().map(|id| group.port(id)));
    run_soak_test(&ports, |rng, may_kill| {
        let (any_node, killable_node) = (rng.u64(1..=3), rng.u64(if may_kill { 1 } else { 2 }..=3));
        let outage = Duration::from_millis(rng.u64(..2000));
        match rng.u8(..6) {
            0 => {
                group.kill_node(killable_node);
                sleep(outage);
                group.start_node(killable_node);
            }
            1 => {
                group.wipe_node(killable_node);
                group.start_node(killable_node);
            }
            2 => {
                group.pause_node(any_node);
                sleep(outage);
                group.resume_node(any_node);
            }
            3 => {
                group.network().partition_nodes(&[any_node], &group.other_ids(any_node));
                sleep(outage);
                group.network().heal_partitions();
            }
            _ => group.transfer_leadership(MONITORED_NODE),
        }
        group.wait_for_convergence();
        ResourceUsage::from_server(group.server_mut(MONITORED_NODE))
    });
}
