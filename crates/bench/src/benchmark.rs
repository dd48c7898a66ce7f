//! The runner that all suites share: it starts servers and interleaves their targets' samples.

use std::path::{Path, PathBuf};
use std::time::Duration;

use latchdb_testkit::ServerBuilder;

use crate::error::Result;
use crate::measurement::Measurement;
use crate::server::ServerProcess;
use crate::system::{Cores, run_on_server_core};
use crate::target::Target;
use crate::workloads::{Log, Product};

const MAX_WARM_UP: Duration = Duration::from_millis(300);

/// Identifies a target within a row.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Role {
    Latchdb,
    Redis,
    Valkey,
    Etcd,
    /// latchdb running the job that the row's own job is compared with.
    LatchdbBaseline,
    NullServer,
}

impl From<Product> for Role {
    fn from(product: Product) -> Self {
        match product {
            Product::Latchdb => Self::Latchdb,
            Product::Redis => Self::Redis,
            Product::Valkey => Self::Valkey,
        }
    }
}

pub type RowResults = Vec<(Role, Result<Measurement>)>;

pub struct Benchmark {
    /// The products to compare. latchdb comes first.
    pub servers: Vec<(Product, ServerBuilder)>,
    /// Whether to skip the baselines and print latchdb's process ids, for a profiler.
    pub is_alone: bool,
    pub cores: Option<Cores>,
    /// The parent of the servers' data directories.
    pub dir: PathBuf,
    pub sample_count: usize,
    pub sample_duration: Duration,
}

impl Benchmark {
    pub fn get_latchdb_program(&self) -> &Path {
        self.servers[0].1.program()
    }

    /// Starts a server that is pinned to the server core. `name` labels its pid in the output.
    pub fn start_server(
        &self,
        name: &str,
        builder: &ServerBuilder,
        log: Log,
    ) -> Result<ServerProcess> {
        let server =
            run_on_server_core(self.cores, || ServerProcess::start(builder, log, &self.dir))?;
        if self.is_alone {
            eprintln!("{name}: latchdb has pid {}", server.pid());
        }
        Ok(server)
    }

    pub fn warm_up(&self, mut target: Target) -> Result<Target> {
        target.warm_up(self.sample_duration.mul_f64(0.75).min(MAX_WARM_UP))?;
        Ok(target)
    }

    /// Runs `sample_count` samples of each target, interleaved, and returns the results in the order
    /// of `targets`. A target that fails is dropped, and its result is the error. The suspended
    /// server of each other target is passed to `reuse_server`.
    pub fn run_samples(
        &self,
        mut targets: Vec<(Role, Result<Target>)>,
        mut reuse_server: impl FnMut(Role, ServerProcess),
    ) -> RowResults {
        let mut order = Vec::from_iter(0..targets.len());
        for _ in 0..self.sample_count {
            for &index in &order {
                let (_, entry) = &mut targets[index];
                if let Ok(target) = entry
                    && let Err(error) = target.run_sample(self.sample_duration)
                {
                    *entry = Err(error);
                }
            }
            // No target should always run directly after the same server's disk writes.
            order.reverse();
        }
        let mut finish = |role, target: Target| {
            let (measurement, server) = target.finish();
            if let Some(server) = server {
                reuse_server(role, server);
            }
            measurement
        };
        targets
            .into_iter()
            .map(|(role, entry)| (role, entry.map(|target| finish(role, target))))
            .collect()
    }
}
