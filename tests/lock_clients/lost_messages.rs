//! Requests that arrive late, and replies that are lost or truncated.

use latchdb_client::{Error, Loss, redis};
use latchdb_testkit::FaultProxy;

use crate::failover::connect_through_two_proxies;
use crate::*;

pub async fn connect_through_proxy(server: &Server) -> (Client, FaultProxy) {
    let proxy = FaultProxy::start(server.port());
    (Client::connect(format_url(proxy.port())).await.unwrap(), proxy)
}

pub fn count_calls(server: &Server, command: &str) -> u64 {
    let info = server.connect().get_info("commandstats");
    let stats = info.get_text(&format!("cmdstat_{command}")).unwrap_or("calls=0,");
    stats["calls=".len()..stats.find(',').unwrap()].parse().unwrap()
}

#[tokio::test]
async fn delayed_release_does_not_end_the_next_grant_of_its_owner() {
    let server = start_server();
    let (client, proxy) = connect_through_proxy(&server).await;
    let mut owner = client.owner("worker");
    let first = owner.lock(build_long_lock("x")).await.unwrap();
    proxy.delay_requests_on_open_connections();
    drop(first);

    let second = owner.lock(build_long_lock("x")).await.unwrap();
    let release_count = count_calls(&server, "lock.release");
    proxy.deliver_delayed_requests();
    wait_until_async("the delayed release has run", || {
        count_calls(&server, "lock.release") > release_count
    })
    .await;
    second.release().await.unwrap();
}

#[tokio::test]
async fn release_is_retried_in_the_background_after_an_outage() {
    let mut server = start_server();
    let client = connect_client(&server).await;
    let guard = client.lock(build_long_lock("x")).await.unwrap();
    server.kill();
    assert!(matches!(guard.release().await, Err(Error::Unreachable(_))));
    server.restart();
    wait_until_async("the lock is free", || is_free(&server, "x")).await;
}

#[tokio::test]
async fn resent_release_reports_whether_the_lock_was_lost() {
    let server = start_server();
    for is_broken in [false, true] {
        let (client, [first, _second]) = connect_through_two_proxies(&server).await;
        let guard = client.lock(build_long_lock("x")).await.unwrap();
        // The work under the lock.
        tokio::time::sleep(Duration::from_millis(5)).await;
        if is_broken {
            server.connect().assert_reply("LOCK.BREAK x", "1");
        }
        first.truncate_next_reply(if is_broken { ":0" } else { ":1" }, 0);
        match with_timeout("the release completes", guard.release()).await {
            Ok(()) => assert!(!is_broken),
            Err(error) => {
                assert!(is_broken && matches!(error, Error::Lost(Loss::Ended)), "{error}")
            }
        }
        assert!(is_free(&server, "x"));
    }
}

#[tokio::test]
async fn request_buffered_in_a_hung_node_leaks_no_grant() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    first.delay_requests_on_open_connections();
    client.lock(build_long_lock("x")).await.unwrap().release().await.unwrap();
    first.deliver_delayed_requests();
    wait_until_async("the late grant is released", || count_calls(&server, "lock.release") >= 2)
        .await;
    assert!(is_free(&server, "x"));
}

#[tokio::test]
async fn late_reply_does_not_release_a_grant_that_has_a_guard() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    first.delay_requests_on_open_connections();
    let guard = client.lock(build_long_lock("x")).await.unwrap();
    let count_clients =
        || server.connect().call("CLIENT LIST").text().matches("cmd=lock.acquire").count();
    first.deliver_delayed_requests();
    wait_until_async("the late reply has arrived, and its connection is closed", || {
        count_calls(&server, "lock.acquire") >= 2 && count_clients() == 1
    })
    .await;
    server.connect().assert_reply(&format!("LOCK.GUARD x {}", guard.token()), "OK");
    guard.release().await.unwrap();
}

