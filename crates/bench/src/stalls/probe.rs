//! A probe client, which repeatedly acquires and releases a lock and records its maximum latency.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use latchdb_testkit::Client;

use crate::error::{Error, Result};
use crate::server::ServerProcess;
use crate::system;

const PROBE_INTERVAL: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct ProbeReport {
    pub max_latency: Duration,
    pub peak_resident_bytes: u64,
}

/// Runs `event` while a probe client observes the server.
pub fn probe_during(
    server: &ServerProcess,
    event: impl FnOnce() -> Result<()>,
) -> Result<ProbeReport> {
    let (mut client, pid) = (Client::try_connect(server.port())?, server.pid());
    client.try_call("PING")?;
    let is_finished = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let probe = scope.spawn(|| run_probe_loop(&mut client, pid, &is_finished));
        let result = event();
        is_finished.store(true, Ordering::Relaxed);
        result.and(probe.join().expect("the probe does not panic"))
    })
}

fn run_probe_loop(client: &mut Client, pid: u32, is_finished: &AtomicBool) -> Result<ProbeReport> {
    let mut report = ProbeReport::default();
    while !is_finished.load(Ordering::Relaxed) {
        for command in ["SET probe me NX PX 30000", "DEL probe"] {
            let start = Instant::now();
            let reply = client.try_call(command)?;
            report.max_latency = report.max_latency.max(start.elapsed());
            if reply.is_error() {
                return Err(Error::from_unexpected_replies(command, &[reply]));
            }
            std::thread::sleep(PROBE_INTERVAL);
        }
        let resident_bytes = system::get_resident_bytes(pid).unwrap_or(0);
        report.peak_resident_bytes = report.peak_resident_bytes.max(resident_bytes);
    }
    Ok(report)
}
