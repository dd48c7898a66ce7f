//! A three-node latchdb group with default settings.

use latchdb_testkit::group::Group;
use tempfile::TempDir;

use crate::benchmark::Benchmark;
use crate::error::Result;

pub struct Nodes {
    pub group: Group,
    _dir: TempDir,
}

impl Nodes {
    pub fn start(benchmark: &Benchmark) -> Result<Self> {
        let dir = TempDir::with_prefix_in("latchdb-bench-", &benchmark.dir)?;
        let mut group = Group::builder(benchmark.get_latchdb_program()).prepare();
        for id in group.ids() {
            let node_dir = dir.path().join(id.to_string());
            std::fs::create_dir(&node_dir)?;
            group.builder_mut(id).dir(node_dir);
        }
        group.start_and_bootstrap();
        Ok(Self { group, _dir: dir })
    }

    /// The process ids of the nodes, leader first.
    pub fn list_pids(&mut self) -> Vec<u32> {
        let leader = self.group.wait_for_leader();
        let ids = [leader].into_iter().chain(self.group.other_ids(leader));
        ids.map(|id| self.group.server_mut(id).pid()).collect()
    }
}
