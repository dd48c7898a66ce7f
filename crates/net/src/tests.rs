//! Both ends of a link between nodes, driven from one thread.
//! Both ends of a connection between nodes, driven from one thread.
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use latchdb_settings::{Setting, Settings};
use latchdb_testkit::Certificates;

use crate::{Listener, Stream, Tls};

const TIMEOUT: Duration = Duration::from_secs(60);

fn create_deadline() -> Instant {
    Instant::now() + TIMEOUT
}

#[track_caller]
fn assert_before(deadline: Instant, condition: &str) {
    assert!(Instant::now() < deadline, "timed out after {TIMEOUT:?} waiting for {condition}");
}

fn create_node_tls(certificates: &Certificates) -> Tls {
    let mut settings = Settings { tls_replication: true, ..Settings::default() };
    for (name, path) in certificates.settings() {
        (Setting::find(name).unwrap().set)(&mut settings, &path).unwrap();
    }
    Tls::from_settings(&settings).unwrap().unwrap()
}

/// Unwraps `result`, mapping `WouldBlock` to `None`.
fn unwrap_if_ready<T>(result: io::Result<T>) -> Option<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        result => Some(result.unwrap()),
    }
}

fn connect_pair(client: &Tls, host: &str, server: &Tls) -> (Stream, Stream) {
    let listener = &Listener::open_port(&Settings::default().bind, 0, Some(server)).unwrap()[0];
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, listener.port().unwrap())).unwrap();
    let deadline = create_deadline();
    let (accepted, endpoints) = loop {
        if let Some(accepted) = unwrap_if_ready(listener.accept()) {
            break accepted;
        }
        assert_before(deadline, "the listener to accept");
    };
    assert_eq!(endpoints.peer(), socket.local_addr().unwrap().to_string());
    (client.connect(Stream::tcp(socket).unwrap(), host).unwrap(), accepted)
}

fn complete_handshake(client: &mut Stream, server: &mut Stream) -> io::Result<()> {
    let deadline = create_deadline();
    while client.handshake()?.is_some() | server.handshake()?.is_some() {
        assert_before(deadline, "the handshake");
    }
    Ok(())
}

#[test]
fn reads_and_writes_drive_the_handshake_and_transfer_more_than_any_buffer() {
    let tls = create_node_tls(&Certificates::generate());
    let (mut client, mut server) = connect_pair(&tls, "localhost", &tls);
    let message: Vec<u8> = (0..12_000_000u32).map(|index| (index % 251) as u8).collect();
    let (mut unsent, mut received, mut buffer) = (&message[..], Vec::new(), [0; 50_001]);
    let mut has_finished = false;
    let deadline = create_deadline();
    loop {
        assert_before(deadline, "the end of input");
        while !unsent.is_empty()
            && let Some(len) = unwrap_if_ready(client.write(unsent))
        {
            unsent = &unsent[len..];
        }
        if unsent.is_empty() && !has_finished {
            has_finished = unwrap_if_ready(client.shutdown_write()).is_some();
        }
        match unwrap_if_ready(server.read(&mut buffer)) {
            Some(0) => break,
            len => received.extend_from_slice(&buffer[..len.unwrap_or(0)]),
        }
    }
    assert!(received == message, "received {} bytes, expected {}", received.len(), message.len());
}

#[test]
fn buffered_plaintext_is_reported_as_pending_input() {
    let tls = create_node_tls(&Certificates::generate());
    let (mut client, mut server) = connect_pair(&tls, "127.0.0.1", &tls);
    complete_handshake(&mut client, &mut server).unwrap();
    client.write_all(b"ab").unwrap();
    let deadline = create_deadline();
    while unwrap_if_ready(server.read(&mut [0])).is_none() {
        assert_before(deadline, "the first byte");
    }
    assert!(server.has_pending_input());
    let mut rest = Vec::with_capacity(8);
    server.read_into(&mut rest).unwrap();
    assert_eq!((&rest[..], server.has_pending_input()), (&b"b"[..], false));
}

#[test]
fn handshake_verifies_certificate_authority_and_host_name() {
    let (trusted, untrusted) =
        (create_node_tls(&Certificates::generate()), create_node_tls(&Certificates::generate()));
    let (mut client, mut server) = connect_pair(&trusted, "[::1]", &trusted);
    complete_handshake(&mut client, &mut server).unwrap();
    for (host, server_tls) in [("localhost", &untrusted), ("another.test", &trusted)] {
        let (mut client, mut server) = connect_pair(&trusted, host, server_tls);
        let error = complete_handshake(&mut client, &mut server).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
    }
}
