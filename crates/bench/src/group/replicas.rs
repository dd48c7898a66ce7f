//! A Redis primary with two replicas, all of which sync every write.

use std::path::Path;

use latchdb_testkit::{ReferenceServer, wait_until};

use crate::error::Result;
use crate::job::Job;
use crate::server::ServerProcess;
use crate::workloads::Log;

pub struct Replicas {
    pub primary: ServerProcess,
    replicas: [ServerProcess; 2],
}

impl Replicas {
    pub fn start(redis: &ReferenceServer, dir: &Path) -> Result<Self> {
        let mut builder = redis.builder();
        builder.set("repl-diskless-sync-delay", 0);
        let start = || ServerProcess::start(&builder, Log::Durable, dir);
        let (primary, replicas) = (start()?, [start()?, start()?]);
        for replica in &replicas {
            replica.call(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()])?;
        }
        wait_until("both replicas have synced a write", || {
            let mut client = latchdb_testkit::Client::connect(primary.port());
            client.call("INCR probe");
            client.call("WAITAOF 1 2 200").to_string() == "[1, 2]"
        });
        Ok(Self { primary, replicas })
    }

    pub fn list_pids(&self) -> Vec<u32> {
        [&self.primary].into_iter().chain(&self.replicas).map(ServerProcess::pid).collect()
    }
}

/// Makes each unit wait until two of the three servers have synced it.
pub fn wait_for_majority(job: Job) -> Job {
    job.send("WAITAOF 1 1 0", "*2 :1 :#")
}

#[test]
fn redis_acknowledges_orders_after_majority_sync() {
    use crate::generator::{Load, StopCondition};
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    let replicas = Replicas::start(&redis, &std::env::temp_dir()).unwrap();
    let job = Job {
        ids: 10,
        preload: None,
        ..wait_for_majority(super::throughput::build_order_batch(16))
    };
    let mut generator = replicas.primary.prepare(&job, Load { connections: 2, depth: 1 }).unwrap();
    assert_eq!(generator.run(StopCondition::EveryId).unwrap().units, 10);
    // Four keys per order, plus the probe key.
    assert_eq!(replicas.primary.call(&["DBSIZE"]).unwrap().to_string(), "641");
}