#[tokio::test]
async fn request_is_retried_wherever_its_reply_is_truncated() {
    let server = start_server();
    let (client, proxy) = connect_through_proxy(&server).await;
    for len in 0.."*2\r\n:123456789012345\r\n:3600000\r\n".len() {
        proxy.truncate_next_reply("*2", len);
        let guard = client.lock(build_long_lock("x")).await.unwrap();
        proxy.truncate_next_reply("holders", len);
        assert!(client.lock_info("x").await.unwrap().is_some());
        proxy.truncate_next_reply(":1\r\n", len % 4);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn transaction_commits_once_wherever_its_reply_is_truncated() {
    let server = start_server();
    let (client, proxy) = connect_through_proxy(&server).await;
    let guard = client.lock(build_long_lock("x")).await.unwrap();
    let commands = redis::pipe().incr("count", 1).set("note", "a").ignore().clone();
    let mut expected = 0;
    for (call, reply) in [
        ("commit", "*2\r\n:N\r\n+OK\r\n"),
        ("guard", "*3\r\n:N\r\n+OK\r\n+OK\r\n"),
        ("watch", "*1\r\n*2\r\n:N\r\n+OK\r\n"),
    ] {
        for len in 0..reply.len() {
            expected += 1;
            proxy.truncate_next_reply(&reply.replace('N', &expected.to_string()), len);
            let (actual,): (u64,) = match call {
                "commit" => client.commit(&commands).await,
                "guard" => guard.commit(&commands).await,
                _ => client.watch("count", |_| async { Ok(commands.clone()) }).await,
            }
            .unwrap();
            assert_eq!(actual, expected, "{call}, truncated at byte {len}");
        }
    }
    server.connect().assert_reply("GET count", &format!("\"{expected}\""));
    server.connect().assert_reply("INFO stats", &format!("\"...tx_repeats:{expected}...\""));
}

#[tokio::test]
async fn delayed_copy_of_a_committed_transaction_runs_nothing() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    first.delay_request_containing("TX.EXEC");
    client.commit::<()>(redis::pipe().incr("count", 1)).await.unwrap();
    deliver_delayed_exec(&server, &first).await;
    server.connect().assert_reply("GET count", "\"1\"");
}

#[tokio::test]
async fn delayed_copy_of_a_failed_transaction_never_commits() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    first.delay_request_containing("TX.EXEC");
    let purchase = redis::pipe().cmd("TX.ASSERT").arg(&["GE", "0", "DECR", "stock"]).clone();
    assert_eq!(client.commit::<()>(&purchase).await.unwrap_err().code(), Some("EXECABORT"));
    server.connect().assert_reply("SET stock 1", "OK");
    deliver_delayed_exec(&server, &first).await;
    server.connect().assert_reply("GET stock", "\"1\"");
}

#[tokio::test]
async fn watch_cancels_its_delayed_commit_and_starts_again() {
    let server = start_server();
    let (client, proxy) = connect_through_proxy(&server).await;
    proxy.delay_request_containing("TX.EXEC");
    let increment = redis::pipe().incr("count", 1).clone();
    client.watch::<(), _>("other", |_| async { Ok(increment.clone()) }).await.unwrap();
    deliver_delayed_exec(&server, &proxy).await;
    server.connect().assert_reply("GET count", "\"1\"");
}

async fn deliver_delayed_exec(server: &Server, proxy: &FaultProxy) {
    let exec_count = count_calls(server, "tx.exec");
    proxy.deliver_delayed_requests();
    wait_until_async("the delayed copy has run", || count_calls(server, "tx.exec") > exec_count)
        .await;
}

#[tokio::test]
async fn transaction_without_an_id_is_never_resent() {
    let server = start_server();
    server.connect().assert_reply("ACL SETUSER default resetkeys ~count", "OK");
    let (client, proxy) = connect_through_proxy(&server).await;
    proxy.truncate_next_reply("*1", 0);
    let error = client.commit::<()>(redis::pipe().incr("count", 1)).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    server.connect().assert_reply("GET count", "\"1\"");
}
