//! A group of simulated nodes. The test takes the place of each node's event loop.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use latchdb_settings::{AppendFsync, Settings};
use latchdb_wal::FakeDisk;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::network::{Links, accept_connection};
use crate::apply::{ApplyCursor, ApplyProgress};
use crate::bootstrap::{self, BootstrapResult};
use crate::config::Config;
use crate::handle::NodeHandle;
use crate::leader::{LeaderState, Route};
use crate::node::{ENGINE_STALL_TIMEOUT, NodeState};
use crate::raft_node::RecoveredNode;
use crate::status::{Role, Status};
use crate::sync::lock;
use crate::types::{ClockSample, Member};
use crate::{lifecycle, membership};

const STEP: Duration = Duration::from_millis(2);
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for several elections.
pub const SETTLING_TIME: Duration = Duration::from_secs(3);

/// What outlives a node's process.
struct Machine {
    listener: TcpListener,
    disk: FakeDisk,
    settings: Settings,
}

struct Process {
    /// Dropping it cancels all the node's tasks.
    runtime: Runtime,
    node: Arc<NodeState>,
    is_engine_stalled: bool,
}

#[derive(Default)]
pub struct Group {
    machines: BTreeMap<u64, Machine>,
    processes: BTreeMap<u64, Process>,
    links: Arc<Mutex<Links>>,
}

/// Machines and processes.
impl Group {
    /// Creates `size` machines with empty disks, and starts no node.
    pub fn prepare(size: u64) -> Self {
        let mut group = Self::default();
        group.add_machines(size);
        group
    }

    /// Returns a bootstrapped group in which every node votes.
    pub fn start(size: u64) -> Self {
        let mut group = Self::prepare(size);
        (1..=size).for_each(|id| group.start_node(id));
        group.wait_until("the group is bootstrapped", |group| group.request_bootstrap(1).is_ok());
        group.wait_for_convergence();
        group
    }

    /// Their `group` setting lists all machines so far. That of earlier machines does not change.
    fn add_machines(&mut self, count: u64) {
        let first_id = self.machines.len() as u64 + 1;
        for id in first_id..first_id + count {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            listener.set_nonblocking(true).unwrap();
            let settings = Settings::default();
            self.machines.insert(id, Machine { listener, disk: FakeDisk::new(), settings });
        }
        let addresses =
            BTreeMap::from_iter(self.machines.keys().map(|&id| (id, self.get_address(id))));
        for (&id, Machine { settings, .. }) in self.machines.range_mut(first_id..) {
            (settings.node_id, settings.group) = (id, addresses.clone());
            (settings.appendonly, settings.appendfsync) = (true, AppendFsync::Always);
        }
    }

    /// Starts a node on a new machine, and waits until it votes.
    pub fn add_node(&mut self) -> u64 {
        self.add_machines(1);
        let (id, leader_id) = (self.machines.len() as u64, self.wait_for_leader());
        let address = self.get_address(id);
        self.start_node(id);
        self.run_on(
            leader_id,
            |node| async move { membership::add_node(&node, id, address).await },
        )
        .unwrap();
        self.wait_for_convergence();
        id
    }

    fn get_address(&self, id: u64) -> String {
        self.machines[&id].listener.local_addr().unwrap().to_string()
    }

    pub fn start_node(&mut self, id: u64) {
        let Machine { disk, settings, .. } = &self.machines[&id];
        let runtime =
            Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let _context = runtime.enter();
        let (config, mut has_data) = (Config::from_settings(settings).unwrap().unwrap(), false);
        let replay = |_: &[u8]| {
            has_data = true;
            Ok(())
        };
        let (recovered, _) =
            RecoveredNode::open(disk.clone(), config, None, ClockSample::default, replay).unwrap();
        let node = recovered.into_state(has_data, Arc::new(|| {})).unwrap();
        lifecycle::spawn_tasks(&node, runtime.handle());
        self.processes.insert(id, Process { runtime, node, is_engine_stalled: false });
    }

    pub fn kill_node(&mut self, id: u64) {
        self.replace_disk(id, self.copy_disk(id));
    }

