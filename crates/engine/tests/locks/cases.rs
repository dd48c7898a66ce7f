//! Cases that the seeded simulation does not cover: exact timing, limits, scale and administration.

use std::collections::BTreeSet;
use std::time::Duration;

use latchdb_testkit::Request;
use latchdb_testkit::simulation::Simulation;

fn new_simulation() -> Simulation {
    Simulation::new(0, &[])
}

/// Returns the token.
#[track_caller]
fn acquire(sim: &mut Simulation, arguments: &str) -> i64 {
    sim.call("holder", &format!("LOCK.ACQUIRE {arguments}")).items()[0].integer()
}

#[track_caller]
fn queue_waiter(sim: &mut Simulation, client: &str, arguments: &str) {
    let request = Request::parse(&format!("LOCK.ACQUIRE {arguments} WAIT FOREVER"));
    assert_eq!(sim.send(client, &[request]), []);
}

fn is_granted(sim: &mut Simulation, client: &str) -> bool {
    sim.read(client).pop().is_some_and(|reply| reply.items().len() == 2)
}

fn acquire_many(sim: &mut Simulation, count: usize, arguments: impl Fn(usize) -> String) {
    let line = |number| Request::parse(&format!("LOCK.ACQUIRE {}", arguments(number)));
    let replies = sim.send("holder", &(0..count).map(line).collect::<Vec<_>>());
    assert!(replies.iter().all(|reply| reply.items().len() == 2));
}

#[test]
fn next_tick_is_one_millisecond_after_the_lease_ends() {
    let mut sim = new_simulation();
    sim.advance_time_ms(1);
    acquire(&mut sim, "x a 7");
    assert_eq!(sim.engine.time_until_next_tick(), Duration::from_millis(8));
}

#[test]
fn request_replaces_expired_grants_before_the_next_tick() {
    for (first, second, next) in
        [("", None, ""), ("LIMIT 2", Some(500), "LIMIT 2"), ("SHARED", Some(9), "")]
    {
        let mut sim = new_simulation();
        let token = acquire(&mut sim, &format!("x a 10 {first} ALSO y"));
        second.map(|lease_ms| acquire(&mut sim, &format!("x b {lease_ms} {first}")));
        queue_waiter(&mut sim, "waiter", "y w 100");
        sim.host.advance_time_ms(11);
        sim.assert_reply("c", &format!("LOCK.GUARD x {token}"), "-LOCKLOST ...");
        acquire(&mut sim, &format!("x c 100 {next}"));
        assert!(is_granted(&mut sim, "waiter"));
        let mut sim = sim.restart_copy();
        sim.assert_reply("c", &format!("LOCK.GUARD x {token}"), "-LOCKLOST ...");
        sim.assert_reply("d", &format!("LOCK.ACQUIRE x d 100 {next}"), "nil");
    }
}

#[test]
fn lease_survives_a_forward_step_across_a_reboot_and_a_second_restart() {
    let mut sim = new_simulation();
    let token = acquire(&mut sim, "x a 1000 MAXHOLD 1000");
    sim.host.step_wall_clock_ms(3_600_000);
    sim.host.reboot();
    let mut sim = sim.restart_copy();
    sim.advance_time_ms(500);
    let mut sim = sim.restart_copy();
    sim.assert_reply("a", &format!("LOCK.GUARD x {token}"), "OK");
    sim.assert_reply("a", &format!("LOCK.RENEW x {token} 1000"), "-LOCKCAP ...");
    sim.advance_time_ms(501);
    sim.assert_reply("a", "LOCK.INFO x", "nil");
}

#[test]
fn snapshot_preserves_the_last_token_after_its_grant_ends() {
    let mut sim = new_simulation();
    acquire_many(&mut sim, 10, |number| format!("{number} a 10"));
    let last = acquire(&mut sim, "x a 10");
    sim.assert_reply("a", "LOCK.BREAK x", "1");
    sim.assert_reply("a", "SAVE", "OK");
    assert!(acquire(&mut sim.restart_copy(), "x a 10") > last);
}

#[test]
fn tokens_stay_below_two_to_the_53rd_with_a_far_future_clock() {
    let mut sim = new_simulation();
    sim.host.step_wall_clock_ms(1000 * 365 * 24 * 3_600_000);
    let mut sim = sim.restart_copy();
    let (first, second) = (acquire(&mut sim, "x a 10"), acquire(&mut sim, "y a 10"));
    assert!(first < second && second < 1 << 53);
}

#[test]
fn queue_advances_when_a_waiter_is_unblocked_or_killed() {
    for (command, reply) in [("CLIENT UNBLOCK", "1"), ("CLIENT KILL ID", "1")] {
        let mut sim = new_simulation();
        acquire(&mut sim, "x a 1000 SHARED");
        let id = sim.call("writer", "CLIENT ID");
        queue_waiter(&mut sim, "writer", "x w 1000");
        queue_waiter(&mut sim, "reader", "x r 1000 SHARED");
        sim.assert_reply("admin", &format!("{command} {id}"), reply);
        assert!(is_granted(&mut sim, "reader"));
    }
}

