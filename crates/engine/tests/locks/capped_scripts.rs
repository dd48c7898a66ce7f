//! Scripts that renew lock keys beyond a cap, and the keys that `lock-keys` matches but does not cap.

use latchdb_testkit::simulation::Simulation;

/// Renews each hash lock in `KEYS` that the owner `me` holds.
const RENEW_BATCH: &str = "local held = {} for i, key in ipairs(KEYS) do \
    held[i] = redis.call('HEXISTS', key, 'me') \
    if held[i] == 1 then redis.call('PEXPIRE', key, 5000) end end return held";

/// Returns a server on which a lock that is taken with `PX 1000` reaches its cap by `PEXPIRE 5000`.
fn new_simulation() -> Simulation {
    let settings = [("lock-keys", "*lock*"), ("lock-max-hold", "2000")];
    Simulation::new(0, &settings.map(|(name, value)| (name.to_owned(), value.to_owned())))
}

#[track_caller]
fn assert_replies(sim: &mut Simulation, steps: &[(&str, &str)]) {
    steps.iter().for_each(|(request, expected)| sim.assert_reply("a", request, expected));
}

fn acquire_hash_lock(sim: &mut Simulation, name: &str) {
    sim.assert_reply("a", &format!("HSET {name} me 1"), "1");
    sim.assert_reply("a", &format!("PEXPIRE {name} 1000"), "1");
}

fn assert_info_field(sim: &mut Simulation, section: &str, prefix: &str) {
    let info = sim.call("a", &format!("INFO {section}"));
    assert!(info.text().lines().any(|line| line.starts_with(prefix)), "{prefix} in {info}");
}

