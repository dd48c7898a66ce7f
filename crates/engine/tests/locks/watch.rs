//! The cases of `LOCK.WATCH` that the seeded simulation does not cover.

use std::time::Duration;

use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Value};

/// Acquires the lock `x` for 10 ms, and blocks the client `watcher` on that grant.
fn start_watched_lease(wait: &str) -> Simulation {
    let mut sim = Simulation::new(0, &[]);
    let token = sim.call("a", "LOCK.ACQUIRE x a 10").items()[0].integer();
    let request = Request::parse(&format!("LOCK.WATCH x {token} WAIT {wait}"));
    assert_eq!(sim.send("watcher", &[request]), []);
    sim
}

#[track_caller]
fn assert_loss_reported(sim: &mut Simulation) {
    assert_eq!(sim.read("watcher"), [Value::Array(vec![Value::Integer(0), Value::Nil])]);
}

#[test]
fn expiry_is_reported_during_a_pause() {
    let mut sim = start_watched_lease("FOREVER");
    sim.assert_reply("a", "CLIENT PAUSE 1000 WRITE", "OK");
    assert_eq!(sim.engine.time_until_next_tick(), Duration::from_millis(11));
    sim.advance_time_ms(11);
    assert_loss_reported(&mut sim);
}

#[test]
fn late_tick_reports_an_expiry_that_preceded_the_timeout() {
    let mut sim = start_watched_lease("20");
    sim.advance_time_ms(100);
    assert_loss_reported(&mut sim);
}

#[test]
fn timeout_is_not_counted_as_a_lock_timeout() {
    let mut sim = start_watched_lease("5");
    sim.advance_time_ms(6);
    assert_eq!(sim.read("watcher"), [Value::Nil]);
    assert!(sim.call("a", "INFO locks").to_string().contains("lock_timeouts:0"));
}
