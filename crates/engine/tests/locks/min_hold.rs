//! The cases of `MINHOLD` that the seeded simulation does not cover.

use latchdb_store::Version;
use latchdb_testkit::simulation::Simulation;

#[test]
fn minimum_hold_needs_feature_version_2() {
    let mut sim = Simulation::new(0, &[]);
    sim.engine.store().journal.set_version(Version::V1);
    sim.assert_reply(
        "a",
        "LOCK.ACQUIRE x a 100 MINHOLD 5",
        "-ERR this needs feature version 2, ...",
    );
    sim.assert_reply("a", "LOCK.INFO x", "nil");
}

#[test]
fn minimum_hold_applies_before_the_expired_lease_is_removed() {
    let mut sim = Simulation::new(0, &[]);
    sim.call("a", "LOCK.ACQUIRE x a 10 MINHOLD 100");
    sim.host.advance_time_ms(100);
    sim.assert_reply("b", "LOCK.ACQUIRE x b 10", "nil");
    sim.host.advance_time_ms(1);
    assert_eq!(sim.call("b", "LOCK.ACQUIRE x b 10").items()[1].integer(), 10);
}

#[test]
fn only_the_lease_counts_as_an_expiry() {
    let mut sim = Simulation::new(0, &[]);
    sim.call("a", "LOCK.ACQUIRE expired a 10 MINHOLD 100");
    let token = sim.call("a", "LOCK.ACQUIRE released a 10 MINHOLD 100").items()[0].integer();
    sim.assert_reply("a", &format!("LOCK.RELEASE released {token}"), "1");
    sim.advance_time_ms(50);
    sim.advance_time_ms(51);
    let info = sim.call("a", "INFO locks").to_string();
    assert!(info.contains("lock_expiries:1") && info.contains("lock_grants:0"), "{info}");
}
