//! `LOCK.TOP` and `TX.CONFLICTS`.

use latchdb_testkit::simulation::Simulation;
use latchdb_testkit::{Request, Server, Value};

use crate::{LATCHDB, cause_conflict};

fn list_names(rows: &Value) -> Vec<&str> {
    rows.items().iter().map(|row| row.items()[1].text()).collect()
}

#[test]
fn locks_rank_by_queue_and_then_by_age() {
    let mut sim = Simulation::new(1, &[("lock-keys".into(), "lock:*".into())]);
    for request in [
        "LOCK.ACQUIRE oldest ann 60000 SHARED",
        "SET lock:stock bob PX 60000",
        "LOCK.ACQUIRE expired cat 1",
        "LOCK.ACQUIRE oldest dan 60000 SHARED",
        "LOCK.ACQUIRE young eve 60000",
        "LOCK.ACQUIRE contended fay 60000",
    ] {
        sim.call("holder", request);
        sim.host.advance_time_ms(10);
    }
    sim.send("waiter", &[Request::parse("LOCK.ACQUIRE contended gil 1000 WAIT FOREVER")]);
    assert_eq!(
        list_names(&sim.call("admin", "LOCK.TOP")),
        ["contended", "oldest", "lock:stock", "young"]
    );
    sim.assert_reply(
        "admin",
        "LOCK.TOP COUNT 2",
        concat!(
            r#"[["name", "contended", "mode", "exclusive", "owner", "fay", "held", 10, "left", 59990, "#,
            r#""renewals", 0, "holders", 1, "waiters", 1], "#,
            r#"["name", "oldest", "mode", "shared", "owner", "ann", "held", 60, "left", 59940, "#,
            r#""renewals", 0, "holders", 2, "waiters", 0]]"#
        ),
    );
    sim.assert_reply("admin", "LOCK.TOP COUNT 1001", "-ERR COUNT must be from 1 to 1000");
}

#[test]
fn conflicts_are_counted_only_for_the_keys_that_changed() {
    let server = Server::latchdb(LATCHDB);
    let mut client = server.connect();
    cause_conflict(&mut client, "unchanged stock", "stock");
    cause_conflict(&mut client, "stock stock unchanged", "stock");
    client.assert_reply("SELECT 3", "OK");
    cause_conflict(&mut client, "stock", "stock");
    client.assert_reply(
        "TX.CONFLICTS",
        r#"[["key", "stock", "db", 0, "conflicts", 2], ["key", "stock", "db", 3, "conflicts", 1]]"#,
    );
    client.assert_reply("CONFIG RESETSTAT", "OK");
    client.assert_reply("TX.CONFLICTS", "[]");
}
