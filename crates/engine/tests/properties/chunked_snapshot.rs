//! A value larger than one chunk is saved incrementally, and correctly under concurrent writes.

use fastrand::Rng;
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, for_each_seed};

/// Command templates for the key `k`. `#` is a random positive number, and `@` a signed one.
struct TypeTemplates {
    fill: &'static [&'static str],
    changes: &'static [&'static str],
}

const TYPES: [TypeTemplates; 6] = [
    TypeTemplates {
        fill: &["SETRANGE k #00 #"],
        changes: &["SETRANGE k #00 #", "SETBIT k #000 1", "APPEND k #"],
    },
    TypeTemplates {
        fill: &["HSET k # #"],
        changes: &["HSET k # #", "HDEL k # #", "HINCRBY k # 1"],
    },
    TypeTemplates {
        fill: &["SADD k #"],
        changes: &["SADD k #", "SADD k x#", "SREM k # #", "SPOP k"],
    },
    TypeTemplates {
        fill: &["ZADD k # #"],
        changes: &["ZADD k # #", "ZREM k # #", "ZPOPMIN k 3", "ZREMRANGEBYSCORE k (#.5 (#.6"],
    },
    TypeTemplates {
        fill: &["RPUSH k #"],
        changes: &[
            "LPUSH k # #",
            "RPUSH k # #",
            "LPOP k 3",
            "RPOP k 3",
            "LMOVE k k RIGHT LEFT",
            "LSET k @ #",
            "LINSERT k BEFORE # #",
            "LINSERT k AFTER # #",
            "LREM k @ #",
        ],
    },
    TypeTemplates {
        fill: &[
            "XADD k 0-* f #",
            "XGROUP CREATE k g# 0",
            "XGROUP CREATE k g 0",
            "XREADGROUP GROUP g c# STREAMS k >",
        ],
        changes: &[
            "XADD k 0-* f #",
            "XDEL k 0-# 0-#",
            "XTRIM k MINID ~ 0-# LIMIT 4",
            "XACK k g 0-# 0-#",
            "XCLAIM k g c# 0 0-# FORCE",
            "XREADGROUP GROUP g c# COUNT 2 STREAMS k >",
            "XREADGROUP GROUP g c# STREAMS k 0",
            "XGROUP DELCONSUMER k g c#",
            "XGROUP CREATE k g 0",
            "XGROUP DESTROY k g#",
        ],
    },
];

/// Each of these cuts the incremental save of `k` short, so they are chosen rarely.
const DISRUPTIVE_CHANGES: [&[&str]; 14] = [
    &["DEL k"],
    &["SET k small"],
    &["PEXPIRE k 1000#"],
    &["RENAME k other"],
    &["RENAME k other", "RENAME other k"],
    &["COPY k other", "RENAME other k"],
    &["MOVE k 1", "SWAPDB 0 1"],
    &["SWAPDB 0 1", "SELECT 1"],
    &["FLUSHALL"],
    &["LTRIM k # -#"],
    &["ZREMRANGEBYRANK k # -#"],
    &["XGROUP DESTROY k g"],
    &["XTRIM k MAXLEN #"],
    &["XTRIM k MAXLEN 0", "XSETID k 0-#"],
];

fn expand_template(template: &str, rng: &mut Rng, span: i32) -> Request {
    let mut line = String::new();
    for character in template.chars() {
        match character {
            '#' => line += &rng.i32(1..span).to_string(),
            '@' => line += &rng.i32(-span..span).to_string(),
            _ => line.push(character),
        }
    }
    Request::parse(&line)
}

fn new_filled_simulation(
    seed: u64,
    type_templates: &TypeTemplates,
    rng: &mut Rng,
    span: i32,
) -> Simulation {
    let small = ["hash-max-listpack-entries", "set-max-intset-entries", "list-max-listpack-size"];
    let settings = small.into_iter().chain(["stream-node-max-entries"]);
    let mut sim =
        Simulation::new(seed, &Vec::from_iter(settings.map(|name| (name.into(), "3".into()))));
    let templates =
        type_templates.fill.iter().cycle().take(span as usize * type_templates.fill.len());
    let requests: Vec<_> = templates.map(|template| expand_template(template, rng, span)).collect();
    requests.chunks(100).for_each(|batch| _ = sim.send("writer", batch));
    sim
}

