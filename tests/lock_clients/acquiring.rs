//! Lock acquisition: waiting, cancellation, lost replies and re-entry.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use latchdb_client::{Client, Error, Guard, Result};
use latchdb_testkit::FaultProxy;
use tokio::task::JoinHandle;

use crate::*;

fn spawn_acquisition(client: &Client, lock: Lock) -> JoinHandle<Result<Guard>> {
    let client = client.clone();
    tokio::spawn(async move { client.lock(lock).await })
}

#[tokio::test]
async fn waiters_are_granted_in_order_with_increasing_tokens() {
    let server = start_server();
    let client = connect_client(&server).await;
    let mut guard = client.lock(build_long_lock("x")).await.unwrap();
    let mut queue = Vec::new();
    for count in 1..=5 {
        queue.push(spawn_acquisition(&client, build_long_lock("x")));
        wait_until_async("the request is queued", || count_waiters(&server, "x") == count).await;
    }
    for next in queue {
        let token = guard.token();
        drop(guard);
        guard = with_timeout("the lock is granted", next).await.unwrap().unwrap();
        assert!(guard.token() > token);
    }
    guard.release().await.unwrap();
    assert!(is_free(&server, "x"));
}

#[tokio::test]
async fn wait_timeout_returns_not_granted() {
    let server = start_server();
    acquire_directly(&server, "x", "other");
    let client = connect_client(&server).await;
    for wait in [Duration::ZERO, Duration::from_millis(50)] {
        assert!(matches!(
            client.lock(build_long_lock("x").wait(wait)).await,
            Err(Error::NotGranted)
        ));
    }
}

#[tokio::test]
async fn modes_and_additional_names_are_applied() {
    let server = start_server();
    let client = connect_client(&server).await;
    let try_lock = async |lock: Lock| client.lock(lock.wait(Duration::ZERO)).await.ok();
    for lock in [build_long_lock("readers").shared(), build_long_lock("slots").limit(2)] {
        let guards = [try_lock(lock.clone()).await, try_lock(lock.clone()).await];
        assert!(guards.iter().all(Option::is_some));
        assert!(try_lock(lock.limit(2)).await.is_none());
    }
    let _guard = try_lock(build_long_lock("a").also("WAIT").also("c")).await.unwrap();
    assert!(["a", "WAIT", "c"].iter().all(|name| !is_free(&server, name)));
}

#[tokio::test]
async fn cancelled_wait_leaves_queue() {
    let server = start_server();
    acquire_directly(&server, "x", "other");
    let acquisition =
        spawn_acquisition(&connect_client(&server).await, build_long_lock("free").also("x"));
    wait_until_async("the request is queued", || count_waiters(&server, "x") == 1).await;
    acquisition.abort();
    wait_until_async("the queue is empty", || count_waiters(&server, "x") == 0).await;
}

#[tokio::test]
async fn cancelled_wait_releases_grant_whose_reply_was_lost() {
    let server = start_server();
    let (proxy, token) =
        (FaultProxy::start(server.port()), acquire_directly(&server, "x", "other"));
    let acquisition = spawn_acquisition(
        &Client::connect(format_url(proxy.port())).await.unwrap(),
        build_long_lock("x"),
    );
    wait_until_async("the request is queued", || count_waiters(&server, "x") == 1).await;
    proxy.drop_replies_on_open_connections();
    server.connect().assert_reply(&format!("LOCK.RELEASE x {token}"), "1");
    assert!(!is_free(&server, "x"));
    acquisition.abort();
    proxy.reset_connections();
    wait_until_async("the lock is free", || is_free(&server, "x")).await;
}

#[tokio::test]
async fn cancellation_at_any_point_leaks_no_grant() {
    let server = start_server();
    let client = connect_client(&server).await;
    let mut owner = client.owner("cancelling");
    for iteration in 0..150 {
        let holder =
            with_timeout("the lock is granted", client.lock(build_long_lock("x"))).await.unwrap();
        let cancellation = async {
            for _ in 0..iteration * 3 {
                tokio::task::yield_now().await;
            }
            drop(holder);
            for _ in 0..iteration % 7 * 20 {
                tokio::task::yield_now().await;
            }
        };
        tokio::select! {
            guard = owner.lock(build_long_lock("x")) => drop(guard.unwrap()),
            () = cancellation => {}
        }
    }
    with_timeout("the lock is granted", owner.lock(build_long_lock("x")))
        .await
        .unwrap()
        .release()
        .await
        .unwrap();
}