#[test]
fn write_pause_delays_grants_to_waiters() {
    let mut sim = new_simulation();
    acquire(&mut sim, "x a 10");
    queue_waiter(&mut sim, "b", "x b 1000");
    sim.assert_reply("admin", "CLIENT PAUSE 100 WRITE", "OK");
    sim.advance_time_ms(100);
    assert!(!is_granted(&mut sim, "b"));
    sim.advance_time_ms(1);
    assert!(is_granted(&mut sim, "b"));
}

#[test]
fn long_deadlock_cycle_is_detected_with_a_bounded_error_message() {
    let mut sim = new_simulation();
    acquire_many(&mut sim, 500, |number| format!("{number} {number} 1000"));
    (0..499).for_each(|index| {
        queue_waiter(&mut sim, &index.to_string(), &format!("{} {index} 1000", index + 1))
    });
    let error = sim.call("last", "LOCK.ACQUIRE 0 499 1000 WAIT 10").to_string();
    assert!(error.starts_with("-DEADLOCK") && error.ends_with("through 500 owners"), "{error}");
    assert!(error.len() < 1000);
}

#[test]
fn deadlock_is_detected_behind_a_long_queue() {
    let mut sim = new_simulation();
    acquire(&mut sim, "x a 1000");
    acquire(&mut sim, "y b 1000");
    (0..12_000)
        .for_each(|index| queue_waiter(&mut sim, &index.to_string(), &format!("x {index} 1000")));
    queue_waiter(&mut sim, "b", "x b 1000");
    sim.assert_reply("a", "LOCK.ACQUIRE y a 1000 WAIT 10", "-DEADLOCK ...");
}

#[test]
fn simultaneous_lease_expiries_are_spread_over_several_ticks() {
    let mut sim = new_simulation();
    acquire_many(&mut sim, 3000, |number| format!("{number} a 10"));
    let is_held =
        |sim: &mut Simulation| !sim.call("a", "INFO locks").text().contains("locks_held:0\r");
    sim.advance_time_ms(11);
    assert!(is_held(&mut sim));
    sim.assert_reply("a", "LOCK.LIST 0 COUNT 5000", r#"["0", []]"#);
    (0..2).for_each(|_| sim.advance_time_ms(1));
    assert!(!is_held(&mut sim));
}

#[test]
fn paging_lists_every_lock_and_lock_key_once() {
    let mut sim = Simulation::new(0, &[("lock-keys".into(), "key:*".into())]);
    acquire_many(&mut sim, 700, |number| format!("{number} a 1000"));
    (0..300).for_each(|number| sim.assert_reply("a", &format!("SETNX key:{number} a"), "1"));
    let (mut cursor, mut names) = ("0".to_owned(), BTreeSet::new());
    loop {
        let page = sim.call("a", &format!("LOCK.LIST {cursor} COUNT 20"));
        assert!(page.items()[1].items().len() < 100);
        assert!(page.items()[1].items().iter().all(|name| names.insert(name.text().to_owned())));
        cursor = page.items()[0].text().to_owned();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(names.len(), 1000);
}

#[test]
fn names_are_limited_in_length_and_number() {
    let mut sim = new_simulation();
    let names =
        |count: usize| (1..count).map(|index| index.to_string()).collect::<Vec<_>>().join(" ");
    sim.assert_reply("a", &format!("LOCK.ACQUIRE {} a 10", "n".repeat(4097)), "-ERR ...");
    sim.assert_reply("a", &format!("LOCK.ACQUIRE x {} 10", "o".repeat(4097)), "-ERR ...");
    sim.assert_reply("a", &format!("LOCK.ACQUIRE 0 a 10 ALSO {}", names(257)), "-ERR ...");
    acquire(&mut sim, &format!("{0} {0} 10 ALSO {1}", "n".repeat(4096), names(256)));
}

#[test]
fn tokens_increase_without_a_log_after_a_backward_clock_step() {
    let mut sim = Simulation::new(1, &[("appendonly".into(), "no".into())]);
    let mut last = 0;
    for round in 0..6 {
        for name in ["a", "b"] {
            let token =
                sim.call("c", &format!("LOCK.ACQUIRE {name}{round} me 10")).items()[0].integer();
            assert!(token > std::mem::replace(&mut last, token));
            if round % 2 == 1 && name == "a" {
                sim.assert_reply("c", "SAVE", "OK");
            }
            sim.advance_time_ms(1000);
        }
        sim.host.step_wall_clock_ms(-3_600_000);
        sim.host.reboot();
        sim = sim.restart_copy();
    }
}
