//! The engine and the server's persistence on a simulated disk that loses unsynced sectors.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;
use latchdb_server::Persistence;
use latchdb_testkit::bank::{self, CLIENT_COUNT, ExpectedState, TransferClient};
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Value, WAIT_TIMEOUT, for_each_seed};
use latchdb_wal::{FakeDisk, Position};

const POWER_LOSSES_PER_SEED: usize = 25;

struct SimulatedServer {
    sim: Simulation,
    persistence: Persistence,
    wakeups: Receiver<()>,
}

impl SimulatedServer {
    fn open(disk: &FakeDisk, seed: u64) -> Self {
        let settings =
            [("auto-aof-rewrite-min-size", "16kb"), ("auto-aof-rewrite-percentage", "1")];
        let mut sim =
            Simulation::new(seed, &settings.map(|(name, value)| (name.into(), value.into())));
        let (wake, wakeups) = mpsc::channel();
        let opened = Persistence::open_standalone(disk.clone(), sim.engine.store(), move || {
            _ = wake.send(())
        });
        let persistence = opened.unwrap_or_else(|error| panic!("recovery failed: {error}"));
        sim.host.seals_batches = false;
        Self { sim, persistence, wakeups }
    }

    fn run_pipeline(&mut self, requests: &[Request]) -> Value {
        self.sim.send("client", requests).pop().expect("a reply")
    }

    /// Makes transfers until the disk halts, and records the acknowledged ones in `expected`.
    fn serve_until_disk_halts(&mut self, expected: &mut ExpectedState, rng: &mut Rng) {
        let mut next_sequences = expected.transfer_counts;
        let mut pending: VecDeque<(Position, [u64; CLIENT_COUNT])> = VecDeque::new();
        while let Ok(released_position) = self.persistence.released_position() {
            while let Some((_, counts)) =
                pending.pop_front_if(|(position, _)| *position <= released_position)
            {
                (0..CLIENT_COUNT).for_each(|id| expected.record_transfers(id, counts[id]));
            }
            if pending.len() < 3 {
                for (id, sequence) in
                    next_sequences.iter_mut().enumerate().take(rng.usize(1..=CLIENT_COUNT))
                {
                    let requests = TransferClient { id }.build_pipeline(*sequence, rng);
                    assert!(!self.run_pipeline(&requests).is_error());
                    *sequence += 1;
                }
                self.persistence.seal_batch(self.sim.engine.store(), false);
                pending.push_back((self.persistence.required_position(), next_sequences));
                self.persistence.advance_snapshot(self.sim.engine.store());
            } else {
                self.wakeups.recv_timeout(WAIT_TIMEOUT).expect("a wake-up from the log's thread");
            }
        }
    }
}

#[test]
fn power_loss_loses_no_acknowledged_transfer_and_applies_none_partially() {
    for_each_seed(12, |seed| {
        let (mut rng, mut expected) = (Rng::with_seed(seed), ExpectedState::default());
        let (mut disk, mut losses_in_compaction) = (FakeDisk::new(), 0);
        for _ in 0..POWER_LOSSES_PER_SEED {
            let mut server = SimulatedServer::open(&disk, rng.u64(..));
            expected.verify_audit(&server.run_pipeline(&bank::build_audit()));
            disk.halt_after(rng.u64(..150));
            server.serve_until_disk_halts(&mut expected, &mut rng);
            losses_in_compaction +=
                usize::from(disk.files().keys().any(|name| name.starts_with("snapshot-")));
            disk = disk.after_power_loss(rng.u64(..));
        }
        let mut server = SimulatedServer::open(&disk, seed);
        expected.verify_audit(&server.run_pipeline(&bank::build_audit()));
        assert!(expected.transfer_counts[0] > 0, "no transfer was acknowledged");
        assert!(losses_in_compaction > 0, "no power loss hit a compaction");
    });
}
