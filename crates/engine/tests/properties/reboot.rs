//! Expiry across reboots, when only the wall clock measures the downtime and it may be wrong.

use latchdb_testkit::for_each_seed;
use latchdb_testkit::simulation::Simulation;

const HOUR_MS: i64 = 3_600_000;
/// Redisson keeps one such key for each reader of a read-write lock.
const READER_LEASE_KEY: &str = "{named:job}:owner:rwlock_timeout:1";

/// Reboots the machine, with its wall clock stepped by `step_ms`, and restarts the engine.
fn reboot(sim: &mut Simulation, downtime_ms: u64, step_ms: i64) {
    sim.host.reboot();
    sim.host.advance_time_ms(downtime_ms);
    sim.host.step_wall_clock_ms(step_ms);
    *sim = sim.restart_copy();
}

fn take_snapshot(sim: &mut Simulation) {
    while !sim.advance_snapshot(1000) {}
}

#[test]
fn slow_boot_followed_by_correct_boot_counts_each_interval_once() {
    for takes_snapshot in [false, true] {
        let mut sim = Simulation::new(0, &[]);
        sim.assert_reply("a", "SET session v PX 10000", "OK");

        reboot(&mut sim, 1000, -HOUR_MS);
        sim.assert_reply("a", "PTTL session", "10000");
        sim.advance_time_ms(2000);
        sim.assert_reply("a", "INCR writes", "1");
        if takes_snapshot {
            take_snapshot(&mut sim);
        }

        reboot(&mut sim, 3000, HOUR_MS);
        sim.assert_reply("a", "PTTL session", "4000");
    }
}

#[test]
fn boots_with_slow_clocks_never_expire_a_key_early_and_lose_no_downtime() {
    const TTL_MS: u64 = 100_000;
    for_each_seed(200, |seed| {
        let (mut sim, mut rng) = (Simulation::new(0, &[]), fastrand::Rng::with_seed(seed));
        sim.assert_reply("a", &format!("SET session v PX {TTL_MS}"), "OK");
        let (mut remaining_ms, mut skew_ms) = (TTL_MS, 0);
        for _ in 0..20 {
            let (downtime_ms, uptime_ms) = (rng.u64(..2000), rng.u64(..2000));
            let new_skew_ms = if rng.bool() { 0 } else { -rng.i64(100..=HOUR_MS) };
            reboot(&mut sim, downtime_ms, new_skew_ms - skew_ms);
            sim.advance_time_ms(uptime_ms);
            (remaining_ms, skew_ms) = (remaining_ms - downtime_ms - uptime_ms, new_skew_ms);
            match rng.u8(..4) {
                0 => take_snapshot(&mut sim),
                1 => sim = sim.restart_copy(),
                2 => sim.assert_reply("a", "INCR writes", "..."),
                _ => {}
            }
            let actual_ms = sim.call("a", "PTTL session").integer();
            if skew_ms == 0 {
                assert_eq!(actual_ms, remaining_ms as i64);
            }
            assert!(actual_ms >= remaining_ms as i64, "{actual_ms} ms, expected {remaining_ms} ms");
        }
    });
}

#[test]
fn backward_step_that_a_reboot_undoes_is_not_counted_as_downtime() {
    // A hardware clock is only accurate to a second, so it may undo a little less than the step.
    for (error_ms, expected_ttl_ms) in [(0, "8500"), (-900, "9000")] {
        for takes_snapshot in [false, true] {
            let mut sim = Simulation::new(0, &[]);
            sim.assert_reply("a", "SET session v PX 10000", "OK");
            sim.host.step_wall_clock_ms(-HOUR_MS);
            sim.advance_time_ms(1000);
            if takes_snapshot {
                take_snapshot(&mut sim);
            }
            reboot(&mut sim, 500, HOUR_MS + error_ms);
            sim.assert_reply("a", "PTTL session", expected_ttl_ms);
        }
    }
}

#[test]
fn downtime_counts_in_full_after_a_fast_clock_was_corrected() {
    let mut sim = Simulation::new(0, &[]);
    for step_ms in [1000 * HOUR_MS, -1000 * HOUR_MS] {
        sim.host.step_wall_clock_ms(step_ms);
        sim.assert_reply("a", "INCR writes", "...");
    }
    sim.assert_reply("a", "SET session v PX 10000", "OK");
    for expected_ttl_ms in ["7000", "4000", "1000"] {
        reboot(&mut sim, 3000, 0);
        sim.assert_reply("a", "PTTL session", expected_ttl_ms);
    }
}

