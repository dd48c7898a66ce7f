//! Configuration files, `serve --check` and shell completions.

use std::fs;
use std::process::Command;

use latchdb_testkit::{ReferenceServer, Value, assert_contains};
use tempfile::TempDir;

use crate::{LATCHDB, create_builder, run_to_completion};

/// Runs `latchdb serve a.conf ...` in a new directory, and asserts that it creates no file there.
fn serve_file(text: &str, flags: &[&str]) -> (i32, String, String) {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("a.conf"), text).unwrap();
    let result = run_to_completion(
        Command::new(LATCHDB).args(["serve", "a.conf"]).args(flags).current_dir(&directory),
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    result
}

#[test]
fn redis_style_file_is_applied_and_data_survives_a_restart() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("redis.conf");
    let text = "bind 127.0.0.1 -::1\nport 1\nhz 10\nmaxclients 77\nappendonly no\nhz 20\nallow-data-loss yes\n";
    fs::write(&file, text).unwrap();
    let mut server = create_builder().args([&file]).start();
    assert_eq!(server.log().matches("no effect in latchdb: hz\n").count(), 1);
    let mut client = server.connect();
    client.assert_reply("CONFIG GET appendonly", r#"["appendonly", "no"]"#);
    assert_eq!(client.call("CONFIG GET maxclients").items()[1].text(), "77");
    client.assert_reply("SET k v", "OK");
    server.stop();
    server.restart();
    server.connect().assert_reply("GET k", "\"v\"");
}

#[test]
fn stock_durability_lines_lose_no_write_and_are_reported_once() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("redis.conf");
    fs::write(&file, "appendonly no\nappendfsync everysec\n").unwrap();
    let mut server = create_builder().args([&file]).start();
    assert_eq!(server.log().matches("allow-data-loss").count(), 1);
    assert_contains(&server.log(), &["`appendonly no` (", "redis.conf:1)", "redis.conf:2)"]);
    let mut client = server.connect();
    client.assert_reply("CONFIG GET appendfsync", r#"["appendfsync", "always"]"#);
    client.assert_reply("SET k v", "OK");
    server.kill();
    server.restart();
    server.connect().assert_reply("GET k", "\"v\"");
}

#[test]
fn save_flags_accumulate_and_default_to_redis_save_points_without_a_log() {
    for (save_flags, expected_points, expected_value) in [
        (&[][..], "3600 1 300 100 60 10000", "\"v\""),
        (&["--save", "900", "1", "--save", "300 10"], "900 1 300 10", "\"v\""),
        (&["--save", "900 1", "--save", ""], "", "nil"),
    ] {
        let mut server = create_builder().args(save_flags).set("appendonly", "no").start();
        let mut client = server.connect();
        assert_eq!(client.call("CONFIG GET save").items()[1].text(), expected_points);
        client.assert_reply("SET k v", "OK");
        server.stop();
        server.restart();
        server.connect().assert_reply("GET k", expected_value);
    }
}

#[test]
fn invalid_file_stops_startup_and_names_its_lines() {
    let (code, _, errors) = serve_file("maxmemroy 1gb\n\nreplicaof 192.0.2.1 6379\n", &[]);
    assert_eq!(code, 2);
    assert_contains(&errors, &["a.conf:1: unknown directive maxmemroy; did you mean maxmemory?"]);
    assert_contains(&errors, &["a.conf:3: replicaof is not supported"]);
}

#[test]
fn check_shows_what_would_be_set_but_no_password() {
    let text = "dir /data\nsave \"\"\nrequirepass s3cret\nport 1\nhz 1";
    let (code, stdout, notes) = serve_file(text, &["--check", "--port", "2"]);
    assert_eq!((code, &*stdout), (0, "port \"2\"\ndir \"/data\"\nrequirepass (redacted)\n"));
    assert_eq!(notes, "note: these directives have no effect in latchdb: hz\n");
    let (code, _, errors) = serve_file("user ann on >s3cret +gte", &["--check"]);
    assert!(code == 2 && errors.contains("ann") && !errors.contains("s3cret"), "{errors}");
    let (code, _, errors) = serve_file("tls-port 6380", &["--check"]);
    assert_eq!((code, &*errors), (2, "error: TLS needs tls-cert-file and tls-key-file\n"));
}

#[test]
fn file_without_dir_does_not_start_empty_in_a_redis_data_directory() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("a.conf"), "dbfilename shop.db").unwrap();
    fs::write(directory.path().join("shop.db"), "REDIS0011").unwrap();
    let mut command = Command::new(LATCHDB);
    command.args(["serve", "a.conf", "--check"]).current_dir(&directory);
    assert_contains(
        &run_to_completion(&mut command).2,
        &["\"shop.db\" in the working directory is Redis's data"],
    );
    assert_eq!(run_to_completion(command.args(["--dir", "new"])).0, 0);
}

#[test]
fn file_argument_is_never_parsed_as_a_flag_value() {
    let run = |flag| {
        run_to_completion(Command::new(LATCHDB).args(["serve", "--check", flag, "x", "no.conf"]))
    };
    assert_contains(&run("--requirepass").2, &["cannot read \"no.conf\""]);
    assert_contains(&run("--lock-keys").2, &["put the configuration file before --lock-keys"]);
}

#[test]
fn every_parameter_of_redis_and_valkey_is_known_and_accepted_at_its_default() {
    for peer in
        [ReferenceServer::require_oracle(), ReferenceServer::find_valkey()].into_iter().flatten()
    {
        let parameters = peer.builder().start().connect().call("CONFIG GET *");
        let (pairs, _) = parameters.items().as_chunks();
        let line = |[name, value]: &[Value; 2]| format!("{} {:?}\n", name.text(), value.text());
        let (code, _, errors) =
            serve_file(&pairs.iter().map(line).collect::<String>(), &["--check"]);
        assert!(code == 0 && pairs.len() > 100, "{}: {errors}", peer.version());
    }
}

#[test]
fn no_client_can_make_the_server_write_elsewhere() {
    let server = create_builder().start();
    let mut client = server.connect();
    for name in ["dir", "logfile", "pidfile", "unixsocket", "aclfile"] {
        let path = server.dir().join("elsewhere").display().to_string();
        assert_contains(
            &client.call_args(&["CONFIG", "SET", name, &path]).to_string(),
            &["immutable"],
        );
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(latchdb ser) COMP_CWORD=1; _latchdb latchdb ser latchdb; echo "${COMPREPLY[@]}"
        COMP_WORDS=(latchdb serve --appendf) COMP_CWORD=2
        _latchdb latchdb --appendf serve; echo "${COMPREPLY[@]}""#;
    let (_, completions, errors) =
        run_to_completion(Command::new("bash").args(["-c", script, LATCHDB]));
    assert_eq!(completions, "serve\n--appendfsync\n", "{errors}");
}
