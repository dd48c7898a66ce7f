//! Clients use registers, accounts and locks while every kind of fault is injected into the group.
//! Their history must be linearizable, and a majority must keep serving requests. Other clients
//! resend transactions and reservations, none of which may apply twice.
//!
//! The seed determines the order of the faults and their target nodes, but not process timing.
//! The group grows under load from one node to three, or to five for odd seeds. If
//! `PREVIOUS_LATCHDB` is set, every second pair of seeds starts on that build, and the faults are
//! injected in the middle of a rolling upgrade. `TEST_SCALE=100` runs 100 seeds.

mod bank;
mod checker_tests;
mod history;
mod lock;
mod nemesis;
mod register;
mod resend;
mod session;
mod upgrade;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Scope};

use fastrand::Rng;
use latchdb_testkit::group::{Group, NodeId};
use latchdb_testkit::{for_each_seed_concurrently, wait_until};
use porcupine_rs::Model;

use self::history::{History, NEVER, Span, get_time};
use self::lock::LockKind;
use self::nemesis::Fault;
use self::resend::ResendWorkload;
use self::session::{ClientControl, Session, run_reader};
use crate::{LATCHDB, create_empty_image};

const CLIENTS_PER_WORKLOAD: usize = 3;
const MAX_NODE_COUNT: usize = 5;
/// A seed spends most of its time waiting for elections.
const CONCURRENT_SEEDS: usize = 3;

#[test]
fn no_fault_breaks_linearizability() {
    for_each_seed_concurrently(1, CONCURRENT_SEEDS, |seed| {
        let node_count = if seed % 2 == 0 { 3 } else { MAX_NODE_COUNT };
        let previous_build = upgrade::find_previous_build().filter(|_| seed % 4 >= 2);
        let program = previous_build.as_deref().unwrap_or(Path::new(LATCHDB));
        let image = create_empty_image(program);
        let builder = Group::builder(program)
            .size(1)
            .image(image.path())
            .with_proxies()
            .with_separate_machines();
        // Frequent compaction makes lagging nodes catch up by snapshot.
        let mut group = builder.set("auto-aof-rewrite-min-size", "100kb").start();
        FaultTest::run_with_clients(&mut group, seed, |test, group, rng| {
            for _ in 1..node_count {
                group.add_node();
                test.wait_for_recovery(group);
            }
            let mut faults = Fault::generate_schedule(rng);
            if previous_build.is_some() {
                for id in group.ids().into_iter().take(rng.usize(1..node_count)) {
                    group.restart_node_as(id, LATCHDB);
                    test.wait_for_recovery(group);
                }
                for fault in faults.extract_if(.., |fault| fault.is_tolerated_by_previous_build()) {
                    test.inject_fault(fault, group, image.path(), rng);
                }
                upgrade::finish_upgrade(group, |group| test.wait_for_recovery(group));
            }
            for fault in faults {
                test.inject_fault(fault, group, image.path(), rng);
            }
        });
    });
}

#[derive(Default)]
struct FaultTest {
    seed: u64,
    control: ClientControl,
    registers: History<register::Register>,
    banks: History<bank::Bank>,
    native_locks: History<lock::Lock>,
    key_locks: History<lock::Lock>,
    /// The number of completed iterations of each of the four workloads above.
    iteration_counts: [AtomicU64; 4],
    resends: ResendWorkload,
}

/// Stops the clients even if the test fails.
struct StopOnDrop<'a>(&'a ClientControl);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop_clients();
    }
}

impl FaultTest {
    /// Runs `scenario` while clients use the group, and then checks their histories.
    fn run_with_clients(
        group: &mut Group,
        seed: u64,
        scenario: impl FnOnce(&Self, &mut Group, &mut Rng),
    ) {
        let (test, rng) = (Self { seed, ..Self::default() }, &mut Rng::with_seed(seed));
        ResendWorkload::create_counters(group);
        thread::scope(|scope| {
            let _stop_on_drop = StopOnDrop(&test.control);
            test.start_clients(scope, rng);
            test.wait_for_recovery(group);
            scenario(&test, group, rng);
            // These clients make no progress until every node has been upgraded.
            let target = test.resends.finished_count() + 10;
            wait_until("resent transactions finish", || test.resends.finished_count() >= target);
        });
        // Every node must have the final state, and serves its own copy only as the leader.
        for id in group.ids() {
            group.transfer_leadership(id);
            test.read_all_objects(group);
            test.resends.verify_final_amounts(group);
        }
        test.verify_histories();
    }

