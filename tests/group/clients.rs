//! The Rust client and `latchdb lock run` during failovers.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use latchdb_client::blocking::Client;
use latchdb_client::{Lock, Servers, redis};
use latchdb_testkit::{ChildGuard, LineReader, wait_until};

use crate::*;

/// Long enough to outlast an election on a loaded machine.
const LEASE: Duration = Duration::from_secs(6);

/// Lists the leader first, so that the client connects to the node that will fail.
fn format_urls(group: &Group) -> String {
    let leader = group.wait_for_leader();
    let ids = [leader].into_iter().chain(group.other_ids(leader));
    Vec::from_iter(ids.map(|id| format!("redis://127.0.0.1:{}", group.port(id)))).join(",")
}

fn connect_lock_client(group: &Group) -> Client {
    Client::connect_to(&Servers::parse(&format_urls(group)).unwrap()).unwrap()
}

/// Pauses the leader, then kills its successor, and waits for a renewal of lock `name` after each.
fn fail_over_twice(group: &mut Group, name: &str) {
    let wait_for_renewal = |group: &Group| {
        let get_renewal_count = || {
            let info = group.call(&format!("LOCK.INFO {name}")).to_string();
            info.split_once("renewals")
                .expect("the lock is held")
                .1
                .split(']')
                .next()
                .map(String::from)
        };
        let before = get_renewal_count();
        wait_until("the lock is renewed", || get_renewal_count() != before);
    };
    let first_leader = group.wait_for_leader();
    group.pause_node(first_leader);
    wait_for_renewal(group);
    group.resume_node(first_leader);
    group.wait_for_convergence();
    group.kill_node(group.wait_for_leader());
    wait_for_renewal(group);
}

#[test]
fn holder_keeps_its_lock_and_waiter_keeps_waiting_across_failovers() {
    let mut group = configure_group().start();
    let (client, waiting_client) = (connect_lock_client(&group), connect_lock_client(&group));
    let guard = client.lock(Lock::new("x").lease(LEASE)).unwrap();
    let waiter =
        std::thread::spawn(move || (waiting_client.lock("x").unwrap().token(), Instant::now()));
    wait_until("the waiter is queued", || group.call("LOCK.INFO x").to_string().contains("waited"));
    fail_over_twice(&mut group, "x");
    assert!(!guard.is_lost());
    let (token, released_at) = (guard.token(), Instant::now());
    guard.release().unwrap();
    wait_until("the waiter is granted the lock", || waiter.is_finished());
    let (next_token, granted_at) = waiter.join().unwrap();
    assert!(next_token > token && granted_at > released_at);
}

#[test]
fn lock_run_keeps_its_command_running_across_failovers() {
    let mut group = configure_group().password("secret").start();
    let mut run = Command::new(LATCHDB);
    run.args(["lock", "run", "x", "--url", &format_urls(&group), "--lease", &format!("{LEASE:?}")]);
    run.args(["--", "sh", "-c", "echo started; cat; exit 7"]).env("LATCHDB_PASSWORD", "secret");
    let mut run = ChildGuard::spawn(run.stdin(Stdio::piped()).stdout(Stdio::piped()));
    assert_eq!(LineReader::new(run.stdout.take().unwrap()).read_line().unwrap(), "started");
    fail_over_twice(&mut group, "x");
    // This closes the standard input, which ends `cat`.
    assert_eq!(run.wait_for_exit().code(), Some(7));
    group.assert_reply("LOCK.INFO x", "nil");
}

#[test]
fn each_transaction_is_applied_once_when_the_leader_is_killed() {
    let mut group = configure_group().start();
    let (client, should_stop) = (connect_lock_client(&group), AtomicBool::new(false));
    let commit = |id: u64| {
        let push = redis::pipe().rpush("ids", id).clone();
        if id.is_multiple_of(2) {
            client.commit(&push)
        } else {
            client.watch("w", |_| Ok(push.clone()))
        }
    };
    let results: Vec<latchdb_client::Result<()>> = std::thread::scope(|scope| {
        let ids = (0..20_000).take_while(|_| !should_stop.load(Ordering::Relaxed));
        let committer = scope.spawn(|| ids.map(commit).collect());
        for _ in 0..3 {
            let length = group.call("LLEN ids").integer();
            wait_until("another transaction commits", || group.call("LLEN ids").integer() > length);
            fail_over(&mut group);
        }
        should_stop.store(true, Ordering::Relaxed);
        committer.join().unwrap()
    });
    results.iter().for_each(|result| assert!(result.is_ok(), "{result:?}"));
    let ids = group.call("LRANGE ids 0 -1");
    let ids = ids.items().iter().map(|id| id.text().parse::<usize>().unwrap());
    assert!(ids.eq(0..results.len()), "a transaction was lost or repeated");
}
