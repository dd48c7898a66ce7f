//! `latchdb tx`.

use std::process::Command;

use latchdb_testkit::{CommandOutput, assert_contains, run_command};
use serde_json::{Value, json};

use crate::*;

fn run_tx(server: &Server, arguments: &str) -> CommandOutput {
    let mut command = Command::new(LATCHDB);
    run_command(
        command.arg("tx").args(arguments.split(' ')).args(["--url", &format_url(server.port())]),
    )
}

fn get_json_output(server: &Server, arguments: &str) -> Value {
    serde_json::from_str(&run_tx(server, &format!("{arguments} --json")).assert_success()).unwrap()
}

#[test]
fn operator_finds_and_settles_reservations() {
    let server = start_server();
    let get_output = |arguments| run_tx(&server, arguments).assert_success();
    assert_eq!(get_output("list"), "No pending reservation was found.\n");
    assert_eq!(get_output("status a"), "\"a\" is unknown.\n");
    assert_eq!(get_json_output(&server, "status a"), Value::Null);

    let mut client = server.connect();
    client.assert_reply("SET stock 5", "OK");
    client.assert_reply(r#"TX.RESERVE a DEBIT stock 2 HCREDIT sold "\x1b[2J" 2"#, "1");
    client.assert_reply("TX.RESERVE b TIMEOUT 3600000 DEBIT stock 1", "1");
    assert_contains(&get_output("list"), &[r#"DEBIT "stock" 2, HCREDIT "sold" "\u{1b}[2J" 2"#]);
    assert_contains(
        &get_output("status b"),
        &["\"b\": pending", "times out in", "DEBIT \"stock\" 1"],
    );
    assert_eq!(get_json_output(&server, "list --min-age 1h"), json!([]));
    let mut list = get_json_output(&server, "list --match a");
    assert!(list[0]["age_ms"].take().is_u64());
    let entries = json!([
        {"kind": "debit", "key": "stock", "field": null, "amount": 2},
        {"kind": "credit", "key": "sold", "field": "\x1b[2J", "amount": 2},
    ]);
    let expected = json!([{"id": "a", "state": "pending", "age_ms": null, "ttl_ms": null, "entries": entries}]);
    assert_eq!(list, expected);

    assert_eq!(get_output("confirm a"), "\"a\" is confirmed.\n");
    assert_eq!(get_json_output(&server, "confirm a"), json!({"id": "a", "changed": false}));
    assert_eq!(get_json_output(&server, "cancel b"), json!({"id": "b", "changed": true}));
    assert_contains(&get_output("status a"), &["committed", "forgotten in"]);
    client.assert_reply("GET stock", "\"3\"");
    run_tx(&server, "cancel a").assert_failure(1, &["has committed"]);
    run_tx(&server, "confirm b").assert_failure(1, &["was cancelled"]);
    run_tx(&server, "confirm c").assert_failure(1, &["is unknown"]);
}

#[test]
fn unreachable_server_exits_with_69() {
    let mut server = start_server();
    server.kill();
    run_tx(&server, "list").assert_failure(69, &["cannot connect to the server"]);
}
