//! Holding locks: renewal by the watchdog, and the signal that a lock is lost.

use latchdb_client::{Error, Loss};
use latchdb_testkit::{FaultProxy, Signal};
use tokio::task::JoinSet;

use crate::*;

#[tokio::test]
async fn watchdog_renews_while_same_client_waits() {
    let server = start_server();
    let client = connect_client(&server).await;
    let guard = client.lock(build_short_lock("x")).await.unwrap();
    let contender_result = client.lock(build_short_lock("x").wait(SHORT_LEASE * 2)).await;
    assert!(matches!(contender_result, Err(Error::NotGranted)));
    assert!(!guard.is_lost());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn cap_is_signalled_while_lock_is_still_held() {
    let server = start_server();
    let client = connect_client(&server).await;
    let locks = [
        build_short_lock("time").max_hold(SHORT_LEASE * 2),
        build_short_lock("count").max_renewals(1),
        build_long_lock("first-lease").max_hold(SHORT_LEASE),
    ];
    let mut holders = JoinSet::new();
    for lock in locks {
        let guard = client.lock(lock.notice(SHORT_LEASE / 2)).await.unwrap();
        holders.spawn(async move {
            assert_eq!(guard.lost().await, Loss::Capped);
            assert!(guard.is_lost());
            guard.release().await.unwrap();
        });
    }
    with_timeout("all holder tasks finish", holders.join_all()).await;
}

#[tokio::test]
async fn loss_is_signalled_before_expiry_when_server_is_stopped() {
    let mut server = start_server();
    let (client, notice) = (connect_client(&server).await, SHORT_LEASE * 2);
    let guard = client.lock(build_short_lock("x").lease(notice * 3).notice(notice)).await.unwrap();
    server.signal(Signal::STOP);
    assert_eq!(with_timeout("the lock is lost", guard.lost()).await, Loss::NotRenewed);
    assert!(guard.lease().lost_at() < guard.lease().ends_at());
    server.signal(Signal::CONT);
    // This reply follows that of any pending renewal on the shared connection.
    assert!(client.lock_info("x").await.unwrap().is_some());
    tokio::task::yield_now().await;
    assert!(guard.is_lost(), "a late renewal must not clear the loss");
}

#[tokio::test]
async fn loss_is_detected_when_runtime_is_starved() {
    let server = start_server();
    let guard = connect_client(&server).await.lock(build_short_lock("x")).await.unwrap();
    wait_until("the lock is free", || is_free(&server, "x"));
    assert!(guard.is_lost());
    assert!(matches!(guard.release().await, Err(Error::Lost(Loss::Ended))));
}

#[tokio::test]
async fn broken_lock_is_detected_at_renewal_and_cannot_be_reentered() {
    let server = start_server();
    let client = connect_client(&server).await;
    let mut owner = client.owner("worker");
    let guard = owner.lock(build_short_lock("x")).await.unwrap();
    assert_eq!(client.break_lock("x").await.unwrap(), 1);
    assert_eq!(with_timeout("the lock is lost", guard.lost()).await, Loss::Ended);
    assert!(matches!(owner.lock("x").await, Err(Error::Lost(Loss::Ended))));
}

#[tokio::test]
async fn lock_survives_restart_and_unresponsive_connection() {
    let mut server = start_server();
    let proxy = FaultProxy::start(server.port());
    let client = Client::connect(format_url(proxy.port())).await.unwrap();
    let guard = client.lock(build_short_lock("x").lease(SHORT_LEASE * 2)).await.unwrap();
    let mut lease = guard.watch_lease();
    server.restart();
    with_timeout("the lease is renewed", lease.changed()).await.unwrap();
    proxy.drop_replies_on_open_connections();
    with_timeout("the lease is renewed", lease.changed()).await.unwrap();
    assert!(!guard.is_lost());
    guard.release().await.unwrap();
}

#[tokio::test]
async fn thousands_of_locks_share_one_connection() {
    const LOCK_COUNT: usize = 3000;
    let server = start_server();
    let client = connect_client(&server).await;
    let mut holders = JoinSet::new();
    for index in 0..LOCK_COUNT {
        let (client, lock) =
            (client.clone(), build_short_lock(&index.to_string()).lease(SHORT_LEASE * 6));
        holders.spawn(async move {
            let guard = client.lock(lock).await.unwrap();
            guard.watch_lease().changed().await.unwrap();
            guard
        });
    }
    let guards = with_timeout("all holder tasks finish", holders.join_all()).await;
    assert!(guards.iter().all(|guard| !guard.is_lost()));
    assert_eq!(client.lock_names().await.unwrap().len(), LOCK_COUNT);
    let mut observer = server.connect();
    let stats = observer.call("INFO stats");
    assert!(stats.text().contains("total_connections_received:2\r"), "{stats}");
    drop(guards);
    let all_released = async { while !client.lock_names().await.unwrap().is_empty() {} };
    with_timeout("all locks are released", all_released).await;
}
