//! A three-member etcd cluster with default settings, and a lock workload for it.

mod api;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use bytes::Bytes;
use latchdb_testkit::ReservedPort;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::{Error, Result};
use crate::generator::{Driver, Sample};
use crate::latency::Latencies;
use api::Connection;

const TIMEOUT: Duration = Duration::from_secs(20);
const LEASE_SECONDS: i64 = 3600;

/// The program that `ETCD_SERVER` names, or else `etcd` in `PATH`.
fn build_command() -> Command {
    let mut command = Command::new(std::env::var_os("ETCD_SERVER").unwrap_or("etcd".into()));
    // etcd interprets every `ETCD_*` variable as a setting.
    command.env_remove("ETCD_SERVER");
    command
}

pub fn get_version() -> Option<String> {
    let banner = String::from_utf8(build_command().arg("--version").output().ok()?.stdout).ok()?;
    Some(banner.lines().next()?.strip_prefix("etcd Version: ")?.to_owned())
}

pub struct Etcd {
    members: Vec<Child>,
    client_ports: [ReservedPort; 3],
    _peer_ports: [ReservedPort; 3],
    dir: TempDir,
}

impl Etcd {
    pub fn start(parent_dir: &Path) -> Result<Self> {
        let reserve_ports = || std::array::from_fn(|_| ReservedPort::reserve());
        let format_urls = |ports: &[ReservedPort; 3]| {
            ports.each_ref().map(|port| format!("http://127.0.0.1:{}", port.number))
        };
        let (client_ports, _peer_ports) = (reserve_ports(), reserve_ports());
        let (client_urls, peer_urls) = (format_urls(&client_ports), format_urls(&_peer_ports));
        let cluster =
            Vec::from_iter(peer_urls.iter().enumerate().map(|(i, url)| format!("{i}={url}")));
        let dir = TempDir::with_prefix_in("latchdb-bench-", parent_dir)?;
        let mut etcd = Self { members: Vec::new(), client_ports, _peer_ports, dir };
        for (index, (client, peer)) in client_urls.iter().zip(&peer_urls).enumerate() {
            let (name, dir) = (index.to_string(), etcd.dir.path());
            let member = build_command()
                .args(["--name", &name, "--initial-cluster", &cluster.join(",")])
                .args(["--listen-client-urls", client, "--advertise-client-urls", client])
                .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
                .arg("--data-dir")
                .arg(dir.join(&name))
                .stderr(File::options().create(true).append(true).open(dir.join("log"))?)
                .spawn()?;
            etcd.members.push(member);
        }
        Ok(etcd)
    }

    pub fn list_pids(&self) -> Vec<u32> {
        self.members.iter().map(Child::id).collect()
    }

    /// Connects `count` clients to the leader or to a follower, and grants each a lease.
    pub fn connect_lock_clients(&self, count: usize, use_leader: bool) -> Result<LockClients> {
        let connect = async {
            let (port, mut clients) = (self.find_port(use_leader).await, Vec::new());
            for index in 0..count {
                let mut connection = Connection::open(port).await?;
                let lease = connection.grant_lease(LEASE_SECONDS).await?;
                let rng = fastrand::Rng::with_seed(index as u64);
                clients.push(LockClient { connection, lease, rng });
            }
            Ok::<_, Error>(clients)
        };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let Ok(clients) = runtime.block_on(async { timeout(TIMEOUT, connect).await }) else {
            let log = fs::read_to_string(self.dir.path().join("log"))?;
            return Err(
                io::Error::other(format!("etcd was not ready within {TIMEOUT:?}:\n{log}")).into()
            );
        };
        Ok(LockClients { clients: clients?, runtime })
    }

    async fn find_port(&self, use_leader: bool) -> u16 {
        loop {
            for port in &self.client_ports {
                let is_leader = async { Connection::open(port.number).await?.is_leader().await };
                if is_leader.await.is_ok_and(|is_leader| is_leader == Some(use_leader)) {
                    return port.number;
                }
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        for member in &mut self.members {
            let _ = member.kill();
            let _ = member.wait();
        }
    }
}

/// Clients that repeatedly acquire and release a lock with a unique name.
pub struct LockClients {
    clients: Vec<LockClient>,
    runtime: Runtime,
}

struct LockClient {
    connection: Connection,
    lease: i64,
    rng: fastrand::Rng,
}

impl LockClient {
    /// Returns the start and end of each cycle.
    async fn cycle_until(&mut self, deadline: Instant) -> Result<Vec<(Instant, Instant)>> {
        let mut cycles = Vec::new();
        while let start = Instant::now()
            && start < deadline
        {
            let key = Bytes::from(format!("lock:{:016x}", self.rng.u64(..)));
            let owner = Bytes::from(format!("owner:{:08x}", self.rng.u32(..)));
            self.connection.acquire(key.clone(), owner.clone(), self.lease).await?;
            self.connection.release(key, owner).await?;
            cycles.push((start, Instant::now()));
        }
        Ok(cycles)
    }
}

impl Driver for LockClients {
    fn run_sample(&mut self, time: Duration) -> Result<Sample> {
        let start = Instant::now();
        let run = |mut client: LockClient| async move {
            (client.cycle_until(start + time).await, client)
        };
        let results = self.runtime.block_on(async {
            let running = JoinSet::from_iter(self.clients.drain(..).map(run));
            timeout(time + TIMEOUT, running.join_all()).await.or(Err(Error::Timeout))
        })?;
        let mut sample =
            Sample { units: 0, elapsed: start.elapsed(), latencies: Latencies::default() };
        for (cycles, client) in results {
            for (start, end) in cycles? {
                sample.units += 1;
                sample.latencies.record(start, end);
            }
            self.clients.push(client);
        }
        Ok(sample)
    }
}