#[test]
fn catching_up_as_a_follower_does_not_hide_later_downtime() {
    let mut leader = Simulation::new(0, &[]);
    leader.assert_reply("a", "INCR writes", "1");
    leader.advance_time_ms(HOUR_MS as u64);
    leader.assert_reply("a", "SET session v PX 10000", "OK");

    // Both batches arrived together, the first one an hour late. Then the follower rebooted.
    let received = leader.host.clocks;
    let mut follower = Simulation::new(0, &[]);
    follower.host.advance_time_ms(HOUR_MS as u64 + 4000);
    follower.host.reboot();
    for batch in &leader.host.log {
        follower.engine.apply_committed(batch, Some(received), follower.host.clocks).unwrap();
    }
    follower.assert_reply("a", "PTTL session", "6000");
}

/// An engine with both kinds of key locks and an ordinary key, which all expire in ten seconds.
fn build_simulation_with_key_locks() -> Simulation {
    let mut sim = Simulation::new(0, &[("lock-keys".into(), "named:*".into())]);
    sim.assert_reply("a", "SET acquired owner NX PX 10000", "OK");
    sim.assert_reply("a", "HSET named:job owner 1", "1");
    sim.assert_reply("a", "PEXPIRE named:job 10000", "1");
    sim.assert_reply("a", &format!("SET {READER_LEASE_KEY} 1 PX 10000"), "OK");
    sim.assert_reply("a", "SET session v PX 10000", "OK");
    sim
}

#[track_caller]
fn assert_key_locks_expire_in(sim: &mut Simulation, expected_ms: u64) {
    for key in ["acquired", "named:job", READER_LEASE_KEY] {
        sim.assert_reply("a", &format!("PTTL {key}"), &expected_ms.to_string());
    }
}

#[test]
fn key_locks_keep_their_lease_across_a_forward_step_and_later_restarts() {
    for takes_snapshot in [false, true] {
        let mut sim = build_simulation_with_key_locks();
        if takes_snapshot {
            take_snapshot(&mut sim);
        }
        reboot(&mut sim, 1000, HOUR_MS);
        sim.assert_reply("a", "GET session", "nil");
        sim.assert_reply("b", "SET acquired other NX PX 10000", "nil");
        assert_key_locks_expire_in(&mut sim, 10_000);

        // Replay repeats the extension exactly once.
        sim.advance_time_ms(500);
        sim = sim.restart_copy();
        assert_key_locks_expire_in(&mut sim, 9500);
        take_snapshot(&mut sim);
        sim = sim.restart_copy();
        assert_key_locks_expire_in(&mut sim, 9500);

        sim.advance_time_ms(9501);
        sim.assert_reply("a", "EXISTS acquired named:job", "0");
    }
}

#[test]
fn key_lock_that_expired_before_the_last_batch_is_not_revived() {
    let mut sim = build_simulation_with_key_locks();
    // No tick runs, so the expired keys are still stored.
    sim.host.advance_time_ms(10_001);
    sim.assert_reply("a", "INCR writes", "1");
    reboot(&mut sim, 1000, HOUR_MS);
    sim.assert_reply("a", "EXISTS acquired named:job", "0");
}

#[test]
fn key_locks_keep_their_lease_if_the_extension_cannot_be_logged() {
    let mut sim = build_simulation_with_key_locks();
    sim.host.is_disk_full = true;
    reboot(&mut sim, 1000, HOUR_MS);
    assert_key_locks_expire_in(&mut sim, 10_000);
}

#[test]
fn snapshot_of_a_rebooted_follower_does_not_end_a_lease() {
    let group = [("group".into(), "1=localhost:1".into())];
    let mut sim = Simulation::new(0, &group);
    sim.assert_reply("a", "SET acquired owner NX PX 10000", "OK");
    sim.host.reboot();
    sim.host.step_wall_clock_ms(HOUR_MS);
    let mut follower = sim.replay_copy();
    take_snapshot(&mut follower);

    let mut leader = follower.replay_copy();
    leader.engine.become_leader(leader.host.clocks);
    leader.assert_reply("a", "PTTL acquired", "10000");
}
