//! Expiry under wall clock steps, restarts and a full disk.

use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, for_each_seed};

const HOUR_MS: i64 = 3_600_000;
const HELD: &str = "\"owner\"";

/// Creates an engine with a key that expires in ten seconds. It is not known to be a lock, so every
/// kind of downtime counts.
fn new_simulation_with_lease() -> Simulation {
    let mut sim = Simulation::new(0, &[]);
    sim.assert_reply("a", "SET lock owner PX 10000", "OK");
    sim
}

#[track_caller]
fn assert_lease_ends_in(sim: &mut Simulation, ms: u64) {
    sim.assert_reply("a", "PTTL lock", &ms.to_string());
    sim.advance_time_ms(ms);
    sim.assert_reply("a", "GET lock", HELD);
    sim.advance_time_ms(1);
    sim.assert_reply("a", "GET lock", "nil");
}

#[test]
fn wall_clock_step_does_not_move_relative_expiry() {
    for step_ms in [HOUR_MS, -HOUR_MS] {
        let mut sim = new_simulation_with_lease();
        sim.host.step_wall_clock_ms(step_ms);
        sim.advance_time_ms(4000);
        assert_lease_ends_in(&mut sim, 6000);
    }
}

#[test]
fn absolute_times_follow_the_wall_clock_after_a_step() {
    let mut sim = new_simulation_with_lease();
    let expires_at = sim.call("a", "PEXPIRETIME lock").integer();
    sim.host.step_wall_clock_ms(HOUR_MS);
    assert_eq!(sim.call("a", "PEXPIRETIME lock").integer(), expires_at + HOUR_MS);
    sim.assert_reply("a", &format!("PEXPIREAT lock {}", expires_at + HOUR_MS + 500), "1");
    assert_lease_ends_in(&mut sim, 10_500);
}

#[test]
fn step_before_reboot_does_not_move_relative_expiry() {
    for step_ms in [HOUR_MS, -HOUR_MS] {
        let mut sim = new_simulation_with_lease();
        sim.host.step_wall_clock_ms(step_ms);
        sim.advance_time_ms(1000);
        sim.host.reboot();
        sim.host.advance_time_ms(3000);
        assert_lease_ends_in(&mut sim.restart_copy(), 6000);
    }
}

#[test]
fn forward_step_during_downtime_does_not_move_relative_expiry() {
    let mut sim = new_simulation_with_lease();
    sim.host.advance_time_ms(4000);
    sim.host.step_wall_clock_ms(HOUR_MS);
    assert_lease_ends_in(&mut sim.restart_copy(), 6000);
}

#[test]
fn backward_step_while_the_server_is_down_prolongs_a_lease_by_at_most_the_downtime() {
    let mut sim = new_simulation_with_lease();
    sim.host.advance_time_ms(4000);
    sim.host.step_wall_clock_ms(-HOUR_MS);
    let remaining_ms = sim.restart_copy().call("a", "PTTL lock").integer();
    assert!((6000..=10_000).contains(&remaining_ms), "{remaining_ms} ms are left");
}

#[test]
fn downtime_counts_with_or_without_a_reboot_or_a_snapshot() {
    for (reboots, saves) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut sim = new_simulation_with_lease();
        while saves && !sim.advance_snapshot(100) {}
        if reboots {
            sim.host.reboot();
        }
        sim.host.advance_time_ms(4000);
        assert_lease_ends_in(&mut sim.restart_copy(), 6000);
        sim.host.advance_time_ms(6001);
        sim.restart_copy().assert_reply("a", "GET lock", "nil");
    }
}

#[test]
fn expiry_time_is_the_same_after_every_restart() {
    let mut sim = new_simulation_with_lease();
    let expires_at = sim.call("a", "PEXPIRETIME lock");
    for restart in 0..20 {
        if restart % 3 == 0 {
            sim.host.reboot();
        }
        // The two clocks are never read at exactly the same instant.
        sim.host.clocks.monotonic_us += 100_333;
        sim.host.clocks.unix_us += 100_777;
        sim = sim.restart_copy();
        sim.assert_reply("a", "INCR restarts", "...");
        assert_eq!(sim.call("a", "PEXPIRETIME lock"), expires_at);
    }
}

#[test]
fn steps_restarts_and_snapshots_never_end_a_lease_early() {
    for_each_seed(200, |seed| {
        let (mut sim, mut rng) = (new_simulation_with_lease(), fastrand::Rng::with_seed(seed));
        let mut remaining_ms = 10_000;
        while remaining_ms > 0 {
            let ms = rng.u64(1..=1000).min(remaining_ms);
            remaining_ms -= ms;
            let step_ms = rng.i64(-HOUR_MS..HOUR_MS) >> rng.u8(..20);
            sim.host.advance_time_ms(ms);
            match rng.u8(..5) {
                0 => sim.host.step_wall_clock_ms(step_ms),
                1 => {
                    sim.host.step_wall_clock_ms(step_ms);
                    sim = sim.restart_copy();
                }
                2 => _ = sim.advance_snapshot(1),
                3 => sim.assert_reply("a", "INCR writes", "..."),
                _ => sim = sim.restart_copy(),
            }
            sim.assert_reply("a", "GET lock", HELD);
        }
    });
}

#[test]
fn expired_key_stays_deleted_after_a_backward_step() {
    let mut sim = new_simulation_with_lease();
    sim.host.advance_time_ms(10_001);
    sim.assert_reply("a", "GET lock", "nil");
    sim.host.reboot();
    sim.host.step_wall_clock_ms(-HOUR_MS);
    sim.restart_copy().assert_reply("a", "GET lock", "nil");
}

#[test]
fn active_expiry_deletes_only_expired_keys() {
    let mut sim = Simulation::new(0, &[]);
    let set = |key: u32| Request::parse(&format!("SET {key} v PX {}", 1000 * (1 + key % 3)));
    sim.send("a", &(0..3000).map(set).collect::<Vec<_>>());
    sim.assert_reply("a", "SET lasting v", "OK");
    sim.advance_time_ms(100);
    for remaining_keys in ["2001", "1001", "1"] {
        sim.advance_time_ms(1000);
        sim.assert_reply("a", "DBSIZE", remaining_keys);
    }
}

#[test]
fn full_disk_rejects_writes_but_serves_reads_and_hides_expired_keys() {
    let mut sim = new_simulation_with_lease();
    sim.assert_reply("a", "SET lasting v", "OK");
    let batches = sim.host.log.len();
    sim.with_full_disk(|sim| {
        sim.assert_reply("a", "GET lock", HELD);
        sim.advance_time_ms(10_001);
        sim.assert_reply("a", "GET lock", "nil");
        sim.assert_reply("a", "KEYS *", "[\"lasting\"]");
        sim.assert_reply("a", "SET lock other NX", "-MISCONF ...");
        let reads = Request::transaction(["GET lasting", "EXISTS lock"].map(Request::parse));
        assert_eq!(sim.send("a", &reads)[3].to_string(), "[\"v\", 0]");
    });
    assert_eq!(sim.host.log.len(), batches);
    sim.assert_reply("a", "SET lock other NX", "OK");
    sim.restart_copy().assert_reply("a", "GET lock", "\"other\"");
}