    /// Stops the node's process, if it is running.
    pub fn replace_disk(&mut self, id: u64, disk: FakeDisk) {
        self.processes.remove(&id);
        self.machines.get_mut(&id).unwrap().disk = disk;
    }

    pub fn restart_with_disk(&mut self, id: u64, disk: FakeDisk) {
        self.replace_disk(id, disk);
        self.start_node(id);
    }

    pub fn disk(&self, id: u64) -> &FakeDisk {
        &self.machines[&id].disk
    }

    pub fn copy_disk(&self, id: u64) -> FakeDisk {
        self.disk(id).after_kill()
    }

    pub fn stall_engine(&mut self, id: u64) {
        self.processes.get_mut(&id).unwrap().is_engine_stalled = true;
    }

    pub fn links(&self) -> MutexGuard<'_, Links> {
        lock(&self.links)
    }

    /// The ids of the running nodes other than `id`.
    pub fn get_other_ids<const N: usize>(&self, id: u64) -> [u64; N] {
        Vec::from_iter(self.processes.keys().copied().filter(|&other| other != id))
            .try_into()
            .unwrap()
    }
}

/// Time.
impl Group {
    /// Advances every node's clock by [`STEP`]. Disk I/O takes no virtual time.
    fn step(&mut self) {
        for (id, Machine { listener, .. }) in &self.machines {
            let sockets: Vec<_> = listener.incoming().map_while(Result::ok).collect();
            let Some(Process { runtime, node, is_engine_stalled }) = self.processes.get(id) else {
                continue;
            };
            let _context = runtime.enter();
            for socket in sockets {
                let callee = NodeHandle::new(Arc::clone(node), runtime.handle().clone());
                runtime.spawn(accept_connection(Arc::clone(&self.links), callee, socket));
            }
            if !is_engine_stalled {
                node.reset_stall_deadline(ENGINE_STALL_TIMEOUT);
                node.loading.update(Some(0));
            }
            runtime.block_on(tokio::time::sleep(STEP));
            let log = &node.log_store.log;
            if log.durable_position() < log.appended_position() {
                log.sync().unwrap();
                // Notifies the waiters without depending on when the log's thread is scheduled.
                node.log_store.on_durable(|| {});
            }
            assert!(node.failure.get().is_none(), "node {id} failed: {:?}", node.failure);
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        (0..duration.as_millis() / STEP.as_millis()).for_each(|_| self.step());
    }

    #[track_caller]
    pub fn wait_until(&mut self, description: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        for _ in 0..WAIT_TIMEOUT.as_millis() / STEP.as_millis() {
            if condition(self) {
                return;
            }
            self.step();
        }
        let statuses = Vec::from_iter(self.processes.keys().map(|&id| self.get_status(id)));
        panic!("timed out after {WAIT_TIMEOUT:?} waiting until {description}: {statuses:#?}");
    }

    /// Fails if any node serves as the leader within [`SETTLING_TIME`].
    #[track_caller]
    pub fn assert_no_leader(&mut self) {
        for _ in 0..SETTLING_TIME.as_millis() / STEP.as_millis() {
            assert_eq!(self.find_leader(), None);
            self.step();
        }
    }

    #[track_caller]
    pub fn wait_for_leader(&mut self) -> u64 {
        self.wait_until("a node leads", |group| group.find_leader().is_some());
        self.find_leader().unwrap()
    }

    /// Waits until every running node votes and has all entries. Returns the leader's id.
    #[track_caller]
    pub fn wait_for_convergence(&mut self) -> u64 {
        self.wait_until("all running nodes vote and have all entries", |group| {
            let Some(leader_id) = group.find_leader() else { return false };
            let expected = group.get_status(leader_id);
            let has_converged = |&id: &u64| {
                let actual = group.get_status(id);
                matches!(actual.role, Role::Leader | Role::Follower)
                    && (actual.leader_id, actual.commit_index)
                        == (Some(leader_id), expected.last_index)
                    && group.inspect(id, |node| node.log_store.get_mark().is_some())
            };
            group.processes.keys().all(has_converged)
        });
        self.find_leader().unwrap()
    }

    pub fn spawn_on<F: Future<Output: Send> + Send + 'static>(
        &self,
        id: u64,
        create_task: impl FnOnce(Arc<NodeState>) -> F,
    ) -> JoinHandle<F::Output> {
        let Process { runtime, node, .. } = &self.processes[&id];
        runtime.spawn(create_task(Arc::clone(node)))
    }

