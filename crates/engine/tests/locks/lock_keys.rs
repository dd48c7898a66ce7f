//! The hold metadata of lock keys is logged and rolled back together with the keys.

use fastrand::Rng;
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Value, for_each_seed};

const KEYS: [&str; 3] = ["lock:a", "lock:b", "plain"];
const MAX_HOLD_MS: i64 = 900;

fn generate_request(rng: &mut Rng) -> Request {
    let (key, other, ms) = (KEYS[rng.usize(..3)], KEYS[rng.usize(..3)], rng.i64(1..MAX_HOLD_MS));
    Request::parse(&match rng.u8(..16) {
        0 => format!("SETNX {key} a"),
        1 => format!("SET {key} a PX {ms}"),
        2 => format!("MSET {key} a {other} b"),
        3 => format!("HSET {key} a 1"),
        4 => format!("HDEL {key} a"),
        5 => format!("PERSIST {key}"),
        6 => format!("RENAME {key} {other}"),
        7 => format!("COPY {key} {other} DB {} REPLACE", rng.u8(..2)),
        8 => format!("MOVE {key} 1"),
        9 => format!("GETEX {key} PX {ms}"),
        10 => ["SWAPDB 0 1", "FLUSHDB", "DEL lock:a"][rng.usize(..3)].to_owned(),
        _ => format!("PEXPIRE {key} {ms}"),
    })
}

/// Returns `LOCK.INFO` for each key in two databases, asserting that each hold is within its caps.
fn read_holds(sim: &mut Simulation) -> Vec<Value> {
    let mut infos = Vec::new();
    for (db, key) in (0..2).flat_map(|db| KEYS[..2].iter().map(move |key| (db, key))) {
        sim.assert_reply("inspector", &format!("SELECT {db}"), "OK");
        let info = sim.call("inspector", &format!("LOCK.INFO {key}"));
        sim.assert_reply(
            "inspector",
            &format!("EXISTS {key}"),
            if info.is_nil() { "0" } else { "1" },
        );
        if !info.is_nil() {
            let holder = info.items()[3].items()[0].items();
            let [held_ms, remaining_ms, renewals] = [5, 7, 9].map(|index| holder[index].integer());
            // The first expiry time is not capped, however late it is set.
            let max_ms = if renewals > 0 { MAX_HOLD_MS } else { 2 * MAX_HOLD_MS };
            assert!(
                remaining_ms >= 0 && held_ms + remaining_ms <= max_ms && renewals <= 2,
                "{info}"
            );
        }
        infos.push(info);
    }
    infos
}

#[test]
fn holds_respect_caps_across_rejections_rollbacks_snapshots_and_restarts() {
    let settings = [("lock-keys", "lock:*"), ("lock-max-hold", "900"), ("lock-max-renewals", "2")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned()));
    for_each_seed(30, |seed| {
        let (mut sim, mut rng) = (Simulation::new(seed, &settings), Rng::with_seed(seed));
        for _ in 0..200 {
            let before = read_holds(&mut sim);
            match rng.u8(..16) {
                0 | 1 => {
                    sim.advance_time_ms(rng.u64(..300));
                    continue;
                }
                2 => sim = sim.restart_copy(),
                3..6 => _ = sim.advance_snapshot(1),
                6..8 => {
                    let failure = Request::parse("TX.ASSERT NOTNIL GET missing");
                    let requests = (0..4).map(|_| generate_request(&mut rng)).chain([failure]);
                    sim.send("writer", &Request::transaction(requests));
                }
                _ if sim.send("writer", &[generate_request(&mut rng)])[0].is_error() => {}
                _ => continue,
            }
            assert_eq!(read_holds(&mut sim), before);
        }
    });
}
