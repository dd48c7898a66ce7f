//! Arbitrary records in the log or a snapshot are either rejected or replay to usable data.

use latchdb_store::Record;
use latchdb_testkit::Request;

use crate::samples;

pub fn build_seeds() -> Vec<Vec<u8>> {
    let log_and_snapshot = |seed| {
        let mut sim = samples::build_filled_simulation(seed);
        let log = sim.host.log.concat();
        while !sim.advance_snapshot(if seed % 2 == 0 { 1 } else { 1000 }) {}
        [log, sim.host.snapshot.concat()]
    };
    samples::SEEDS.flat_map(log_and_snapshot).collect()
}

pub fn check(input: &[u8]) {
    for record in Record::read_all(input).map_while(Result::ok) {
        assert!(!record.to_string().contains(char::is_control));
        // A valid record can legitimately exceed the fuzzer's memory limit.
        if matches!(record, Record::Write { offset: 0x10_0000..0xffff_ffff, .. }) {
            return;
        }
    }
    let mut sim = samples::build_simulation();
    if sim.engine.store().replay(input).is_ok() {
        sim.host.log.push(input.to_vec());
        let mut sim = sim.restart_copy();
        sim.advance_time_ms(1000);
        sim.send(
            "reader",
            &["LOCK.TOP", "INFO", "KEYS *", "LOCK.ACQUIRE new me 10"].map(Request::parse),
        );
        while !sim.advance_snapshot(64) {}
        sim.replay_copy();
    }
}
