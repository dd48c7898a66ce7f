//! ACL properties that hold for every command in the table, and for any rules.

use latchdb_testkit::generator::{Generator, find_command_spec, is_data_command};
use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Dataset, Request, Value, for_each_seed};

/// As in Redis, these commands modify or list entire databases, regardless of key patterns.
const KEY_PATTERN_EXEMPT: [&str; 7] =
    ["dbsize", "flushall", "flushdb", "keys", "randomkey", "scan", "swapdb"];

/// Reads the keys that the test user may not access: those that end in neither `:0` nor `:1`.
fn read_forbidden_keys(sim: &mut Simulation) -> Dataset {
    let mut contents = sim.read_dataset().without_packed_order();
    contents.keys.retain(|(_, key), _| !key.ends_with(b":0") && !key.ends_with(b":1"));
    Dataset { locks: Value::Nil, libraries: Value::Nil, transaction_ids: Value::Nil, ..contents }
}

fn generate_requests(generator: &mut Generator) -> Vec<Request> {
    let requests = generator.generate_requests(2);
    match generator.rng.u8(..6) {
        0 => Request::transaction(requests),
        1 => vec![generator.generate_script(&requests)],
        _ => requests,
    }
}

/// Two engines differ only in keys that the user may not access, so its replies must be equal.
#[test]
fn no_request_reveals_or_changes_a_key_outside_the_rules() {
    for_each_seed(40, |seed| {
        let mut generator = Generator::new(seed, |command| {
            is_data_command(command) && !KEY_PATTERN_EXEMPT.contains(&&*command.name)
        });
        let settings = generator.generate_settings();
        let mut sims = [(); 2].map(|()| Simulation::new(seed, &settings));
        for request in (0..150).map(|_| generator.generate_request()).collect::<Vec<_>>() {
            let has_other_names =
                find_command_spec(&request).is_some_and(|command| command.resources.is_some());
            for sim in sims.iter_mut().filter(|_| !has_other_names) {
                sim.send("admin", std::slice::from_ref(&request));
                sim.disconnect("admin");
            }
        }
        for (db, key) in read_forbidden_keys(&mut sims[1]).keys.into_keys() {
            let select = Request::parse(&format!("SELECT {db}"));
            sims[1].send("admin", &[select, Request::parse("DEL").with(key)]);
        }
        let before = sims.each_mut().map(|sim| {
            sim.assert_reply("admin", "ACL SETUSER app on nopass +@all ~*:0 ~*:1", "OK");
            for name in KEY_PATTERN_EXEMPT {
                sim.assert_reply("admin", &format!("ACL SETUSER app -{name}"), "OK");
            }
            read_forbidden_keys(sim)
        });
        for _ in 0..300 {
            let mut requests = generate_requests(&mut generator);
            requests.insert(0, Request::parse("AUTH app x"));
            let [with_secrets, without] = sims.each_mut().map(|sim| {
                let replies = sim.send("app", &requests);
                sim.disconnect("app");
                replies
            });
            assert_eq!(with_secrets, without);
        }
        for (sim, before) in sims.iter_mut().zip(&before) {
            read_forbidden_keys(sim).assert_same(before, "after the user's requests");
        }
    });
}

/// A group's log and `ACL SAVE` both depend on this.
#[test]
fn user_created_from_an_acl_list_line_has_the_same_permissions() {
    const RULES: &str = "on off nopass resetpass >a >b <a reset ~* ~s* %R~* %W~* %R~l* %W~l* %R ~a) \
        resetkeys &* &c* resetchannels +@all -@all +@read -@write +@string -@slow +get -get +set \
        +get|string:0 +select|1 +select|) -select +client -client|id +client|id -client +lock.info \
        -debug ( ( ) ) (+@list ~list:0) clearselectors skip-sanitize-payload";
    let rules: Vec<_> = RULES.split(' ').collect();
    for_each_seed(150, |seed| {
        let (mut sim, mut generator) = (Simulation::new(seed, &[]), Generator::new(seed, |_| true));
        sim.assert_reply("a", "ACL SETUSER app", "OK");
        for _ in 0..12 {
            let chosen_rules = (0..3).map(|_| generator.rng.choice(&rules).unwrap());
            sim.send("a", &[chosen_rules.fold(Request::parse("ACL SETUSER app"), Request::with)]);
        }
        let listed = sim.call("a", "ACL LIST");
        let line = listed.items()[0].text().strip_prefix("user app ").unwrap();
        sim.assert_reply("a", &format!("ACL SETUSER copy {line}"), "OK");
        assert_eq!(sim.call("a", "ACL GETUSER app"), sim.call("a", "ACL GETUSER copy"));
        let fixed = ["SELECT 1", "CLIENT ID", "GET string:0", "SET list:0 1"].map(Request::parse);
        for request in (0..40).map(|_| generator.generate_request()).chain(fixed) {
            let [original, copy] = ["app", "copy"].map(|user| {
                let dry_run = Request::parse("ACL DRYRUN").with(user);
                let replies = sim.send("a", &[request.argv.iter().fold(dry_run, Request::with)]);
                replies[0].to_string() == "OK"
            });
            assert_eq!(original, copy, "{line}: {request}");
        }
    });
}
