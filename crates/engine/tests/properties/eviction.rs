//! Which keys are evicted, in what order, and with what notifications.

use latchdb_engine::Endpoints;
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, for_each_seed};

use crate::workload::Workload;

fn new_simulation_with_policy(policy: &str) -> Simulation {
    let settings = [("maxmemory", "1000"), ("maxmemory-policy", policy), ("lfu-log-factor", "0")];
    let mut sim = Simulation::new(1, &settings.map(|(name, value)| (name.into(), value.into())));
    sim.assert_reply("a", "CONFIG SET notify-keyspace-events Ee", "OK");
    sim.call("listener", "PSUBSCRIBE __keyevent@*__:evicted");
    sim
}

fn run_commands(sim: &mut Simulation, lines: &[&str]) {
    for line in lines {
        assert!(!sim.call("a", line).is_error(), "{line}");
        sim.advance_time_ms(1000);
    }
}

/// Keeps memory over the limit until no key is evictable. Returns the evicted keys in order.
fn evict_all(sim: &mut Simulation) -> Vec<String> {
    sim.host.used_memory = usize::MAX / 2;
    sim.advance_time_ms(1);
    sim.host.used_memory = 0;
    sim.read("listener").iter().map(|event| event.items()[3].text().to_owned()).collect()
}

#[test]
fn each_policy_evicts_in_its_own_order() {
    for (policy, expected) in [
        ("noeviction", ""),
        ("allkeys-lru", "b forever c a"),
        ("volatile-lru", "b c a"),
        ("allkeys-lrm", "a b forever c"),
        ("volatile-lrm", "a b c"),
        ("allkeys-lfu", "forever c a b"),
        ("volatile-lfu", "c a b"),
        ("volatile-ttl", "c b a"),
    ] {
        let mut sim = new_simulation_with_policy(policy);
        run_commands(
            &mut sim,
            &["SET a 1 EX 3000", "SET b 1 EX 2000", "MGET b b b", "SET forever 1"],
        );
        run_commands(&mut sim, &["SET c 1 EX 1000", "GET c", "MGET a a"]);
        assert_eq!(evict_all(&mut sim).join(" "), expected, "{policy}");
    }
}

#[test]
fn sampling_across_databases_prefers_idle_keys_and_finds_rare_volatile_keys() {
    let fill = |sim: &mut Simulation, template: &str, count| {
        let requests =
            (0..count).map(|n: u32| Request::parse(&template.replace('#', &n.to_string())));
        sim.send("a", &Vec::from_iter(requests));
        sim.advance_time_ms(5000);
    };
    let mut sim = new_simulation_with_policy("allkeys-lru");
    for template in ["SET old# v", "SET new# v"] {
        for db in ["SELECT 3", "SELECT 9"] {
            sim.call("a", db);
            fill(&mut sim, template, 1500);
        }
    }
    fill(&mut sim, "SET brief# v EX 1000", 3);
    let mut volatile = sim.replay_copy();
    let evicted = evict_all(&mut sim);
    assert_eq!(evicted.len(), 6003);
    assert!(evicted[..2000].iter().all(|name| name.starts_with("old")));

    volatile.call("listener", "PSUBSCRIBE __keyevent@*__:evicted");
    volatile.assert_reply("a", "CONFIG SET maxmemory-policy volatile-random", "OK");
    let evicted = evict_all(&mut volatile);
    assert!(evicted.len() == 3 && evicted.iter().all(|name| name.starts_with("brief")));
}

#[test]
fn lfu_counter_survives_overwrite_and_decays() {
    let mut sim = new_simulation_with_policy("allkeys-lfu");
    run_commands(
        &mut sim,
        &["SET k short", "MGET k k k", "SET k \"a value that needs another allocation\""],
    );
    sim.assert_reply("a", "OBJECT FREQ k", "9");
    sim.advance_time_ms(180_000);
    sim.assert_reply("a", "OBJECT FREQ k", "6");
}

#[test]
fn no_lock_is_evicted_even_after_a_restart_from_the_log_or_from_a_snapshot() {
    let mut sim = new_simulation_with_policy("allkeys-random");
    run_commands(&mut sim, &["CONFIG SET lock-keys lock:*", "LOCK.ACQUIRE native me 90000"]);
    run_commands(
        &mut sim,
        &["HSET lock:named me 1", "SET taken me NX PX 90000", "PEXPIRE taken 99000"],
    );
    run_commands(
        &mut sim,
        &["SET renewed me NX EX 90", "SET renewed \"me, and a longer value\" XX EX 90"],
    );
    run_commands(&mut sim, &["SET unleased me NX", "SET released me NX EX 90", "DEL released"]);
    run_commands(&mut sim, &["SET released cached EX 90"]);
    let from_log = sim.restart_copy();
    while !sim.advance_snapshot(100) {}
    for mut sim in [from_log, sim.restart_copy(), sim] {
        sim.disconnect("listener");
        sim.call("listener", "PSUBSCRIBE __keyevent@*__:evicted");
        let mut evicted = evict_all(&mut sim);
        evicted.sort();
        assert_eq!(evicted, ["released", "unleased"]);
        assert_eq!(sim.call("a", "LOCK.LIST 0").to_string().matches("native").count(), 1);
        sim.assert_reply("a", "CONFIG SET evict-key-locks yes", "OK");
        assert_eq!(evict_all(&mut sim).len(), 2);
        sim.assert_reply("a", "KEYS *", "[\"lock:named\"]");
    }
}

#[test]
fn nothing_is_evicted_during_a_pause_or_with_a_full_disk() {
    let mut sim = new_simulation_with_policy("allkeys-lru");
    run_commands(&mut sim, &["SET k v"]);
    assert!(sim.with_full_disk(evict_all).is_empty());
    sim.assert_reply("a", "CLIENT PAUSE 5000 WRITE", "OK");
    assert!(evict_all(&mut sim).is_empty());
    sim.advance_time_ms(6000);
    assert_eq!(evict_all(&mut sim), ["k"]);
}

#[test]
fn follower_does_not_evict() {
    let mut sim = new_simulation_with_policy("allkeys-lru");
    run_commands(&mut sim, &["SET k v"]);
    sim.host.used_memory = 2000;
    sim.engine.tick_follower(&mut sim.host);
    let direct = sim.engine.connect(Endpoints { is_direct: true, ..Endpoints::default() });
    sim.engine.execute(direct, b"SET other v\r\n", &mut Default::default(), &mut sim.host);
    sim.assert_reply("a", "KEYS *", "[\"k\"]");
}

#[test]
fn log_reproduces_evictions_during_writes_and_snapshots() {
    for_each_seed(10, |seed| {
        let mut workload = Workload::new(seed);
        let policy = ["allkeys-lru", "volatile-ttl"][seed as usize % 2];
        let limit = format!("CONFIG SET maxmemory 1000 maxmemory-policy {policy}");
        workload.sim.assert_reply("admin", &limit, "OK");
        for _ in 0..6 {
            workload.run(30);
            workload.sim.advance_snapshot(50);
            workload.sim.host.used_memory = 2000;
            workload.sim.advance_time_ms(1);
            workload.sim.host.used_memory = 0;
            workload.assert_replay_matches();
        }
    });
}