#[test]
fn batch_renews_the_other_locks_and_its_writes_happen_once() {
    let mut sim = new_simulation();
    ["before", "lock:a", "lock:b", "after"]
        .iter()
        .for_each(|name| acquire_hash_lock(&mut sim, name));
    sim.call("subscriber", "SUBSCRIBE runs");
    sim.assert_reply("watcher", "WATCH lock:a", "OK");
    let script =
        format!("redis.call('INCR', 'runs') redis.call('PUBLISH', 'runs', 1) {RENEW_BATCH}");
    sim.assert_reply(
        "a",
        &format!("EVAL \"{script}\" 4 before lock:a lock:b after"),
        "[1, 0, 0, 1]",
    );
    assert_eq!(sim.read("subscriber").len(), 1);
    sim.assert_reply("watcher", "MULTI", "OK");
    sim.assert_reply("watcher", "EXEC", "[]");
    assert_info_field(&mut sim, "locks", "lock_caps_reached:2");
    for mut sim in [sim.restart_copy(), sim] {
        assert_replies(
            &mut sim,
            &[
                ("GET runs", r#""1""#),
                ("PTTL before", "5000"),
                ("PTTL after", "5000"),
                ("PTTL lock:a", "1000"),
                ("HGETALL lock:a", r#"["me", "1"]"#),
            ],
        );
    }
}

#[test]
fn one_rerun_masks_any_number_of_capped_keys() {
    let mut sim = new_simulation();
    let names: Vec<_> = (0..500).map(|number| format!("lock:{number}")).collect();
    names.iter().for_each(|name| acquire_hash_lock(&mut sim, name));
    let reply = sim.call("a", &format!("EVAL \"{RENEW_BATCH}\" 500 {}", names.join(" ")));
    assert!(reply.items().iter().all(|held| held.integer() == 0));
    assert_info_field(&mut sim, "commandstats", "cmdstat_hexists:calls=1000,");
}

#[test]
fn masked_key_of_any_type_exists_and_matches_no_owner() {
    for (acquire, is_owner) in [
        ("SET lock me", "redis.call('GET', 'lock') == 'me'"),
        ("SET lock me", "redis.call('MGET', 'other', 'lock')[2] == 'me'"),
        ("SET lock me", "redis.call('SET', 'lock', 'me', 'IFEQ', 'me', 'KEEPTTL')"),
        ("HSET lock me 1", "redis.call('HGET', 'lock', 'me')"),
        ("HSET lock mode read me 1", "redis.call('HGET', 'lock', 'mode') == 'read'"),
        (
            "HSET lock mode read me 1",
            "redis.call('HGET', 'lock', 'me') or not redis.call('HGET', 'lock', 'mode')",
        ),
        ("SADD lock me", "redis.call('SISMEMBER', 'lock', 'me') == 1"),
        ("ZADD lock 1 me", "redis.call('ZSCORE', 'lock', 'me')"),
        ("RPUSH lock me", "redis.call('LINDEX', 'lock', 0) == 'me'"),
    ] {
        let mut sim = new_simulation();
        sim.call("a", acquire);
        sim.assert_reply("a", "PEXPIRE lock 1000", "1");
        let (before, _) = (sim.read_dataset(), sim.advance_snapshot(1));
        let script = format!(
            "if {is_owner} then return redis.call('PEXPIRE', 'lock', 5000) end \
             return redis.call('PTTL', 'lock')"
        );
        sim.assert_reply("a", &format!("EVAL \"{script}\" 0"), "1000");
        while !sim.advance_snapshot(1) {}
        assert_eq!(sim.read_dataset(), before);
        assert_eq!(sim.restart_copy().read_dataset(), before);
    }
}

#[test]
fn script_that_renews_regardless_of_the_owner_is_rejected() {
    let mut sim = new_simulation();
    acquire_hash_lock(&mut sim, "lock:a");
    assert_replies(
        &mut sim,
        &[
            (r#"EVAL "return redis.call('PEXPIRE', 'lock:a', 5000)" 0"#, "-LOCKCAP ..."),
            (r#"EVAL "return type(redis.pcall('PERSIST', 'lock:a').err)" 0"#, r#""string""#),
            ("PTTL lock:a", "1000"),
            (
                r#"EVAL "redis.call('SET', 'lock:b', 1, 'PX', 9) redis.call('PEXPIRE', 'lock:b', 5000)" 0"#,
                "-LOCKCAP ...",
            ),
            ("PTTL lock:b", "9"),
        ],
    );
    assert_info_field(&mut sim, "locks", "lock_caps_reached:3");
}

#[test]
fn script_that_finds_a_new_capped_key_in_every_run_terminates() {
    let mut sim = new_simulation();
    (1..=9).for_each(|number| acquire_hash_lock(&mut sim, &format!("lock:{number}")));
    let script = "for i = 1, 9 do if redis.call('HEXISTS', 'lock:' .. i, 'me') == 1 then \
        return redis.call('PEXPIRE', 'lock:' .. i, 5000) end end";
    sim.assert_reply("a", &format!("EVAL \"{script}\" 0"), "-LOCKCAP ...");
    (1..=9).for_each(|number| sim.assert_reply("a", &format!("PTTL lock:{number}"), "1000"));
}

#[test]
fn rerun_works_in_functions_and_atomic_transactions() {
    let mut sim = new_simulation();
    ["lock:a", "other"].iter().for_each(|name| acquire_hash_lock(&mut sim, name));
    let library = format!(
        r"#!lua name=locks\nredis.register_function('renew', function(KEYS) {RENEW_BATCH} end)"
    );
    assert_replies(
        &mut sim,
        &[
            (&format!("FUNCTION LOAD \"{library}\""), r#""locks""#),
            ("MULTI", "OK"),
            ("TX.ATOMIC", "QUEUED"),
            ("INCR runs", "QUEUED"),
            ("FCALL renew 2 lock:a other", "QUEUED"),
            ("HEXISTS lock:a me", "QUEUED"),
            ("EXEC", "[OK, 1, [0, 1], 1]"),
        ],
    );
}

#[test]
fn script_owns_a_capped_key_that_it_deletes_and_creates_again() {
    let mut sim = new_simulation();
    acquire_hash_lock(&mut sim, "lock:a");
    let script = "if redis.call('HEXISTS', 'lock:a', 'me') == 1 then \
        return redis.call('PEXPIRE', 'lock:a', 5000) end redis.call('DEL', 'lock:a') \
        redis.call('SET', 'lock:a', 'new', 'PX', 1500) return redis.call('GET', 'lock:a')";
    sim.assert_reply("a", &format!("EVAL \"{script}\" 0"), r#""new""#);
    sim.assert_reply("a", "PTTL lock:a", "1500");
}

#[test]
fn auxiliary_keys_of_lock_libraries_are_not_capped() {
    let mut sim = new_simulation();
    assert_replies(
        &mut sim,
        &[
            ("SET {orders}:me:rwlock_timeout:1 1", "OK"),
            ("PEXPIRE {orders}:me:rwlock_timeout:1 1000", "1"),
            ("PEXPIRE {orders}:me:rwlock_timeout:1 5000", "1"),
            ("RPUSH redisson_lock_queue:{orders} me", "1"),
            ("PTTL redisson_lock_queue:{orders}", "-1"),
            ("LOCK.LIST 0", r#"["0", []]"#),
        ],
    );
}

#[test]
fn counter_is_never_a_lock_key() {
    for creation in [
        &["INCR lock:n"][..],
        &["INCRBYFLOAT lock:n 1"],
        &["SET lock:n 2", "DECR lock:n"],
        &["TX.ASSERT GT 0 INCR lock:n"],
    ] {
        let mut sim = new_simulation();
        creation.iter().for_each(|request| assert!(!sim.call("a", request).is_error()));
        sim.advance_time_ms(3000);
        assert_replies(
            &mut sim.restart_copy(),
            &[
                ("INCR lock:n", "2"),
                ("PTTL lock:n", "-1"),
                ("PEXPIRE lock:n 1000", "1"),
                ("PEXPIRE lock:n 5000", "1"),
                ("SET lock:n 7", "OK"),
                ("PTTL lock:n", "-1"),
                ("LOCK.INFO lock:n", "nil"),
            ],
        );
    }
}

#[test]
fn lock_whose_value_is_a_number_stays_capped() {
    let mut sim = new_simulation();
    assert_replies(
        &mut sim,
        &[
            ("SET lock:a 1 NX PX 1000", "OK"),
            ("INCR lock:a", "2"),
            ("PEXPIRE lock:a 5000", "-LOCKCAP ..."),
            ("INCR lock:b", "1"),
            ("PEXPIRE lock:b 1", "1"),
        ],
    );
    // The next write both deletes the expired counter and creates a lock.
    sim.host.advance_time_ms(2);
    assert_replies(&mut sim, &[("SETNX lock:b 1", "1"), ("PTTL lock:b", "2000")]);
}
