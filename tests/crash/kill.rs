//! `kill -9` during concurrent transfers and during compaction.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use latchdb_testkit::bank::{self, CLIENT_COUNT, ExpectedState, TransferClient};
use latchdb_testkit::{Client, Request, Server, ServerBuilder, Value, for_each_seed, wait_until};

use crate::LATCHDB;

const KILLS_PER_SEED: usize = 35;

/// Returns the last reply to a pipeline, or `None` once the server has been killed.
fn try_run_pipeline(client: &mut Client, requests: &[Request]) -> Option<Value> {
    client.try_call_pipeline(requests).ok()?.pop()
}

/// Makes transfers from `sequence` on until the server is killed, and returns the first sequence
/// number that was not acknowledged.
fn run_transfers(
    mut connection: Client,
    client: TransferClient,
    mut sequence: u64,
    mut rng: Rng,
    total_count: &AtomicU64,
) -> u64 {
    while let Some(reply) =
        try_run_pipeline(&mut connection, &client.build_pipeline(sequence, &mut rng))
    {
        assert!(!reply.items().iter().any(Value::is_error), "{reply}");
        total_count.fetch_add(1, Ordering::Relaxed);
        sequence += 1;
    }
    sequence
}

/// Kills the server during transfers and audits, and records in `expected` what the clients saw.
fn kill_under_load(server: &mut Server, expected: &mut ExpectedState, rng: &mut Rng) {
    let (total_count, first_sequences) = (&AtomicU64::new(0), expected.transfer_counts);
    let acknowledged_counts = thread::scope(|scope| {
        let threads: [_; CLIENT_COUNT] = std::array::from_fn(|id| {
            let (connection, client, rng) = (server.connect(), TransferClient { id }, rng.fork());
            scope.spawn(move || {
                run_transfers(connection, client, first_sequences[id], rng, total_count)
            })
        });
        let (mut auditor, expected) = (server.connect(), &mut *expected);
        scope.spawn(move || {
            while let Some(audit) = try_run_pipeline(&mut auditor, &bank::build_audit()) {
                expected.verify_audit(&audit);
            }
        });
        let target_count = rng.u64(1..60);
        wait_until(&format!("{target_count} transfers are acknowledged"), || {
            total_count.load(Ordering::Relaxed) >= target_count || !server.is_running()
        });
        // Varies the phase of the commit at which the signal arrives.
        thread::sleep(Duration::from_micros(rng.u64(..500)));
        assert!(server.is_running(), "the server exited unexpectedly");
        server.kill();
        threads.map(|thread| thread.join().expect("a transfer client panicked"))
    });
    for (id, count) in acknowledged_counts.into_iter().enumerate() {
        expected.record_transfers(id, count);
    }
}

fn is_compacting(server: &Server) -> bool {
    let mut files = server.dir().read_dir().expect("listing the data directory").flatten();
    files.any(|file| file.file_name().to_string_lossy().starts_with("snapshot-"))
}

#[test]
fn kill_loses_no_acknowledged_transfer_and_applies_none_partially() {
    for_each_seed(6, |seed| {
        let (mut rng, mut expected) = (Rng::with_seed(seed), ExpectedState::default());
        let mut server = ServerBuilder::latchdb(LATCHDB)
            .set("appendfsync", ["always", "everysec", "no"][seed as usize % 3])
            .set("auto-aof-rewrite-min-size", "16kb")
            .set("auto-aof-rewrite-percentage", 1)
            .start();
        let mut kills_in_compaction = 0;
        for kill_count in 0.. {
            if kill_count >= KILLS_PER_SEED && kills_in_compaction > 0 {
                break;
            }
            assert!(
                kill_count < 20 * KILLS_PER_SEED,
                "none of {kill_count} kills hit a compaction"
            );
            kill_under_load(&mut server, &mut expected, &mut rng);
            kills_in_compaction += usize::from(is_compacting(&server));
            server.restart();
            expected.verify_audit(
                &try_run_pipeline(&mut server.connect(), &bank::build_audit()).expect("an audit"),
            );
        }
        println!("seed {seed}: {kills_in_compaction} kills hit a compaction");
    });
}
