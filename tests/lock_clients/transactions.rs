//! Guarded, atomic and optimistic transactions.

use latchdb_client::redis::{self, AsyncCommands};
use latchdb_client::{Error, Loss};
use tokio::task::JoinSet;

use crate::*;

#[tokio::test]
async fn invoice_example_issues_unique_numbers() {
    let server = start_server();
    let runs = (0..20).map(|_| format_url(server.port()));
    let runs = runs.map(|url| async move { invoice::next_invoice(&url).await.unwrap() });
    let mut numbers = with_timeout("all tasks finish", JoinSet::from_iter(runs).join_all()).await;
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=20));
}

#[tokio::test]
async fn guarded_transaction_commits_only_while_lock_is_held() {
    let mut server = start_server();
    let guard = connect_client(&server).await.lock(build_long_lock("x")).await.unwrap();
    let commands = redis::pipe().set("note", "a").ignore().incr("count", 1).clone();
    assert_eq!(guard.commit::<(u64,)>(&commands).await.unwrap(), (1,));
    server.restart();
    assert_eq!(guard.commit::<(u64,)>(&commands).await.unwrap(), (2,));
    server.connect().assert_reply("LOCK.BREAK x", "1");
    assert!(matches!(guard.commit::<()>(&commands).await, Err(Error::Lost(Loss::Ended))));
    assert!(guard.is_lost());
    server.connect().assert_reply("GET count", "\"2\"");
}

#[tokio::test]
async fn failed_transaction_changes_nothing_and_reports_cause() {
    let server = start_server();
    let client = connect_client(&server).await;
    let guard = client.lock(build_long_lock("x")).await.unwrap();
    let commands = redis::pipe().set("text", "a").incr("text", 1).clone();
    for result in [client.commit::<()>(&commands).await, guard.commit(&commands).await] {
        let error = result.unwrap_err();
        assert_eq!(error.code(), Some("EXECABORT"));
        assert!(error.to_string().contains("command 2 (incrby) failed"), "{error}");
    }
    assert!(!guard.is_lost());
    server.connect().assert_reply("EXISTS text", "0");
}

