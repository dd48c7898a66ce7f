//! The cost of a wait does not grow with the number of holders and waiters.
//!
//! Simulated time stands still in these tests, so the deadlock detector's budget is never refilled.
//! If it still finds a long cycle after thousands of waits, those waits took few steps each.

use latchdb_testkit::Request;
use latchdb_testkit::simulation::Simulation;

const CLIENT_COUNT: usize = 3000;

fn acquire_all(sim: &mut Simulation, arguments: impl Iterator<Item = String>) {
    let requests: Vec<_> =
        arguments.map(|suffix| Request::parse(&format!("LOCK.ACQUIRE {suffix}"))).collect();
    assert!(sim.send("holder", &requests).iter().all(|reply| reply.items().len() == 2));
}

/// Queues each request on a connection of its own.
fn queue_all(sim: &mut Simulation, arguments: impl Iterator<Item = String>) {
    for arguments in arguments {
        let request = Request::parse(&format!("LOCK.ACQUIRE {arguments} WAIT FOREVER"));
        assert_eq!(sim.send(&arguments, &[request]), []);
    }
}

/// Closes a cycle of `len` owners, and returns whether that was reported.
fn is_cycle_detected(sim: &mut Simulation, prefix: &str, len: usize) -> bool {
    acquire_all(sim, (0..len).map(|index| format!("{prefix}{index} {prefix}{index} 60000")));
    queue_all(sim, (1..len).map(|index| format!("{prefix}{index} {prefix}{} 60000", index - 1)));
    let request = format!("LOCK.ACQUIRE {prefix}0 {prefix}{} 60000 WAIT FOREVER", len - 1);
    let replies = sim.send(&request, &[Request::parse(&request)]);
    replies.first().is_some_and(|reply| reply.to_string().starts_with("-DEADLOCK"))
}

fn queue_readers_behind_writer(sim: &mut Simulation) {
    acquire_all(sim, (0..CLIENT_COUNT).map(|index| format!("x holder{index} 60000 SHARED")));
    queue_all(sim, ["x writer 60000".to_owned()].into_iter());
    queue_all(sim, (0..CLIENT_COUNT).map(|index| format!("x reader{index} 60000 SHARED")));
}

fn give_each_reader_a_lock(sim: &mut Simulation) {
    acquire_all(sim, (0..CLIENT_COUNT).map(|index| format!("own{index} reader{index} 60000")));
}

#[test]
fn readers_behind_a_writer_do_not_search_the_shared_holders() {
    for (holds_other_lock, is_awaited) in [(false, false), (true, false), (true, true)] {
        let mut sim = Simulation::new(0, &[]);
        if holds_other_lock {
            give_each_reader_a_lock(&mut sim);
        }
        if is_awaited {
            queue_all(
                &mut sim,
                (0..CLIENT_COUNT).map(|index| format!("own{index} waiter{index} 60000")),
            );
        }
        queue_readers_behind_writer(&mut sim);
        assert!(is_cycle_detected(&mut sim, "cycle", 200));
    }
}

#[test]
fn cycle_through_a_grant_that_a_rollback_restored_is_detected() {
    let mut sim = Simulation::new(0, &[]);
    let token = sim.call("a", "LOCK.ACQUIRE y a 60000").items()[0].integer();
    queue_readers_behind_writer(&mut sim);
    let requests = [&format!("LOCK.RELEASE y {token}"), "TX.ASSERT NOTNIL GET missing"];
    sim.send("a", &Request::transaction(requests.map(Request::parse)));
    // The forward search reaches this holder last.
    queue_all(&mut sim, ["y holder0 60000".to_owned()].into_iter());
    sim.assert_reply("a", "LOCK.ACQUIRE x a 60000 WAIT FOREVER", "-DEADLOCK ...");
}

#[test]
fn waiters_for_several_locks_do_not_search_each_other() {
    let mut sim = Simulation::new(0, &[]);
    acquire_all(&mut sim, ["x holder 60000".to_owned()].into_iter());
    queue_all(
        &mut sim,
        (0..CLIENT_COUNT).map(|index| format!("x waiter{index} 60000 ALSO y{index}")),
    );
    assert!(is_cycle_detected(&mut sim, "cycle", 200));
}

#[test]
fn waiters_do_not_search_the_waits_of_their_holder() {
    let mut sim = Simulation::new(0, &[]);
    acquire_all(&mut sim, ["x a 60000".to_owned(), "y b 60000".to_owned()].into_iter());
    queue_all(&mut sim, (0..CLIENT_COUNT).map(|index| format!("y a {}", 60000 + index)));
    queue_all(&mut sim, (0..CLIENT_COUNT).map(|index| format!("x waiter{index} 60000")));
    assert!(is_cycle_detected(&mut sim, "cycle", 200));
}

#[test]
fn cycle_through_thousands_of_waiters_for_several_locks_is_detected() {
    let mut sim = Simulation::new(0, &[]);
    acquire_all(&mut sim, ["x a 60000", "y b 60000", "z c 60000"].map(String::from).into_iter());
    queue_all(
        &mut sim,
        (0..CLIENT_COUNT).map(|index| format!("x waiter{index} 60000 ALSO w{index}")),
    );
    queue_all(&mut sim, ["x last 60000 ALSO y", "z b 60000"].map(String::from).into_iter());
    sim.assert_reply("c", "LOCK.ACQUIRE x c 60000 WAIT FOREVER", "-DEADLOCK ...");
}

#[test]
fn searches_that_are_long_in_both_directions_share_a_budget_that_refills() {
    let mut sim = Simulation::new(0, &[]);
    acquire_all(&mut sim, (0..CLIENT_COUNT).map(|index| format!("x holder{index} 60000 SHARED")));
    acquire_all(&mut sim, (0..CLIENT_COUNT).map(|index| format!("own{index} writer 60000")));
    queue_all(&mut sim, (0..200).map(|index| format!("x writer {}", 60000 + index)));
    assert!(!is_cycle_detected(&mut sim, "long", 200));
    assert!(is_cycle_detected(&mut sim, "short", 40));
    sim.advance_time_ms(10);
    assert!(is_cycle_detected(&mut sim, "later", 200));
}

#[test]
fn top_lists_the_longest_queues_as_waiters_join_and_leave() {
    let mut sim = Simulation::new(0, &[]);
    acquire_all(
        &mut sim,
        ["oldest a 60000", "x a 60000", "y a 60000"].map(String::from).into_iter(),
    );
    queue_all(&mut sim, ["x b 60000", "x c 60000", "y d 60000"].map(String::from).into_iter());
    let get_first_name = |sim: &mut Simulation| {
        sim.call("a", "LOCK.TOP COUNT 1").items()[0].items()[1].text().to_owned()
    };
    assert_eq!(get_first_name(&mut sim), "x");
    for client in ["e", "f"] {
        sim.send(client, &[Request::parse("LOCK.ACQUIRE y e 60000 WAIT 10")]);
    }
    assert_eq!(get_first_name(&mut sim), "y");
    sim.advance_time_ms(11);
    assert_eq!(get_first_name(&mut sim), "x");
}
