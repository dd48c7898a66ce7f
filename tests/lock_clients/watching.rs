//! `LockWatcher` and `latchdb lock watch`.

use latchdb_client::{HolderChange, blocking};
use serde_json::{Value, json};

use crate::failover::connect_through_two_proxies;
use crate::lock_process::LockProcess;
use crate::*;

fn build_held_change(token: i64, owner: &str) -> Option<HolderChange> {
    Some(HolderChange::Held { token: token as u64, owner: owner.into() })
}

fn has_blocked_client(server: &Server) -> bool {
    server.connect().call("INFO clients").to_string().contains("blocked_clients:1")
}

#[test]
fn watcher_returns_the_current_state_and_then_only_changes() {
    let server = start_server();
    let mut watcher = blocking::Client::connect(format_url(server.port())).unwrap().watch_lock("x");
    assert_eq!(watcher.wait_for_change(WAIT_TIMEOUT).unwrap(), Some(HolderChange::Vacant));
    assert_eq!(watcher.wait_for_change(Duration::from_millis(20)).unwrap(), None);
    let token = acquire_directly(&server, "x", "ann");
    assert_eq!(watcher.wait_for_change(Duration::ZERO).unwrap(), build_held_change(token, "ann"));
    assert_eq!(watcher.wait_for_change(Duration::ZERO).unwrap(), None);
}

#[tokio::test]
async fn watcher_fails_over_while_it_waits() {
    let server = start_server();
    let (client, [first_proxy, _second_proxy]) = connect_through_two_proxies(&server).await;
    let mut watcher = client.watch_lock("x");
    assert_eq!(watcher.wait_for_change(WAIT_TIMEOUT).await.unwrap(), Some(HolderChange::Vacant));
    let change = tokio::spawn(async move { watcher.wait_for_change(Duration::MAX).await });
    wait_until_async("the watcher blocks", || has_blocked_client(&server)).await;
    first_proxy.drop_all_replies();
    let token = acquire_directly(&server, "x", "ann");
    let change = with_timeout("the change is reported", change).await.unwrap().unwrap();
    assert_eq!(change, build_held_change(token, "ann"));
}

#[test]
fn command_prints_each_change_across_a_restart() {
    let mut server = start_server();
    let mut text = LockProcess::spawn(server.port(), ["watch", "x"]);
    let mut json = LockProcess::spawn(server.port(), ["watch", "x", "--json"]);
    let mut assert_next_lines = |expected_text: &str, expected_json: Value| {
        assert_eq!(text.read_line(), expected_text);
        assert_eq!(serde_json::from_str::<Value>(&json.read_line()).unwrap(), expected_json);
    };
    let vacant = json!({"name": "x", "owner": null, "token": null});
    assert_next_lines("\"x\" has no holder.", vacant.clone());
    let token = acquire_directly(&server, "x", "ann");
    assert_next_lines(
        &format!("\"x\" is held by \"ann\" with token {token}."),
        json!({"name": "x", "owner": "ann", "token": token}),
    );
    server.restart();
    server.connect().assert_reply("LOCK.BREAK x", "1");
    assert_next_lines("\"x\" has no holder.", vacant);
}

#[test]
fn command_exits_if_the_server_rejects_the_request() {
    let server = start_server();
    server.connect().assert_reply("ACL SETUSER default -lock.watch", "OK");
    let output = LockProcess::spawn(server.port(), ["watch", "x"]).wait_for_output();
    output.assert_failure(69, &["lock.watch"]);
}