    fn start_clients<'a>(&'a self, scope: &'a Scope<'a, '_>, rng: &mut Rng) {
        for workload in
            (0..self.iteration_counts.len()).flat_map(|index| [index; CLIENTS_PER_WORKLOAD])
        {
            let mut session = Session::new(&self.control, rng.fork());
            scope.spawn(move || {
                while !self.control.is_stopped() {
                    let result = match workload {
                        0 => register::run_iteration(&mut session, &self.registers),
                        1 => bank::run_iteration(&mut session, &self.banks),
                        2 => {
                            lock::run_iteration(LockKind::Native, &mut session, &self.native_locks)
                        }
                        _ => lock::run_iteration(LockKind::Key, &mut session, &self.key_locks),
                    };
                    self.iteration_counts[workload]
                        .fetch_add(result.is_some().into(), Ordering::Relaxed);
                    session.sleep_randomly(20);
                    session.leave_excluded_node();
                }
            });
        }
        for _ in 0..CLIENTS_PER_WORKLOAD {
            let mut session = Session::new(&self.control, rng.fork());
            scope.spawn(move || {
                while !self.control.is_stopped() {
                    self.resends.run_iteration(&mut session);
                }
            });
        }
        for node_index in 0..MAX_NODE_COUNT {
            let history = &self.registers;
            let next_read = move || {
                let object = history.current_object();
                (object, register::format_read(object))
            };
            let record = |object, span, reply| register::record_read(history, object, span, &reply);
            scope.spawn(move || run_reader(&self.control, node_index, next_read, record));
        }
    }

    fn inject_fault(&self, fault: Fault, group: &mut Group, image: &Path, rng: &mut Rng) {
        let (seed, leader) = (self.seed, group.wait_for_leader());
        eprintln!("seed {seed} at {}: {fault:?}, leader is node {leader}", get_time());
        let wait_for_service = |group: &Group, ids: &[NodeId]| self.wait_for_service(group, ids);
        fault.inject_into(group, &self.control, image, rng, wait_for_service);
        self.wait_for_recovery(group);
    }

    /// Waits until the nodes `ids` serve requests, and each of `workloads` has made progress.
    fn wait_for_progress(&self, group: &Group, ids: &[NodeId], workloads: &[AtomicU64]) {
        assert_eq!(group.call_via(ids, "SET probe 1").to_string(), "OK");
        let targets =
            Vec::from_iter(workloads.iter().map(|count| count.load(Ordering::Relaxed) + 5));
        for (count, target) in workloads.iter().zip(targets) {
            wait_until("the workload makes progress", || count.load(Ordering::Relaxed) >= target);
        }
    }

    /// Does not wait for the lock workloads, so that some leases span several faults.
    fn wait_for_service(&self, group: &Group, ids: &[NodeId]) {
        self.wait_for_progress(group, ids, &self.iteration_counts[..2]);
    }

    fn wait_for_recovery(&self, group: &Group) {
        *self.control.ports.lock().unwrap() =
            group.ids().iter().map(|&id| group.port(id)).collect();
        group.wait_for_convergence();
        self.wait_for_service(group, &group.ids());
    }

    fn read_all_objects(&self, group: &Group) {
        let read = |command: String| {
            let (start, reply) = (get_time(), group.call(&command));
            (Span { start, end: get_time() }, reply)
        };
        for object in 0..=self.registers.current_object() {
            let (span, reply) = read(register::format_read(object));
            register::record_read(&self.registers, object, span, &reply);
        }
        for object in 0..=self.banks.current_object() {
            let (span, reply) = read(bank::format_read(object));
            bank::record_read(&self.banks, object, span, &reply);
        }
    }

    fn verify_histories(&self) {
        eprintln!("seed {}: {} resent transactions", self.seed, self.resends.finished_count());
        let results = [
            self.check_history("registers", &self.registers),
            self.check_history("banks", &self.banks),
            self.check_history("native locks", &self.native_locks),
            self.check_history("key locks", &self.key_locks),
            lock::check_tokens(&self.native_locks),
        ];
        let violations = Vec::from_iter(results.into_iter().filter_map(Result::err));
        assert!(violations.is_empty(), "{}", violations.join("\n"));
        let counts = self.iteration_counts.each_ref().map(|count| count.load(Ordering::Relaxed));
        assert!(
            counts.iter().all(|&count| count >= 10),
            "a workload ran under 10 times: {counts:?}"
        );
    }

    fn check_history<M: Model>(&self, name: &str, history: &History<M>) -> Result<(), String> {
        let (seed, operations) = (self.seed, history.operations());
        let count = operations.len();
        let unknown_count =
            operations.iter().filter(|operation| operation.return_time == NEVER).count();
        eprintln!(
            "seed {seed}, {name}: {count} operations, {unknown_count} with an unknown result"
        );
        history.check_linearizability().map_err(|violation| format!("{name}: {violation}"))
    }
}
