//! Kills and power losses at random crash points. The seed determines the workload and the faults,
//! but the interleaving of the log's threads varies between runs.

use fastrand::Rng;
use latchdb_wal::{Disk, FakeDisk, Log, Options, Position, SyncPolicy, repair};

use crate::support::*;

/// All appended batches, and how many of them must survive a kill and a power loss.
#[derive(Default)]
struct History {
    batches: Payloads,
    released: usize,
    durable: usize,
}

impl History {
    /// Recovers, appends and takes snapshots until the disk halts or the work is done.
    fn run_workload(&mut self, disk: &FakeDisk, options: Options, rng: &mut Rng) {
        let policy = options.sync;
        let (mut log, _, replayed) = match open_with(disk, options) {
            Ok(opened) => opened,
            Err(error) => return assert!(error.to_string().contains("halted"), "{error}"),
        };
        self.verify_recovery(replayed);
        let (recovered, mut positions) = (self.batches.len(), Vec::new());
        let mut snapshots = Vec::new();
        for _ in 0..40 {
            let bytes = rng.choice([0, 32, 96, 96, 96, 700, 700, 3000, 9000]).unwrap();
            if !log.reserve(bytes) {
                break;
            }
            self.batches.push(generate_payload(rng.u64(..), bytes));
            let append: fn(&mut Log, &[u8]) -> Position = if self.batches.len().is_multiple_of(3) {
                Log::append_and_write
            } else {
                |log, batch| log.append(batch)
            };
            positions.push(append(&mut log, self.batches.last().unwrap()));
            match rng.u8(..12) {
                0 => drop(begin_snapshot(&mut log, &self.batches).wait()),
                1 => {
                    snapshots.push(begin_snapshot(&mut log, &self.batches));
                    snapshots.last_mut().unwrap().finish();
                }
                2..4 => drop(log.sync()),
                4..6 => wait_until(|| {
                    log.released_position()
                        .map_or(true, |position| position == log.appended_position())
                }),
                _ => {}
            }
            self.record_positions(&log, policy, recovered, &positions);
        }
        if log.close().is_ok() {
            (self.released, self.durable) = (self.batches.len(), self.batches.len());
        }
    }

    fn record_positions(
        &mut self,
        log: &Log,
        policy: SyncPolicy,
        recovered: usize,
        positions: &[Position],
    ) {
        let count =
            |reached| recovered + positions.partition_point(|&position| position <= reached);
        self.released = log.released_position().map_or(self.released, count);
        self.durable = count(log.durable_position());
        if policy == SyncPolicy::Always {
            self.durable = self.durable.max(self.released);
        }
    }

    fn verify_recovery(&mut self, replayed: Payloads) {
        assert!(
            self.batches.starts_with(&replayed),
            "the replayed batches are not a prefix of the history"
        );
        assert!(replayed.len() >= self.released.max(self.durable), "lost an acknowledged batch");
        (self.released, self.durable) = (replayed.len(), replayed.len());
        self.batches = replayed;
    }
}

/// Runs several workloads on one directory, each ended by `crash`, some of them during recovery.
fn run_crash_cycles(
    seeds: u64,
    allow_torn_tail: bool,
    crash: fn(&FakeDisk, &mut History, u64) -> FakeDisk,
) {
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (mut disk, mut history) = (FakeDisk::new(), History::default());
        let options = |sync| Options { allow_torn_tail, ..small_segment_options(sync) };
        for _ in 0..5 {
            let max_operations = rng.choice([20, 100, 300]).unwrap();
            disk.halt_after(rng.u64(..max_operations));
            history.run_workload(&disk, options(rng.choice(POLICIES).unwrap()), &mut rng);
            disk = crash(&disk, &mut history, rng.u64(..));
        }
        history.verify_recovery(open_with(&disk, options(SyncPolicy::Always)).unwrap().2);
        assert!(!has_temp_files(&disk));
    }
}

fn lose_power(disk: &FakeDisk, history: &mut History, seed: u64) -> FakeDisk {
    history.released = history.durable;
    disk.after_power_loss(seed)
}

#[test]
fn power_loss_preserves_durable_batches_and_leaves_a_valid_prefix() {
    run_crash_cycles(200, true, lose_power);
}

#[test]
fn kill_preserves_released_batches_and_leaves_no_torn_tail() {
    run_crash_cycles(80, false, |disk, _, _| disk.after_kill());
}

#[test]
fn batches_recovered_after_a_kill_survive_a_later_power_loss() {
    run_crash_cycles(80, true, |disk, history, seed| match seed % 2 {
        0 => disk.after_kill(),
        _ => lose_power(disk, history, seed),
    });
}

#[test]
fn frames_after_a_torn_tail_are_never_replayed() {
    // Frames of one sector each, so that a new frame ends where a dropped one starts.
    let old = generate_payloads(3, 512 - HEADER_BYTES);
    let disk = FakeDisk::new();
    let (log, ..) = open_with(&disk, small_segment_options(SyncPolicy::Never)).unwrap();
    old.iter().for_each(|batch| _ = log.append(batch));
    wait_until(|| log.released_position().unwrap() == log.appended_position());
    let torn = disk.after_kill();
    flip_bit(&torn, &list_segments(&torn)[0], PAGE_BYTES + HEADER_BYTES);

    let (log, ..) = open_with(&torn, small_segment_options(SyncPolicy::Never)).unwrap();
    let new = [generate_payload(9, 512 - HEADER_BYTES)];
    log.append(&new[0]);
    wait_until(|| log.released_position().unwrap() == log.appended_position());
    for seed in 0..100 {
        assert!(new.starts_with(&try_open(&torn.after_power_loss(seed)).unwrap().2));
    }
}

#[test]
fn repair_is_complete_or_repeatable_after_power_loss_at_any_step() {
    let all = generate_payloads(14, 1000);
    let faults: [fn(&FakeDisk, &str); 3] = [
        |disk, name| flip_bit(disk, name, PAGE_BYTES + 2000),
        |disk, name| flip_bit(disk, name, 0),
        |disk, name| disk.remove(name).and_then(|()| disk.sync_directory()).unwrap(),
    ];
    for fault in faults {
        let corrupt = create_closed_directory(&all, 0);
        fault(&corrupt, &list_segments(&corrupt)[1]);
        let reference = corrupt.after_kill();
        let repaired = repair(reference.clone(), |_| Ok(())).unwrap().unwrap();
        let backup = get_file_name(&repaired.backup);
        let steps = reference.operation_count() - corrupt.operation_count();
        // Skip the many steps that only write zeros to a new segment's temporary file.
        for step in (0..=steps).filter(|&step| step < 25 || step + 25 > steps) {
            let disk = corrupt.after_kill();
            disk.halt_after(step);
            let _ = repair(disk.clone(), |_| Ok(()));
            let disk = disk.after_power_loss(step);
            if try_open(&disk).is_err() {
                repair(disk.clone(), |_| Ok(())).unwrap();
            }
            assert!(disk.files()[&backup] == reference.files()[&backup], "step {step}");
            assert_usable(
                &disk,
                &all[..repaired.retained.batch_count as usize],
                &format!("step {step}"),
            );
        }
    }
}
