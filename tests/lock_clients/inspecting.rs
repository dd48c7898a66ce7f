//! `latchdb lock list`, `info` and `break`, and how every subcommand handles invalid input.

use serde_json::{Value, json};

use crate::lock_process::LockProcess;
use crate::*;

fn get_output(server: &Server, arguments: &str) -> String {
    LockProcess::spawn(server.port(), arguments.split(' ')).wait_for_output().assert_success()
}

fn get_json_output(server: &Server, arguments: &str) -> Value {
    serde_json::from_str(&get_output(server, &format!("{arguments} --json"))).unwrap()
}

#[test]
fn holders_and_waiters_are_shown_and_break_grants_next_waiter() {
    let server = start_server();
    assert_eq!(get_output(&server, "list"), "No lock is held.\n");
    assert_eq!(get_output(&server, "info x"), "\"x\" is free.\n");
    assert_eq!(get_json_output(&server, "info x"), Value::Null);

    let (token, mut waiter) = (acquire_directly(&server, "x", "ann"), server.connect());
    acquire_directly(&server, "w", "cho");
    waiter.send("LOCK.ACQUIRE x bob 3600000 WAIT FOREVER");
    wait_until("the request is queued", || count_waiters(&server, "x") == 1);
    let info = get_json_output(&server, "info x");
    assert_eq!(info["mode"], "exclusive");
    assert_eq!(info["holders"][0]["token"], token);
    assert_eq!(info["waiters"][0]["owner"], "bob");
    let list = get_json_output(&server, "list");
    assert_eq!([&list[0]["name"], &list[1]["holders"][0]["owner"]], ["w", "ann"]);
    assert!(get_output(&server, "info x").contains(&format!("\"ann\"   {token}")));

    assert_eq!(get_json_output(&server, "break x"), json!({"name": "x", "ended": 1}));
    assert!(waiter.read().items()[0].integer() > token);
    assert_eq!(get_output(&server, "break x"), "Ended 1 grant of \"x\".\n");
    assert_eq!(get_output(&server, "break x"), "\"x\" was not held.\n");
}

#[test]
fn lock_key_is_shown_without_token() {
    let server =
        latchdb_testkit::ServerBuilder::latchdb(LATCHDB).set("lock-keys", "lock:*").start();
    server.connect().assert_reply("SETNX lock:order ann", "1");
    let list = get_json_output(&server, "list");
    assert_eq!(list[0]["name"], "lock:order");
    let holder = &list[0]["holders"][0];
    assert_eq!(holder["owner"], "ann");
    assert!(holder["token"].is_null() && holder["left_ms"].is_null(), "{holder}");
}

#[test]
fn control_characters_in_names_and_owners_are_escaped() {
    let server = start_server();
    let (name, owner) = ("café\"\u{202e}\x1b[2J".as_bytes(), b"\xff\r\n\xc2\x9b");
    server.connect().call_args(&[b"LOCK.ACQUIRE", name, owner, b"60000"]);
    let list = get_output(&server, "list");
    assert!(list.contains(r#""café\"\u{202e}\u{1b}[2J"  exclusive  "\xff\r\n\u{9b}""#), "{list}");
    assert_eq!(get_json_output(&server, "list")[0]["holders"][0]["owner"], "\u{fffd}\r\n\u{9b}");
}

#[test]
fn unreachable_server_error_omits_password() {
    let mut server = start_server();
    server.kill();
    let address = format!("127.0.0.1:{}", server.port());
    for arguments in ["list URL", "info x URL", "break x URL", "run x URL -- echo ran"] {
        let arguments = arguments.replace("URL", &format!("--url redis://:secret@{address}"));
        let output = LockProcess::spawn(server.port(), arguments.split(' ')).wait_for_output();
        output.assert_failure(69, &[&format!("cannot connect to the server at {address}")]);
        assert!(output.stdout.is_empty() && !output.stderr.contains("secret"));
    }
}

#[test]
fn invalid_arguments_are_rejected_with_reason() {
    let server = start_server();
    for (arguments, status, expected_error) in [
        ("run x", 2, "<COMMAND>"),
        ("run x --lease 0s -- true", 2, "more than zero"),
        ("run x --wait soon -- true", 2, "--wait"),
        ("run x --shared --limit 2 -- true", 2, "cannot be used with"),
        ("run x --lease 1000years -- true", 69, "lease"),
        ("list --url localhost", 2, "redis://HOST:PORT"),
    ] {
        LockProcess::spawn(server.port(), arguments.split(' '))
            .wait_for_output()
            .assert_failure(status, &[expected_error]);
    }
}
