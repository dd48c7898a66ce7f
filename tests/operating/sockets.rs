//! Unix sockets, bind addresses and the idle timeout.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use tempfile::TempDir;

use latchdb_testkit::{assert_contains, report_missing_prerequisite};

use crate::create_builder;

fn call_unix_socket(socket: &Path, request: &str) -> String {
    let (mut stream, mut reply) = (UnixStream::connect(socket).unwrap(), String::new());
    write!(stream, "{request}\r\n").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn unix_socket_serves_without_tcp_is_replaced_when_stale_and_removed_at_exit() {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("my.sock");
    let mut server =
        create_builder().set("unixsocket", socket.display()).set("unixsocketperm", 660).start();
    assert_eq!(server.log().matches("ready to accept").count(), 1);
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o660);
    assert_eq!(call_unix_socket(&socket, "SET k v"), "+OK\r\n");
    assert_contains(
        &call_unix_socket(&socket, "CLIENT INFO"),
        &[&format!(" addr={}:0 ", socket.display())],
    );
    assert_contains(&call_unix_socket(&socket, "INFO server"), &["tcp_port:0\r\n"]);

    server.kill();
    assert!(socket.exists());
    server.restart();
    assert_eq!(call_unix_socket(&socket, "GET k"), "$1\r\nv\r\n");
    server.stop();
    assert!(!socket.exists());
}

#[test]
fn active_socket_or_regular_file_is_not_replaced() {
    let directory = TempDir::new().unwrap();
    let (socket, file) = (directory.path().join("sock"), directory.path().join("notes"));
    let start = |path: &Path| create_builder().set("unixsocket", path.display()).try_start();
    let _first = start(&socket).unwrap();
    assert_contains(&start(&socket).unwrap_err().log, &["already in use"]);
    assert_eq!(call_unix_socket(&socket, "PING"), "+PONG\r\n");

    fs::write(&file, "kept").unwrap();
    assert_contains(&start(&file).unwrap_err().log, &["not a socket"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
}

#[test]
fn only_an_optional_address_may_be_absent() {
    let server = create_builder().set("bind", "-192.0.2.1 127.0.0.1").start();
    server.connect().assert_reply("PING", "PONG");
    let get_startup_error = |bind| create_builder().set("bind", bind).try_start().unwrap_err().log;
    assert_contains(&get_startup_error("127.0.0.1 192.0.2.1"), &["cannot listen on 192.0.2.1:"]);
    assert_contains(&get_startup_error("-192.0.2.1"), &["none of the addresses in bind exists"]);
}

#[test]
fn ipv6_is_served_on_the_same_port() {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return report_missing_prerequisite("IPv6 on loopback");
    }
    let server = create_builder().set("bind", "127.0.0.1 ::1").start();
    let mut stream = TcpStream::connect((Ipv6Addr::LOCALHOST, server.port())).unwrap();
    stream.write_all(b"CLIENT INFO\r\nQUIT\r\n").unwrap();
    let replies = std::io::read_to_string(stream).unwrap();
    assert_contains(&replies, &[&format!(" laddr=[::1]:{} ", server.port())]);
}

#[test]
fn timeout_closes_only_idle_clients() {
    let server = create_builder().start();
    let [mut blocked, mut lock_waiter, mut subscriber, mut idle] =
        [(); 4].map(|()| server.connect());
    let token = idle.call("LOCK.ACQUIRE job a 600000").items()[0].to_string();
    blocked.send("BLPOP list 0");
    lock_waiter.send("LOCK.ACQUIRE job b 1000 WAIT 600000");
    subscriber.call("SUBSCRIBE news");
    idle.assert_reply("CONFIG SET timeout 1", "OK");
    assert!(idle.is_closed());
    assert!(server.connect().is_closed());

    let mut other = server.connect();
    other.assert_reply("CONFIG SET timeout 0", "OK");
    other.assert_reply("PUBLISH news hello", "1");
    other.call("RPUSH list item");
    other.call(&format!("LOCK.RELEASE job {token}"));
    assert_eq!(blocked.read().items()[1].text(), "item");
    assert_eq!(lock_waiter.read().items().len(), 2);
}
