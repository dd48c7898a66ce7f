//! Which connections are served, and which are closed.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use latchdb_testkit::{
    Client, Request, Server, ServerBuilder, report_missing_prerequisite, wait_until,
};
use socket2::{Domain, Socket, Type};

use crate::{LATCHDB, connect_app_user};

fn send_pipeline(client: &mut Client, lines: &[&str]) {
    let requests: Vec<_> = lines.iter().map(|line| Request::parse(line)).collect();
    client.send_raw(&Request::encode_pipeline(&requests));
}

#[test]
fn without_a_password_only_loopback_is_served() {
    let interfaces = if_addrs::get_if_addrs().unwrap();
    let Some(external) =
        interfaces.iter().find(|interface| !interface.is_loopback() && interface.ip().is_ipv4())
    else {
        return report_missing_prerequisite("an IPv4 address other than loopback");
    };
    let server = Server::latchdb(LATCHDB);
    // The server stays on loopback. Only the client's source address is external.
    let send_from_external_address = || {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(external.ip(), 0).into()).unwrap();
        socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, server.port())).into()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
        let mut stream = TcpStream::from(socket);
        stream.write_all(b"INCR served\r\n").unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()
    };
    let mut admin = server.connect();
    assert!(send_from_external_address().starts_with("-DENIED latchdb is in protected mode"));
    admin.assert_reply("CONFIG SET requirepass p", "OK");
    assert_eq!(send_from_external_address(), "-NOAUTH Authentication required.");
    admin.assert_reply("ACL SETUSER default nopass off", "OK");
    assert_eq!(send_from_external_address(), "-NOAUTH Authentication required.");
    admin.assert_reply("ACL SETUSER default on", "OK");
    assert!(send_from_external_address().starts_with("-DENIED"));
    admin.assert_reply("CONFIG SET protected-mode no", "OK");
    assert_eq!(send_from_external_address(), ":1");
}

#[test]
fn request_size_is_limited_until_the_client_authenticates() {
    let server = ServerBuilder::latchdb(LATCHDB).set("requirepass", "p").start();
    for (request_prefix, length_kind) in
        [("*11\r\n", "multibulk"), ("*2\r\n$3\r\nGET\r\n$16385\r\n", "bulk")]
    {
        let mut client = server.connect();
        client.send_raw(request_prefix.as_bytes());
        client.assert_next_reply(&format!(
            "-ERR Protocol error: unauthenticated {length_kind} length"
        ));
        assert!(client.is_closed());
    }
    let mut client = server.connect();
    let large = format!("RPUSH list {} 2 3 4 5 6 7 8 9 10", "x".repeat(20_000));
    send_pipeline(&mut client, &["AUTH p", &large]);
    client.assert_next_reply("OK");
    client.assert_next_reply("10");
}

#[test]
fn replies_do_not_accumulate_for_an_unauthenticated_client() {
    let server = ServerBuilder::latchdb(LATCHDB).set("requirepass", "p").start();
    let (mut client, pings) = (server.connect(), "PING\r\n".repeat(100_000));
    client.set_timeout(Duration::from_millis(300));
    // The error replies would take 340 MB.
    assert!((0..100).any(|_| client.try_send_raw(pings.as_bytes()).is_err()));
    let mut admin = server.connect();
    admin.assert_reply("AUTH p", "OK");
    admin.assert_reply("INFO clients", "\"...connected_clients:1\\r\\n...\"");
}

#[test]
fn acl_applies_to_a_pipelined_transaction() {
    let server = Server::latchdb(LATCHDB);
    let mut client = connect_app_user(&server, "+@all ~k");
    let mut run = |lines: &[&str]| {
        send_pipeline(&mut client, lines);
        lines.iter().map(|_| client.read().to_string()).last().unwrap()
    };
    assert_eq!(run(&["MULTI", "INCR k", "EXEC"]), "[1]");
    assert!(run(&["MULTI", "INCR k", "INCR secret", "EXEC"]).starts_with("-EXECABORT"));
    let reply = run(&["MULTI", "ACL SETUSER app -incr -exec", "INCR k", "EXEC"]);
    assert!(reply.starts_with("[OK, -NOPERM"), "{reply}");
    assert!(run(&["MULTI", "DEL k", "EXEC"]).ends_with("the 'exec' command"));
    server.connect().assert_reply("MGET k secret", "[\"1\", nil]");
}

#[test]
fn deleted_user_runs_nothing_more_even_in_its_own_transaction() {
    let server = Server::latchdb(LATCHDB);
    let [mut idle, mut blocked, mut client] =
        [(); 3].map(|()| connect_app_user(&server, "+@all ~*"));
    blocked.send("BLPOP q 0");
    send_pipeline(&mut client, &["MULTI", "ACL DELUSER app", "SET k 1", "EXEC", "SET k 2"]);
    for expected in ["OK", "QUEUED", "QUEUED", "[1, -NOPERM ...]"] {
        client.assert_next_reply(expected);
    }
    assert!(client.is_closed() && idle.is_closed() && blocked.is_closed());
    server.connect().assert_reply("EXISTS k", "0");
}

#[test]
fn subscriber_is_closed_when_it_loses_permission() {
    let server = Server::latchdb(LATCHDB);
    let mut admin = server.connect();
    for (request, rule) in [
        ("SUBSCRIBE news", "resetchannels"),
        ("SSUBSCRIBE news", "resetchannels &other"),
        ("PSUBSCRIBE n*", "resetchannels &n**"),
        ("MONITOR", "-monitor"),
    ] {
        let mut subscriber = connect_app_user(&server, "+@all resetchannels &n*");
        assert!(!subscriber.call(request).is_error());
        admin.assert_reply(&format!("ACL SETUSER app {rule}"), "OK");
        assert!(subscriber.is_closed(), "{request}");
    }
    // Otherwise the subscription would outlive any change to the user that created it.
    let mut subscriber = connect_app_user(&server, "+@all &news");
    admin.assert_reply("ACL SETUSER weak on nopass", "OK");
    subscriber.call("HELLO 3");
    subscriber.call("SUBSCRIBE news");
    subscriber.assert_reply("AUTH weak x", "OK");
    assert!(subscriber.is_closed());
}

#[test]
fn busy_script_does_not_bypass_authentication() {
    let server = ServerBuilder::latchdb(LATCHDB).set("busy-reply-threshold", 1).start();
    let (mut app, mut admin) = (connect_app_user(&server, "+ping"), server.connect());
    let mut runner = server.connect();
    runner.assert_reply("CONFIG SET requirepass p", "OK");
    runner.send("EVAL \"while true do end\" 0");
    wait_until("the script is busy", || app.call("PING").is_error());
    for request in ["SCRIPT KILL", "SHUTDOWN NOSAVE", "WATCH k"] {
        app.assert_reply(request, "-NOPERM ...");
        server.connect().assert_reply(request, "-NOAUTH ...");
    }
    admin.assert_reply("AUTH p", "OK");
    admin.assert_reply("SCRIPT KILL", "OK");
    runner.assert_next_reply("-ERR Script killed ...");
}
