//! The blocking client.

use std::thread;

use latchdb_client::blocking::{Client, Connection};
use latchdb_client::redis::{self, Cmd, Pipeline};
use latchdb_client::{Loss, Result};
use latchdb_testkit::{WAIT_TIMEOUT, wait_until};

use crate::{SHORT_LEASE, build_long_lock, build_short_lock, format_url, is_free, start_server};

fn prepare_increment(connection: &mut Connection, key: &str) -> Result<Pipeline> {
    let total: Option<u64> = connection.query(&Cmd::get(key))?;
    Ok(redis::pipe().set(key, total.unwrap_or(0) + 1).clone())
}

#[test]
fn threads_lose_no_update_under_lock_or_watch() {
    let server = start_server();
    let client = Client::connect(format_url(server.port())).unwrap();
    let run_worker = || {
        let (mut owner, mut connection) = (client.owner("thread"), client.connection().unwrap());
        for _ in 0..10 {
            client
                .watch::<()>("watched", |connection| prepare_increment(connection, "watched"))
                .unwrap();
            let guard = owner.lock(build_long_lock("x")).unwrap();
            guard.commit::<()>(&prepare_increment(&mut connection, "locked").unwrap()).unwrap();
        }
    };
    thread::scope(|threads| (0..4).for_each(|_| _ = threads.spawn(run_worker)));
    server.connect().assert_reply("MGET watched locked", r#"["40", "40"]"#);
    assert!(is_free(&server, "x"));
}

#[test]
fn guard_is_renewed_in_background_after_client_is_dropped() {
    let server = start_server();
    let guard =
        Client::connect(format_url(server.port())).unwrap().lock(build_short_lock("x")).unwrap();
    let first_expiry = guard.lease().ends_at();
    wait_until("a renewal follows the first expiry time", || {
        guard.lease().ends_at() > first_expiry + SHORT_LEASE
    });
    assert!(!guard.is_lost());
    server.connect().assert_reply("LOCK.BREAK x", "1");
    assert_eq!(guard.wait_until_lost(WAIT_TIMEOUT), Some(Loss::Ended));
}
