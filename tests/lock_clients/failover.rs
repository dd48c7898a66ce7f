//! A client with several addresses. Proxies to one server simulate the nodes of a group.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

use latchdb_client::Servers;
use latchdb_client::redis::{self, AsyncCommands};
use latchdb_testkit::FaultProxy;

use crate::lock_process::LockProcess;
use crate::lost_messages::{connect_through_proxy, count_calls};
use crate::*;

async fn connect_to(ports: &[u16]) -> Client {
    let servers = Servers::new(ports.iter().copied().map(format_url)).unwrap();
    with_timeout("the connection attempt ends", Client::connect_to(&servers)).await.unwrap()
}

/// Returns a client of two proxies that is connected to the first. Dropping a proxy closes it.
pub async fn connect_through_two_proxies(server: &Server) -> (Client, [FaultProxy; 2]) {
    let (first, second) = (FaultProxy::start(server.port()), FaultProxy::start(server.port()));
    second.drop_all_replies();
    let client = connect_to(&[first.port(), second.port()]).await;
    second.restore_service();
    (client, [first, second])
}

/// Starts a fake node that has no leader, and returns its port.
fn start_leaderless_node() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = client.read(&mut [0; 4096]);
            _ = client.write_all(b"-TRYAGAIN there is no leader\r\n");
        }
    });
    port
}

#[test]
fn url_lists_are_parsed_leniently() {
    let list = " redis://:a,b@one:1, redis://two:2/3,unix:///run/x.sock?pass=secret&db=1,\n";
    let servers = Servers::parse(list).unwrap().password("other");
    assert_eq!(servers.to_string(), "one:1, two:2, /run/x.sock");
    let passwords = servers.nodes().iter().map(|node| node.redis_settings().password().unwrap());
    assert_eq!(Vec::from_iter(passwords), ["a,b", "other", "secret"]);
    assert!(!format!("{servers:?}").contains("secret"));
    let stripped = Servers::strip_passwords(list);
    assert_eq!(stripped, "redis://one:1,redis://two:2/3,unix:///run/x.sock?db=1");

    for (list, expected_error) in [
        ("", "no address"),
        ("redis://one,two", "its own redis://"),
        ("redis://one:1,two:2", "separated by commas"),
        ("redis://:secret/x@one", "%2F"),
        ("redis://secret:1#x@one", "%23"),
    ] {
        let error = Servers::parse(list).unwrap_err().to_string();
        assert!(error.contains(expected_error) && !error.contains("secret"), "{list}: {error}");
    }
}

#[tokio::test]
async fn down_hung_and_leaderless_nodes_are_skipped() {
    let (server, mut down) = (start_server(), start_server());
    down.kill();
    let hung = FaultProxy::start(server.port());
    hung.drop_all_replies();
    let client =
        connect_to(&[down.port(), hung.port(), start_leaderless_node(), server.port()]).await;
    client.lock(build_long_lock("x")).await.unwrap().release().await.unwrap();

    let (first, second) = (format_url(down.port()), format_url(server.port()));
    let arguments = ["run", "x", "--url", &first, "--url", &second, "--", "true"];
    LockProcess::spawn(down.port(), arguments).wait_for_output().assert_success();
}

#[tokio::test]
async fn leaderless_group_returns_tryagain() {
    let mut down = start_server();
    down.kill();
    let servers =
        Servers::new([format_url(start_leaderless_node()), format_url(down.port())]).unwrap();
    let error = with_timeout("the connection attempt ends", Client::connect_to(&servers))
        .await
        .err()
        .unwrap();
    assert_eq!(error.code(), Some("TRYAGAIN"), "{error}");
}

#[tokio::test]
async fn renewal_and_release_fail_over_when_node_hangs() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    let guard = client.lock(build_short_lock("x").lease(SHORT_LEASE * 3)).await.unwrap();
    first.drop_all_replies();
    with_timeout("the lease is renewed", guard.watch_lease().changed()).await.unwrap();
    assert!(!guard.is_lost());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn waiter_resumes_its_grant_after_failover() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    acquire_directly(&server, "x", "other");
    let acquisition = tokio::spawn(async move { client.lock(build_long_lock("x")).await });
    wait_until_async("the request is queued", || count_waiters(&server, "x") == 1).await;
    first.drop_all_replies();
    server.connect().assert_reply("LOCK.BREAK x", "1");
    let guard = with_timeout("the lock is granted", acquisition).await.unwrap().unwrap();
    server.connect().assert_reply(&format!("LOCK.GUARD x {}", guard.token()), "OK");
}

#[tokio::test]
async fn release_succeeds_when_reply_is_lost() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    let guard = client.lock(build_long_lock("x")).await.unwrap();
    first.drop_replies_on_open_connections();
    with_timeout("the release completes", guard.release()).await.unwrap();
    assert!(is_free(&server, "x"));
}

#[tokio::test]
async fn cancel_reveals_the_outcome_when_every_copy_is_unanswered() {
    let server = start_server();
    let (client, [first, second]) = connect_through_two_proxies(&server).await;
    [&first, &second].iter().for_each(|proxy| proxy.disconnect_on_request("TX.EXEC"));
    let commit = tokio::spawn(async move { client.commit(redis::pipe().incr("count", 1)).await });
    wait_until_async("the client gives up", || count_calls(&server, "tx.cancel") > 0).await;
    [&first, &second].iter().for_each(|proxy| proxy.disconnect_on_request("no request"));
    let replies: (u64,) = with_timeout("the commit returns", commit).await.unwrap().unwrap();
    assert_eq!(replies, (1,));
    server.connect().assert_reply("GET count", "\"1\"");
}

#[tokio::test]
async fn outcome_is_unknown_if_the_cancellation_is_unanswered_too() {
    let server = start_server();
    let (client, proxy) = connect_through_proxy(&server).await;
    proxy.disconnect_on_request("TX.");
    let error = client.commit::<()>(redis::pipe().incr("count", 1)).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    server.connect().assert_reply("GET count", "\"1\"");
}

#[tokio::test]
async fn unsent_transaction_is_known_to_have_failed() {
    let mut server = start_server();
    let client = connect_client(&server).await;
    server.kill();
    let error =
        with_timeout("the commit returns", client.commit::<()>(redis::pipe().incr("count", 1)))
            .await
            .unwrap_err();
    assert!(matches!(error, latchdb_client::Error::Unreachable(_)), "{error}");
    assert!(!error.is_outcome_unknown());
}

#[tokio::test]
async fn watch_fails_over_when_node_hangs_before_commit() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    let (attempts, first) = (&AtomicU32::new(0), &first);
    let watch = client.watch::<(), _>("count", |mut connection| async move {
        attempts.fetch_add(1, Ordering::SeqCst);
        first.drop_all_replies();
        let count: Option<u64> = connection.get("count").await?;
        Ok(redis::pipe().set("count", count.unwrap_or(0) + 1).clone())
    });
    with_timeout("the transaction returns", watch).await.unwrap();
    assert_eq!(attempts.load(Ordering::SeqCst), 2);
    server.connect().assert_reply("GET count", "\"1\"");
}
