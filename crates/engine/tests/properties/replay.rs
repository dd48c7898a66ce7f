//! The log, alone or after a snapshot, reproduces the data.

use latchdb_testkit::{Request, for_each_seed};

use crate::workload::{Workload, for_each_write};

#[test]
fn every_write_command_changes_data_and_its_log_reproduces_the_change() {
    for_each_write(|workload, command| {
        let before = workload.sim.read_dataset();
        for _ in 0..8 {
            let request = workload.generator.generate_request_for(command);
            workload.send("writer", &[request]);
        }
        workload.assert_replay_matches();
        workload.sim.read_dataset() != before
    });
}

#[test]
fn log_of_mixed_traffic_reproduces_the_data_through_several_restarts() {
    for_each_seed(20, |seed| {
        let mut workload = Workload::new(seed);
        for _ in 0..4 {
            workload.run(80);
            workload.assert_replay_matches();
            workload.sim = workload.sim.restart_copy();
        }
    });
}

#[test]
fn snapshot_during_writes_holds_the_checkpoint_state_and_the_log_holds_the_rest() {
    for_each_seed(30, |seed| {
        let mut workload = Workload::new(seed);
        for _ in 0..3 {
            workload.run(40);
            let (at_checkpoint, clocks) = (workload.sim.read_dataset(), workload.sim.host.clocks);
            // With 1-byte chunks every collection is split; with the larger size most are not.
            while !workload.sim.advance_snapshot(if seed % 2 == 0 { 1 } else { 200 }) {
                workload.run(3);
                flush_or_swap_databases(&mut workload);
            }
            workload.assert_replay_matches();

            let mut rewound = workload.sim.replay_copy();
            rewound.host.log.clear();
            rewound.host.clocks = clocks;
            let restored = rewound.replay_copy().read_dataset().without_packed_order();
            restored.assert_same(&at_checkpoint.without_packed_order(), "in the snapshot alone");
        }
    });
}

#[test]
fn snapshot_misses_no_key_while_the_keyspace_resizes() {
    for_each_seed(2, |seed| {
        let mut workload = Workload::new(seed);
        let write_keys = |workload: &mut Workload, count, delete_odds| {
            let requests: Vec<_> = (0..count)
                .map(|version| {
                    let key = workload.generator.rng.u32(..6000);
                    Request::parse(&match workload.generator.rng.u8(..10) {
                        choice if choice < delete_odds => format!("DEL {key}"),
                        9 => format!("RENAME {key} {}", workload.generator.rng.u32(..6000)),
                        _ => format!("SET {key} {version}"),
                    })
                })
                .collect();
            workload.send("filler", &requests);
        };
        write_keys(&mut workload, 2500, 0);
        while !workload.sim.advance_snapshot(500) {
            write_keys(&mut workload, 150, if seed % 2 == 0 { 1 } else { 8 });
        }
        workload.assert_replay_matches();
    });
}

/// Occasionally flushes or swaps databases in a transaction, which is rolled back half of the time.
fn flush_or_swap_databases(workload: &mut Workload) {
    let lines = ["SWAPDB 0 1", "SWAPDB 0 1", "FLUSHDB", "FLUSHALL"];
    let Some(line) = lines.get(workload.generator.rng.usize(..20)) else { return };
    let mut requests = workload.generator.generate_requests(6);
    requests.insert(workload.generator.rng.usize(..=requests.len()), Request::parse(line));
    let transaction = Request::transaction(requests);
    if workload.generator.rng.bool() {
        workload.sim.with_full_disk(|sim| sim.send("admin", &transaction));
    } else {
        workload.sim.send("admin", &transaction);
    }
}
