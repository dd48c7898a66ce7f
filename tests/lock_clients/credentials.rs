//! Passwords, TLS and Unix sockets.

use latchdb_testkit::{Certificates, CommandOutput, ReservedPort, ServerBuilder};

use crate::lock_process::LockProcess;
use crate::*;

/// Runs `latchdb run_lock_command`, and asserts that it does not print "secret", which every password contains.
#[track_caller]
fn run_lock_command(variables: &[(&str, &str)], arguments: &str) -> CommandOutput {
    let output =
        LockProcess::spawn_with_environment(variables, arguments.split(' ')).wait_for_output();
    assert!(!format!("{output:?}").contains("secret"), "{output:?}");
    output
}

#[test]
fn password_comes_from_url_or_environment() {
    let server = ServerBuilder::latchdb(LATCHDB).set("requirepass", "top,secret/1").start();
    let mut admin = server.connect();
    admin.assert_reply("AUTH top,secret/1", "OK");
    admin.assert_reply("ACL SETUSER jobs on >jobs-secret ~job:* +lock.acquire +lock.release", "OK");
    let (plain_url, port) = (format_url(server.port()), server.port());
    let with_password =
        |password| [("LATCHDB_URL", plain_url.as_str()), ("LATCHDB_PASSWORD", password)];

    run_lock_command(&with_password("top,secret/1"), "list").assert_success();
    run_lock_command(
        &with_password("wrong"),
        &format!("list --url redis://:top,secret%2F1@127.0.0.1:{port}"),
    )
    .assert_success();
    run_lock_command(&with_password(""), "list").assert_failure(69, &["set LATCHDB_PASSWORD"]);
    run_lock_command(&with_password("no secret"), "list").assert_failure(69, &["WRONGPASS"]);
    run_lock_command(&with_password(""), "list --user jobs")
        .assert_failure(2, &["set LATCHDB_PASSWORD"]);
    run_lock_command(&with_password("jobs-secret"), "run job:1 --user jobs -- true")
        .assert_success();
    run_lock_command(&with_password("jobs-secret"), "run other --user jobs -- true")
        .assert_failure(69, &["No permissions"]);
}

#[test]
fn command_inherits_addresses_but_no_password() {
    let server = ServerBuilder::latchdb(LATCHDB).set("requirepass", "secret").start();
    let urls = format!("redis://:secret@127.0.0.1:{0},redis://localhost:{0}", server.port());
    let output =
        run_lock_command(&[("LATCHDB_URL", &urls), ("LATCHDB_PASSWORD", "secret")], "run x -- env");
    output.assert_success();
    let expected = format!("LATCHDB_URL={}\n", urls.replace(":secret@", ""));
    assert!(output.stdout.contains(&expected), "{output:?}");
}

#[test]
fn tls_verifies_server_and_presents_client_certificate() {
    let (certificates, untrusted) = (Certificates::generate(), Certificates::generate());
    let (mut builder, tls_port) = (ServerBuilder::latchdb(LATCHDB), ReservedPort::reserve());
    certificates.settings().iter().for_each(|(name, value)| _ = builder.set(name, value));
    let _server = builder.set("tls-port", tls_port.number).start();
    let url = format!("rediss://localhost:{}", tls_port.number);
    let run = |options: &str| {
        run_lock_command(&[("LATCHDB_URL", &url)], &format!("run x {options} -- true"))
    };
    let [ca, cert, key] =
        ["ca.crt", "client.crt", "client.key"].map(|name| certificates.path(name));
    let client_flags = format!("--cert {cert} --key {key}");

    run(&format!("--cacert {ca} {client_flags}")).assert_success();
    run(&format!("--cacert {} {client_flags}", untrusted.path("ca.crt")))
        .assert_failure(69, &["certificate"]);
    run(&client_flags).assert_failure(69, &["certificate"]);
    run(&format!("--cacert {ca}")).assert_failure(69, &["cannot connect"]);
    run(&format!("--cacert {key}")).assert_failure(2, &["not in PEM format"]);
    run(&format!("--cacert {ca} --cert {cert} --key {cert}")).assert_failure(2, &["private key"]);
    run(&format!("--cacert {ca}.gone")).assert_failure(2, &["ca.crt.gone"]);
    let mixed = format!("--url {url},redis://localhost:{}", tls_port.number);
    run(&format!("--cacert {ca} {mixed}")).assert_failure(2, &["need a rediss:// URL"]);
}

#[test]
fn unix_socket_serves_locks() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("latchdb.sock").display().to_string();
    let port = ReservedPort::reserve();
    let _server =
        ServerBuilder::latchdb(LATCHDB).port(port.number).set("unixsocket", &path).start();
    run_lock_command(&[], &format!("run x --url unix://{path} -- true")).assert_success();
    run_lock_command(&[], &format!("list --url unix://{path}.gone"))
        .assert_failure(69, &["latchdb.sock.gone"]);
}