#[tokio::test]
async fn transaction_changes_nothing_if_any_part_of_it_is_denied() {
    let server = start_server();
    for (rules, denied) in [("-tx.exec", "multi"), ("-tx.exec", "exec"), ("", "incrby")] {
        let mut admin = server.connect();
        admin.assert_reply("ACL SETUSER app on >password ~* +@all", "OK");
        let url = format!("redis://app:password@127.0.0.1:{}", server.port());
        let client = Client::connect(url).await.unwrap();
        let guard = client.lock(build_long_lock("x")).await.unwrap();
        guard.commit::<()>(redis::pipe().get("text")).await.unwrap();
        admin.assert_reply(&format!("ACL SETUSER app -{denied} {rules}"), "OK");

        let commands = redis::pipe().set("text", "a").incr("count", 1).clone();
        for result in [
            guard.commit::<()>(&commands).await,
            client.commit(&commands).await,
            client.watch("text", |_| async { Ok(commands.clone()) }).await,
        ] {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(&format!("no permissions to run the '{denied}'")), "{error}");
        }
        admin.assert_reply("DBSIZE", "0");
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn transaction_commits_with_whichever_form_the_user_may_run() {
    for (rules, expected_id_count) in
        [("~stock:* +@all", 3), ("~stock:1 ~stock:lock +@all", 0), ("~* +@all -tx.exec", 0)]
    {
        let server = start_server();
        let mut admin = server.connect();
        admin.assert_reply(&format!("ACL SETUSER app on >password {rules}"), "OK");
        let url = format!("redis://app:password@127.0.0.1:{}", server.port());
        let client = Client::connect(url).await.unwrap();
        let guard = client.lock(build_long_lock("stock:lock")).await.unwrap();
        let commands = redis::pipe().incr("stock:1", 1).clone();
        let replies: [Vec<u64>; 3] = [
            client.commit(&commands).await.unwrap(),
            guard.commit(&commands).await.unwrap(),
            client.watch("stock:1", |_| async { Ok(commands.clone()) }).await.unwrap(),
        ];
        assert_eq!(replies, [[1], [2], [3]], "{rules}");
        admin.assert_reply("INFO stats", &format!("\"...tx_finished_ids:{expected_id_count}...\""));
    }
}

#[tokio::test]
async fn transaction_commits_when_its_id_cannot_be_stored() {
    const LARGE_BYTES: usize = 17 << 20;
    let server = start_server();
    let client = connect_client(&server).await;
    server.connect().call(&format!("SETRANGE large {} x", LARGE_BYTES - 1));
    let commands = redis::pipe().incr("count", 1).get("large").clone();
    let (count, large): (u64, Vec<u8>) = client.commit(&commands).await.unwrap();
    assert_eq!((count, large.len()), (1, LARGE_BYTES));

    server.connect().assert_reply("CONFIG SET maxmemory 1 multi-atomic yes", "OK");
    assert_eq!(client.commit::<(u64,)>(redis::pipe().del("count")).await.unwrap(), (1,));
    let watch = client.watch("count", |_| async { Ok(redis::pipe().get("count").clone()) });
    assert_eq!(watch.await.ok(), Some((None::<u64>,)));
}

#[tokio::test]
async fn empty_atomic_and_invalid_pipelines_are_handled() {
    let server = start_server();
    let client = connect_client(&server).await;
    assert_eq!(client.commit::<Vec<u64>>(&redis::pipe()).await.unwrap(), [0; 0]);
    let commands = redis::pipe().atomic().cmd("TX.ATOMIC").ignore().incr("count", 1).clone();
    assert_eq!(client.commit::<(u64,)>(&commands).await.unwrap(), (1,));
    let error = client.commit::<()>(commands.clone().cmd("UNKNOWN")).await.unwrap_err();
    assert!(error.to_string().contains("command 3 was rejected"), "{error}");

    // An error inside a script's reply does not roll back, so it must not cause another attempt.
    let script = "redis.call('INCR', 'count') return {{err = 'ERR nested'}}";
    client.commit::<()>(redis::pipe().cmd("EVAL").arg(script).arg(0)).await.unwrap_err();
    server.connect().assert_reply("GET count", "\"2\"");
}

#[tokio::test]
async fn concurrent_transactions_share_one_connection() {
    let server = start_server();
    let client = connect_client(&server).await;
    let increments = (0..500).map(|_| client.clone()).map(|client| async move {
        client.commit::<()>(redis::pipe().incr("total", 1)).await.unwrap();
    });
    with_timeout("all tasks finish", JoinSet::from_iter(increments).join_all()).await;
    let mut observer = server.connect();
    observer.assert_reply("GET total", "\"500\"");
    let stats = observer.get_info("stats");
    let connection_count: u32 =
        stats.get_text("total_connections_received").unwrap().parse().unwrap();
    assert_eq!(connection_count, 2);
}

#[tokio::test]
async fn contending_watches_lose_no_update() {
    let server = start_server();
    let client = connect_client(&server).await;
    let increments = (0..30).map(|_| client.clone()).map(|client| async move {
        let increment = client.watch("total", |mut connection| async move {
            let total: Option<u64> = connection.get("total").await?;
            Ok(redis::pipe().set("total", total.unwrap_or(0) + 1).clone())
        });
        let (): () = increment.await.unwrap();
    });
    with_timeout("all tasks finish", JoinSet::from_iter(increments).join_all()).await;
    server.connect().assert_reply("GET total", "\"30\"");
}

#[tokio::test]
async fn watch_fails_after_max_conflicts() {
    let server = start_server();
    let client = connect_client(&server).await;
    let result = client.watch::<(), _>("total", |mut connection| async move {
        let _: u64 = connection.incr("total", 1).await?;
        Ok(redis::pipe().del("total").clone())
    });
    assert!(matches!(result.await, Err(Error::Contended(100))));
    server.connect().assert_reply("GET total", "\"100\"");
}
