//! `maxmemory-clients`: the total limit on buffered requests and replies.

use latchdb_testkit::{Client, Request, Server, ServerBuilder, Value, wait_until};

use crate::{LATCHDB, MB, build_set, get_info_field, start_server, write_keys};

/// Returns `count` connections that have run `command`.
fn connect_clients(server: &Server, count: usize, command: &str) -> Vec<Client> {
    let mut clients = Vec::from_iter((0..count).map(|_| server.connect()));
    clients.iter_mut().for_each(|client| assert!(!client.call(command).is_error()));
    clients
}

fn publish_message(publisher: &mut Client, bytes: usize) -> i64 {
    publisher.call_args(&[&b"PUBLISH"[..], b"news", &vec![b'm'; bytes]]).integer()
}

fn wait_for_evicted_clients(client: &mut Client, count: usize) {
    wait_until("clients to be evicted", || get_info_field(client, "evicted_clients") >= count);
}

#[test]
fn slow_subscribers_are_disconnected_and_evict_no_keys() {
    let server = start_server(100 * MB, "allkeys-lru");
    let mut client = server.connect();
    write_keys(&mut client, 8000, 10_000);
    let _subscribers = connect_clients(&server, 60, "SUBSCRIBE news");
    while publish_message(&mut client, MB / 4) > 2 {}
    assert!(get_info_field(&mut client, "evicted_clients") >= 55);
    assert!(get_info_field(&mut client, "used_memory_peak") < 250 * MB);
    client.assert_reply("DBSIZE", "8000");
}

/// Without a limit that applies during the delivery, the one message would take 3.6 GB.
#[cfg(target_os = "linux")]
#[test]
fn one_message_to_many_subscribers_fits_an_address_space_limit() {
    let mut builder = ServerBuilder::latchdb(LATCHDB);
    let server = builder.wrapper(["sh", "-c", "ulimit -v 3000000; exec \"$@\"", "sh"]).start();
    let _subscribers = connect_clients(&server, 120, "SUBSCRIBE news");
    let mut client = server.connect();
    assert_eq!(publish_message(&mut client, 30 * MB), 120);
    assert!(get_info_field(&mut client, "evicted_clients") > 100);
}

#[test]
fn slow_readers_are_disconnected_and_evict_no_keys() {
    let server = start_server(32 * MB, "allkeys-lru");
    let mut client = server.connect();
    write_keys(&mut client, 2400, 10_000);
    let mut readers = connect_clients(&server, 4, "PING");
    for reader in &mut readers {
        // Sending fails if the reader has already been evicted.
        let _ = reader.try_send_raw(&b"GET 0\r\n".repeat(20_000));
    }
    wait_until("every reader to be evicted", || {
        client.assert_reply("SET 0x v", "OK");
        get_info_field(&mut client, "evicted_clients") == 4
    });
    client.assert_reply("DBSIZE", "2401");
}

#[test]
fn values_that_only_a_slow_reader_refers_to_evict_no_keys() {
    let server = start_server(64 * MB, "allkeys-lru");
    let (mut client, mut reader) = (server.connect(), server.connect());
    write_keys(&mut client, 40, MB);
    let names = Vec::from_iter((0..40).map(|n| n.to_string()));
    reader.send(&format!("MGET {}", names.join(" ")));
    wait_until("MGET to run", || get_info_field(&mut client, "keyspace_hits") == 40);
    write_keys(&mut client, 40, MB);
    assert!(get_info_field(&mut client, "mem_clients_normal") > 20 * MB);
    client.assert_reply("DBSIZE", "40");
    assert_eq!(reader.read().items().len(), 40);
}

#[test]
fn incomplete_requests_and_open_transactions_are_limited() {
    let server = start_server(100 * MB, "noeviction");
    let mut client = server.connect();
    let value = vec![b'v'; 20 * MB];
    let mut senders = connect_clients(&server, 8, "PING");
    for sender in &mut senders {
        let header = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n", value.len() + 1);
        let _ = sender.try_send_raw(&[header.as_bytes(), &value].concat());
    }
    wait_for_evicted_clients(&mut client, 4);
    client.assert_reply("SET k v", "OK");

    drop(senders);
    wait_until("the senders to close", || get_info_field(&mut client, "connected_clients") == 1);
    client.assert_reply("CONFIG RESETSTAT", "OK");
    let mut senders = connect_clients(&server, 8, "MULTI");
    for sender in &mut senders {
        let _ = sender.try_call_pipeline(&[build_set("k", 20 * MB)]);
    }
    wait_for_evicted_clients(&mut client, 4);
    client.assert_reply("SET k v", "OK");
}

#[test]
fn replies_to_blocked_clients_are_limited_while_they_are_served() {
    let server = start_server(100 * MB, "noeviction");
    let (mut client, mut readers) = (server.connect(), connect_clients(&server, 50, "PING"));
    readers.iter_mut().for_each(|reader| reader.send("XREAD BLOCK 0 STREAMS s $"));
    wait_until("the readers to block", || get_info_field(&mut client, "blocked_clients") == 50);
    let add = Request::parse("XADD s * field").with(vec![b'v'; 10 * MB]);
    let replies = client.call_pipeline(&[add, Request::parse("PING")]);
    assert!(!replies.iter().any(Value::is_error));
    assert!(get_info_field(&mut client, "evicted_clients") > 40);
    assert!(get_info_field(&mut client, "used_memory_peak") < 250 * MB);
}

#[test]
fn one_request_or_reply_may_exceed_the_automatic_limit() {
    let server = start_server(250 * MB, "noeviction");
    let mut client = server.connect();
    assert_eq!(get_info_field(&mut client, "maxmemory_clients"), 64 * MB);
    let push = Request::parse("RPUSH list").with(vec![b'v'; 80 * MB]);
    let replies =
        client.call_pipeline(&[push, Request::parse("LINDEX list 0"), Request::parse("PING")]);
    assert_eq!(replies[2].to_string(), "PONG");

    // The replies share one value, and so take almost no memory.
    client.call_pipeline(&[build_set("k", MB)]);
    assert_eq!(client.call_pipeline(&vec![Request::parse("GET k"); 200]).len(), 200);
    assert_eq!(get_info_field(&mut client, "evicted_clients"), 0);
}

#[test]
fn request_that_does_not_fit_maxmemory_is_rejected() {
    let server = start_server(16 * MB, "noeviction");
    let mut client = server.connect();
    assert!(client.call_pipeline(&[build_set("k", 20 * MB)])[0].is_error());
    let transaction = Request::transaction((0..20).map(|n| build_set(n.to_string(), MB)));
    assert!(client.call_pipeline(&transaction).last().unwrap().is_error());
    client.assert_reply("DBSIZE", "0");
}

#[test]
fn explicit_limit_disconnects_the_largest_unprotected_client() {
    let server = start_server(100 * MB, "noeviction");
    let mut client = server.connect();
    client.assert_reply("CONFIG SET maxmemory-clients 101%", "-ERR ...");
    client.assert_reply("CONFIG SET maxmemory-clients 0", "OK");
    let mut senders = connect_clients(&server, 3, "PING");
    senders[2].assert_reply("CLIENT NO-EVICT ON", "OK");
    for (sender, size) in senders.iter_mut().zip([3 * MB, 4 * MB, 6 * MB]) {
        sender.assert_reply("MULTI", "OK");
        sender.call_pipeline(&[build_set("k", size)]);
    }
    client.assert_reply("CONFIG SET maxmemory-clients 5%", "OK");
    assert!(senders[1].is_closed());
    for index in [0, 2] {
        assert_eq!(senders[index].call("EXEC").items().len(), 1);
    }
}