    pub fn wait_for_task<T>(&mut self, task: JoinHandle<T>) -> T {
        self.wait_until("the task has finished", |_| task.is_finished());
        futures_util::FutureExt::now_or_never(task).unwrap().unwrap()
    }

    pub fn run_on<F: Future<Output: Send> + Send + 'static>(
        &mut self,
        id: u64,
        create_task: impl FnOnce(Arc<NodeState>) -> F,
    ) -> F::Output {
        self.wait_for_task(self.spawn_on(id, create_task))
    }
}

/// State and requests.
impl Group {
    /// Calls `inspect` with the node's virtual clock in effect.
    pub fn inspect<T>(&self, id: u64, inspect: impl FnOnce(&NodeState) -> T) -> T {
        let Process { runtime, node, .. } = &self.processes[&id];
        let _context = runtime.enter();
        inspect(node)
    }

    pub fn get_status(&self, id: u64) -> Status {
        self.inspect(id, Status::collect)
    }

    pub fn get_member(&self, id: u64) -> Member {
        self.inspect(id, NodeState::member)
    }

    pub fn get_leader_state(&self, id: u64) -> Option<Arc<LeaderState>> {
        let Route::Local(state) = &*self.processes[&id].node.leadership.route() else {
            return None;
        };
        Some(Arc::clone(state))
    }

    /// The serving leader with the highest term.
    pub fn find_leader(&self) -> Option<u64> {
        let leader_ids = self.processes.keys().filter(|&&id| self.get_leader_state(id).is_some());
        leader_ids.max_by_key(|&&id| self.get_status(id).term).copied()
    }

    pub fn request_bootstrap(&mut self, id: u64) -> BootstrapResult {
        self.run_on(id, |node| async move { bootstrap::bootstrap_group(&node).await })
    }

    /// Returns once `records` have committed.
    #[track_caller]
    pub fn write(&mut self, records: &[u8]) {
        let leader_id = self.wait_for_leader();
        let leader = self.get_leader_state(leader_id).unwrap();
        let position = leader.propose(records);
        self.wait_until("the write is confirmed", |_| leader.confirmed_position() >= position);
    }

    /// Applies the node's committed entries to a store that is the concatenation of its records.
    fn apply_all(&self, id: u64) -> (Vec<u8>, ApplyCursor) {
        let (log_store, mut data) = (&self.processes[&id].node.log_store, Vec::new());
        let mut replay = |records: &[u8], _| {
            data.extend_from_slice(records);
            Ok(())
        };
        let mut cursor = ApplyCursor::load_snapshot(log_store, &mut replay).unwrap();
        while cursor.apply_committed(log_store, &mut replay).unwrap() == ApplyProgress::Advanced {}
        (data, cursor)
    }

    /// Waits for convergence, and compares every running node's data.
    #[track_caller]
    pub fn assert_data(&mut self, expected: &[u8]) {
        self.wait_for_convergence();
        for &id in self.processes.keys() {
            let (actual, _) = self.apply_all(id);
            assert!(actual == expected, "node {id} has {} bytes, or other ones", actual.len());
        }
    }

    /// Replaces the node's committed entries with a snapshot.
    pub fn compact_log(&mut self, id: u64) {
        let (data, cursor) = self.apply_all(id);
        let log_store = Arc::clone(&self.processes[&id].node.log_store);
        let mut snapshot = log_store.begin_snapshot(&cursor.create_checkpoint().unwrap()).unwrap();
        snapshot.write(data);
        snapshot.wait().unwrap();
        log_store.adopt_snapshot(crate::log_store::SnapshotSource::Local).unwrap();
        self.run_on(id, |node| async move { node.get_raft().unwrap().trigger().snapshot().await })
            .unwrap();
        self.wait_until("the log is purged", |_| {
            log_store.state().index.purged.is_some_and(|last| last.index == cursor.applied_index())
        });
    }
}