#[tokio::test]
async fn grant_whose_reply_was_lost_is_resumed_after_restart() {
    let mut server = start_server();
    let (proxy, direct_client) = (FaultProxy::start(server.port()), connect_client(&server).await);
    let client = Client::connect(format_url(proxy.port())).await.unwrap();
    proxy.drop_replies_on_open_connections();
    let acquisition = spawn_acquisition(&client, build_long_lock("x"));
    wait_until_async("the lock is held", || !is_free(&server, "x")).await;
    let granted_token = direct_client.lock_info("x").await.unwrap().unwrap().holders[0].token;
    server.restart();
    proxy.reset_connections();
    assert_eq!(
        Some(with_timeout("the lock is granted", acquisition).await.unwrap().unwrap().token()),
        granted_token
    );
}

#[tokio::test]
async fn wait_survives_server_restart() {
    let mut server = start_server();
    let client = connect_client(&server).await;
    let first = client.lock(build_long_lock("x")).await.unwrap();
    let acquisition = spawn_acquisition(&client, build_long_lock("x"));
    wait_until_async("the request is queued", || count_waiters(&server, "x") == 1).await;
    server.kill();
    // Restart only after the client has noticed the outage and failed to reconnect.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    listener.set_nonblocking(true).unwrap();
    wait_until_async("the client tries to reconnect", || listener.accept().is_ok()).await;
    drop(listener);
    assert!(client.connection().await.is_err());
    server.restart();
    wait_until_async("the request is queued", || count_waiters(&server, "x") == 1).await;
    let token = first.token();
    first.release().await.unwrap();
    assert!(
        with_timeout("the lock is granted", acquisition).await.unwrap().unwrap().token() > token
    );
}

#[tokio::test]
async fn owner_reenters_and_last_guard_releases() {
    let server = start_server();
    let client = connect_client(&server).await;
    let mut owner = client.owner("worker");
    let outer = owner.lock(build_long_lock("x").also("y")).await.unwrap();
    let inner = owner.lock(build_long_lock("y")).await.unwrap();
    assert_eq!(inner.token(), outer.token());
    assert!(matches!(owner.lock(build_long_lock("x").shared()).await, Err(Error::Reentry)));
    assert!(matches!(owner.lock(build_long_lock("x").also("z")).await, Err(Error::Reentry)));
    let same_label_result =
        client.owner("worker").lock(build_long_lock("x").wait(Duration::ZERO)).await;
    assert!(matches!(same_label_result, Err(Error::NotGranted)));

    outer.release().await.unwrap();
    assert!(!is_free(&server, "x"));
    let token = inner.token();
    drop(inner);
    // The release is still in flight, and the old grant must not be resumed.
    let new_guard = owner.lock(build_long_lock("x").wait(Duration::ZERO)).await.unwrap();
    assert!(new_guard.token() > token);
    new_guard.release().await.unwrap();
}

#[tokio::test]
async fn deadlock_error_names_the_owners() {
    let server = start_server();
    let client = connect_client(&server).await;
    let (mut ann, mut bob) = (client.owner("ann"), client.owner("bob"));
    let _x = ann.lock(build_long_lock("x")).await.unwrap();
    let y = bob.lock(build_long_lock("y")).await.unwrap();
    let acquisition = tokio::spawn(async move { ann.lock(build_long_lock("y")).await });
    wait_until_async("the request is queued", || count_waiters(&server, "y") == 1).await;
    let Err(Error::Deadlock(cycle)) = bob.lock(build_long_lock("x")).await else {
        panic!("no deadlock")
    };
    assert!(cycle.contains("ann") && cycle.contains("bob"), "{cycle}");
    drop(y);
    assert!(with_timeout("the lock is granted", acquisition).await.unwrap().is_ok());
}