/// Applies a few changes in a transaction that may be rolled back.
fn apply_random_changes(
    sim: &mut Simulation,
    type_templates: &TypeTemplates,
    rng: &mut Rng,
    span: i32,
) {
    let mut templates: Vec<&str> = (0..rng.u8(1..5))
        .map(|_| type_templates.changes[rng.usize(..type_templates.changes.len())])
        .collect();
    let is_rolled_back = rng.u8(..4) == 0;
    if rng.u8(..if is_rolled_back { 3 } else { 30 }) == 0 {
        let index = rng.usize(..=templates.len());
        templates.splice(
            index..index,
            DISRUPTIVE_CHANGES[rng.usize(..DISRUPTIVE_CHANGES.len())].iter().copied(),
        );
    }
    let requests =
        Request::transaction(templates.iter().map(|template| expand_template(template, rng, span)));
    if is_rolled_back {
        sim.with_full_disk(|sim| sim.send("writer", &requests));
    } else {
        sim.send("writer", &requests);
    }
}

fn load_snapshot_only(sim: &Simulation) -> Simulation {
    let mut rewound = sim.replay_copy();
    rewound.host.log.clear();
    rewound.replay_copy()
}

#[test]
fn snapshot_holds_large_value_as_of_the_checkpoint_on_leader_and_follower() {
    for_each_seed(120, |seed| {
        let (type_templates, mut rng) = (&TYPES[seed as usize % TYPES.len()], Rng::with_seed(seed));
        let span = if rng.bool() { 20 } else { 200 };
        let mut leader = new_filled_simulation(seed, type_templates, &mut rng, span);
        let mut follower = leader.replay_copy();
        follower.host.log.clear();
        let at_checkpoint = leader.read_dataset().without_packed_order();
        let (mut applied_count, mut leader_is_done) = (leader.host.log.len(), false);
        let mut follower_is_done = follower.advance_snapshot(1);
        while !(leader_is_done && follower_is_done) {
            if !leader_is_done && leader.advance_snapshot(rng.usize(1..40)) {
                (leader_is_done, applied_count) = (true, leader.host.log.len());
            }
            apply_random_changes(&mut leader, type_templates, &mut rng, span);
            for batch in &leader.host.log[applied_count..] {
                follower.engine.store().replay(batch).expect("replaying what the leader logged");
            }
            applied_count = leader.host.log.len();
            follower_is_done = follower_is_done || follower.advance_snapshot(rng.usize(1..40));
        }
        load_snapshot_only(&leader)
            .read_dataset()
            .without_packed_order()
            .assert_same(&at_checkpoint, "on the leader");
        load_snapshot_only(&follower)
            .read_dataset()
            .without_packed_order()
            .assert_same(&at_checkpoint, "on the follower");
        let at_end = leader.read_dataset().without_packed_order();
        leader
            .replay_copy()
            .read_dataset()
            .without_packed_order()
            .assert_same(&at_end, "after replay");
    });
}

#[test]
fn chunks_stay_bounded_while_a_large_value_is_changed_renamed_and_deleted() {
    const CHUNK_BYTES: usize = 500;
    for (seed, type_templates) in (0..).zip(&TYPES) {
        let (mut rng, span) = (Rng::with_seed(seed), 5000);
        let few_names = TypeTemplates { fill: &["XADD k 0-* f #"], ..*type_templates };
        let mut sim = new_filled_simulation(
            seed,
            if type_templates.fill.len() > 1 { &few_names } else { type_templates },
            &mut rng,
            span,
        );
        let changes =
            type_templates.changes[..2].iter().chain(&["PEXPIRE k 9999", "RENAME k j", "DEL j"]);
        let mut requests = changes.map(|template| expand_template(template, &mut rng, span));
        while !sim.advance_snapshot(CHUNK_BYTES) {
            sim.send("writer", requests.next().as_slice());
        }
        assert_eq!(requests.next(), None, "the snapshot ended too soon");
        let largest = sim.host.snapshot.iter().map(Vec::len).max();
        assert!(largest < Some(10_000), "{}: a chunk of {largest:?} bytes", type_templates.fill[0]);
    }
}
