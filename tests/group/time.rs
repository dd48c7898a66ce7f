//! Leases and expiry across elections and clock skew.

use std::time::{Duration, Instant};

use latchdb_testkit::wait_until;

use crate::*;

const YEAR_SECONDS: i64 = 365 * 86_400;

fn reboot_every_node(group: &mut Group, clock_offset_seconds: i64) {
    group.ids().into_iter().for_each(|id| group.kill_node(id));
    for id in group.ids() {
        group.set_clock(id, clock_offset_seconds);
        group.reboot_node(id);
        group.start_node(id);
    }
}

#[test]
fn repeated_elections_neither_shorten_nor_extend_a_lease() {
    const LEASE: Duration = Duration::from_secs(3);
    let mut group = configure_group().with_separate_machines().start();
    let requested_at = Instant::now();
    acquire_lock(&group, "x", LEASE.as_millis() as i64);
    group.assert_reply(&format!("SET lock:x holder PX {}", LEASE.as_millis()), "OK");
    // Each leader's term is shorter than the lease, unless the machine is very slow.
    for round in 0.. {
        if round % 2 == 0 {
            fail_over(&mut group);
        } else {
            group.transfer_leadership(group.wait_for_follower());
        }
        let are_free = [group.call("LOCK.INFO x").is_nil(), group.call("GET lock:x").is_nil()];
        assert!(are_free == [false; 2] || requested_at.elapsed() >= LEASE, "a lease expired early");
        if are_free == [true; 2] {
            break;
        }
        assert!(round < 40, "the lock is still held after {round} leader changes");
        sleep_ms(300);
    }
}

#[test]
fn clock_skew_does_not_expire_a_lease_or_a_key_early() {
    let mut group = configure_group().with_separate_machines().start();
    for (id, offset) in [(1, -YEAR_SECONDS), (2, 0), (3, YEAR_SECONDS)] {
        group.set_clock(id, offset);
    }
    group.transfer_leadership(1);
    let set_at = Instant::now();
    let token = acquire_lock(&group, "x", HOUR_MS);
    group.assert_reply(&format!("SET k v PX {HOUR_MS}"), "OK");
    let assert_not_expired = |group: &Group| {
        let (ttl_ms, elapsed_ms) = (group.call("PTTL k").integer(), set_at.elapsed().as_millis());
        assert!((HOUR_MS - elapsed_ms as i64 - 1..=HOUR_MS).contains(&ttl_ms), "{ttl_ms} ms");
        group.assert_reply(&format!("LOCK.GUARD x {token}"), "OK");
    };
    let mut last_token = token;
    for id in [3, 2, 1, 3, 1] {
        group.transfer_leadership(id);
        assert_not_expired(&group);
        let token = acquire_lock(&group, &format!("after-{last_token}"), HOUR_MS);
        assert!(token > std::mem::replace(&mut last_token, token));
    }

    // After a reboot, a forward clock step is indistinguishable from downtime. The lease must
    // still be valid.
    group.assert_reply(&format!("SET lock:x holder NX PX {HOUR_MS}"), "OK");
    reboot_every_node(&mut group, 2 * YEAR_SECONDS);
    group.assert_reply(&format!("LOCK.GUARD x {token}"), "OK");
    group.assert_reply("SET lock:x contender NX", "nil");
    fail_over(&mut group);
    group.assert_reply("SET lock:x contender NX", "nil");
}

#[test]
fn boots_with_a_slow_and_then_a_correct_clock_do_not_expire_a_key() {
    let mut group = configure_group().with_separate_machines().start();
    group.assert_reply(&format!("SET k v PX {HOUR_MS}"), "OK");
    for offset_seconds in [-2 * YEAR_SECONDS, -YEAR_SECONDS, 0] {
        reboot_every_node(&mut group, offset_seconds);
        group.assert_reply("GET k", "\"v\"");
    }
}

#[test]
fn lagging_clock_neither_delays_nor_reverts_an_expiry() {
    let group = configure_group().with_separate_machines().start();
    group.set_clock(2, -YEAR_SECONDS);
    group.transfer_leadership(1);
    group.assert_reply("SET expired v PX 1", "OK");
    wait_until("the key has expired", || group.call("GET expired").is_nil());
    group.assert_reply("SET expiring v PX 1000", "OK");
    acquire_lock(&group, "x", 1000);
    group.transfer_leadership(2);
    group.assert_reply("GET expired", "nil");
    wait_until("the key and the lease have expired", || {
        group.call("GET expiring").is_nil() && group.call("LOCK.INFO x").is_nil()
    });
    if Group::CAN_SET_CLOCKS {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        wait_until("TIME reports the clock of node 2", || {
            group.transfer_leadership(2);
            let time: i64 = group.call("TIME").items()[0].text().parse().unwrap();
            time.abs_diff(now - YEAR_SECONDS) < 3600
        });
    }
}

#[test]
fn renewal_cap_survives_a_failover() {
    let mut group = configure_group().start();
    let reply = group.call(&format!("LOCK.ACQUIRE x holder {HOUR_MS} MAXRENEWALS 1 RESUME"));
    let renew = format!("LOCK.RENEW x {} {HOUR_MS}", reply.items()[0]);
    group.call(&renew);
    fail_over(&mut group);
    group.assert_reply(&renew, "-LOCKCAP ...");
}
