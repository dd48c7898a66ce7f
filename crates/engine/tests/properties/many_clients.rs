//! The indexes and totals that spare commands a pass over every connection.

use latchdb_resp::Info;
use latchdb_testkit::Request;
use latchdb_testkit::simulation::Simulation;

fn get_info_field(sim: &mut Simulation, name: &str) -> usize {
    let text = sim.call("admin", "INFO").text().to_owned();
    Info::parse(&text).get_number(name).expect("a numeric INFO field") as usize
}

#[test]
fn client_counts_agree_with_client_list() {
    const COMMANDS: &[&str] = &[
        "SUBSCRIBE channel",
        "UNSUBSCRIBE",
        "WATCH key",
        "UNWATCH",
        "MULTI",
        "EXEC",
        "RESET",
        "QUIT",
        "AUTH alice password",
        "CLIENT KILL TYPE pubsub",
    ];
    let (mut sim, mut rng) = (Simulation::new(1, &[]), fastrand::Rng::with_seed(1));
    sim.assert_reply("admin", "ACL SETUSER alice on >password ~* &* +@all", "OK");
    for step in 1..=1000 {
        sim.send(&rng.u8(..20).to_string(), &[Request::parse(rng.choice(COMMANDS).unwrap())]);
        let list = sim.call("admin", "CLIENT LIST").text().to_owned();
        let count_without = |field| list.lines().filter(|line| !line.contains(field)).count();
        assert_eq!(get_info_field(&mut sim, "connected_clients"), list.lines().count());
        assert_eq!(get_info_field(&mut sim, "pubsub_clients"), count_without(" sub=0 "));
        assert_eq!(get_info_field(&mut sim, "watching_clients"), count_without(" watch=0 "));
        if step % 100 == 0 {
            let expected = count_without(" user=default ").to_string();
            sim.assert_reply("admin", "CLIENT KILL USER alice", &expected);
        }
    }
}

#[test]
fn new_entry_retries_few_consumers_of_each_group() {
    let mut sim = Simulation::new(1, &[]);
    sim.assert_reply("admin", "CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0", "OK");
    for group in ["a", "b"] {
        sim.assert_reply("admin", &format!("XGROUP CREATE s {group} $ MKSTREAM"), "OK");
        for consumer in (0..500).map(|n| format!("{group}{n}")) {
            let read = format!("XREADGROUP GROUP {group} {consumer} BLOCK 0 STREAMS s >");
            assert_eq!(sim.send(&consumer, &[Request::parse(&read)]), []);
        }
    }
    // The stream's LFU counter decays to 0, and then counts every lookup, of which a retry makes some.
    sim.advance_time_ms(24 * 3_600_000);
    sim.call("admin", "XADD s * field value");
    let lookup_count = sim.call("admin", "OBJECT FREQ s").integer();
    assert!((4..20).contains(&lookup_count), "{lookup_count} lookups");
    assert_eq!(["a0", "a1", "b0", "b1"].map(|name| sim.read(name).len()), [1, 0, 1, 0]);

    sim.assert_reply("admin", "DEL s", "1");
    assert_eq!(get_info_field(&mut sim, "blocked_clients"), 0);
}

#[test]
fn message_reaches_exactly_the_matching_patterns() {
    let mut sim = Simulation::new(1, &[]);
    let patterns = ["*", "n*", "news", "news*", "ne?s", "[mn]ews", "\\news", "newsy", "o*", "ne"];
    for pattern in patterns {
        sim.send(pattern, &[Request::parse("PSUBSCRIBE").with(pattern)]);
    }
    sim.assert_reply("admin", "PUBLISH news hello", "7");
    sim.disconnect("news*");
    sim.assert_reply("admin", "PUBLISH news hello", "6");
}
